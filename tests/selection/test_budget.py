"""Length budgets, checked on the summary text by counts that do not use the budget's code."""

import pickle
import random
import re
import subprocess
import sys

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from sumpick import Summarizer, UserError, summarize
from sumpick.selection.budget import Budget
from sumpick.storage import hub
from sumpick.text.sentences import make_document

from tests.helpers import DATA_DIRECTORY
from tests.helpers.tiny_encoders import read_sample

ARTICLES = [record["document"] for record in read_sample("test")]
WORDS = [*re.findall(r"[a-z]+", ARTICLES[0]), "north-west", "don't", "3.5", "café", "bell\x07"]
METHODS = ["coverage", "lead", "textrank", "lexrank", "pacsum"]


def make_random_text(rng):
    """Return prose, a chat, Chinese text, or only long sentences."""
    kind = rng.choice(["prose", "chat", "chinese", "long"])
    lengths = [rng.randint(*(60, 90) if kind == "long" else (1, 25)) for _ in range(rng.randint(1, 20))]
    if kind == "chinese":
        return "".join("".join(rng.choices("今天的暴雨使港口关闭了渡轮停航", k=length)) + "。" for length in lengths)
    sentences = [" ".join(rng.choices(WORDS, k=length)).capitalize() + "." for length in lengths]
    if kind == "prose":
        return " ".join(sentences)
    speakers = ["Ann Lee: ", "Bo: "] if kind == "chat" else ["", ""]
    return "\n".join(speakers[i // 2 % 2] + " ".join(sentences[i : i + 2]) for i in range(0, len(sentences), 2))


def count_spaced_words(text):
    return len(re.findall(r"[\u4e00-\u9fff]。?|[^\s\u4e00-\u9fff]+", text))


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """Return the path of a tokenizer with truncation and padding, and a function that counts without them.

    A line break between sentences costs three more tokens than at the end, so the counts are not additive.
    """
    model = Tokenizer(models.BPE())
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    model.train_from_iterator(ARTICLES, trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet))
    model.normalizer = normalizers.Replace(Regex(r"\n(?=.)"), "\n#1#")
    configured = Tokenizer.from_str(model.to_str())
    configured.enable_truncation(8)
    configured.enable_padding(length=64)
    configured.save(str(path := tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"))
    return path, lambda text: len(model.encode(text))


@pytest.mark.parametrize("method", METHODS)
def test_every_budget_holds_on_random_texts(tokenizer, method):
    path, count_tokens = tokenizer
    rng = random.Random(method)
    for _ in range(40):
        text, limit, ratio = make_random_text(rng), rng.choice([1, 4, 15, 40, 150, 400]), rng.uniform(0.01, 1)
        assert len(summarize(text, method=method, words=limit).split()) <= limit
        summary = summarize(text, method=method, ratio=ratio)
        assert count_spaced_words(summary) <= ratio * count_spaced_words(text)
        assert summary or ratio * count_spaced_words(text) < 4
        summary = summarize(text, method=method, tokens=limit, tokenizer=path)
        assert count_tokens(summary) <= limit and (summary or limit < 15)


@pytest.mark.parametrize("limit", [9, 23, 60, 200])
def test_tokens_hold_on_standard_output(cli, tmp_path, tokenizer, limit):
    path, count_tokens = tokenizer
    (tmp_path / "a.txt").write_text(ARTICLES[0].replace(" the ", " the\x07 ") * 2, encoding="utf-8")
    output = cli("summarize", tmp_path / "a.txt", "--tokens", limit, "--tokenizer", path.parent).out
    assert limit / 3 < count_tokens(output) <= limit


@pytest.mark.parametrize("method", ["coverage", "lead", "textrank"])
@pytest.mark.parametrize(("sentence_length", "limit"), [(3, 85), (3, 600), (20, 2000)])
def test_large_budget_is_filled(tokenizer, method, sentence_length, limit):
    path, count_tokens = tokenizer
    rng = random.Random(0)
    text = " ".join(" ".join(rng.choices(WORDS[:-5], k=sentence_length)).capitalize() + "." for _ in range(300))
    assert len(summarize(text, method=method, words=limit).split()) >= 0.75 * limit
    assert len(summarize(text, method=method, ratio=limit / len(text.split())).split()) >= 0.75 * limit - 1
    token_limit = limit * count_tokens(text) // len(text.split())
    assert count_tokens(summarize(text, method=method, tokens=token_limit, tokenizer=path)) >= 0.5 * token_limit


@pytest.mark.parametrize(
    ("method", "options"), [("coverage", {}), ("coverage", {"query": "ferry"}), ("lead", {"combine": True})]
)
def test_remainder_of_a_truncated_sentence_is_listed(method, options):
    text = "The ferry will run every half hour. The pier is shut until the spring."
    rows = Summarizer.of(method, words=4.0)(text, **options).describe_sentences()
    assert " ".join(text[slice(*row["span"])] for row in rows) == text
    assert [row["reason"] for row in rows if not row["eligible"]] == ["truncated"]


def test_warning_names_a_budget_that_is_too_small(caplog):
    assert [selection.summary for selection in Summarizer.of(ratio=0.001)([ARTICLES[0], ""])] == ["", ""]
    assert re.search(r"1 of 2 .*`ratio` \(0.001\).*: 1$", caplog.text, re.MULTILINE)


@pytest.mark.parametrize("text", ["救护车已驻扎在南岸。", "「救护车」，已驻扎在南岸！"])
def test_words_and_ratio_ignore_punctuation_in_a_script_without_spaces(text):
    costs = [budget.resolve(make_document([text])).costs.tolist() for budget in (Budget(words=50), Budget(ratio=1))]
    assert costs == [[9], [9]]


def test_stored_model_uses_the_greedy_fallback_for_ratio_but_not_for_words():
    model, rng = DATA_DIRECTORY / "stored" / "version-2" / "coverage_light" / "model", random.Random(0)
    sentences = [" ".join(rng.choices(WORDS[:-5], k=3)).capitalize() + "." for _ in range(100)]
    (by_words,), (by_ratio,) = (Summarizer.load(model, **o)([sentences]) for o in ({"words": 75}, {"ratio": 0.25}))
    assert len(by_words.spans) <= 6 and len(by_ratio.spans) > 18


def test_lead_returns_the_opening_sentences():
    text = "One two three. Four five six. Seven eight nine ten. End."
    assert summarize(text, method="lead", words=7) == "One two three.\nFour five six."


@pytest.mark.parametrize("method", ["coverage", "lead"])
def test_short_document_that_fits_is_returned_in_full(tokenizer, method):
    text = "The pier is shut.\nBut why?\nClick here."
    assert summarize(text, method=method, tokens=5000, tokenizer=tokenizer[0]) == text
    assert summarize(text, method=method, ratio=1) == text


@pytest.mark.parametrize("system", ["bertsum", "coverage"])
def test_models_with_an_encoder_accept_a_ratio(system):
    summarizer = Summarizer.load(DATA_DIRECTORY / "stored" / "version-1" / system / "model", ratio=0.3)
    assert 0.1 < len(summarizer(ARTICLES[0]).summary.split()) / len(ARTICLES[0].split()) <= 0.3


def test_hub_tokenizer_is_downloaded_and_pickled(tokenizer, monkeypatch):
    monkeypatch.setattr(hub, "download_file", lambda *file: {("owner/bpe", "tokenizer.json"): tokenizer[0]}[file])
    summarizer = pickle.loads(pickle.dumps(Summarizer.of(tokens=90, tokenizer="owner/bpe")))
    assert summarizer(ARTICLES[0]).summary == summarize(ARTICLES[0], tokens=90, tokenizer=tokenizer[0]) != ""


@pytest.mark.slow
def test_counting_tokens_imports_no_torch(tokenizer):
    script = (
        "import sys, sumpick; sumpick.summarize('It rained.', tokens=9, tokenizer=sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, tokenizer[0]], text=True).split()
    assert "tokenizers" in modules and not {"torch", "transformers"} & set(modules)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"sentences": 0}, "`sentences`.* 0"),
        ({"words": -1}, "`words`.* -1"),
        ({"words": 2.5}, "`words`.* 2.5"),
        ({"sentences": "2"}, "`sentences`.* '2'"),
        ({"words": float("inf")}, "`words`.* inf"),
        ({"ratio": "0.3"}, "`ratio`.* '0.3'"),
        ({"ratio": 20}, "`ratio`.* 20"),
        ({"ratio": float("nan")}, "`ratio`.* nan"),
        ({"sentences": 2, "ratio": 0.5}, r"`sentences` \(2\).*`ratio` \(0.5\)"),
        ({"tokens": 50}, r"`tokens` \(50\).*`tokenizer`"),
        ({"tokens": 50, "tokenizer": "./missing"}, "`tokenizer`.*missing"),
        ({"tokens": 50, "tokenizer": __file__}, "`tokenizer`.*test_budget.py"),
        ({"ratio": 0.5, "k": [2]}, r"`k`.*`ratio` \(0.5\)"),
        ({"ratio": 0.5, "method": "rerank"}, "`ratio`.*coverage"),
    ],
)
def test_invalid_budgets_are_rejected(options, pattern):
    with pytest.raises(UserError, match=pattern):
        Summarizer.of(**options)

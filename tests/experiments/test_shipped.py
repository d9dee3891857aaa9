"""Tests of the bundled model and of the command that retrains it."""

import json
import random
import shutil
import unicodedata

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.coverage.features import detect_script_type
from sumpick.coverage.weights import read_weights, write_weights
from sumpick.experiments.mixed_markup import MixedMarkupSentences
from sumpick.experiments.shipped import MIX, RERANK_MIX, SUPPORT_MIX, generate_light_rows, main
from sumpick.records import Record
from sumpick.rerank.support import read_support_weights
from sumpick.storage import run_fingerprint
from sumpick.storage.bundled import BUNDLED_COVERAGE_DIRECTORY, BUNDLED_RERANKER_DIRECTORY
from sumpick.storage.fingerprint import hash_model
from sumpick.systems.methods import load_method
from sumpick.systems.serialization import read_model_metadata
from sumpick.text.sentences import make_document

from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample

ARTICLES = [record["document"] for record in read_sample("test")]


def estimate_terms(documents):
    return load_method("coverage").estimate_coverage(documents)


def test_default_summarizer_loads_bundled_model_under_3_mb():
    assert Summarizer.of()(ARTICLES) == Summarizer.load(BUNDLED_COVERAGE_DIRECTORY)(ARTICLES)
    assert sum(file.stat().st_size for file in BUNDLED_COVERAGE_DIRECTORY.iterdir()) < 3_000_000


def test_summary_length_scales_with_document_unless_specified():
    sentences = [
        sentence for record in read_sample("train") for sentence in make_document(record["document"]).sentences
    ]
    short, long = sentences[:5], sentences[:300]
    assert len(Summarizer.of()([short])[0].spans) <= 2 and 4 <= len(Summarizer.of()([long])[0].spans) <= 10
    assert [len(Summarizer.of(k=[k])([long])[0].spans) for k in (1, 3)] == [1, 3]
    words = [len(Summarizer.of(expected_length=n)([long])[0].summary.split()) for n in (10, 100, 400)]
    assert words[0] < 50 < words[1] < 200 < words[2]


def test_title_and_byline_preserve_most_of_first_sentence_rank():
    documents = [make_document(article).sentences for article in ARTICLES]
    titled = estimate_terms([make_document(["Local news", "By our reporter.", *sentences]) for sentences in documents])
    untitled = estimate_terms([make_document(sentences) for sentences in documents])
    assert np.mean([one.ranks[2] / other.ranks[0] for one, other in zip(titled, untitled, strict=True)]) > 0.7


@pytest.mark.parametrize("budget", [{"sentences": 1}, {"sentences": 2}, {"words": 20}, {"words": 25}], ids=str)
def test_tight_budget_retains_opening_of_news_article(budget):
    assert Summarizer.of(**budget)(ARTICLES[0]).summary.startswith("The Garrow Narrows bridge was closed")


@pytest.mark.parametrize(
    ("text", "language", "script_type", "word"),
    [
        ("The café in the old town is shut.", None, "english", "town"),
        ("La fenêtre du théâtre est déjà fermée.", None, "words", "théâtre"),
        (unicodedata.normalize("NFD", "La fenêtre du théâtre est déjà fermée."), None, "words", "théâtre"),
        ("Die Brücken über den Fluss sind gesperrt.", "de", "words", "bruck"),
        ("Jembatan itu ditutup sejak hari Senin.", None, "words", "jembatan"),
        ("Мост закрыт с понедельника.", None, "words", "мост"),
        ("大桥周一关闭。", None, "characters", "桥"),
    ],
)
def test_non_english_words_are_tokenized_intact(text, language, script_type, word):
    document = make_document(text, language=language)
    (estimate,) = estimate_terms([document])
    assert (detect_script_type(document, estimate.terms), word in estimate.terms.vocabulary) == (script_type, True)


@pytest.mark.parametrize("text", ["a", "word " * 30_000, "1. " * 3000, "桥" * 5000 + "。"], ids=len)
def test_degenerate_documents_have_finite_estimates(text):
    (estimate,) = estimate_terms([make_document(text)])
    assert estimate.probabilities.min() > 0 and estimate.probabilities.max() < 1 and 0 < estimate.length < 400
    assert np.isfinite(estimate.ranks).all() and Summarizer.of()(text).summary


def test_long_document_estimate_is_mean_over_chunks(monkeypatch):
    def get_term_probabilities(estimate):
        words = estimate.terms.vocabulary
        names = [*words, *((words[first], words[second]) for first, second in estimate.terms.pairs)]
        return dict(zip(names, estimate.probabilities, strict=True))

    chunks = [
        "The bridge closed on Monday. Cars must use the ferry.",
        "The ferry runs late. Drivers have asked for a second boat.",
    ]
    first, second = estimate_terms([make_document(chunk) for chunk in chunks])
    monkeypatch.setattr("sumpick.coverage.light._MAX_CHUNK_WORDS", 12)
    (combined,) = estimate_terms([make_document(" ".join(chunks))])
    means = {
        term: (get_term_probabilities(first).get(term, 0) + get_term_probabilities(second).get(term, 0)) / 2
        for term in get_term_probabilities(combined)
    }
    assert get_term_probabilities(combined) == pytest.approx(means)
    assert combined.length == pytest.approx((first.length + second.length) / 2)


def test_fit_initializes_from_bundled_model_and_fingerprints_its_content(cli, corpus, tmp_path, monkeypatch):
    flags = ["-c", "coverage_light", "--data.corpus", corpus, "--run_dir", tmp_path / "run", "--trainer.logger=false"]
    flags += ["--trainer.max_steps=1", "--model.learning_rate=1e-9", "--model.new_words=0"]
    cli("fit", *flags)
    weights = read_weights(BUNDLED_COVERAGE_DIRECTORY)
    assert read_weights(tmp_path / "run" / "model")["embedding"] == pytest.approx(weights["embedding"], abs=1e-6)

    modified = shutil.copytree(BUNDLED_COVERAGE_DIRECTORY, tmp_path / "later")
    write_weights(weights | {"token": weights["token"] + 1}, modified)
    monkeypatch.setattr(run_fingerprint, "BUNDLED_COVERAGE_DIRECTORY", modified)
    assert "model.start" in cli("fit", *flags, status=2).err
    cli("test", "--run_dir", tmp_path / "run")

    # A run that started from the bundled model of an earlier release continues from its checkpoint.
    monkeypatch.setattr(run_fingerprint, "LEGACY_BUNDLED_HASH", hash_model(BUNDLED_COVERAGE_DIRECTORY))
    assert "finished" in cli("fit", *flags).err
    log = cli("fit", *flags, "--trainer.max_steps=2").err
    assert "after step 1" in log and "earlier release" not in log


@pytest.mark.parametrize("key", ["model.start", "data.pruner"])
def test_run_with_earlier_bundled_model_resumes_with_warning(cli, corpus, tiny_bert, tmp_path, monkeypatch, key):
    csss = ["-c", "csss_cnndm", "-c", "small", "--model.encoder", tiny_bert, "--data.pruner", "coverage"]
    flags = [*(csss if key == "data.pruner" else ["-c", "rerank"]), "--data.corpus", corpus, "--data.limit=4"]
    flags += ["--run_dir", tmp_path / "run", "--trainer.logger=false", "--trainer.max_epochs=2"]
    with monkeypatch.context() as patch:
        earlier = shutil.copytree(BUNDLED_COVERAGE_DIRECTORY, tmp_path / "earlier")
        weights = read_weights(earlier)
        write_weights(weights | {"token": weights["token"] + 1}, earlier)
        patch.setattr(run_fingerprint, "BUNDLED_COVERAGE_DIRECTORY", earlier)
        cli("fit", *flags, "--trainer.max_steps=1")
    monkeypatch.setattr(run_fingerprint, "LEGACY_BUNDLED_HASH", hash_model(earlier))
    log = cli("fit", *flags, "--trainer.max_steps=2").err
    assert "after step 1" in log and f"earlier release ({key})" in log


def test_command_retrains_model_on_train_and_validation_splits(tmp_path, capsys):
    records = random.Random(0).sample(read_sample("train") + read_sample("validation"), 3 * len(MIX))
    for name, train, validation, test in zip(MIX, *(records[i::3] for i in range(3)), strict=True):
        for split, record in {"train": train, "validation": validation, "test": test}.items():
            write_jsonl(tmp_path / "data" / name / f"{split}.jsonl", [record])
    flags = ["--out", str(tmp_path / "out"), "--trainer.max_steps=2", "--trainer.logger=false"]
    main([str(tmp_path / "data"), "--without", "xsum", *flags])

    included = [(record, MIX[name][1]) for name, record in zip(MIX, records[::3], strict=True) if name != "xsum"]
    mixed = [row["summary"] for row in read_jsonl(tmp_path / "out" / "mix" / "train.jsonl")]
    assert mixed == [record["summary"] for record, repeats in included for _ in range(repeats)]
    rebuilt, bundled = tmp_path / "out" / "run" / "model", BUNDLED_COVERAGE_DIRECTORY
    assert len({json.dumps(json.loads((f / "sumpick.json").read_text())["settings"]) for f in (rebuilt, bundled)}) == 1
    assert read_weights(rebuilt)["word"].shape == read_weights(bundled)["word"].shape

    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path), *flags])
    assert "cnndm, cnn_cased" in capsys.readouterr().err


def test_mix_excludes_unlicensed_site_and_varies_markup(tmp_path):
    record = {"document": "# Title\n\nSome *text*.", "summary": "Text.", "markup": "markdown"}
    sites = ["rust-lang/rfcs", "ethereum/EIPs"]
    write_jsonl(tmp_path / "proposals" / "train.jsonl", [record | {"id": site, "site": site} for site in sites])
    rows = list(generate_light_rows(tmp_path / "proposals", "train"))
    assert len(rows) == MIX["proposals"][1] and all("EIPs" in row["id"] for row in rows)
    records = [Record(row["id"], row["document"], row["summary"], extra=row) for row in rows[:3]]
    documents = [example.pool.document for example in MixedMarkupSentences().labeller("train")(records)]
    assert [(d.has_markup, bool(d.title)) for d in documents] == [(True, True), (False, True), (True, False)]


@pytest.mark.slow
def test_command_retrains_reranker_and_its_support_network(tmp_path):
    records = read_sample("train")
    for index, name in enumerate(RERANK_MIX | SUPPORT_MIX):
        write_jsonl(tmp_path / "data" / name / "train.jsonl", [records[index]])
        write_jsonl(tmp_path / "data" / name / "validation.jsonl", [records[-index - 1]])
    vocabulary = {"bridge": 0, "road": 1, "the": 2}
    write_jsonl(tmp_path / "vectors" / "tokenizer.json", [{"model": {"vocab": vocabulary}}])
    write_weights({"embeddings": np.random.default_rng(0).normal(size=(3, 64))}, tmp_path / "vectors")
    flags = ["--out", str(tmp_path / "out"), "--trainer.max_steps=2", "--trainer.val_check_interval=2"]
    main([str(tmp_path / "data"), "--rerank", "--vectors", str(tmp_path / "vectors"), "--trainer.logger=false", *flags])

    rebuilt, bundled = tmp_path / "out" / "run" / "model", BUNDLED_RERANKER_DIRECTORY
    assert read_model_metadata(rebuilt)["settings"] == read_model_metadata(bundled)["settings"]
    support = read_support_weights(rebuilt)
    assert len(support["keys"]) == 2 and support["token_out"].any()

import gzip
import json
import random
import re
import textwrap
from itertools import pairwise

import pytest

from sumpick import summarize
from sumpick.metrics.rouge import rouge
from sumpick.text.long_spans import MAX_SENTENCE
from sumpick.text.sentences import make_document, split_sentences, to_sentence_lines

from tests.helpers import DATA_DIRECTORY
from tests.helpers.texts import LATIN, OTHER, PROSE, SEPARATORS, list_sentences, make_random_text


@pytest.mark.parametrize("language", [None, "de", "zh"])
def test_spans_are_stripped_ordered_and_cover_text(language):
    for seed in range(400):
        text = make_random_text(seed, LATIN + OTHER + SEPARATORS)
        text = text.lower() if seed % 2 else text
        spans = split_sentences(text, language)
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))
        assert all(start < end and text[start:end] == text[start:end].strip() for start, end in spans)
        assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(text.split())


@pytest.mark.parametrize(
    "expected",
    [
        PROSE,
        [sentence.lower() for sentence in PROSE],
        ["It was a long day.", "What a story.", "She looked at me.", "No. 5 won in the U.K. on Jan. 3."],
        ['"Is it safe?" he asked.', "J. R. Hartley said so (was he right?), and left."],
        ["i was 18.", "why me?", "i waited... and waited!", '"why not?" she asked.', "the f.b.i. agent left."],
        ["the pier is shut .", "' it is unsafe , ' she said .", "he said : ' we agree . '", "ferries run ."],
        ["Привет, мир.", "Как дела?", "नमस्ते।", "आप कैसे हैं?", "كيف حالك؟", "ሰላም።", "Բարև։", "The end."],
    ],
)
def test_terminators_end_sentences(expected):
    assert list_sentences(" ".join(expected)) == expected
    assert list_sentences("\n".join(expected)) == expected


@pytest.mark.parametrize("language", [None, "zh"])
def test_chinese_terminators_need_no_space(language):
    expected = ["他说：“你好。”", "价格是3.5元！", "真的吗？", "再见"]
    assert list_sentences("".join(expected), language) == expected


def test_german_abbreviations_and_ordinals_do_not_end_sentences():
    expected = ["Am 3. Oktober kam z. B. Dr. Müller.", "Die Brücke bleibt gesperrt."]
    assert list_sentences(" ".join(expected), "de") == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize("width", [40, 60, 72, 80, 100])
def test_headline_is_split_from_hard_wrapped_text(width, case, newline):
    text = "\n".join(["Pier closed", *textwrap.wrap(" ".join(PROSE), width)])
    segments = make_document(case(text).replace("\n", newline)).segments
    assert [segment.text for segment in segments] == [case(sentence) for sentence in ["Pier closed", *PROSE]]


def test_hard_wrapped_chinese_is_unwrapped():
    expected = ["港务局周一关闭了北码头因为潜水员在三根支柱上发现了裂缝" * 2 + "。", "渡轮将改用南码头。"]
    actual = list_sentences("\n".join(textwrap.wrap("".join(expected), 36)))
    assert [sentence.replace(" ", "") for sentence in actual] == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["Harbour authority closes the northern pier after divers find cracks", "Ferries will move."],
        ["# The pier", "closed since Monday", "- cracks in three supports", "- no ferries", "* a bill", "• a delay"],
        ["Steps:", "1. Close the pier.", "2. Call the divers", "| a | b |", "| c | d |", "## Next", "We wait."],
    ],
)
def test_headlines_bullets_and_table_rows_end_sentences(lines):
    assert [segment.text for segment in make_document("\n".join(lines)).segments] == lines


CASES = [json.loads(line) for line in (DATA_DIRECTORY / "sentence_cases.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=[case["kind"] for case in CASES])
def test_sentence_boundaries_match_labelled_cases(cli, tmp_path, case):
    """The texts are model-written, and their sentences model-labelled."""
    (tmp_path / "a.txt").write_text(case["text"], encoding="utf-8")
    language = ["--language", case["language"]] if case["language"] else []
    actual = cli("summarize", tmp_path / "a.txt", "--method", "lead", "--sentences", 9, *language).out
    assert actual.splitlines() == case["sentences"]


@pytest.mark.parametrize(
    "sentence",
    [
        "She joined the U.S. Navy at 9 a.m. Monday and met John D. Rockefeller.",
        "At 5 p.m. Smith wrote to the U.S. Senate about version 3.5 Turbo.",
        "Write to Ann.Lee@example.org about torch.Tensor and ASP.NET today.",
        "Mr.Lee reads Node.js, example.com and the pre- and post-war files.",
        "Ann said that 2 * 3 * 4 = 24, and that it costs $5 or $6.",
        "Table 2 shows the cost, and the references are good.",
    ],
)
def test_abbreviations_and_symbols_do_not_split_sentence(sentence):
    assert list_sentences(f"It rained. {sentence} We left.") == ["It rained.", sentence, "We left."]


def test_dehyphenation_keeps_hyphens_of_compounds():
    text = "A well-\nknown anti-\nFrench sea-\nwall, a state-of-\nthe-art sea-wall, "
    text += "an inter-\nnational pre-\nand post-war co\xadop."
    assert list_sentences(text) == [
        "A well-known anti-French sea-wall, a state-of-the-art sea-wall, an international pre- and post-war coop."
    ]


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        (None, ["The avg. price is est. at $4 on Mon. 3 May.", "Ask Cllr. Lee about Sch. 3 and Ref. [3]."]),
        (None, ["Yahoo! Finance likes Panic! At The Disco.", "He left Yahoo!", "The end came."]),
        (None, ["It opens at 10 A.M.", "Bring a pen.", "It dates from 300 B.C.", "Romans built it."]),
        (None, ["It grew.[1] [2]", "It fell by 20%.12", "It rose.†", "It ended.[3]", "1991 was calm."]),
        (None, ["● Open it", "● Close it"]),
        (None, ["Ann: we should mend it", "Bo: we should not", "Ann: why not"]),
        ("de", ["Sie kam im 19. Jahrhundert an.", "Er blieb."]),
        ("zh", ["“会修好的。”李明告诉记者。", "电影〈谁来了？〉下周上映。", "‘快走！’他喊道。"]),
        ("ja", ["映画「君の名は。」で有名な監督が来た。", "人気だ。"]),
    ],
)
def test_boundaries_handle_abbreviations_footnotes_and_quotations(language, expected):
    assert list_sentences(("" if language in ("zh", "ja") else " ").join(expected), language) == expected


@pytest.mark.parametrize("seed", range(5))
def test_unpunctuated_text_is_split_into_chunks(seed):
    words = random.Random(seed).choices(re.findall("[a-z]+", " ".join(PROSE).lower()), k=100 * (seed + 1))
    pieces = list_sentences(" ".join(words))
    assert " ".join(pieces).split() == words and all(6 < len(piece.split()) < 45 for piece in pieces)
    assert len(summarize(" ".join(words)).split()) < 0.7 * len(words)


@pytest.mark.parametrize("unit", ["word ", "word, ", "字", ". ", "a.", "!", "It ended. "])
@pytest.mark.parametrize("language", [None, "de"])
def test_long_line_is_split_below_max_length(unit, language):
    assert max(end - start for start, end in split_sentences(unit * 10_000, language)) <= MAX_SENTENCE


def test_long_punctuation_run_is_replaced_before_splitting(monkeypatch):
    """nupunkt and sentencex take quadratic time on a long run of punctuation."""
    calls = []
    monkeypatch.setattr("sumpick.text.boundaries.find_english_ends", lambda text: calls.append(text) or [])
    split_sentences("No" + "!" * 1000 + "?. " * 1000 + "Yes")
    assert len(calls[0]) == 4005 and not re.search(r"\W{40}", calls[0])


def test_document_spans_are_ordered_and_contain_their_sentences():
    pieces = [
        *LATIN,
        *SEPARATORS,
        "**b**",
        "`c`",
        "[d](e)",
        "{gap}",
        "re-\nad",
        "\n> ",
        "\nAnn: ",
        "\nReferences\n",
        "\xad",
    ]
    for seed in range(400):
        text = make_random_text(seed, pieces)
        document = make_document(text)
        assert len(document.text) == len(text) and all(a[1] <= b[0] for a, b in pairwise(document.spans))
        for (start, end), sentence in zip(document.spans, document.sentences, strict=True):
            source = iter(text[start:end])
            assert sentence == sentence.strip() != "" and all(c in source for c in sentence if not c.isspace())


def test_sentence_list_is_used_as_given():
    document = make_document(["One. Two.", " ", " three "], "a", ["x"])
    assert (document.text, document.sentences) == ("One. Two.\n \n three ", ("One. Two.", "three"))
    assert (document.id, document.candidates) == ("a", ("x",))


def test_thin_space_after_an_initial_is_split_without_error():
    assert make_document("Es gilt Plan B\u2009. Das ist gut.", language="de").sentences[-1].endswith("Das ist gut.")


def test_one_line_text_is_converted_to_sentence_lines():
    assert to_sentence_lines("It rained. We left.\n") == "It rained.\nWe left."
    assert to_sentence_lines("It rained. We left.\nThe end.") == "It rained. We left.\nThe end."
    assert to_sentence_lines(" ") == ""


@pytest.mark.slow
@pytest.mark.parametrize(("corpus", "published"), [("cnndm", 43.32), ("xsum", 39.31)])
def test_split_summaries_reproduce_published_rouge_lsum(real_data, corpus, published):
    def read_summaries(name):
        with gzip.open(real_data / "released" / f"{corpus}_{name}.jsonl.gz") as lines:
            return [json.loads(line)["summary"] for line in lines]

    assert rouge(read_summaries("simcls"), read_summaries("reference"))[:, 2].mean() == pytest.approx(
        published, abs=0.1
    )

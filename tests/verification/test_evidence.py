import random

import pytest

from sumpick.text.sentences import make_document
from sumpick.verification.evidence import MAX_EVIDENCE_LENGTH, EvidenceIndex
from sumpick.verification.judgements import split_claims

from tests.helpers.tiny_encoders import read_sample


def retrieve_text(text, sentence):
    return EvidenceIndex(make_document(text)).retrieve_evidence(sentence).text


def test_dialogue_turns_keep_their_speakers():
    text = "Ann: Hello. I sold the kayak.\nBob: Fine weather today.\nAnn: Indeed.\nBob: Hmm. I bought a canoe."
    expected = "Ann: I sold the kayak. Bob: I bought a canoe."
    assert retrieve_text(text, "A kayak was sold and a canoe bought.") == expected


def test_leading_pronoun_adds_the_preceding_sentence():
    text = "Rain fell. Mara Lind runs the mill. She resigned on Friday. Prices rose."
    assert retrieve_text(text, "Resigned on Friday.") == "Mara Lind runs the mill. She resigned on Friday."
    assert retrieve_text(text, "Prices rose.") == "Prices rose."


def test_evidence_is_found_at_the_end_of_a_long_document():
    text = " ".join(f"Report {index} on the harbour was filed." for index in range(3000)) + " The harbour crane fell."
    assert retrieve_text(text, "The crane fell in the harbour.") == "The harbour crane fell."


def test_evidence_is_bounded_and_equals_the_text_of_its_spans():
    rng = random.Random(0)
    for record in read_sample("test"):
        document, words = make_document(record["document"]), record["document"].split()
        for word_count in (0, 3, 60):
            text, spans = EvidenceIndex(document).retrieve_evidence(" ".join(rng.sample(words, word_count)))
            assert spans and list(spans) == sorted(set(spans))
            assert text.split() == " ".join(document.text[start:end] for start, end in spans).split()
            assert len(text) <= MAX_EVIDENCE_LENGTH + len(spans)


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Sure! Here is a summary of the text:\n\n- Rain fell.\n- Roads shut.\n---", ["Rain fell.", "Roads shut."]),
        ("Three people died:\n\n1. Ann Lee", ["Three people died:", "Ann Lee"]),
        ("## Weather\nTL;DR: Rain fell. I hope this helps!", ["Rain fell."]),
        (" \n", []),
    ],
)
def test_claims_omit_only_preambles_and_markup(summary, expected):
    assert split_claims(summary) == expected

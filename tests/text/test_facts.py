"""The check of a summary's numbers and names against its document."""

import json
import random
from itertools import islice

import pytest

from sumpick.records import Fields, read_records
from sumpick.text.facts import FactChecker
from sumpick.text.numbers import _NUMBER, NUMBER_WORDS, _find_matches, find_numbers
from sumpick.text.sentences import make_document
from sumpick.text.words import get_word_tokenizer, tokenize_words

from tests.helpers.tiny_encoders import read_sample

STORY = (
    "The Elm Street bridge was shut on Monday after engineers found cracks in 3 of its beams. Mayor Ana Ruiz said that "
    "repairs will take ten weeks and cost $1,200,000. Drivers must use the ring road, which adds 2.5 miles. "
    "The council will meet again in May to review the work."
)


def find_unsupported_facts(summary):
    return [
        fact.text
        for fact in FactChecker(STORY, tokenize_words).find_facts(summary)
        if fact.is_unsupported and fact.is_confident
    ]


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Repairs cost $1200000 and take 10 weeks, said Ruiz's office.", []),
        ("Three beams cracked. Experts say the detour is 2,50 miles.", []),
        ("It takes twelve weeks and adds 25 miles.", ["twelve", "25"]),
        ("Mayor Ana Lopez shut it on Tuesday, said Dr. Smith.", ["Lopez", "Tuesday", "Smith"]),
        ("NASA found ٣ cracks in one bridge.", ["NASA"]),
        ("Will it open? The mayor, Hugh Such, says that the US may help.", ["Hugh", "Such"]),
        (
            "Will it open\nExperts doubt it\n- Locals agree, 2\nmillion of them, as does Lopez",
            ["2", "million", "Lopez"],
        ),
        ("It shut,Lopez said on the iPad2Go. (Experts doubt it.) Lopez does too.", ["2", "Lopez"]),
    ],
)
def test_numbers_and_names_are_checked_against_the_document(summary, expected):
    assert find_unsupported_facts(summary) == expected


@pytest.mark.parametrize(
    ("document", "same", "other"),
    [
        ("$1,200,000", "$1.2 million", "$1.2 billion"),
        ("£5m", "five million pounds", "£5bn"),
        ("£ 5million", "5,000,000", "5 thousand"),
        ("5 to 6 million", "5 million", "5 trillion"),
        ("100 metres", "100m", "100 million"),
        ("25 years", "twenty-five years", "twenty-six years"),
        ("twenty - five", "25", "26"),
        ("her 3rd win", "her third win", "her eleventh win"),
        ("the twenty-first day", "day 21", "the thirtieth day"),
        ("12 eggs", "a dozen eggs", "a hundred eggs"),
        ("release 1.2.3", "1.2.3", "1.2.30"),
        ("it needs Python 3.10", "3.10", "3.1"),
        ("it needs v3.1", "version 3.1", "version 3.10"),
        ("it costs $3.10", "3.1", "31"),
        ("0.125 mg", ".125 mg", "125 mg"),
        ("125 mg", "125.0 mg", "0.125 mg"),
        ("a dose of .5 mg", "0.5 mg", "5 mg"),
        ("1.125 mg", "1.1250 mg", "1,125 mg"),
        ("12,500 people", "12500", "12.500"),
        ("1,234.567", "1234.567", "1,234,567"),
        ("12,34,567 rupees", "1,234,567", "567"),
        ("10 000 people", "10,000", "10"),
        ("678'000", "678\u202f000", "678"),
        ("$1.250 billion", "1,250 million", "1,250 billion"),
        ("200,000", "two hundred thousand", "two hundred"),
        ("$5 million", "$5 mln", "$5"),
        ("5 people won 3 million", "three million", "5 million"),
        ("£5m", "£5,000k", "£5k"),
        ("twenty-five", "25", "five"),
        ("20 men and 5 boys", "twenty", "twenty-five"),
        ("it fell to -5 °C", "minus five", "5"),
        ("it rose to 5 °C", "+5", "to −5"),
        ("a margin of -$5", "$-5", "$5"),
        ("plus or minus 3", "3", "-3"),
        ("5-10 days", "10", "-10"),
        ("$5-$6 billion", "5 billion", "5 million"),
        ("10⁶ cells", "10⁶", "10⁹"),
        ("2\nmillion", "2 million", "2 billion"),
        ("Die Stadt hat 12.500 Einwohner", "12500", "12,500"),
        ("Die Dosis ist 0,125 mg", "0.125", "125"),
        ("Il y a 12 500 habitants dans la ville", "12500", "500"),
        ("剂量是1.125毫克", "1.1250", "1125"),
    ],
)
def test_numbers_are_compared_by_value(document, same, other):
    checker = FactChecker(document, tokenize_words)
    assert [fact.is_unsupported for fact in checker.find_facts(same)] == [False]
    assert [fact.is_unsupported for fact in checker.find_facts(other)] == [True]


@pytest.mark.parametrize("seed", range(3))
def test_scaled_numbers_equal_their_numerals(seed):
    rng = random.Random(seed)
    for _ in range(200):
        hundredths, (scale, size) = rng.randrange(100_000), rng.choice([("thousand", 10**3), ("bn", 10**9)])
        scaled, numeral = find_numbers(f"{hundredths / 100} {scale} or {hundredths * size // 100:,}")
        assert scaled.values == numeral.values == (hundredths * size // 100,)


@pytest.mark.parametrize("seed", range(3))
def test_fast_number_search_matches_regex(seed):
    rng = random.Random(seed)
    parts = [*sorted(NUMBER_WORDS), *"1 20 300 ٣ . , - _ a é k m bn the".split() * 4, *[" "] * 40]
    for _ in range(500):
        text = "".join(rng.choices(parts, k=12))
        assert [match.span() for match in _find_matches(text)] == [match.span() for match in _NUMBER.finditer(text)]


def test_facts_are_independent_of_previous_calls():
    for record in read_sample("train"):
        shared = FactChecker(STORY, tokenize_words)
        for candidate in record["candidates"] * 2:
            facts = shared.find_facts(candidate)
            assert facts == FactChecker(STORY, tokenize_words).find_facts(candidate)
            facts.clear()


def find_unsupported_in_own_sentences(document):
    checker = FactChecker(document.text, get_word_tokenizer([document.text]))
    texts = (document.text, *document.sentences)
    return [(fact.text, text) for text in texts for fact in checker.find_facts(text) if fact.is_unsupported]


@pytest.mark.parametrize("seed", range(5))
def test_random_document_supports_its_own_sentences(seed):
    rng = random.Random(seed)
    tokens = """G7 EC2 #Person1# B2B 3D COVID-19 McCoy Zoe\u0308 İzmir Müller 北京Amazon Москва The und die May Python v
        minus or to twenty five million hundred m 5 000 500 0.125 3.10 1,125 1.125 1.2.3 -5 −7 .5 $ 10⁶ ٣""".split()
    separators = [*" " * 12, ". ", ".\n\n", ", ", "\n", "  ", "\xa0", "-", "", " (", "’s "]
    for _ in range(300):
        text = "".join(token + rng.choice(separators) for token in rng.choices(tokens, k=20))
        assert find_unsupported_in_own_sentences(make_document(text)) == []


@pytest.mark.slow
@pytest.mark.parametrize("corpus", ["cnn_cased", "dialogsum", "ectsum", "readmes", "scisummnet", "wikilead_de"])
def test_real_document_supports_its_own_sentences(real_data, corpus):
    fields = Fields(markup="markdown" if corpus == "readmes" else None)
    for record in islice(read_records([real_data / corpus / "validation.jsonl.gz"], fields), 20):
        assert find_unsupported_in_own_sentences(record.to_document()) == []


@pytest.mark.parametrize(
    ("summary", "expected"),
    [("#Person1#: The G7 runs on EC2.", 0), ("It runs on EC-2.", 0), ("It is the G8.", 100), ("It is #Person3#.", 50)],
)
def test_unsupported_metric_checks_alphanumeric_names(cli, tmp_path, summary, expected):
    path = tmp_path / "a.jsonl"
    path.write_text(json.dumps({"document": "#Person1#: The G7 runs on EC2.", "summary": summary}))
    output = cli("evaluate", path, "--references", path, "--metrics", "unsupported", "--json").out
    assert json.loads(output)["unsupported"] == expected

import random
import unicodedata
from itertools import combinations

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from sumpick.datamodules import near_duplicates
from sumpick.datamodules.near_duplicates import SKETCH_SIZE, compute_sketch, find_duplicates, group_duplicates

from tests.helpers.tiny_encoders import read_sample

ALPHABETS = {
    "latin": "abcdefghijklmnop",
    "cyrillic": "абвгдежзиклмноп",
    "chinese": [chr(0x4E00 + i) for i in range(500)],
    "thai": [chr(0xE01 + i) for i in range(30)],
}


def compute_sketches(texts):
    return np.stack([compute_sketch(text) for text in texts])


def count_groups(texts):
    return len(set(group_duplicates(compute_sketches(texts))))


def make_random_words(rng, count, script="latin"):
    return ["".join(rng.choices(ALPHABETS[script], k=1 if script == "chinese" else 4)) for _ in range(count)]


def replace_random_words(rng, words, count, script="latin"):
    indices = rng.sample(range(len(words)), count)
    return [make_random_words(rng, 1, script)[0] if i in indices else word for i, word in enumerate(words)]


def test_sketch_is_platform_independent():
    text = " ".join(f"Wort{i % 170} größer {i % 7} 新聞です ข่าว" for i in range(300))
    assert xxh3_64_hexdigest(compute_sketch(text).astype("<u4").tobytes()) == "a41afa3e22955f8f"
    assert compute_sketch("One, two.")[:6].tolist() == [4294967295, 1043214244, 3637269339, 2491958480, 2103789957, 0]


@pytest.mark.parametrize("script", ALPHABETS)
@pytest.mark.parametrize("length", [15, 40, 600])
def test_edited_versions_match_and_unrelated_texts_do_not(script, length):
    rng, space = random.Random(length), " " if script in ("latin", "cyrillic") else ""
    words = make_random_words(rng, length, script)
    versions = [
        ["(Agency) - ", *words],
        [word.upper() + ("," if space else "") for word in words],
        words + make_random_words(rng, 15, script),
        words[: length * 3 // 4],
        words[: length // 2] + words[length // 2 + length // 8 :],
        replace_random_words(rng, words, 1 + length // 25, script),
    ]
    others = [
        make_random_words(rng, length, script),
        words[: length // 2] + make_random_words(rng, length // 2 + 1, script),
    ]
    for variant in versions + others:
        assert find_duplicates(
            compute_sketches([space.join(words)]), compute_sketches([space.join(variant)])
        ).tolist() == [variant in versions]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("John's plan (U.S. only) isn’t dear.", "john 's plan -lrb- u.s. only -rrb- is n't dear ."),
        ("Příliš žluťoučký kůň", unicodedata.normalize("NFD", "PŘÍLIŠ  ŽLUŤOUČKÝ\nKŮŇ")),
        ("İyi akşamlar, ışık", "İYİ AKŞAMLAR IŞIK"),
        ("?!", " ?! "),
        ("half \ud800 pair", "half pair"),
    ],
)
def test_case_whitespace_and_tokenization_are_ignored(one, other):
    assert count_groups([one, other]) == 1


def test_short_and_blank_texts_are_not_grouped():
    assert count_groups([f"Story {i}." for i in range(500)]) == 500
    assert count_groups([f"The council met to talk about item {i} today." for i in range(50)]) == 50
    assert count_groups(["", " ", "\n", "?", "!"]) == 5
    assert find_duplicates(
        compute_sketches(["", "Story 1."]), compute_sketches(["", "story 1", "Story 2."])
    ).tolist() == [False, True, False]
    empty = np.zeros((0, SKETCH_SIZE), np.uint32)
    assert find_duplicates(empty, compute_sketches(["a"])).tolist() == [False]
    assert find_duplicates(compute_sketches(["a"]), empty).tolist() == group_duplicates(empty).tolist() == []


@pytest.mark.parametrize(("count", "body", "footer"), [(2, 20, 60), (200, 15, 60), (200, 15, 900), (200, 300, 900)])
def test_shared_footer_causes_no_false_positive_or_negative(count, body, footer):
    rng = random.Random(0)
    footer_words = make_random_words(rng, footer)
    texts = [" ".join(make_random_words(rng, body) + footer_words) for _ in range(count)]
    assert count_groups([*texts, "(Agency) - " + texts[0]]) == count


def test_large_group_needs_linear_comparison_count(monkeypatch):
    rng, is_near_duplicate, calls = random.Random(0), near_duplicates._is_near_duplicate, []
    monkeypatch.setattr(
        near_duplicates, "_is_near_duplicate", lambda *pair: calls.append(1) or is_near_duplicate(*pair)
    )
    words = make_random_words(rng, 40)
    versions = (
        [words] * 1000
        + [replace_random_words(rng, words, 2) for _ in range(1000)]
        + [words + make_random_words(rng, 20)]
    )
    assert count_groups(map(" ".join, versions)) == 1
    assert len(calls) < 2 * len(versions)


def test_shared_boilerplate_triggers_no_comparison(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(near_duplicates, "_is_near_duplicate", lambda *pair: True)
    footer_words = make_random_words(rng, 60)
    assert count_groups(" ".join(make_random_words(rng, 30) + footer_words) for _ in range(50)) == 50


@pytest.mark.parametrize("seed", range(3))
def test_groups_match_brute_force_in_any_order(seed):
    rng = random.Random(seed)
    articles = [record["document"].split() for record in read_sample("train")]
    versions = [replace_random_words(rng, words[: rng.randint(30, 300)], 2) for words in rng.sample(articles, 20) * 2]
    sketches = compute_sketches(map(" ".join, articles + versions))
    expected = list(range(len(sketches)))
    for one, other in combinations(range(len(sketches)), 2):
        if near_duplicates._is_near_duplicate(
            sketches[one, 1:], sketches[other, 1:], min(sketches[one, 0], sketches[other, 0])
        ):
            expected = [expected[one] if group == expected[other] else group for group in expected]
    groups, order = group_duplicates(sketches), np.random.default_rng(seed).permutation(len(sketches))
    assert np.array_equal(np.equal.outer(groups, groups), np.equal.outer(expected, expected))
    assert np.array_equal(group_duplicates(sketches[order]), groups[order])
    assert len(set(groups[: len(articles)])) == len(articles)

"""Score fields in every table format."""

import csv
import json
import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sumpick import UserError
from sumpick.generation.base import GenerationResult
from sumpick.records import Fields, read_records
from sumpick.records.generated import _to_row
from sumpick.records.scores import read_score_field

from tests.helpers.saved_as import make_xlsx
from tests.helpers.support import write_jsonl

ROW = {"document": "Text.", "candidates": ["B.", "A.", "", "B."], "judge": [1.0, -2.5, None, 2.0]}
EXPECTED = {"A.": -2.5, "B.": 1.5, "": -2.5}


def read_scores(path, name="judge", **fields):
    return read_score_field(next(read_records([path], Fields(**fields))), name)


def write_csv(path, row):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([row, row.values()])
    return path


def test_every_format_gives_the_same_scores(tmp_path):
    cells = ROW | {key: json.dumps(ROW[key]) for key in ("candidates", "judge")}
    pq.write_table(pa.Table.from_pylist([ROW]), tmp_path / "a.parquet")
    (tmp_path / "a.xlsx").write_bytes(make_xlsx(Sheet=[list(cells), list(cells.values())]))
    for path in (write_jsonl(tmp_path / "a.jsonl", [ROW]), tmp_path / "a.parquet", tmp_path / "a.xlsx"):
        assert read_scores(path) == EXPECTED
    array = np.array(ROW["judge"], dtype=float)
    for cell in (cells["judge"], str(ROW["judge"]), str(array), str(list(array))):
        assert read_scores(write_csv(tmp_path / "a.csv", cells | {"judge": cell})) == EXPECTED
    columns = {"document": "Text.", **dict(zip("abcd", ROW["candidates"], strict=True)), "Judge": cells["judge"]}
    assert read_scores(write_csv(tmp_path / "a.csv", columns), candidates="a,b,c,d") == EXPECTED


@pytest.mark.parametrize("seed", range(5))
def test_scores_follow_candidates_that_are_sorted_on_reading(tmp_path, seed):
    rng = random.Random(seed)
    stored, judge = ({f"Text {n}.": rng.random() for n in rng.sample(range(9), 9)} for _ in range(2))
    pairs = [[[text], score] for text, score in stored.items()]
    row = {"article_untok": ["Text."], "candidates_untok": pairs, "judge": [judge[text] for text in stored]}
    path = write_jsonl(tmp_path / "a.jsonl", [row | {"candidates": [[["tokenized"], score] for _, score in pairs]}])
    for name, expected in {"candidates": stored, "candidates_untok": stored, "judge": judge}.items():
        assert read_scores(path, name) == expected | {"": min(expected.values())}
    rewritten = write_jsonl(tmp_path / "b.jsonl", [next(read_records([path])).to_json()])
    assert read_scores(rewritten) == read_scores(path)


def test_generated_candidates_do_not_inherit_scores(tmp_path):
    record = next(read_records([write_jsonl(tmp_path / "a.jsonl", [ROW | {"topic": "news"}])]))
    assert _to_row(record, GenerationResult(list("abcd"), None)).keys() == {"id", "document", "candidates", "topic"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"judge": [1, 2]}, "2 scores for 4 candidates"),
        ({"judge": [1, math.nan, 2, 3]}, "NaN.*'A.'"),
        ({"judge": [None, 1, 2, 3]}, "null.*'B.'"),
        ({"judge": ["high", "low", "low", "low"]}, "high"),
        ({"judge": 3}, "got 3"),
        ({"judge": None, "rating": [1, 2, 3, 4]}, "missing.*'rating'"),
        ({"candidates": None}, "`candidates`"),
    ],
)
def test_invalid_scores_are_rejected_with_their_location(tmp_path, changes, expected):
    with pytest.raises(UserError, match=f"a.jsonl, line 1: 'judge' .*{expected}"):
        read_scores(write_jsonl(tmp_path / "a.jsonl", [ROW | changes]))

"""Score fields: columns with one number for each of a record's candidates."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sumpick.errors import UserError
from sumpick.records.columns import normalize_name
from sumpick.records.record import Record

_NULLS = ("null", "none", "nan")
_NUMPY_SCALAR = re.compile(r"np\.\w+\((.*)\)")
_NO_VALUE = object()


def read_score_field(record: Record, name: str) -> dict[str, float]:
    """Return the scores of the column `name` by candidate text.

    Identical candidates get the mean of their scores, so that the stored order has no effect. The empty summary gets
    the lowest score, and a blank candidate needs none.
    """
    columns, candidates = _get_columns(record), record.candidates
    matches = (value for column, value in columns.items() if normalize_name(column) == normalize_name(name))
    value, location = columns.get(name, next(matches, _NO_VALUE)), f"{record.location or record.id}: {name!r}"
    if candidates is None:
        raise UserError(
            f"{location} must have a score for each candidate, but the record has no `candidates`. Add them."
        )
    if value is _NO_VALUE or value is None:
        available = ", ".join(map(repr, list_score_fields(record))) or "none"
        raise UserError(
            f"{location} is missing. Add a list with one score per candidate. Score fields found: {available}."
        )
    if (scores := parse_scores(value)) is None:
        raise UserError(
            f"{location} must be a list of numbers, such as [0.5, 2], got {value!r:.60}. Correct the record."
        )
    if len(scores) != len(candidates):
        raise UserError(
            f"{location} has {len(scores)} scores for {len(candidates)} candidates. Give one per candidate."
        )
    groups = defaultdict(list)
    for text, score in zip(candidates, scores, strict=True):
        if not text.strip():
            continue
        if score is None:
            raise UserError(
                f"{location} has a null, NaN or infinite score for the candidate {text[:40]!r}. "
                "Give it a finite score, or remove the candidate."
            )
        groups[text].append(score)
    by_text = {text: statistics.mean(group) if len(group) > 1 else group[0] for text, group in groups.items()}
    return by_text | {"": min(by_text.values(), default=0.0)}


def list_score_fields(record: Record) -> dict[str, dict[str, float]]:
    """Return the result of `read_score_field` for each column that is a valid score field."""
    fields = {}
    for name, value in _get_columns(record).items() if record.candidates else ():
        if parse_scores(value):
            with suppress(UserError):
                fields[name] = read_score_field(record, name)
    return fields


def parse_scores(value: Any) -> list[float | None] | None:
    """Return a list of numbers, with None for each missing or non-finite one, or None if `value` is not such a list.

    A string is parsed as a list that JSON, Python or NumPy printed into a cell.
    """
    if isinstance(value, str) and (text := value.strip()).startswith("[") and text.endswith("]"):
        words = (_NUMPY_SCALAR.sub(r"\1", word) for word in text[1:-1].replace(",", " ").lower().split())
        value = [None if word in _NULLS else {"true": 1, "false": 0}.get(word, word) for word in words]
    elif not isinstance(value, list | tuple) or any(isinstance(item, str) for item in value):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        return [float(item) if item is not None and math.isfinite(float(item)) else None for item in value]
    return None


def reorder_scores(columns: dict[str, Any], order: Sequence[int]) -> dict[str, Any]:
    """Return `columns` with the permutation `order` of the candidates applied to each score field."""
    parsed = {name: parse_scores(value) or () for name, value in columns.items()}
    return columns | {name: [scores[i] for i in order] for name, scores in parsed.items() if len(scores) == len(order)}


def _get_columns(record: Record) -> dict[str, Any]:
    return record.extra | record.stored_scores

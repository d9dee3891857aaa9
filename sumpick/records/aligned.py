"""Rows from line-aligned files: `NAME.source`, with optional `NAME.target` and `NAME.out`."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.records.decoding import COMPRESSIONS, read_lines
from sumpick.records.record import Row

_ALIGNED_FILE_NAME = re.compile(r"(.+)\.(?:source|target|out)(\.tokenized)?(?:\.(?:gz|bz2|xz))?", re.IGNORECASE)


def find_companion(path: Path, role: str) -> Path | None:
    """Return the file with the suffix `role` (source, target or out) that is aligned with `path`, if it exists."""
    match = _ALIGNED_FILE_NAME.fullmatch(path.name)
    names = (f"{match[1]}.{role}{match[2] or ''}{extension}" for extension in ("", *COMPRESSIONS)) if match else ()
    return next((file for file in map(path.with_name, names) if file.is_file()), None)


def strip_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield each line stripped. Blank lines are kept, except at the end of the file."""
    blank_count = 0
    for line in lines:
        if text := line.strip():
            yield from itertools.repeat("", blank_count)
            yield text
        blank_count = 0 if text else blank_count + 1


def read_aligned_rows(source: Path, required: Collection[str], encoding: str | None = None) -> Iterator[Row]:
    target, out = find_companion(source, "target"), find_companion(source, "out")
    for name, file, role in (("summary", target, "target"), ("candidates", out, "out")):
        if name in required and file is None:
            raise UserError(f"{source} has no .{role} file for the field `{name}`. Add a line-aligned .{role} file.")
    count = _count_lines(source, encoding)
    if not count:
        return
    if target and (actual := _count_lines(target, encoding)) != count:
        raise UserError(f"{target} has {actual} lines, but {source} has {count}. The counts must match.")
    pool_size, remainder = divmod(_count_lines(out, encoding), count) if out else (0, 0)
    if remainder:
        raise UserError(
            f"{out} has {pool_size * count + remainder} lines, not a multiple of the {count} in {source}. "
            "Every document must have the same number of candidates."
        )
    summaries, candidates = (strip_lines(read_lines(file, encoding) if file else ()) for file in (target, out))
    for number, document in enumerate(strip_lines(read_lines(source, encoding)), 1):
        values: dict[str, Any] = {"document": document, "summary": next(summaries, None)}
        values["candidates"] = list(itertools.islice(candidates, pool_size)) or None
        yield Row(values, f"{source}, line {number}", number, positional=True)


def _count_lines(path: Path, encoding: str | None) -> int:
    return sum(1 for _ in strip_lines(read_lines(path, encoding)))

"""Resumable generation of candidates into a JSON Lines file.

The output is its own checkpoint: a run compares its lines with the input, and resumes after the last complete one.
The manifest `.NAME.settings` stores the fingerprint of those lines. Results that finish out of order wait in
`.NAME.journal`.
"""

import itertools
import json
import logging
import math
import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from sumpick.errors import UserError
from sumpick.generation.base import CandidateGenerator, DocumentError, GenerationResult
from sumpick.generation.factory import create_generator, fill_defaults
from sumpick.generation.settings import GenerationSettings
from sumpick.precision import get_requested_precision
from sumpick.records import Record
from sumpick.records.journal import ResultJournal
from sumpick.records.scores import list_score_fields
from sumpick.runtime.progress import make_progress_bar
from sumpick.storage.files import append_lines, check_version, to_json_line, write_json
from sumpick.storage.fingerprint import Fingerprint, hash_files, hash_model
from sumpick.storage.locks import wait_for_lock
from sumpick.storage.migrations import GENERATED_FORMAT, GENERATOR_DTYPE_KEY, migrate_generation_manifest
from sumpick.storage.ownership import check_replaceable, get_manifest_path, hash_first_line

logger = logging.getLogger(__name__)

_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}
_REMEDY = "Delete the output file to start again, or use another output path."


class RecordCounts(NamedTuple):
    existing: int
    written: int = 0


@dataclass
class _Job:
    record: Record
    result: GenerationResult | None


def generate_file(
    records: Iterable[Record],
    output: Path,
    settings: GenerationSettings,
    *,
    origin: bool = False,
    batch_size: int | None = None,
    shard: tuple[int, int] = (1, 1),
    device: str | None = None,
) -> RecordCounts:
    """Write each record to `output`, in order, with the field `candidates` and, if `origin` is set, that field too.

    Shard (i, n) takes every n-th record from the i-th, counting from 1. Records that are already in `output` are
    skipped, and if all of them are, no model is loaded.
    """
    if not 1 <= shard[0] <= shard[1]:
        raise UserError(f"`shard` must be I/N with 1 <= I <= N, got {shard[0]}/{shard[1]}.")
    pending: Iterator[Record] = itertools.islice(records, shard[0] - 1, None, shard[1])
    fingerprint = compute_generator_fingerprint(settings) | Fingerprint(
        {"origin": origin, "shard": f"{shard[0]}/{shard[1]}"}
    )
    manifest, stored, existing_count = get_manifest_path(output, "settings"), Fingerprint(), 0
    journal_path = get_manifest_path(output, "journal")
    with wait_for_lock(output):
        if check_replaceable(output, manifest):
            metadata = json.loads(manifest.read_bytes())
            check_version(manifest, metadata.get("format"), GENERATED_FORMAT)
            stored = migrate_generation_manifest(metadata, settings.generator, fingerprint.settings)
            _check_fingerprint(output, fingerprint, stored)
            existing_count, pending = _skip_existing_records(output, pending, origin)
        if (first_record := next(pending, None)) is None:
            output.touch()
            journal_path.unlink(missing_ok=True)
            return RecordCounts(existing_count)

        if (
            existing_count and settings.precision == get_requested_precision() == "auto"
        ):  # resume in the stored precision
            precisions = {dtype: precision for precision, dtype in _DTYPE_NAMES.items()}
            settings = replace(settings, precision=precisions.get(stored.inputs.get(GENERATOR_DTYPE_KEY) or "", "auto"))
        generator = create_generator(settings, device, batch_size)
        # The resolved dtype is an input, not a setting, so that it does not invalidate a complete file.
        fingerprint |= Fingerprint(inputs={GENERATOR_DTYPE_KEY: _DTYPE_NAMES.get(generator.precision or "")})
        if existing_count:
            _check_fingerprint(output, fingerprint, stored)
            logger.info("Resuming after the %s records in %s.", f"{existing_count:,}", output)
        written_count = blank_count = replaced_count = 0
        journal = ResultJournal(journal_path, fingerprint.cache_key)
        with make_progress_bar(None, "Generating") as bar:
            for chunk in _generate_in_order(generator, itertools.chain([first_record], pending), origin, journal):
                lines = [to_json_line(_to_row(record, result)).encode() for record, result in chunk]
                if not existing_count and not written_count:
                    header = {"format": GENERATED_FORMAT, "first_line": hash_first_line(lines[0])}
                    write_json(manifest, header | fingerprint.to_json())
                append_lines(output, lines)
                written_count += len(chunk)
                blank_count += sum(not record.text.strip() for record, _ in chunk)
                replaced_count += sum(bool(record.candidates) for record, _ in chunk)
                bar.update(len(chunk))
        journal_path.unlink(missing_ok=True)
    limit = f"{generator.source_length:,} tokens" if generator.source_length else "context window"
    for count, description in (
        (generator.truncated_count, f"were truncated to the generator's {limit}"),
        (blank_count, "are blank, and have no candidates"),
        (replaced_count, "already had `candidates`, which were replaced"),
    ):
        if count:
            logger.warning("%s of %s documents %s.", f"{count:,}", f"{written_count:,}", description)
    return RecordCounts(existing_count, written_count)


def compute_generator_fingerprint(settings: GenerationSettings) -> Fingerprint:
    resolved = fill_defaults(settings).to_dict() | {"groups": settings.group_count}
    if resolved["strategy"] == "beam":  # files from before sampling existed have no such key
        del resolved["strategy"]
    if settings.base_url:  # a server's model is identified by its name alone
        return Fingerprint(resolved)
    inputs = {"generator": hash_model(settings.generator, fetch=True)}
    if "prompt" in resolved and (template := Path(settings.generator).expanduser() / "chat_template.jinja").is_file():
        inputs["the chat template"] = hash_files([template])
    return Fingerprint(resolved, inputs)


def move_generated_file(source: Path, target: Path) -> None:
    """Rename an output of `generate_file`, if `source` exists and `target` does not."""
    if source.exists() and (manifest := get_manifest_path(source, "settings")).exists() and not target.exists():
        shutil.copyfile(manifest, get_manifest_path(target, "settings"))
        source.rename(target)


def _check_fingerprint(output: Path, current: Fingerprint, stored: Fingerprint) -> None:
    if changes := current.describe_changes(stored):
        raise UserError(f"{output} was generated with different settings: {'; '.join(changes.values())}. {_REMEDY}")


def _to_row(record: Record, result: GenerationResult) -> dict[str, Any]:
    """Return the fields of `record` that generation does not replace, followed by the generated fields."""
    generated = {key: value for key, value in result._asdict().items() if value is not None}
    replaced = {*generated, *list_score_fields(record)}  # the scores belong to the previous candidates
    return {key: value for key, value in record.to_json().items() if key not in replaced} | generated


def _generate_in_order(
    generator: CandidateGenerator, records: Iterable[Record], origin: bool, journal: ResultJournal
) -> Iterator[list[tuple[Record, GenerationResult]]]:
    """Yield chunks of `records` with their results, in input order. The caller writes each chunk before the next.

    A result that finishes before an earlier one is stored in `journal`. A result found there is not generated again.
    """
    unwritten: deque[_Job] = deque()
    running: dict[int, _Job] = {}

    def iterate_texts() -> Iterator[str]:
        indices = itertools.count()
        for record in records:
            unwritten.append(job := _Job(record, journal.get_result(record.text)))
            if job.result is None:
                running[next(indices)] = job
                yield record.text

    no_results: dict[int, GenerationResult] = {}  # a last iteration, for trailing records that are in the journal
    try:
        for results in itertools.chain(generator.stream_results(iterate_texts(), origin), [no_results]):
            first_blocked = min(running.keys() - results.keys(), default=math.inf)
            for index, result in results.items():
                job = running.pop(index)
                job.result = result
                if index > first_blocked:
                    journal.add_result(job.record.text, result)
            chunk = []
            while unwritten and (first_result := unwritten[0].result) is not None:
                chunk.append((unwritten.popleft().record, first_result))
            if chunk:
                yield chunk
            for record, _ in chunk:
                journal.discard_result(record.text)
    except DocumentError as error:
        raise UserError(f"Cannot generate candidates for record {running[error.index].record.id!r}. {error}") from None


def _skip_existing_records(output: Path, records: Iterator[Record], origin: bool) -> tuple[int, Iterator[Record]]:
    """Return the number of complete lines in `output`, and an iterator over the remaining `records`.

    Each line is validated against its record, and an incomplete last line is removed from `output`.
    """
    count = offset = 0
    empty_result, suffix = GenerationResult([], "" if origin else None), '], "origin": ""}\n' if origin else "]}\n"
    with output.open("rb") as stream:
        for line in stream:
            if (record := next(records, None)) is None:
                raise UserError(f"{output} has more records than the input, which has {count:,}. {_REMEDY}")
            prefix = to_json_line(_to_row(record, empty_result)).removesuffix(suffix).encode()
            is_complete = line.endswith(b"\n")
            # After a power failure, a file can end in NUL bytes.
            if not (line.startswith(prefix) or (not is_complete and prefix.startswith(line.rstrip(b"\0")))):
                raise UserError(f"{output}, line {count + 1}, does not match input record {record.id!r}. {_REMEDY}")
            if not is_complete:
                os.truncate(output, offset)
                return count, itertools.chain([record], records)
            count, offset = count + 1, offset + len(line)
    return count, records

"""`SplitStatistics`: the content hashes and record counts of a split."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from sumpick.metrics.function import Metric
from sumpick.records import Record
from sumpick.records.columns import find_query
from sumpick.records.scores import read_score_field


@dataclass(frozen=True)
class SplitStatistics:
    digest: str
    references_digest: str  # separate from `digest`, because generated candidates do not depend on references
    columns_digest: str  # all other columns
    scores_digest: str  # the score field that is the metric
    count: int
    without_candidates: int
    unordered: int
    queries_digest: str | None = None  # None without queries


def compute_split_statistics(records: Iterable[Record], metric: Metric | None) -> SplitStatistics:
    """Return the statistics of `records`. If `metric` is a score field, an invalid score raises `UserError`."""
    digest, references, columns, scores, queries = (hashlib.sha256() for _ in range(5))
    count = missing = unordered = query_count = 0
    for record in records:
        digest.update(repr((record.id, record.document, record.summary, record.candidates, record.origin)).encode())
        if record.parsed is not None:  # spans also depend on the text that is not prose
            digest.update(record.parsed.source.encode())
        references.update(repr(record.references).encode())
        columns.update(repr((record.extra, record.stored_scores)).encode())
        if metric and metric.is_field:
            scores.update(repr(read_score_field(record, metric.name)).encode())
        if query := record.query or find_query(record.extra):
            queries.update(repr((count, query)).encode())
            query_count += 1
        count += 1
        missing += record.candidates is None
        unordered += record.unordered
    digests = digest.hexdigest(), references.hexdigest(), columns.hexdigest(), scores.hexdigest()
    return SplitStatistics(*digests, count, missing, unordered, queries.hexdigest() if query_count else None)

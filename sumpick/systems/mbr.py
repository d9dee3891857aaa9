"""The scorer of `--method mbr`, whose utility is any metric that is computed from texts."""

import itertools
from collections.abc import Sequence

from sumpick.errors import UserError
from sumpick.metrics.function import MetricFunction, resolve_metric
from sumpick.selection.mbr import score_mbr
from sumpick.types import Pool, Scores


class MBRScorer:
    """`score_mbr` with the metric `utility`: a built-in name, an import path or a function."""

    def __init__(self, utility: str | MetricFunction) -> None:
        self.metric = resolve_metric(utility)
        if self.metric.is_field:
            raise UserError(
                f"`utility` cannot be {utility}: score fields never reach selection. Use a built-in name, such as "
                "rouge, or an import path."
            )

    def __call__(self, pools: Sequence[Pool]) -> list[Scores]:
        if self.metric.depends_on_batch:  # a document's selection must not depend on other documents
            return [score_mbr(self.metric, [pool])[0] for pool in pools]
        if not self.metric.is_rouge:
            return score_mbr(self.metric, pools)
        groups = itertools.groupby(pools, lambda pool: pool.document.language)
        return [
            scores
            for language, group in groups
            for scores in score_mbr(resolve_metric(self.metric.spec, language), list(group))
        ]

"""Method steps that run user code: `method: IMPORT_PATH`, and `metric: SPEC`, which selects by a metric."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sumpick.candidates import propose_supplied_pools
from sumpick.errors import UserError
from sumpick.metrics.function import Metric, is_import_path, resolve_metric
from sumpick.selection import Pipeline
from sumpick.selection.system import System
from sumpick.storage.fingerprint import Fingerprint
from sumpick.storage.run_fingerprint import import_class
from sumpick.storage.source_hash import compute_source_hash, get_definition
from sumpick.summarizer import Summarizer
from sumpick.types import Pool, Scores


def resolve_user_method(spec: Mapping[str, Any]) -> Callable[..., Any] | None:
    """Return the validated factory of the method step `spec`, or None if the method is built in."""
    if "metric" in spec:
        metric = resolve_metric(str(spec["metric"]))
        if metric.is_field or metric.requires_references:
            raise UserError(
                f"A step with `metric: {metric.spec}` would select by references or score fields. Use a reference-free "
                "metric, or `control: oracle_max` of a step with that data.metric."
            )
        return partial(Pipeline, propose_supplied_pools, partial(_score_pools, metric))
    if not is_import_path(spec["method"]):
        return None
    factory = import_class(spec["method"])
    try:
        inspect.signature(factory).bind(**spec.get("options", {}))
    except TypeError as error:
        raise UserError(
            f"`method: {spec['method']}` must be a function that takes the step's `options` and returns a System or a "
            f"Summarizer: {error}."
        ) from error
    return factory


def create_user_system(factory: Callable[..., Any], spec: Mapping[str, Any], options: Mapping[str, Any]) -> System:
    result = factory(**options)
    if not isinstance(result, System | Summarizer):
        raise UserError(f"`method: {spec['method']}` must return a System or a Summarizer, got {result!r:.60}.")
    return result.system if isinstance(result, Summarizer) else result


def compute_method_fingerprint(spec: Mapping[str, Any]) -> Fingerprint:
    """Return the hash of the metric or of the user code that the method step `spec` selects by."""
    if "metric" in spec:
        return resolve_metric(str(spec["metric"])).fingerprint
    code = (factory := resolve_user_method(spec)) and compute_source_hash(get_definition(factory))
    return Fingerprint(inputs={f"the code of {spec['method']}": code} if code else {})


def _score_pools(metric: Metric, pools: Sequence[Pool]) -> list[Scores]:
    groups = [[candidate.text for candidate in pool.candidates] for pool in pools]
    non_blank = (filter(str.strip, texts) for texts in groups)
    scores = metric.score_groups(non_blank, [()] * len(pools), [pool.document.prose for pool in pools])
    return [
        np.array([by_text.get(text, -np.inf) for text in texts]) for by_text, texts in zip(scores, groups, strict=True)
    ]

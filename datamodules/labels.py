"""Conversion of a `Record` to an `Example`: a pool with labels and baseline summaries.

This module runs in worker processes, so it does not import torch.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from sumpick.candidates import propose_supplied_pools
from sumpick.datamodules.store import pack_examples, score_with_cache
from sumpick.evaluation.baselines import select_greedy_oracle, select_lead_baseline, select_pool_baselines
from sumpick.evaluation.details import read_stored_labels
from sumpick.evaluation.examples import Example, make_example
from sumpick.metrics.function import Metric
from sumpick.records import Record
from sumpick.records.scores import read_score_field
from sumpick.selection import get_eligible_indices, score_uniformly, select_best
from sumpick.systems.methods import load_method
from sumpick.types import Pool, Proposer

Labeller = Callable[[Sequence[Record]], list[Example]]


def label_and_pack_examples(labeller: Labeller, with_score_fields: bool, records: Sequence[Record]) -> pa.RecordBatch:
    return pack_examples(
        [
            replace(example, extra=record.extra, summary_scores=read_stored_labels(record) if with_score_fields else {})
            for example, record in zip(labeller(records), records, strict=True)
        ]
    )


def label_by_metric(
    metric: Metric, examples: Sequence[Example], records: Sequence[Record], cache: Path
) -> list[Example]:
    """Return `examples` with the labels of `metric`, and with their Min and Max oracles selected by it."""
    if metric.is_field:
        scores = [read_score_field(record, metric.name) for record in records]
    else:
        texts = ([*(c.text for c in e.pool.candidates if c.text.strip()), *e.baselines.values()] for e in examples)
        references, documents = [e.references for e in examples], [e.pool.document.prose for e in examples]
        scores = score_with_cache(cache, metric, [sorted(set(group)) for group in texts], references, documents)
    return [_apply_scores(metric, *pair) for pair in zip(examples, scores, strict=True)]


def _apply_scores(metric: Metric, example: Example, scores: dict[str, float]) -> Example:
    lowest = min(scores.values(), default=0.0)
    labels = np.array([scores[c.text] if c.text.strip() else lowest for c in example.pool.candidates], np.float64)
    example = replace(example, metric_labels=labels)
    if not example.baselines:
        return example
    # A score field has no score for Origin unless it is also a candidate.
    baselines = {name: text for name, text in example.baselines.items() if text in scores}
    baselines |= select_pool_baselines(example) if "random" in baselines else {}
    return replace(example, baselines=baselines, summary_scores={**example.summary_scores, metric.signature: scores})


def label_proposed_pools(
    proposer: Proposer, language: str | None, length: int | None, with_pruner: bool, records: Sequence[Record]
) -> list[Example]:
    """Label the pools of `proposer`. `length` is the baselines' sentence count, or None to skip the baselines."""
    pools = proposer([record.to_document(language) for record in records])
    examples = []
    for pool, record in zip(pools, records, strict=True):
        example = make_example(pool, record.summary, record.references)
        if length is not None:
            baselines = select_lead_baseline(pool.document, length) | select_pool_baselines(example)
            if with_pruner:
                # With equal scores, tie-breaking selects the candidate that the pruner prefers.
                short_pool = Pool(pool.document, tuple(c for c in pool.candidates if len(c.sentences or ()) <= length))
                baselines["pruner"] = select_best(short_pool, score_uniformly([short_pool])[0]).summary
            example = replace(example, baselines=baselines)
        examples.append(example)
    return examples


def label_supplied_pools(language: str | None, with_baselines: bool, records: Sequence[Record]) -> list[Example]:
    examples = []
    for record, pool in zip(
        records, propose_supplied_pools([record.to_document(language) for record in records]), strict=True
    ):
        example = make_example(pool, record.summary, record.references)
        if with_baselines:
            baselines = {} if record.origin is None else {"origin": record.origin}
            if not record.unordered:
                baselines["first"] = next((pool.candidates[i].text for i in get_eligible_indices(pool)), "")
            baselines |= {name: load_method(name).pick([pool])[0].summary for name in ("consensus", "rerank")}
            example = replace(example, baselines=baselines | select_pool_baselines(example))
        examples.append(example)
    return examples


def label_sentences(
    language: str | None, sentences: int, oracle_sentences: int, records: Sequence[Record]
) -> list[Example]:
    examples = []
    for record in records:
        document = record.to_document(language)
        example = make_example(Pool(document, ()), record.summary, record.references)
        baselines = select_lead_baseline(document, sentences)
        if record.summary is not None:
            example = replace(
                example, oracle=tuple(select_greedy_oracle(document, record.all_references, oracle_sentences))
            )
            baselines["oracle_greedy"] = document.join(example.oracle)
        examples.append(replace(example, baselines=baselines))
    return examples


def label_references(
    language: str | None, is_training: bool, sentences: int, records: Sequence[Record]
) -> list[Example]:
    """Return examples with the records' `candidates`, if any, for training, or else with only a Lead baseline."""
    if is_training:
        return label_supplied_pools(language, False, [replace(r, candidates=r.candidates or ()) for r in records])
    examples = []
    for record in records:
        document = replace(record, parsed=None).to_document(language)  # only the prose, as in generated pools
        example = make_example(Pool(document, ()), record.summary, record.references)
        examples.append(replace(example, baselines=select_lead_baseline(document, sentences)))
    return examples

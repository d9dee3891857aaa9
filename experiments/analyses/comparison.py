"""`Comparison`: the outputs of several systems on a common set of documents."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.metrics.agreement import compute_agreement
from sumpick.metrics.collection import METRICS, Labels, MetricCollection, find_stored_scores
from sumpick.metrics.function import FIELD_PREFIX, Metric
from sumpick.metrics.references import Reference, list_references
from sumpick.types import Candidate, Document, Span
from sumpick.verification.judgements import Judgement


@dataclass(frozen=True, slots=True)
class ScoredSummary:
    """A summary and its scored candidates.

    `sentences` contains its sentence indices, or is None if the summary is not extractive. An extractive candidate has
    empty text, to avoid duplicating the document. An ineligible candidate has the score -inf. `spans` are the offsets
    from a predictions file, which may also cover ineligible text. `judgements` are a verifier's, of the summary.
    `scores_by_text` has the scores of the eligible candidates, if the document has labels.
    """

    summary: str
    sentences: tuple[int, ...] | None = None
    candidates: tuple[Candidate, ...] = ()
    scores: tuple[float, ...] = ()
    selected_index: int | None = None
    spans: tuple[Span, ...] = ()
    judgements: tuple[Judgement, ...] = ()
    scores_by_text: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SystemOutputs:
    """The output of one system for each document.

    A re-ranker scores generated candidates independently of each other. The Origin system is the generator's beam
    search output. `other_seeds` contains the summaries of the same system trained with each additional seed. `name` is
    the registry name of the system or method, if it is known.
    """

    label: str
    outputs: Sequence[ScoredSummary]
    oracle: bool = False
    is_reranker: bool = False
    is_origin: bool = False
    other_seeds: Sequence[Sequence[str]] = ()
    name: str = ""

    @property
    def summaries(self) -> list[str]:
        return [output.summary for output in self.outputs]


@dataclass(frozen=True)
class Comparison:
    """Systems tested on the same documents, baseline first. `leaks` counts test documents duplicated in each split.

    `labels` is empty, or has each document's stored scores. `metrics` are those of them to show. `primary_key` names
    the metric that the systems were selected by, if they had one.
    """

    corpus: str
    documents: Sequence[Document]
    references: Sequence[Reference]
    systems: Sequence[SystemOutputs]
    leaks: Mapping[str, int] = field(default_factory=dict)
    labels: Sequence[Labels] = ()
    metrics: Sequence[Metric] = ()
    primary_key: str | None = None

    @property
    def language(self) -> str | None:
        return self.documents[0].language

    @property
    def has_references(self) -> bool:
        return all(map(list_references, self.references))

    @cached_property
    def rouge(self) -> NDArray[np.float64]:
        """ROUGE-1, ROUGE-2 and ROUGE-Lsum, with shape [systems, documents, 3]."""
        return MetricCollection(language=self.language).score(
            [system.summaries for system in self.systems], self.references
        )[0]

    @property
    def seed_count(self) -> int:
        return 1 + max(len(system.other_seeds) for system in self.systems)

    def score_all_seeds(self, suite: MetricCollection) -> tuple[NDArray[np.float64], str]:
        """Return the scores, with one row per system and seed, and the metric signature."""
        rows = [summaries for system in self.systems for summaries in (system.summaries, *system.other_seeds)]
        has_function = any(metric.function for metric in suite.functions)
        texts = [document.prose if has_function else document.text for document in self.documents]
        return replace(suite, language=self.language).score(rows, self.references, texts, self.labels)

    def make_suite(self, suite: MetricCollection) -> MetricCollection:
        """Return ROUGE if there are references, then the metrics of `suite`, then the others of `self.metrics`."""
        names: list[str | Metric] = ["rouge"] if self.has_references else []
        names += [name for name in suite.names if name != "rouge"]
        # A run's own ROUGE variant is recomputed, so that it covers every system.
        names += [m.name if m.spec in METRICS else m for m in self.metrics if m.name not in suite.keys]
        combined = replace(suite, names=tuple(dict.fromkeys(names)))
        if combined.requires_references and not self.has_references:
            raise UserError(f"{self.corpus} has no references, which --metrics {','.join(suite.keys)} requires.")
        return combined

    def get_labels(self, signature: str) -> list[Mapping[str, float]]:
        return [find_stored_scores(item, signature) for item in self.labels or [{}] * len(self.documents)]

    def compute_agreement(self, system: SystemOutputs, metric: Metric) -> dict[str, float]:
        """Return the pairwise accuracy and rank correlation of `system` with the stored scores of `metric`."""
        scores = (output.scores_by_text for output in system.outputs)
        return compute_agreement(zip(scores, self.get_labels(metric.signature), strict=True))

    def split_by_system(self, rows: NDArray[np.float64]) -> list[NDArray[np.float64]]:
        """Split the rows of `score_all_seeds` into one array per system, with shape [seeds, documents, metrics]."""
        return np.split(rows, np.cumsum([1 + len(system.other_seeds) for system in self.systems])[:-1])

    def replace_systems(self, systems: Iterable[SystemOutputs]) -> "Comparison":
        return replace(self, systems=tuple(systems))


def merge_comparisons(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Merge the comparisons that have equal documents, references and language, ignoring document order and ids."""
    groups: list[Comparison] = []
    for comparison in comparisons:
        for index, group in enumerate(groups):
            if (order := _match_documents(comparison, group)) is not None:
                reordered = (replace(s, outputs=[s.outputs[i] for i in order]) for s in comparison.systems)
                leaks = dict(Counter(group.leaks) | Counter(comparison.leaks))  # the maximum over systems
                labels = merge_labels(group.labels, [comparison.labels[i] for i in order] if comparison.labels else ())
                names = [metric.name for metric in group.metrics]
                # A blank reference that one system treats as missing is missing for all of them.
                references = (
                    group.references if comparison.has_references else [comparison.references[i] for i in order]
                )
                groups[index] = replace(
                    group,
                    systems=(*group.systems, *reordered),
                    references=references,
                    leaks=leaks,
                    labels=labels,
                    metrics=(*group.metrics, *(metric for metric in comparison.metrics if metric.name not in names)),
                    primary_key=group.primary_key or comparison.primary_key,
                )
                break
        else:
            groups.append(comparison)
    return groups


def merge_labels(first: Sequence[Labels], second: Sequence[Labels]) -> list[Labels]:
    """Return the union of each document's labels. Either argument may be empty, and `first` takes precedence."""
    return [
        {signature: {**other.get(signature, {}), **one.get(signature, {})} for signature in {**one, **other}}
        for one, other in itertools.zip_longest(first, second, fillvalue=dict[str, Mapping[str, float]]())
    ]


def _match_documents(comparison: Comparison, target: Comparison) -> list[int] | None:
    """Return the index in `comparison` of each document of `target`, or None if documents or score fields differ."""
    keys, target_keys = (
        [
            (document.text, document.spans, tuple(filter(str.strip, list_references(reference))))
            for document, reference in zip(item.documents, item.references, strict=True)
        ]
        for item in (comparison, target)
    )
    if comparison.language != target.language or Counter(keys) != Counter(target_keys):
        return None
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    order = [indices[key].pop(0) for key in target_keys]
    for index, labels in zip(order, target.labels, strict=False) if comparison.labels else ():
        shared = (name for name in comparison.labels[index].keys() & labels.keys() if name.startswith(FIELD_PREFIX))
        if any(comparison.labels[index][name] != labels[name] for name in shared):
            return None
    return order


def merge_seeds(comparisons: Sequence[Comparison], seeded: Sequence[bool]) -> Comparison:
    """Merge the per-seed comparisons into one `Comparison`. `seeded[i]` is true if system `i` depends on the seed."""
    (combined,), system_count = merge_comparisons(comparisons), len(seeded)
    return combined.replace_systems(
        replace(
            system, other_seeds=[other.summaries for other in combined.systems[index + system_count :: system_count]]
        )
        if seeded[index]
        else system
        for index, system in enumerate(combined.systems[:system_count])
    )

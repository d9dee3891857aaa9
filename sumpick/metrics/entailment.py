"""The reference-free metric `entailment`: the score that `--verifier` gives a summary."""

from collections import defaultdict
from collections.abc import Iterator

from sumpick.models.hardware import get_metric_precision
from sumpick.runtime.streams import iterate_batches
from sumpick.text.sentences import make_document
from sumpick.verification.judgements import compute_entailment
from sumpick.verification.verifier import Verifier


class Entailment:
    """A `MetricFunction` from 0 to 1 that judges each summary against its document with the NLI `model`."""

    def __init__(self, model: str) -> None:
        self.verifier = Verifier(model)

    def __call__(self, summaries: list[str], references: list[list[str]], documents: list[str]) -> list[float]:
        groups = defaultdict(list)
        scores: dict[str, Iterator[float]] = {}
        for summary, document in zip(summaries, documents, strict=True):
            groups[document].append(summary)
        precision = get_metric_precision(self.verifier.model.device)
        for texts in iterate_batches(groups):
            batch = [groups[text] for text in texts]
            judged = self.verifier.judge_summaries(list(map(make_document, texts)), batch, precision)
            scores |= {text: map(compute_entailment, group) for text, group in zip(texts, judged, strict=True)}
        return [next(scores[document]) for document in documents]

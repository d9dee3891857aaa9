"""`Verifier`, which judges summaries against their documents, and updates a re-ranker's selections."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sumpick.selection import select_best
from sumpick.types import Document, Selection
from sumpick.verification.evidence import Evidence, EvidenceIndex
from sumpick.verification.judgements import Judgement, compute_entailment, split_claims
from sumpick.verification.nli import NliModel

_LEXICAL_EXPONENT = 0.25  # the weight of the re-ranker's own support in the geometric mean


class Verifier:
    """Judges each sentence of a summary against evidence retrieved from its document, with the NLI model `name`."""

    def __init__(self, name: str) -> None:
        self.model = NliModel(name)

    def judge_summaries(
        self, documents: Sequence[Document], groups: Sequence[Sequence[str]], precision: str = "auto"
    ) -> list[list[list[Judgement]]]:
        """Return the judgements [documents][summaries][sentences] of each document's group of summaries.

        Each distinct sentence of a group is retrieved once, and each distinct pair is classified once.
        """
        claims = [retrieve_claims(document, group) for document, group in zip(documents, groups, strict=True)]
        pairs = sorted({(e.text, claim) for group in claims for summary in group for claim, e in summary})
        rows = self.model([premise for premise, _ in pairs], [claim for _, claim in pairs], precision)
        results = dict(zip(pairs, map(tuple, rows.tolist()), strict=True))
        return [[[Judgement(c, e, results[e.text, c]) for c, e in summary] for summary in group] for group in claims]

    def verify_selections(self, selections: Sequence[Selection], weight: float) -> list[Selection]:
        """Return `selections` with the judgements of their accepted candidates applied."""
        pools = [selection.pool for selection in selections]
        judged = self.judge_summaries([pool.document for pool in pools], [pool.accepted_texts for pool in pools])
        return [_apply_judgements(item, group, weight) for item, group in zip(selections, judged, strict=True)]


def retrieve_claims(document: Document, summaries: Sequence[str]) -> list[list[tuple[str, Evidence]]]:
    """Return the claims of each summary, with their evidence in `document`. A blank document gives none."""
    claims = [split_claims(summary, document.language) for summary in summaries]
    index = EvidenceIndex(document)
    evidence = {claim: index.retrieve_evidence(claim) for claim in set().union(*claims)}
    return [[(claim, evidence[claim]) for claim in summary if evidence[claim].text] for summary in claims]


def _apply_judgements(selection: Selection, judgements: list[list[Judgement]], weight: float) -> Selection:
    """Return `selection`, selected again after adding `weight` × entailment to each candidate's score."""
    support = entailment = np.array([compute_entailment(summary) for summary in judgements])
    if selection.support is not None:
        support = entailment ** (1 - _LEXICAL_EXPONENT) * np.array(selection.support) ** _LEXICAL_EXPONENT
    scores = np.array(selection.scores) + weight * entailment
    return replace(
        select_best(selection.pool, scores),
        support=tuple(support.tolist()),
        evidence=tuple([judgement.to_json() for judgement in summary] for summary in judgements),
    )

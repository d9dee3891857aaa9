"""`Refiner`, which corrects the lexical relevance logits with a cross-encoder's scores of a shortlist."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.backend import Backend
from sumpick.coverage.estimate import Floats
from sumpick.coverage.features import Arrays
from sumpick.query.features import average_windows, compute_reciprocal_ranks, get_neighbor_scores
from sumpick.query.matching import list_headings
from sumpick.query.network import compute_logits, get_layer_sizes, read_network
from sumpick.storage.bundled import BUNDLED_QUERY_DIRECTORY
from sumpick.text.terms import Integers
from sumpick.types import Document

PairScorer = Callable[[str, Sequence[str]], Floats]
"""Returns the relevance logit of each passage for a query."""

REFINEMENT_FILE = "model.refinement.safetensors"
REFINEMENT_SIZES = get_layer_sizes(13, 8)
SHORTLIST_SIZE = 32


@dataclass(frozen=True)
class Refiner:
    score_pairs: PairScorer
    weights: Arrays

    @classmethod
    def from_bundled_weights(cls, score_pairs: PairScorer) -> "Refiner":
        return cls(score_pairs, read_network(BUNDLED_QUERY_DIRECTORY, REFINEMENT_FILE, REFINEMENT_SIZES))

    def refine_logits(self, document: Document, lengths: Integers, logits: Floats, shortlist: list[int]) -> Floats:
        features = compute_refinement_features(self.score_pairs, document, lengths, logits, shortlist)
        return compute_logits(Backend(), self.weights, features)[:, 0].astype(np.float64)


def compute_refinement_features(
    score_pairs: PairScorer, document: Document, lengths: Integers, logits: Floats, shortlist: list[int]
) -> NDArray[np.float32]:
    """Return [sentences, 13] features from the lexical `logits`, and from the scores of the sentences in `shortlist`.

    Each sentence is scored with its headings and speaker. Sentences outside `shortlist` get the lowest score.
    """
    headings, sentences = list_headings(document), document.attributed_sentences
    passages = [f"{headings[i]}: {sentences[i]}" if headings[i] else sentences[i] for i in shortlist]
    shortlist_scores = score_pairs(document.query or "", passages)
    scores, is_scored = np.full(len(logits), shortlist_scores.min()), np.zeros(len(logits))
    scores[shortlist], is_scored[shortlist] = shortlist_scores, 1
    relative = np.exp((scores - scores.max()) / 4) * is_scored
    columns = [
        (logits - logits.max()) / 2,
        np.log((lengths + 1) / (lengths.mean() + 1)),
        is_scored,
        relative,
        (scores - scores.min()) / 5,
        compute_reciprocal_ranks(scores),
        np.tanh(scores / 4) * is_scored,
        *get_neighbor_scores(relative),
        *(average_windows(relative, np.ones(len(scores)), lengths, radius) for radius in (50, 200)),
        np.full(len(scores), np.tanh(scores.max() / 8)),
        np.full(len(scores), is_scored.mean()),
    ]
    return np.array(columns, np.float32).T

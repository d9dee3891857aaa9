"""The re-ranker's network and its expected ROUGE, for both NumPy arrays and torch tensors."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sumpick.coverage.backend import Array, Backend, Segments
from sumpick.coverage.expectation import compute_expected_matches
from sumpick.coverage.features import Arrays
from sumpick.coverage.network import (
    UNIT_LENGTH,
    concatenate_indices,
    concatenate_table,
    init_linear_layers,
    make_segment_ids,
)
from sumpick.rerank.features import COLUMNS

_HIDDEN_SIZE = 32
_MAX_LOGIT = 12  # keeps float32 probabilities strictly between 0 and 1

_LAYER_SIZES = {
    "term": (COLUMNS["terms"], _HIDDEN_SIZE),
    "pool": (COLUMNS["pool"], _HIDDEN_SIZE),
    "middle": (_HIDDEN_SIZE, _HIDDEN_SIZE),
    "term_out": (_HIDDEN_SIZE, 2),
    "length_in": (COLUMNS["pool"], _HIDDEN_SIZE // 2),
    "length_out": (_HIDDEN_SIZE // 2, 1),
}


class Inputs:
    """A batch of concatenated pools. An entry is a nonzero cell of the sparse [texts, terms] count matrix."""

    def __init__(self, backend: Backend, pools: Sequence[Arrays]) -> None:
        term_counts = np.array([len(pool["terms"]) // COLUMNS["terms"] for pool in pools])
        text_counts = np.array([len(pool["lengths"]) for pool in pools])
        self.backend, self.term_ends, self.pool_ends = backend, term_counts.cumsum().tolist(), range(1, len(pools) + 1)
        self.pools, self.terms = (concatenate_table(backend, pools, *item) for item in COLUMNS.items())
        self.lengths, self.counts = (concatenate_table(backend, pools, name) for name in ("lengths", "counts"))
        self.is_pair = self.terms[:, :1]
        self.term_pool = Segments(backend, make_segment_ids(term_counts), len(pools))
        self.text_pool = Segments(backend, make_segment_ids(text_counts), len(pools))
        self.entry_text = Segments(backend, concatenate_indices(pools, "rows", text_counts), len(self.lengths))
        self.entry_term = Segments(backend, concatenate_indices(pools, "columns", term_counts), len(self.terms))


class Logits(NamedTuple):
    """The network's outputs.

    `terms` [terms, 2] has the log odds that the reference contains a term, and that it contains one more occurrence.
    `length` [pools, 1] is the log of the reference length.
    """

    terms: Array
    length: Array


def compute_logits(weights: Mapping[str, Array], inputs: Inputs) -> Logits:
    backend = inputs.backend

    def apply_linear(name: str, values: Array, ends: Sequence[int]) -> Array:
        return backend.linear(values, weights[name], weights[f"{name}_bias"], ends)

    apply_to_terms, apply_to_pools = (partial(apply_linear, ends=e) for e in (inputs.term_ends, inputs.pool_ends))
    terms = apply_to_terms("term", inputs.terms)
    states = backend.relu(terms + inputs.term_pool.gather_rows(apply_to_pools("pool", inputs.pools)))
    terms = apply_to_terms("term_out", states + backend.relu(apply_to_terms("middle", states)))
    length = apply_to_pools("length_out", backend.relu(apply_to_pools("length_in", inputs.pools)))
    return Logits(terms.clip(-_MAX_LOGIT, _MAX_LOGIT), length.clip(-3, 4))


def compute_expected_rouge(inputs: Inputs, logits: Logits, bigram_weight: float) -> Array:
    """Return 2 E[unigram + `bigram_weight` × bigram matches] / (text + reference length), with shape [texts, 1]."""
    exp, term_weights = inputs.backend.xp.exp, 1 + (bigram_weight - 1) * inputs.is_pair
    probabilities = 1 / (1 + exp(-logits.terms))
    first = inputs.entry_term.gather_rows(term_weights * probabilities[:, :1])
    repeat = inputs.entry_term.gather_rows(probabilities[:, 1:])
    matches = inputs.entry_text.sum_rows(compute_expected_matches(first, repeat, inputs.counts))
    return 2 * matches / (inputs.lengths + inputs.text_pool.gather_rows(UNIT_LENGTH * exp(logits.length)))


def init_weights(seed: int = 0) -> Arrays:
    return init_linear_layers(_LAYER_SIZES, np.random.default_rng(seed))

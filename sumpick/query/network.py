"""The relevance network, for both NumPy arrays and torch tensors.

A two-layer perceptron maps each sentence's features to a logit. A softmax over the document's sentences gives each
one's expected fraction of the evidence.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.backend import Array, Backend
from sumpick.coverage.features import Arrays
from sumpick.coverage.weights import read_arrays
from sumpick.query import RELEVANCE_FILE
from sumpick.query.features import FEATURE_COUNT
from sumpick.storage.bundled import BUNDLED_QUERY_DIRECTORY
from sumpick.text.terms import Terms, describe_words

ASSOCIATION_COUNT = 2**16
"""The size of the hash table of (query word, document word) weights, which `sumpick fit` adds to the network."""

_HIDDEN_SIZE = 32
_MAX_ASSOCIATED_WORDS = 16  # of a query
_ASSOCIATION_SCALE = 20  # the table starts at zero, so it must learn faster than the pretrained layers
_HASH_MULTIPLIER = 40_503


def get_layer_sizes(feature_count: int = FEATURE_COUNT, hidden_size: int = _HIDDEN_SIZE) -> dict[str, tuple[int, int]]:
    return {"hidden": (feature_count, hidden_size), "logit_out": (feature_count + hidden_size, 1)}


def compute_logits(backend: Backend, weights: Mapping[str, Array], features: Array) -> Array:
    """Return the logits [sentences, 1] of `features` [sentences, columns]."""
    hidden = backend.relu(backend.linear(features, weights["hidden"], weights["hidden_bias"]))
    joined = backend.xp.concatenate([features, hidden], axis=1)
    return backend.linear(joined, weights["logit_out"], weights["logit_out_bias"])


def hash_words(words: Sequence[str]) -> NDArray[np.int64]:
    return describe_words(words)["key"].astype(np.int64)


def encode_words(terms: Terms, query_words: Sequence[str]) -> Arrays:
    """Return the inputs of `compute_association_logits`."""
    return {
        "query_keys": hash_words(query_words),
        "token_keys": hash_words(terms.vocabulary)[terms.ids[: terms.lengths.sum()]],
        "lengths": terms.lengths,
    }


def compute_association_logits(backend: Backend, table: Array, known_keys: NDArray, words: Arrays) -> Array:
    """Return [sentences, 1] sums of the weights in `table` of each pair of a known query word and a sentence's token.

    The sums are divided by the square root of the number of pairs.
    """
    query_keys = words["query_keys"][np.isin(words["query_keys"], known_keys)][:_MAX_ASSOCIATED_WORDS]
    lengths = words["lengths"]
    rows = ((query_keys[:, None] * _HASH_MULTIPLIER + words["token_keys"]) % ASSOCIATION_COUNT).ravel()
    sentences = np.tile(np.arange(len(lengths)).repeat(lengths), len(query_keys))
    sums = backend.sum_segments(
        backend.take_rows(table, backend.to_array(rows)), backend.to_array(sentences), len(lengths)
    )
    return (
        _ASSOCIATION_SCALE * sums / backend.to_array(np.sqrt(len(query_keys) * lengths + 1, dtype=np.float32)[:, None])
    )


def read_network(directory: Path, file_name: str, sizes: Mapping[str, tuple[int, int]]) -> Arrays:
    def make_template(weights: Arrays) -> Arrays:
        template: Arrays = {name: np.empty(size) for name, size in sizes.items()}
        template |= {f"{name}_bias": np.empty(size[1]) for name, size in sizes.items()}
        if "associations" in weights:
            template |= {"associations": np.empty((ASSOCIATION_COUNT, 1)), "query_keys": weights["query_keys"]}
        return template

    return read_arrays(directory, "a relevance network", make_template, file_name)


def read_relevance_weights(directory: Path) -> Arrays:
    return read_network(directory, RELEVANCE_FILE, get_layer_sizes())


@cache
def load_bundled_weights() -> Arrays:
    return read_relevance_weights(BUNDLED_QUERY_DIRECTORY)

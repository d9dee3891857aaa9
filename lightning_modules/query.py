"""`QueryModule`, which trains a `QuerySystem`'s relevance network if the training records have queries."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from sumpick.evaluation.examples import Example, Features
from sumpick.lightning_modules.base import SelectionModule
from sumpick.models.relevance import RelevanceWeights, compute_relevance_loss
from sumpick.query.features import compute_features
from sumpick.query.matching import match_query
from sumpick.query.network import ASSOCIATION_COUNT, encode_words, load_bundled_weights
from sumpick.records.columns import find_query
from sumpick.text.terms import Terms
from sumpick.types import Document, Pool

logger = logging.getLogger(__name__)

_MIN_QUERY_FREQUENCY = 5  # training queries that contain a word, for it to get associations
_L1_WEIGHT = 6.0  # per training split: only a pair of words that recurs in it gets an association
_DTYPES = {"features": np.float16, "targets": np.float32, "query_keys": np.int64, "token_keys": np.int64}


class QueryModule(SelectionModule):
    """Learns which sentences the oracle selects for a query: that of `--data.fields.query`, or of a `query` column."""

    relevance: RelevanceWeights
    _l1_weight = 0.0

    def make_query_features(self, example: Example, terms: Terms) -> Features:
        """Return the inputs of `compute_relevance_loss`, except `lengths`. They are empty without a query."""
        document, row = _attach_query(example), {}
        if document.query and example.oracle:
            matches = match_query(document, terms)
            targets = np.bincount(example.oracle, minlength=len(document.spans)) / len(example.oracle)
            row = {"features": compute_features(document, terms, matches), "targets": targets}
            row |= encode_words(terms, matches.words)
        return {name: np.asarray(row.get(name, ()), dtype).ravel() for name, dtype in _DTYPES.items()}

    def add_relevance_weights(self, table: pa.Table) -> None:
        """If the training features `table` has queries, make the relevance network trainable, and add their words."""
        if "query_keys" not in table.column_names or not len(keys := pc.list_flatten(table["query_keys"])):
            return
        logger.info("Training query-focused selection on the records' queries.")
        keys, frequencies = np.unique(keys.to_numpy(), return_counts=True)
        weights = {"associations": np.zeros((ASSOCIATION_COUNT, 1), np.float32), "query_keys": keys[:0]}
        weights |= self.relevance.to_arrays() or load_bundled_weights()
        weights["query_keys"] = np.union1d(weights["query_keys"], keys[frequencies >= _MIN_QUERY_FREQUENCY])
        self.relevance.set_arrays(weights)
        self._l1_weight = _L1_WEIGHT / len(table)

    def compute_query_loss(self, rows: Sequence[Features]) -> Tensor | float:
        rows, weights = [row for row in rows if len(row.get("targets", ()))], self.relevance.state_dict(keep_vars=True)
        if not (rows and "associations" in weights):
            return 0.0
        return compute_relevance_loss(weights, rows) + self._l1_weight * len(rows) * weights["associations"].abs().sum()

    def _get_pool(self, example: Example) -> Pool:
        # A model that was trained without queries ignores the column, unless `--data.fields.query` names it.
        return replace(example.pool, document=_attach_query(example)) if self.relevance.state_dict() else example.pool


def _attach_query(example: Example) -> Document:
    document = example.pool.document
    return replace(document, query=find_query(example.extra)) if document.query is None else document

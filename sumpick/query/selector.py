"""`QuerySelector`, which selects the sentences of a document that address its query."""

from dataclasses import dataclass, replace

import numpy as np

from sumpick.candidates import select_top_sentences
from sumpick.coverage import CoverageSearch, Estimate
from sumpick.coverage.backend import Backend
from sumpick.coverage.estimate import DEFAULT_LENGTH, Floats
from sumpick.coverage.features import Arrays
from sumpick.query.features import compute_features, scale_to_maximum
from sumpick.query.matching import QueryMatches, match_query
from sumpick.query.network import compute_association_logits, compute_logits, encode_words, hash_words
from sumpick.query.refinement import SHORTLIST_SIZE, Refiner
from sumpick.query.search import QuerySearch
from sumpick.selection import select_best
from sumpick.text.terms import Terms
from sumpick.types import Document, Selection

COVERAGE_EXPONENT = 0.3
_MIN_COVERAGE = 0.05  # of the best sentence's, so that a detail that answers the query can be selected


@dataclass(frozen=True)
class QuerySelector:
    """Selects by the relevance network `weights`, within the length that `search` specifies.

    A sentence's value is its relevance × its coverage ** `COVERAGE_EXPONENT`, where coverage is its score in a summary
    without a query. Weights from `sumpick fit` have associations. They come with a model of the references' terms and
    length, so without a budget, `search` maximizes expected ROUGE.
    """

    search: CoverageSearch
    weights: Arrays
    refiner: Refiner | None = None

    def select_summary(self, document: Document, estimate: Estimate) -> Selection | None:
        """Return the selection, or None if nothing in `document` matches its query."""
        terms = estimate.terms
        if not (terms.size and document.query):
            return None
        matches = match_query(document, terms)
        if not (matches or (matches.has_content and (self.refiner or self._has_associations(matches)))):
            return None
        logits = compute_lexical_logits(self.weights, document, terms, matches)
        log_coverage = COVERAGE_EXPONENT * np.log(scale_to_maximum(estimate.ranks) + _MIN_COVERAGE)
        if self.refiner:
            shortlist = select_top_sentences(document, logits if matches else log_coverage, SHORTLIST_SIZE)
            logits = self.refiner.refine_logits(document, terms.lengths, logits, shortlist)
        values = np.exp(logits - logits.max() + log_coverage)
        values /= values.sum()
        if "associations" in self.weights and not self.search.budget:
            selection = self.search.select_summary(document, _condition_estimate(estimate, logits, values))
            return replace(selection, matches_query=True)

        budget = self.search.budget.resolve(document, terms.lengths)
        has_length = bool(self.search.budget or self.search.k)
        eligible_values = values if has_length else values * matches.is_in_scope
        search = QuerySearch(budget, terms, eligible_values, matches.similarities)
        if self.search.budget:
            indices = search.fill_budget()
        else:
            word_count = self.search.expected_length or max(estimate.length or 0, DEFAULT_LENGTH)
            indices = search.select_relevant(word_count, self.search.k)
        pool = budget.build_pool(indices, values)
        return replace(select_best(pool, np.full(len(pool.candidates), values[indices].sum())), matches_query=True)

    def _has_associations(self, matches: QueryMatches) -> bool:
        return bool(np.isin(hash_words(matches.words), self.weights.get("query_keys", ())).any())


def _condition_estimate(estimate: Estimate, logits: Floats, ranks: Floats) -> Estimate:
    """Return `estimate` with each term's odds multiplied by the mean relevance of its occurrences, relative to all."""
    terms = estimate.terms
    densities = np.exp(logits - logits.max()) / (terms.lengths + 5)
    densities /= np.average(densities, weights=terms.lengths)
    counts = terms.sum_by_term().clip(1)  # in a combined document, a term may occur only in a removed duplicate
    weighted = estimate.probabilities * terms.sum_by_term(densities[terms.sentences]) / counts
    estimate = replace(estimate, main_point=None, is_detail=None)  # these do not depend on the query
    return replace(estimate, ranks=ranks, probabilities=weighted / (weighted + 1 - estimate.probabilities))


def compute_lexical_logits(weights: Arrays, document: Document, terms: Terms, matches: QueryMatches) -> Floats:
    logits = compute_logits(Backend(), weights, compute_features(document, terms, matches))
    if "associations" in weights:
        words = encode_words(terms, matches.words)
        logits += compute_association_logits(Backend(), weights["associations"], weights["query_keys"], words)
    return logits[:, 0].astype(np.float64)

"""Alignment of summary sentences with their document, and the resulting features of each content token.

A sentence is compared with the rows of the document that cover most of it. The context score of a summary token at a
document position is the weight of the token's neighbors that occur near that position. A token is aligned with its
best-scoring occurrence. A rival is another name or number that would fit the same context.

Stored support weights were trained on exactly these columns. All weights are multiples of a power of two, so sums are
exact, and a sentence's alignment does not depend on the other sentences.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.batch import Ranges
from sumpick.coverage.features import Arrays
from sumpick.rerank.tokens import BY_CLASS, ROW_LENGTH, Kind, Tokens, is_english_document
from sumpick.selection.refusals import is_chat_sentence
from sumpick.types import Document

FEATURE_COUNT = 68
VECTOR_SIZE = 48
VECTOR_NORM = 128

_EVIDENCE_ROW_COUNT = 4
_MAX_RETRIEVAL_ROWS = 500  # a word in more rows than this is not used for retrieval
_MIN_FUNCTION_WORD_RATE = 0.3  # per content token; Chinese, Finnish or a table has less
_MIN_SYNONYM_SIMILARITY = 0.375
_NAME = len(Kind)
_KEY_MASK = 2**32 - 1
_PROXIMITIES = np.array([0, 1, 0.75, 0.5, 0.375, 0.375, 0.25, 0.25, 0.25, *[0.125] * ROW_LENGTH], np.float32)
# [i, j] is the proximity of column i to a later column j.
_PRECEDES = _PROXIMITIES[np.maximum(np.arange(ROW_LENGTH) - np.arange(ROW_LENGTH)[:, None], 0)]
_KERNELS = _PRECEDES, _PRECEDES.T.copy()
_REVERSED_WEIGHT = 0.75  # of a neighbor that is on the other side in the document


class Alignment(NamedTuple):
    """The `tokens` of some sentences, their `features` [content tokens, FEATURE_COUNT], and two masks of them.

    `is_matched` marks tokens that the document has or has a synonym of, and `is_listed` copied ones joined as a list.
    """

    tokens: Tokens
    features: NDArray[np.float32]
    is_matched: NDArray[np.bool_]
    is_listed: NDArray[np.bool_]


class SourceIndex:
    """The content tokens of the visible text of some documents, with an inverted index from words to rows.

    Words, rows and positions are indexed over all the documents, and no two documents share a word. `is_english` and
    `has_function_words` are [documents].
    """

    def __init__(self, documents: Sequence[Document], weights: Arrays) -> None:
        self.vector_keys, self.vectors = weights["keys"], weights["vectors"]
        # The last row of a document is a placeholder, so that none is empty.
        groups = [[*d.attributed_sentences, *(d.text[a:b] for a, b, _ in d.ineligible), "ǂǂǂǂ"] for d in documents]
        self.is_english = np.array(list(map(is_english_document, documents)))
        self.tokens = tokens = Tokens(groups, self.is_english.tolist())
        self.document_rows, document_tokens = Ranges(np.bincount(tokens.row_groups)), Ranges(np.bincount(tokens.groups))
        self.has_function_words = document_tokens.average_rows(tokens.follows_function_word) > _MIN_FUNCTION_WORD_RATE
        self.vocabulary, words, self.counts = np.unique(_encode_words(tokens), return_inverse=True, return_counts=True)
        self.is_name = np.bincount(words, tokens.is_capitalized) == self.counts
        self.is_certain_name = self.is_name & (np.bincount(words, ~tokens.is_initial) > 0)
        postings = np.sort(words * tokens.row_count + tokens.rows)
        self.postings = postings[np.append(True, postings[1:] != postings[:-1])]
        self.posting_starts = np.append(0, np.bincount(self.postings // tokens.row_count).cumsum())
        self.weights = np.maximum(1.25 - np.ceil(np.log2(self.counts + 1)) / 4, 0.25).astype(np.float32)
        # A document's first token has no previous word, so the document's lowest word index is used.
        previous_words = _take_previous(words)
        previous_words[document_tokens.starts] = np.minimum.reduceat(words, document_tokens.starts)
        self.bigrams = np.sort(self._encode_bigrams(previous_words, words, tokens))
        self.words = tokens.to_table(words.astype(np.int32), -2)
        self.kinds = tokens.to_table(np.where(self.is_name[words], _NAME, tokens.kinds).astype(np.int8))
        self.positions = tokens.to_table(np.arange(len(words)))
        self.scopes = tokens.compute_negation_scopes()
        self.has_negation = np.bincount(tokens.rows, tokens.kinds == Kind.NEGATION) > 0
        indices = _find_sorted(self.vector_keys, self.vocabulary & _KEY_MASK)[words]
        self.vector_rows = self._to_vector_rows(tokens, indices, self.is_certain_name[words])
        self.row_vectors = self.vectors.take(self.vector_rows.T, axis=0).sum(axis=0, dtype=np.int16).astype(np.float64)
        self.row_norms = np.sqrt(np.vecdot(self.row_vectors, self.row_vectors)) + 1

    def _to_vector_rows(self, tokens: Tokens, indices: NDArray, is_name: NDArray) -> NDArray:
        """Return a table of `indices` into `vectors`. Only an English common word has any but the last, which is 0."""
        has_vector = (tokens.kinds == Kind.WORD) & ~is_name & self.is_english[tokens.groups]
        return tokens.to_table(np.where(has_vector, indices, -1), -1)

    def _encode_bigrams(self, previous_words: NDArray, words: NDArray, tokens: Tokens) -> NDArray:
        """Return a code for each token: the previous content word, its own word, and whether they are adjacent."""
        return ((previous_words + 1) * (len(self.vocabulary) + 1) + words + 1) * 2 + tokens.is_attached

    def align_sentences(self, groups: Sequence[Sequence[str]]) -> Alignment:
        """Return the alignment of `groups`, which has a sequence of sentences for each document."""
        tokens = Tokens(groups, self.is_english.tolist())
        words = _find_sorted(self.vocabulary, _encode_words(tokens))
        is_copied, is_negation = words >= 0, tokens.kinds == Kind.NEGATION
        if not len(words):
            return Alignment(tokens, np.zeros((0, FEATURE_COUNT), np.float32), is_copied, is_copied)
        is_certain_name = (tokens.is_capitalized & ~tokens.is_initial) | (is_copied & self.is_certain_name[words])
        is_name = (is_certain_name | (is_copied & self.is_name[words])) & (tokens.kinds == Kind.WORD)
        weights = self.weights[words] * (is_copied & ~is_negation)
        vector_rows = self._to_vector_rows(tokens, _find_sorted(self.vector_keys, tokens.keys), is_certain_name)
        vectors = self.vectors.take(vector_rows, axis=0).astype(np.float32)
        sentence_lengths = np.bincount(tokens.sentences)[tokens.sentences]
        evidence = self._retrieve_rows(tokens, words, weights + weights * is_name, vectors)

        def average_by_sentence(values: NDArray) -> NDArray:
            return np.bincount(tokens.sentences, values)[tokens.sentences] / sentence_lengths

        def is_in_row(rows: NDArray) -> NDArray:
            return is_copied & (_find_sorted(self.postings, words * self.tokens.row_count + rows) >= 0)

        best_rows, bigrams = evidence[tokens.rows, 0], self._encode_bigrams(_take_previous(words), words, tokens)
        is_continued = tokens.columns > 0
        is_same_bigram = is_continued & (_find_sorted(self.bigrams, bigrams) >= 0)
        is_in_best_row = is_in_row(best_rows)
        # In a list of words, most copied words follow another with no function word between, unlike in the document.
        is_listed = (
            is_copied & ~tokens.is_initial & ~tokens.follows_function_word & ~(is_same_bigram & tokens.is_attached)
        )
        context_columns = self._compute_context_columns(tokens, words, vectors, is_name, evidence)
        columns = [
            average_by_sentence(is_listed),
            average_by_sentence(tokens.follows_function_word),
            is_name,
            is_certain_name,
            tokens.kinds == Kind.NUMBER,
            is_negation,
            tokens.is_implicit,
            is_copied,
            weights,
            is_in_best_row,
            is_in_row(np.maximum(best_rows - 1, self.document_rows.starts[tokens.groups])),
            is_continued,
            tokens.is_attached,
            tokens.prefix_classes == BY_CLASS,
            is_same_bigram,
            _take_next(is_same_bigram),
            is_continued & (_find_sorted(self.bigrams, bigrams ^ 1) >= 0),
            is_continued & _take_previous(is_copied),
            _take_next(is_continued & is_copied),
            average_by_sentence(is_copied),
            average_by_sentence(is_in_best_row & (tokens.kinds == Kind.WORD)),
            average_by_sentence(is_negation) > 0,
            self.has_negation[best_rows],
            np.log(sentence_lengths) - 2,
            np.array(list(map(is_chat_sentence, chain.from_iterable(groups))))[tokens.sentences],
            tokens.final_classes[tokens.sentences] > 2,
            self.is_english[tokens.groups],
            *context_columns,
        ]
        is_matched = is_copied | (context_columns[0] >= _MIN_SYNONYM_SIMILARITY)
        return Alignment(tokens, np.array(columns, np.float32).T, is_matched, is_listed)

    def _retrieve_rows(self, tokens: Tokens, words: NDArray, weights: NDArray, vectors: NDArray) -> NDArray:
        """Return the document rows [summary rows, evidence rows] that greedily cover the most word weight."""
        starts, first_rows = self.posting_starts[words], self.document_rows.starts
        counts = (self.posting_starts[words + 1] - starts) * (weights > 0)
        counts[counts > _MAX_RETRIEVAL_ROWS] = 0
        owners = np.arange(len(words)).repeat(counts)
        postings = self.postings[(starts - counts.cumsum() + counts)[owners] + np.arange(len(owners))]
        # Here a document row is an index within its document.
        source_rows = postings % self.tokens.row_count - first_rows[tokens.groups][owners]
        rows, weights, priors = tokens.rows[owners], weights.copy(), self._compute_priors(tokens, vectors)
        cells = rows * priors.shape[1] + source_rows
        evidence = np.zeros((tokens.row_count, _EVIDENCE_ROW_COUNT), np.intp)
        # Numbers have no vote on the best row, and a double vote afterwards.
        factors = np.where(tokens.kinds[owners] == Kind.NUMBER, [[0], [2]], 1)
        for rank, best in enumerate(evidence.T):
            votes = weights[owners] * factors[min(rank, 1)]
            coverage = np.bincount(cells, votes, priors.size).reshape(priors.shape)
            best[:] = (priors + coverage).argmax(axis=1)
            priors[np.arange(len(best)), best] = -np.inf
            weights[owners[source_rows == best[rows]]] /= 2
        return evidence + first_rows[tokens.row_groups, None]

    def _compute_priors(self, tokens: Tokens, vectors: NDArray) -> NDArray:
        """Return the similarity of each summary row to each row of its document, padded with -inf."""
        priors = np.full((tokens.row_count, self.document_rows.counts.max()), -np.inf)
        summary_rows = Ranges(np.bincount(tokens.row_groups, minlength=len(self.is_english)))
        for block, sums, source_vectors, norms in zip(
            *map(summary_rows.split_rows, (priors, np.ones(ROW_LENGTH, np.float32) @ vectors)),
            *map(self.document_rows.split_rows, (self.row_vectors, self.row_norms)),
            strict=True,
        ):
            block[:, : len(norms)] = sums @ source_vectors.T / norms / VECTOR_NORM / 2
        return priors

    def _compute_context_columns(
        self, tokens: Tokens, words: NDArray, vectors: NDArray, is_name: NDArray, evidence: NDArray
    ) -> list[NDArray]:
        """Return the similarity to each token's aligned position, then features of it, the best rival and negations."""
        indices, cells, shape = np.arange(len(words)), tokens.rows * ROW_LENGTH + tokens.columns, (len(evidence), -1)

        def take_cells(table: NDArray) -> NDArray:
            return table.reshape(-1, table.shape[2]).take(cells, axis=0)

        is_negation, is_fact = tokens.kinds == Kind.NEGATION, is_name | (tokens.kinds == Kind.NUMBER)
        # [summary rows, ROW_LENGTH, evidence positions]
        matches = (
            tokens.to_table(words.astype(np.int32), -1)[:, :, None] == self.words[evidence].reshape(shape)[:, None]
        )
        similarities = self._compute_similarities(vectors, evidence)
        similarities.put(np.flatnonzero(matches), 1)
        earlier, later = ((similarities.reshape(-1, ROW_LENGTH) @ k).reshape(matches.shape) for k in _KERNELS)
        for values in (earlier, later):
            values.clip(0, 1, out=values)
        # A number is no context, since it may be wrong; nor is the rest of a name. Another clause counts for less.
        weights = np.where(words >= 0, self.weights[words], np.float32(1)) * (tokens.kinds == Kind.WORD)
        groups = tokens.to_table((~(is_name & _take_previous(is_name) & tokens.is_attached)).cumsum())
        clauses = tokens.to_table(tokens.clauses)
        neighbors = (groups[:, :, None] != groups[:, None, :]) * tokens.to_table(weights)[:, None, :]
        neighbors *= np.where(clauses[:, :, None] == clauses[:, None, :], np.float32(1), np.float32(0.375))
        preceding, following = neighbors * _KERNELS[1], neighbors * _KERNELS[0]
        context = (preceding + _REVERSED_WEIGHT * following) @ earlier
        context += (following + _REVERSED_WEIGHT * preceding) @ later
        # From here on, [content tokens, evidence positions].
        kinds = self.kinds[evidence].reshape(shape).take(tokens.rows, axis=0)
        context, preceding, following, similarities = map(take_cells, (context, preceding, following, similarities))
        context *= kinds > 0

        def split_context(chosen: NDArray) -> NDArray:
            """Return [4, content tokens]: the context score at `chosen`, and its left, right and reversed parts."""
            row_size, width = earlier[0].size, earlier.shape[2]
            flat_indices = (tokens.rows * row_size + chosen)[:, None] + np.arange(0, row_size, width)
            before, after = earlier.take(flat_indices), later.take(flat_indices)
            reverse = np.vecdot(preceding, after) + np.vecdot(following, before)
            return np.sqrt(
                [context[indices, chosen], np.vecdot(preceding, before), np.vecdot(following, after), reverse]
            )

        is_used = matches.any(axis=1).take(tokens.rows, axis=0)
        is_rival = (kinds == np.where(is_name, _NAME, tokens.kinds).astype(np.int8)[:, None]) & ~take_cells(matches)
        fits = similarities * (context + 0.5)
        # A token that resembles nothing in the evidence is aligned with the position that fits its context best.
        aligned, rival = (fits + context * (1 / 64)).argmax(axis=1), (context * is_rival).argmax(axis=1)
        positions = self.positions[evidence].reshape(shape)
        position, rival_position = positions[tokens.rows, aligned], positions[tokens.rows, rival]
        similarity, has_rival = similarities[indices, aligned], is_rival[indices, rival]
        has_own = similarity > 0
        own_scores, rival_scores = split_context(aligned) * has_own, split_context(rival) * has_rival

        def sum_by_clause(values: NDArray) -> NDArray:
            return np.bincount(tokens.clauses, values)[tokens.clauses]

        scopes, source_scopes = tokens.compute_negation_scopes(), self.scopes[:, position]
        polarity, source_polarity = scopes.max(axis=0), source_scopes.max(axis=0)
        strength = fits[indices, aligned] * weights
        negated, affirmed = (np.sqrt(sum_by_clause(strength * x)) for x in (source_polarity, source_polarity == 0))
        source_clauses = self.tokens.clauses[position]
        is_same_clause = (tokens.columns > 0) & (source_clauses == _take_previous(source_clauses))
        conflict = (polarity - source_polarity) * np.sqrt(strength)
        return [
            similarity,
            *own_scores,
            *rival_scores,
            (rival_scores[0] - own_scores[0]) * is_fact,
            np.sqrt((context * (is_rival & ~is_used)).max(axis=1)),
            np.sqrt(preceding.sum(axis=1)),
            np.sqrt(following.sum(axis=1)),
            has_own & (self.tokens.prefixes[position] == tokens.prefixes),
            has_rival & (self.tokens.prefixes[rival_position] == tokens.prefixes),
            has_own & (self.tokens.prefix_classes[position] == BY_CLASS),
            has_own & self.tokens.is_attached[position],
            *scopes,
            *source_scopes,
            self.has_negation[self.tokens.rows[position]],
            np.sqrt((context * (kinds == Kind.NEGATION.value)).max(axis=1)),
            np.maximum(conflict, 0),
            np.maximum(-conflict, 0),
            *(values * mask for values in (negated, affirmed) for mask in (polarity > 0, polarity == 0)),
            (negated - affirmed) * is_negation,
            own_scores[0] * is_fact,
            np.sqrt(strength),
            has_own & (self.tokens.prepositions[position] == tokens.prepositions) & (tokens.prepositions > 0),
            has_rival & (self.tokens.prepositions[rival_position] == tokens.prepositions) & (tokens.prepositions > 0),
            has_rival & (rival_position < position),
            has_rival & (self.tokens.rows[rival_position] == self.tokens.rows[position]),
            np.log1p(np.minimum(self.tokens.rows[position] - self.document_rows.starts[tokens.groups], 30))
            * has_own
            / 2,
            has_own & is_same_clause,
            has_own & _take_next(is_same_clause),
            *self._compare_fact_order(tokens, is_fact & has_own, position),
        ]

    def _compute_similarities(self, vectors: NDArray, evidence: NDArray) -> NDArray:
        """Return the cosines of `vectors` and the evidence's, with 0.25 to 0.75 mapped to 0 to 7/8 in steps of 1/8."""
        source_vectors = self.vectors.take(self.vector_rows[evidence].reshape(len(evidence), -1), axis=0)
        values = vectors * (16 / VECTOR_NORM**2) @ source_vectors.astype(np.float32).mT
        np.floor(values, out=values).clip(4, 11, out=values)
        values -= 4
        values *= 1 / 8
        return values

    def _compare_fact_order(self, tokens: Tokens, is_fact: NDArray, position: NDArray) -> NDArray:
        """Return [2, content tokens]: whether a fact shares a document row with the last, in order or reversed."""
        (facts,), columns = is_fact.nonzero(), np.zeros((2, len(is_fact)), bool)
        first, second, rows = facts[:-1], facts[1:], self.tokens.rows[position]
        is_pair = (tokens.rows[first] == tokens.rows[second]) & (rows[first] == rows[second])
        columns[:, second] = is_pair & [position[first] < position[second], position[first] > position[second]]
        return columns


def _encode_words(tokens: Tokens) -> NDArray:
    """Return the key of each token, combined with the index of its document."""
    return tokens.groups << 32 | tokens.keys


def _find_sorted(values: NDArray, queries: NDArray) -> NDArray:
    """Return the index of each of `queries` in the sorted, non-empty `values`, or -1 if it is absent."""
    indices = values[:-1].searchsorted(queries)
    return np.where(values[indices] == queries, indices, -1)


def _take_previous(values: NDArray) -> NDArray:
    return np.concatenate([np.zeros(1, values.dtype), values[:-1]])


def _take_next(values: NDArray) -> NDArray:
    return np.concatenate([values[1:], np.zeros(1, values.dtype)])

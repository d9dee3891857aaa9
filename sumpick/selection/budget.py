"""`Budget`, the requested length of a summary, and `DocumentBudget`, which applies it to one document."""

import math
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sumpick.candidates import TopKProposer, extract, select_top_sentences
from sumpick.errors import UserError
from sumpick.selection.choice import select_best
from sumpick.selection.combined import CombinedDocument
from sumpick.text.terminal import escape_control_characters
from sumpick.text.token_counter import TokenCounter, load_token_counter
from sumpick.text.words import count_words, get_word_tokenizer, truncate_words
from sumpick.types import Document, Pool, Ranker, Scores, Selection, collapse_line_breaks
from sumpick.validation import validate_range

_UNITS = ("sentences", "words", "ratio", "tokens")
BUDGET_OPTIONS = (*_UNITS, "tokenizer")
"""The parameters of `Budget.from_options`."""

MIN_UTILIZATION = 0.75  # of the limit; below it, a sentence that does not fit is skipped


@dataclass(frozen=True)
class Budget:
    """Exactly `sentences` sentences, or at most `words` words, `ratio` × the document's words, or `tokens` tokens.

    At most one is set. With none, the budget is falsy and the system determines the length.
    """

    sentences: int | None = None
    words: int | None = None
    ratio: float | None = None
    tokens: int | None = None
    count_tokens: TokenCounter | None = None

    def __post_init__(self) -> None:
        for unit in _UNITS:
            if (value := getattr(self, unit)) is None:
                continue
            if not isinstance(value, Real) or (unit != "ratio" and value % 1 != 0):
                raise UserError(f"`{unit}` must be {'a number' if unit == 'ratio' else 'an integer'}, got {value!r}.")
            object.__setattr__(self, unit, float(value) if unit == "ratio" else int(float(value)))
        validate_range("[1, inf)", sentences=self.sentences, words=self.words, tokens=self.tokens)
        validate_range("(0, 1]", ratio=self.ratio)
        if sum(getattr(self, unit) is not None for unit in _UNITS) > 1:
            raise UserError(f"Set only one length budget, got {self}.")
        if self.tokens is not None and self.count_tokens is None:
            raise UserError(f"`tokens` ({self.tokens}) requires `tokenizer`: a hub ID or a tokenizer.json file.")
        if self.tokens is None and self.count_tokens is not None:
            raise UserError(f"`tokenizer` ({self.count_tokens.name}) requires `tokens`.")

    @classmethod
    def from_options(
        cls,
        sentences: int | None = None,
        words: int | None = None,
        ratio: float | None = None,
        tokens: int | None = None,
        tokenizer: str | Path | None = None,
    ) -> "Budget":
        return cls(sentences, words, ratio, tokens, None if tokenizer is None else load_token_counter(tokenizer))

    def __bool__(self) -> bool:
        return self.sentences is not None or self.limits_size

    def __str__(self) -> str:
        return " and ".join(f"`{unit}` ({value})" for unit in _UNITS if (value := getattr(self, unit)) is not None)

    @property
    def limits_size(self) -> bool:
        """Whether the budget is in words or tokens, so that sentences differ in cost."""
        return bool(self.words or self.ratio or self.tokens)

    def resolve(self, document: Document, word_counts: NDArray[np.intp] | None = None) -> "DocumentBudget":
        """Return the sentence costs and the limit for `document`.

        `word_counts` [sentences] is `Terms.lengths`. It avoids a second tokenization for a `words` budget.
        """
        sentences = document.attributed_sentences if self.limits_size else ()
        if self.words:
            return DocumentBudget(self, document, _compute_word_costs(document, word_counts), self.words)
        if self.ratio:
            limit = math.floor(self.ratio * count_words(document.prose))
            return DocumentBudget(self, document, np.fromiter(map(count_words, sentences), float), limit)
        if self.tokens and self.count_tokens:
            costs = np.fromiter(map(self.count_tokens, map(_format_output, sentences)), float)
            return DocumentBudget(self, document, costs, self.tokens)
        return DocumentBudget(self, document, np.ones(len(document.spans)), self.sentences or math.inf)


AUTOMATIC_LENGTH = Budget()


@dataclass(frozen=True, eq=False)
class DocumentBudget:
    """The `costs` [sentences] of a document's attributed sentences, and the `limit` on a summary's total cost.

    Token counts are not additive, so a search on `costs` must pass its result to `build_pool` or `enforce_limit`.
    """

    budget: Budget
    document: Document
    costs: Scores
    limit: float

    def select_top_sentences(self, ranks: Scores, count: int, block_trigrams: bool = False) -> list[int]:
        """Return the indices of the `count` highest-ranked distinct sentences that each fit in the limit."""
        fits = self.costs <= self.limit
        indices = select_top_sentences(self.document, np.where(fits, ranks, -np.inf), count, block_trigrams)
        return [index for index in indices if fits[index]]

    def select_until_limit(self, indices: Sequence[int]) -> list[int]:
        """Return the longest prefix of `indices` that fits, skipping sentences while much of the limit is unused."""
        selected, total_cost = [], 0.0
        for index in indices:
            if total_cost + self.costs[index] <= self.limit:
                selected.append(index)
                total_cost += self.costs[index]
            elif total_cost >= MIN_UTILIZATION * self.limit:
                break
        return selected

    def build_pool(self, indices: Sequence[int], ranks: Scores) -> Pool:
        """Return a pool whose only candidate is within the limit, or an empty pool if not even one word is.

        `indices` is in descending priority, and sentences are removed from its end. If none remains, the candidate is
        a prefix of the sentence with the highest of `ranks` [sentences].
        """
        selected = list(indices)
        while selected and (excess := self._compute_excess(selected)) > 0:
            while selected and excess > 0:
                excess -= self.costs[selected.pop()]
        if selected:
            return Pool(self.document, (extract(self.document, selected, ranks),), ranks)
        best = select_top_sentences(self.document, ranks, 1)
        if not best or not (length := self._find_prefix_length(best[0])):
            return Pool(self.document, (), ranks)
        spans = list(self.document.spans)
        start, end = spans[best[0]]
        spans[best[0]] = start, start + length
        remainder = self.document.text[start + length : end].lstrip()
        omitted = [(end - len(remainder), end, "truncated")] if remainder else []
        ineligible = tuple(sorted([*self.document.ineligible, *omitted]))
        truncated = replace(self.document, spans=tuple(spans), ineligible=ineligible)
        return Pool(truncated, (extract(truncated, best, ranks),), ranks)

    def enforce_limit(self, selection: Selection, ranks: Scores) -> Selection:
        """Return `selection` if it is non-empty and within the limit, or else a selection from `build_pool`."""
        indices = () if selection.index is None else selection.candidates[selection.index].sentences or ()
        if indices and self._compute_excess(indices) <= 0:
            return selection
        pool = self.build_pool(sorted(indices, key=lambda index: -ranks[index]), ranks)
        return select_best(pool, np.zeros(len(pool.candidates)))

    def _compute_excess(self, indices: Sequence[int]) -> float:
        """Return the size of the summary of the sentences at `indices`, minus the limit."""
        if self.budget.tokens:
            return self._measure_text(self.document.join(sorted(indices))) - self.limit
        return self.costs[list(indices)].sum() - self.limit

    def _measure_text(self, text: str) -> int:
        """Return the size of `text` for a `ratio` or `tokens` budget: the larger of its returned and printed forms."""
        count = self.budget.count_tokens or count_words
        return max(count(text), count(_format_output(text)))

    def _find_prefix_length(self, index: int) -> int:
        """Return the character count of the longest prefix of sentence `index` that fits with its label, or 0."""
        start, end = self.document.spans[index]
        label, text = self.document.get_label(index), self.document.text[start:end]
        if not self.budget.limits_size:
            return len(text)
        if self.budget.words:
            return max(len(truncate_words(label + text, self.budget.words, self.document.language)) - len(label), 0)

        def measure_prefix(length: int) -> int:
            return self._measure_text(label + collapse_line_breaks(text[:length].rstrip()))

        length = bisect_right(range(1, len(text) + 1), self.limit, key=measure_prefix)
        while length := _find_word_boundary(text, length):
            if measure_prefix(length) <= self.limit:  # a shorter prefix can have more tokens
                break
            length -= 1
        return length


@dataclass(frozen=True)
class BudgetProposer:
    """Proposes a single candidate: the ranker's top sentences, up to `budget`."""

    ranker: Ranker
    budget: Budget
    block_trigrams: bool = False

    def __call__(self, documents: Sequence[Document]) -> list[Pool]:
        if any(isinstance(document, CombinedDocument) for document in documents):
            return [self._build_pool(d, _rank_interleaved(self.ranker, d), block_trigrams=True) for d in documents]
        if self.budget.sentences:
            return TopKProposer(self.ranker, self.budget.sentences, self.block_trigrams)(documents)
        pairs = zip(documents, self.ranker(documents), strict=True)
        return [self._build_pool(document, ranks, self.block_trigrams) for document, ranks in pairs]

    def _build_pool(self, document: Document, ranks: Scores, block_trigrams: bool) -> Pool:
        budget = self.budget.resolve(document)
        indices = budget.select_top_sentences(ranks, len(ranks), block_trigrams)
        if block_trigrams:  # the length takes priority over blocking
            indices = list(dict.fromkeys(indices + budget.select_top_sentences(ranks, len(ranks))))
        return budget.build_pool(budget.select_until_limit(indices), ranks)


def _rank_interleaved(ranker: Ranker, document: Document) -> Scores:
    """Return the ranks of the sentences when sorted by their index in their source, so that no source comes first."""
    if not isinstance(document, CombinedDocument):
        return ranker([document])[0]
    order = np.argsort([index for _, index in document.origins], kind="stable")
    interleaved = Document(document.id, document.text, tuple(document.spans[i] for i in order), None, document.language)
    return ranker([interleaved])[0][order.argsort()]


def _format_output(summary: str) -> str:
    """Return `summary` as `sumpick summarize` prints it."""
    return escape_control_characters(summary) + "\n"


def _compute_word_costs(document: Document, word_counts: NDArray[np.intp] | None) -> Scores:
    """Return the maximum of the whitespace and ROUGE token counts of each attributed sentence.

    A summary then satisfies a `words` limit under either tokenization.
    """
    tokenize = get_word_tokenizer([document.text], document.language)
    costs = []
    for index, (sentence, attributed) in enumerate(zip(document.sentences, document.attributed_sentences, strict=True)):
        count = len(tokenize(sentence)) if word_counts is None else word_counts[index]
        label_count = len(tokenize(label)) if (label := document.get_label(index)) else 0
        costs.append(max(len(attributed.split()), count + label_count))
    return np.array(costs, float)


def _find_word_boundary(text: str, length: int) -> int:
    """Return the end of the last whole word in `text[:length]`, unless that would remove over half of the prefix.

    In that case, return the end of the last character that is not separated from its combining marks.
    """
    boundary = next((i for i in range(length, length // 2, -1) if i == len(text) or text[i].isspace()), length)
    while 0 < boundary < len(text) and unicodedata.category(text[boundary]).startswith("M"):
        boundary -= 1
    return len(text[:boundary].rstrip())

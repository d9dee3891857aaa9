"""Evidence recall of query-focused selection and of BM25: `python -m sumpick.experiments.evidence QUERIES`.

Evidence recall is the fraction of the marked characters that a summary selects within a tenth of the document's words,
and at least 60. It is averaged over the annotators of a query, and then over queries.
"""

import argparse
import gzip
import itertools
import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sumpick.coverage.features import detect_script_type
from sumpick.errors import UserError
from sumpick.metrics.significance import RESAMPLES
from sumpick.query.matching import compute_bm25, count_by_sentence
from sumpick.selection.budget import Budget
from sumpick.summarizer import Summarizer
from sumpick.text.sentences import make_document
from sumpick.text.terms import compute_terms, index_terms
from sumpick.text.words import get_word_tokenizer
from sumpick.types import Document, Scores, Span
from sumpick.validation import validate_range

MEAN_CORPORA = ("hotpotqa", "qasper", "qmsum_meetings")
CORPORA = (*MEAN_CORPORA, "xquad")
_MIN_BUDGET = 60


@dataclass(frozen=True)
class Question:
    """A query and the evidence spans of each of its annotators."""

    query: str
    evidence: list[list[Span]]

    def compute_fractions(self, spans: Sequence[Span]) -> Scores:
        """Return the fraction of the evidence that each of `spans` contains."""
        starts, ends = np.array(spans, np.intp).reshape(-1, 2).T
        fractions = []
        for marked in self.evidence:
            is_marked = np.zeros(max(end for _, end in [*marked, *spans]), bool)
            for start, end in marked:
                is_marked[start:end] = True
            counts = np.concatenate([[0], is_marked.cumsum()])
            fractions.append((counts[ends] - counts[starts]) / counts[-1])
        return np.mean(fractions, axis=0)


def read_rows(directory: Path, corpus: str, split: str) -> list[dict[str, Any]]:
    path = directory / corpus / f"{split}.jsonl.gz"
    if not path.is_file():
        raise UserError(f"{path} does not exist. Pass a directory with the corpora {', '.join(CORPORA)}.")
    return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))


def list_questions(row: dict[str, Any]) -> list[Question]:
    """Return the questions of `row` that have evidence: sentence `labels`, `turns`, or `evidence` spans."""
    lines = row["document"].split("\n") if isinstance(row["document"], str) else row["document"]
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    questions = []
    for item in row.get("queries", [row]):
        ranges = item.get("turns") or [(index, index) for index, label in enumerate(item.get("labels", ())) if label]
        spans = [(starts[first], starts[min(last + 1, len(lines))] - 1) for first, last in ranges if first < len(lines)]
        if evidence := [marked for marked in item.get("evidence", [spans]) if any(a < b for a, b in marked)]:
            questions.append(Question(item["query"], evidence))
    return questions


def select_by_bm25(document: Document, queries: Sequence[str], words: int) -> Iterator[list[Span]]:
    """For each query, yield the spans of BM25's top sentences that fit in `words`, skipping those that do not.

    Its terms are the selector's stemmed words, with character bigrams in scripts without spaces.
    """
    word_tokenizer = get_word_tokenizer([document.text], document.language)
    terms = compute_terms(document, word_tokenizer)
    tokenize: Callable[[str], list[str]] = word_tokenizer
    costs = Budget(words=words).resolve(document, terms.lengths).costs
    if terms.size and detect_script_type(document, terms) == "characters":
        tokenize = partial(_tokenize_with_bigrams, tokenize)
        terms = index_terms(list(map(tokenize, document.sentences)))
    for query in queries:
        ids = np.flatnonzero(np.isin(terms.vocabulary, tokenize(query)))
        counts = count_by_sentence(terms, ids[:, None] == np.arange(len(terms.vocabulary)))
        spans, remaining = [], words
        for index in np.argsort(-compute_bm25(counts, terms.lengths).sum(axis=0), kind="stable"):
            if costs[index] <= remaining:
                spans.append(document.spans[index])
                remaining -= costs[index]
        yield spans


def _tokenize_with_bigrams(tokenize: Any, text: str) -> list[str]:
    tokens = tokenize(text)
    return tokens + list(map(" ".join, itertools.pairwise(tokens)))


def measure_recall(row: dict[str, Any], summarizer: Summarizer, query_limit: int | None = None) -> Scores:
    """Return the recall [questions, 2] of BM25 and of `summarizer`, whose budget is replaced."""
    document, questions = make_document(row["document"], row["id"]), list_questions(row)[:query_limit]
    word_count = max(len(document.text.split()), len(get_word_tokenizer([document.text])(document.text)))
    words, queries = max(word_count // 10, _MIN_BUDGET), [question.query for question in questions]
    summarizer.system.override_budget(Budget(words=words))
    selections = summarizer([document] * len(queries), query=queries)
    recalls = [
        [question.compute_fractions(spans).sum() for spans in (baseline, selection.spans or ())]
        for question, baseline, selection in zip(
            questions, select_by_bm25(document, queries, words), selections, strict=True
        )
    ]
    return 100 * np.array(recalls).reshape(-1, 2)


def resample_means(recalls: Sequence[Scores], rng: np.random.Generator) -> Scores:
    """Return means [1 + `RESAMPLES`, 2] over questions: the observed ones, then those of a bootstrap over documents."""
    sums, counts = np.array([values.sum(axis=0) for values in recalls]), np.array(list(map(len, recalls)))
    weights = np.vstack(
        [np.ones(len(counts)), rng.multinomial(len(counts), np.full(len(counts), 1 / len(counts)), RESAMPLES)]
    )
    return weights @ sums / (weights @ counts)[:, None]


def format_table(groups: dict[str, list[Scores]]) -> str:
    rng = np.random.default_rng(0)
    rows = {name: (sum(map(len, recalls)), resample_means(recalls, rng)) for name, recalls in groups.items()}
    if set(MEAN_CORPORA) <= rows.keys():
        counts, samples = zip(*(rows[name] for name in MEAN_CORPORA), strict=True)
        rows = {name: rows[name] for name in MEAN_CORPORA} | {"Mean": (sum(counts), np.mean(samples, 0))} | rows
    lines = ["| Corpus | Queries | BM25 | sumpick | Difference (95% interval) |", "|---|--:|--:|--:|--:|"]
    for name, (count, means) in rows.items():
        differences = means[:, 1] - means[:, 0]
        low, high = np.percentile(differences[1:], [2.5, 97.5])
        scores = f"{means[0, 0]:.1f} | {means[0, 1]:.1f} | {differences[0]:+.1f} ({low:+.1f} to {high:+.1f})"
        lines.append(f"| {name} | {count:,} | {scores} |")
    return "\n".join(lines)


def format_timings(corpora: dict[str, list[dict[str, Any]]], summarizer: Summarizer) -> str:
    """Return a table of the CPU time from raw text to a summary of automatic length: the best of three repeats."""
    lines = ["| Corpus | Without a query, ms | With a query, ms | Ratio |", "|---|--:|--:|--:|"]
    for name, rows in corpora.items():
        texts, queries = [row["document"] for row in rows], [row.get("queries", [row])[-1]["query"] for row in rows]
        durations = []
        for query in [None, queries] * 3:
            start = time.process_time()
            summarizer(texts, query=query)
            durations.append(1000 * (time.process_time() - start) / len(rows))
        plain, focused = min(durations[::2]), min(durations[1::2])
        lines.append(f"| {name} | {plain:.1f} | {focused:.1f} | {focused / plain:.2f} |")
    return "\n".join(lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m sumpick.experiments.evidence", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="QUERIES", help="a directory with CORPUS/SPLIT.jsonl.gz")
    add("--corpora", nargs="+", default=CORPORA, metavar="CORPUS", help=f"default: {' '.join(CORPORA)}")
    add("--split", default="test", help="default: %(default)s")
    add("--documents", type=int, metavar="N", help="use only the first N documents of each corpus")
    add("--queries", type=int, metavar="N", help="use only the first N queries of each document")
    add("--time", action="store_true", help="print the CPU time per document with and without a query instead")
    system = parser.add_mutually_exclusive_group()
    system.add_argument("--encoder", metavar="E", help="a cross-encoder")
    system.add_argument("--model", metavar="DIR", help="a light coverage model (default: the bundled one)")
    args = parser.parse_args(argv)
    groups = defaultdict(list)
    try:
        validate_range("[1, inf)", documents=args.documents, queries=args.queries)
        corpora = {corpus: read_rows(args.data, corpus, args.split)[: args.documents] for corpus in args.corpora}
        summarizer = Summarizer.load(args.model) if args.model else Summarizer.of(encoder=args.encoder)
        if args.time:
            print(format_timings(corpora, summarizer))
            return
        for corpus, rows in corpora.items():
            for row in filter(list_questions, rows):
                name = f"{corpus}, {row['language']}" if "language" in row else corpus
                groups[name].append(measure_recall(row, summarizer, args.queries))
    except UserError as error:
        parser.exit(2, f"sumpick: {error}\n")
    print(format_table(dict(sorted(groups.items()))))


if __name__ == "__main__":
    logging.getLogger("sumpick").setLevel(logging.ERROR)  # a query that matches no word is expected
    main()

"""Retrain the bundled relevance and refinement networks: `python -m sumpick.experiments.query_training QUERIES`."""

import argparse
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sumpick.candidates import select_top_sentences
from sumpick.coverage.features import Arrays
from sumpick.coverage.network import init_linear_layers
from sumpick.coverage.weights import write_weights
from sumpick.documents import parse_document
from sumpick.documents.builder import build_document
from sumpick.errors import UserError
from sumpick.experiments.evidence import CORPORA, Question, list_questions, read_rows
from sumpick.models.light import ArrayWeights
from sumpick.models.passage_scorer import PassageScorer
from sumpick.models.relevance import compute_relevance_loss
from sumpick.query import DEFAULT_CROSS_ENCODER, RELEVANCE_FILE
from sumpick.query.features import compute_features
from sumpick.query.matching import match_query
from sumpick.query.network import get_layer_sizes
from sumpick.query.refinement import (
    REFINEMENT_FILE,
    REFINEMENT_SIZES,
    SHORTLIST_SIZE,
    PairScorer,
    compute_refinement_features,
)
from sumpick.query.selector import compute_lexical_logits
from sumpick.summarizer import Summarizer
from sumpick.text.detection import is_english
from sumpick.text.sentences import make_document
from sumpick.text.terms import Terms, compute_terms
from sumpick.text.words import get_word_tokenizer
from sumpick.types import Document

Row = dict[str, Any]
Examples = list[tuple[Document, Terms, Question]]

_QUERIES_PER_DOCUMENT = 12
_JOINED_ARTICLE_COUNT = 6
_REFINEMENT_QUERY_COUNT = 50  # per corpus
_BATCH_SIZE = 8  # per corpus
_STEP_COUNT = 400
_REFINEMENT_STEP_COUNT = 60  # more steps lowered recall on the corpus left out
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 0.05


def format_passages(row: Row, with_titles: bool) -> tuple[Document, list[Question]]:
    """Return a HotpotQA row as Markdown with one paragraph per passage, as retrieved passages are."""
    text, spans = "", []
    for part, items in itertools.groupby(
        zip(row["parts"], row["document"], row["labels"], strict=True), lambda x: x[0]
    ):
        text += f"\n\n## {row['titles'][part]}\n\n" if with_titles else "\n\n"
        for _, sentence, label in items:
            spans += [(len(text), len(text) + len(sentence))] * label
            text += f"{sentence} "
    return build_document(parse_document(text, "markdown", row["id"])), [Question(row["query"], [spans])]


def join_articles(rows: Sequence[Row]) -> tuple[Document, list[Question]]:
    """Return XQuAD rows as one document, so that a long document does not imply long evidence."""
    text, questions = "", []
    for row in rows:
        for question in list_questions(row):
            evidence = [[(len(text) + a, len(text) + b) for a, b in spans] for spans in question.evidence]
            questions.append(replace(question, evidence=evidence))
        text += f"{row['document']}\n\n"
    return make_document(text), questions


def generate_documents(data: Path, corpus: str) -> Iterator[tuple[Document, list[Question]]]:
    """Yield the training documents of `corpus`. XQuAD has no training split, so its validation split is used."""
    rows = read_rows(data, corpus, "validation" if corpus == "xquad" else "train")
    for index, row in enumerate(rows):
        yield make_document(row["document"]), list_questions(row)
        if "parts" in row:
            yield format_passages(row, with_titles=index % 2 == 0)
    for language in sorted({row["language"] for row in rows if "language" in row}):
        articles = [row for row in rows if row["language"] == language]
        yield from map(join_articles, itertools.batched(articles, _JOINED_ARTICLE_COUNT))
        if language == "en":  # the only language with stop words, and with the cross-encoder
            yield from (join_articles(articles[i : i + n]) for n in (1, 3, 6) for i in range(len(articles)))


def read_examples(data: Path, corpus: str) -> Examples:
    rng, examples = random.Random(0), []
    for document, questions in generate_documents(data, corpus):
        terms = compute_terms(document, get_word_tokenizer([document.text]))
        sample = rng.sample(questions, min(len(questions), _QUERIES_PER_DOCUMENT)) if terms.size else []
        examples += [(replace(document, query=question.query), terms, question) for question in sample]
    rng.shuffle(examples)
    return examples


def make_relevance_row(document: Document, terms: Terms, question: Question) -> Arrays:
    features = compute_features(document, terms, match_query(document, terms))
    return {"features": features.astype(np.float16), "targets": question.compute_fractions(document.spans)}


def make_refinement_rows(examples: Examples, weights: Arrays, score_pairs: PairScorer) -> list[Arrays]:
    rows: list[Arrays] = []
    english = (example for example in examples if is_english([example[0].text]))
    for document, terms, question in itertools.islice(english, _REFINEMENT_QUERY_COUNT):
        logits = compute_lexical_logits(weights, document, terms, match_query(document, terms))
        shortlist = select_top_sentences(document, logits, SHORTLIST_SIZE)
        features = compute_refinement_features(score_pairs, document, terms.lengths, logits, shortlist)
        rows.append({"features": features, "targets": question.compute_fractions(document.spans)})
    return rows


def train_network(corpora: Sequence[Sequence[Arrays]], sizes: Mapping[str, tuple[int, int]], steps: int) -> Arrays:
    """Return the weights of a network trained on batches with equally many rows of each of `corpora`."""
    rng = np.random.default_rng(0)
    network = ArrayWeights(init_linear_layers(sizes, rng))
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, (0.9, 0.99), weight_decay=_WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        batch = [rows[index] for rows in corpora for index in rng.integers(len(rows), size=_BATCH_SIZE).tolist()]
        optimizer.zero_grad()
        compute_relevance_loss(dict(network.named_parameters()), batch).backward()
        optimizer.step()
        scheduler.step()
    return network.to_arrays()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m sumpick.experiments.query_training", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="QUERIES", help=f"a directory with the corpora {', '.join(CORPORA)}")
    add("--out", type=Path, default=Path("runs/query"), help="the model directory to write (default: %(default)s)")
    add("--without", choices=CORPORA, help="a corpus to exclude, for out-of-domain evaluation of the relevance network")
    add("--encoder", default=DEFAULT_CROSS_ENCODER, metavar="E", help="the cross-encoder (default: %(default)s)")
    args = parser.parse_args(argv)
    try:
        corpora = [read_examples(args.data, corpus) for corpus in CORPORA if corpus != args.without]
        directory = Summarizer.of().save(args.out)
        rows = [list(itertools.starmap(make_relevance_row, examples)) for examples in corpora]
        weights = train_network(rows, get_layer_sizes(), _STEP_COUNT)
        write_weights(weights, directory, RELEVANCE_FILE)
        if not args.without:
            score_pairs = PassageScorer(args.encoder)
            rows = [make_refinement_rows(examples, weights, score_pairs) for examples in corpora]
            write_weights(train_network(rows, REFINEMENT_SIZES, _REFINEMENT_STEP_COUNT), directory, REFINEMENT_FILE)
    except UserError as error:
        parser.exit(2, f"sumpick: {error}\n")


if __name__ == "__main__":
    main()

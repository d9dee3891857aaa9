"""Retrain a bundled model: `python -m sumpick.experiments.shipped DATA [--rerank]`."""

import argparse
import itertools
import logging
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sumpick.configs.arguments import collect_arguments, merge_arguments
from sumpick.coverage.features import Arrays
from sumpick.coverage.weights import write_weights
from sumpick.datamodules.corpora import Corpus, Split
from sumpick.errors import UserError
from sumpick.experiments.support_training import build_examples, build_word_vectors, train_support_weights
from sumpick.records.record import Fields, Record
from sumpick.rerank.support import SUPPORT_FILE
from sumpick.storage.files import to_json_line
from sumpick.storage.ownership import write_managed_directory
from sumpick.training.commands import run_command

Rows = Iterator[dict[str, Any]]

# For each subdirectory of DATA: the maximum number of training documents, and their repeat count per epoch.
MIX = {
    "cnndm": (20_000, 1),
    "cnn_cased": (1000, 2),
    "xsum": (2100, 2),
    "tifu": (1400, 2),
    "reddit_pools": (2000, 1),
    "scitldr": (2000, 3),
    "scisummnet": (500, 3),
    "qmsum": (1100, 2),
    "orangesum_fr": (1500, 2),
    "wikilead_de": (400, 2),
    "readmes": (420, 4),
    "doc_pages": (540, 3),
    "blog_posts": (640, 3),
    "proposals": (400, 4),
    "legal_tldr": (220, 2),
    "ami_extracts": (100, 1),
}
_EXCLUDED_SITES = ("rust-lang/rfcs",)  # not every RFC has a licence
_MAX_SITE_DOCUMENTS = {"doc_pages": 200, "blog_posts": 250}  # so that one site's conventions do not dominate
_VALIDATION_DOCUMENT_COUNT = 80  # per corpus
_MARKER_FILE = "mix.txt"

# On held-out corpora, the contextual correction of the length lowered ROUGE, long documents needed longer summaries and
# a weaker lead bias, and Muon gave no improvement.
SETTINGS = {
    "config": ["coverage_light"],
    "data.class_path": "sumpick.experiments.mixed_markup.MixedMarkupSentences",
    "data.fields.markup": "text",
    "model.start": None,
    "model.muon_from": None,
    "model.learning_rate": 5e-3,
    "model.word_dropout": 0.15,
    "model.wordless": 0.15,
    "model.trust": 0.9,
    "model.length_trust": 0.5,
    "model.fade": 0.25,
    "model.growth": 0.15,
    "model.penalty_weight": 1.0,
    "trainer.max_steps": 10_000,
}

# For each corpus: the index of the first training pool, and the repeat counts of the full pool and of a subsample.
# The light model was trained on the first Reddit posts, so its probabilities for them would be optimistic.
RERANK_MIX = {
    "reddit_pools": (MIX["reddit_pools"][0], 1, 0),
    "cnn_bart_pools": (0, 2, 2),
    "cnn_llm_pools": (0, 2, 1),
    "xsum_sample_pools": (0, 4, 3),
}
_SUBSAMPLE_SIZES = (2, 3, 4, 6, 8)
_WITHOUT_VALIDATION = ("xsum_sample_pools",)

# There are too few validation pools for checkpoint selection, so validation runs only once, at the last step.
RERANK_SETTINGS = {
    "config": ["rerank"],
    "model.start": None,
    "model.learning_rate": 5e-3,
    "model.pool_weight": 1.0,
    "trainer.max_steps": 2500,
    "trainer.val_check_interval": 2500,
    "trainer.check_val_every_n_epoch": None,
}

# For each corpus: the number of training documents whose summaries are corrupted to train the support network.
SUPPORT_MIX = {
    "cnn_llm_pools": 500,
    "cnn_cased": 959,
    "xsum": 400,
    "tifu": 100,
    "scitldr": 250,
    "qmsum": 150,
    "orangesum_fr": 100,
}
WORD_VECTORS = "minishlab/potion-base-8M"


def generate_light_rows(corpus: Path, split: Split) -> Rows:
    limit, repeats = MIX[corpus.name] if split == "train" else (_VALIDATION_DOCUMENT_COUNT, 1)
    site_counts = Counter[str | None]()
    for record in Corpus(corpus, Fields(markup="text")).read_split(split, limit):
        site_counts[site := record.extra.get("site")] += 1
        if site in _EXCLUDED_SITES or site_counts[site] > _MAX_SITE_DOCUMENTS.get(corpus.name, limit):
            continue
        row = {"document": record.to_json()["document"], "summary": record.extra.get("abstract", record.summary)}
        if speakers := record.extra.get("speakers"):
            row["document"] = "\n".join(map("{}: {}".format, speakers, row["document"]))
        for i in range(repeats):
            yield {"id": f"{corpus.name}/{record.id}/{i}"} | row | _vary_markup(record, i)


def _vary_markup(record: Record, repeat: int) -> dict[str, str]:
    """Return the columns that a repeat of a Markdown `record` overrides, so that the model also sees poorer input.

    Repeat 1 is read as plain text, and repeat 2 has no title.
    """
    if record.extra.get("markup") != "markdown" or repeat == 1:
        return {}
    return {"markup": "markdown", "document": re.sub(r"\A# .*\n", "", record.text) if repeat == 2 else record.text}


def generate_rerank_rows(corpus: Path, split: Split) -> Rows:
    if split == "validation" and corpus.name in _WITHOUT_VALIDATION:
        return
    start, full_count, subsample_count = RERANK_MIX[corpus.name] if split == "train" else (0, 1, 0)
    rng = random.Random(0)
    for record in itertools.islice(Corpus(corpus).read_split(split, None), start, None):
        texts = list(record.candidates or ())
        pools = [texts] * full_count + [
            rng.sample(texts, min(rng.choice(_SUBSAMPLE_SIZES), len(texts))) for _ in range(subsample_count)
        ]
        row = {"document": record.to_json()["document"], "summary": record.summary}
        yield from ({"id": f"{corpus.name}/{record.id}/{i}", "candidates": pool} | row for i, pool in enumerate(pools))


def train_support(data: Path, names: list[str], vector_model: str) -> Arrays:
    """Return the support weights, trained on corruptions of the training splits of the corpora `names`."""
    _validate_corpora(data, names)
    vectors, synonyms = build_word_vectors(vector_model)
    splits = (Corpus(data / name).read_split("train", SUPPORT_MIX[name]) for name in names)
    return (
        train_support_weights([item for split in splits for item in build_examples(split, vectors, synonyms)]) | vectors
    )


def _validate_corpora(data: Path, names: list[str]) -> None:
    if missing := [name for name in names if not (data / name).is_dir()]:
        raise UserError(f"{data} is missing the corpora {', '.join(missing)}. Each must be a directory of splits.")


def write_mix(data: Path, names: list[str], directory: Path, generate_rows: Callable[[Path, Split], Rows]) -> None:
    """Concatenate the train and validation splits of the corpora `names` into `directory`. No test split is read."""
    _validate_corpora(data, names)
    with write_managed_directory(directory, _MARKER_FILE) as temporary_directory:
        (temporary_directory / _MARKER_FILE).write_text(f"{data.resolve()}\n", encoding="utf-8")
        for split in ("train", "validation"):
            with (temporary_directory / f"{split}.jsonl").open("w", encoding="utf-8") as stream:
                stream.writelines(to_json_line(row) for name in names for row in generate_rows(data / name, split))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m sumpick.experiments.shipped",
        allow_abbrev=False,
        description="Train the bundled light model. Other flags are passed to `sumpick fit`.",
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=f"a directory containing the corpora {', '.join(MIX)}")
    add("--rerank", action="store_true", help=f"train the re-ranker instead, on {', '.join(RERANK_MIX | SUPPORT_MIX)}")
    add(
        "--vectors",
        default=WORD_VECTORS,
        metavar="MODEL",
        help="with --rerank, a Model2Vec model (default: %(default)s)",
    )
    add("--out", type=Path, help="the model is written to OUT/run/model (default: runs/shipped or runs/reranker)")
    without_help = "corpora to exclude, for out-of-domain evaluation"
    add("--without", nargs="+", default=[], choices=MIX | RERANK_MIX, metavar="CORPUS", help=without_help)
    args, flags = parser.parse_known_args(argv)
    out = args.out or Path("runs/reranker" if args.rerank else "runs/shipped")
    paths = {"data.corpus": str(out / "mix"), "run_dir": str(out / "run")}
    mix, generate_rows = (RERANK_MIX, generate_rerank_rows) if args.rerank else (MIX, generate_light_rows)
    settings = RERANK_SETTINGS if args.rerank else SETTINGS
    try:
        write_mix(args.data, [name for name in mix if name not in args.without], out / "mix", generate_rows)
        if args.rerank:
            support = train_support(args.data, [name for name in SUPPORT_MIX if name not in args.without], args.vectors)
            write_weights(support, out / "mix", SUPPORT_FILE)
            paths["model.support"] = str(out / "mix")
        run_command("fit", merge_arguments(settings, paths, collect_arguments(flags)))
    except UserError as error:
        parser.exit(2, f"sumpick: {error}\n")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("sumpick").setLevel(logging.INFO)
    main()

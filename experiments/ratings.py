"""Agreement of re-rankers with people's ratings: `python -m sumpick.experiments.ratings RATED SYSTEM...`.

A record has `document`, `candidates` and `human`, which maps each aspect to one rating for each candidate.
"""

import argparse
import gzip
import itertools
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sumpick.errors import UserError
from sumpick.metrics.significance import RESAMPLES
from sumpick.summarizer import Summarizer
from sumpick.systems.registry import list_methods
from sumpick.types import Scores, Selection
from sumpick.validation import validate_range

Rows = list[dict[str, Any]]

_PAIRED_ASPECT = "consistent"  # the binary label of a corpus whose candidates are edits of one summary
_IGNORED_ASPECT = "best"  # FaithBench's most lenient label; `worst` is used instead
_SAMPLED_PAIR_COUNT = 5  # per record


def read_rated_corpora(directory: Path, limit: int | None = None) -> dict[str, Rows]:
    """Return the first `limit` records of each subdirectory of `directory`, from its .jsonl and .jsonl.gz files."""
    corpora: dict[str, Rows] = {}
    for path in sorted(directory.glob("*/*.jsonl*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for line_number, line in enumerate(content.splitlines(), 1):
            try:
                row = json.loads(line)
                if not row["document"] or {len(ratings) for ratings in row["human"].values()} != {
                    len(row["candidates"])
                }:
                    raise ValueError("empty document, or unequal lengths")
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise UserError(
                    f"{path}, line {line_number}: {error!r}. A record needs `document`, `candidates`, and `human` with "
                    "one rating for each candidate under each aspect."
                ) from error
            corpora.setdefault(path.parent.name, []).append(row)
    if not corpora:
        raise UserError(f"{directory} has no CORPUS/*.jsonl or CORPUS/*.jsonl.gz. Pass a directory of rated corpora.")
    return {name: rows[:limit] for name, rows in corpora.items()}


def standardize_ratings(rows: Rows) -> list[Scores]:
    """Return each pool's [candidates] ratings: centered in the pool, scaled in the corpus, averaged over aspects."""
    aspects = [aspect for aspect in rows[0]["human"] if aspect != _IGNORED_ASPECT]
    pools = [np.array([row["human"][aspect] for aspect in aspects], float).T for row in rows]
    pools = [ratings - ratings.mean(axis=0) for ratings in pools]
    deviations = np.maximum(np.concatenate(pools).std(axis=0), 1e-12)
    return [(ratings / deviations).mean(axis=1) for ratings in pools]


def compute_gains(rows: Rows, selections: Sequence[Selection]) -> Scores:
    """Return the selected candidate's standardized rating in each pool. An empty summary gets the pool's lowest."""
    pairs = zip(standardize_ratings(rows), selections, strict=True)
    return np.array([ratings.min() if item.index is None else ratings[item.index] for ratings, item in pairs])


def compute_pair_accuracies(rows: Rows, summarizer: Summarizer) -> dict[str, Scores]:
    """Return each record's fraction of (consistent, inconsistent) pairs in the right order. A tie counts as half.

    `selected` uses a sample of the pairs, each as a pool of two. `by support` uses every pair, if there is `support`.
    """
    rng, selected, by_support = random.Random(0), [], []
    for row in rows:
        labels, texts = np.array(row["human"][_PAIRED_ASPECT], bool), row["candidates"]
        if not (pairs := list(itertools.product(np.flatnonzero(labels), np.flatnonzero(~labels)))):
            continue
        sample = [[texts[i], texts[j]] for i, j in rng.sample(pairs, min(len(pairs), _SAMPLED_PAIR_COUNT))]
        whole_pool, *selections = summarizer([row["document"]] * (len(sample) + 1), [texts, *sample])
        is_tied = [item.index is not None and item.scores[0] == item.scores[1] for item in selections]
        selected.append(np.where(is_tied, 0.5, [item.index == 0 for item in selections]).mean())
        if support := whole_pool.support:
            by_support.append(np.mean([(np.sign(support[i] - support[j]) + 1) / 2 for i, j in pairs]))
    return {name: np.array(values) for name, values in (("selected", selected), ("by support", by_support)) if values}


def format_mean(corpora: Sequence[Scores], number_format: str = "+.2f") -> str:
    """Return the mean of the corpora's means, with a 95% interval from resampling the pools within each corpus."""
    rng = np.random.default_rng(0)
    draws = np.mean([rng.choice(values, (RESAMPLES, len(values))).mean(axis=1) for values in corpora], axis=0)
    mean, (low, high) = np.mean([values.mean() for values in corpora]), np.percentile(draws, [2.5, 97.5])
    return f"{mean:{number_format}} ({low:{number_format}} to {high:{number_format}})"


def create_summarizer(specification: str) -> Summarizer:
    """Return the summarizer for `METHOD[,OPTION=VALUE...]`, or for a model directory."""
    name, *settings = specification.split(",")
    if name not in list_methods():
        return Summarizer.load(specification)
    options: dict[str, Any] = dict(setting.partition("=")[::2] for setting in settings)
    try:
        return Summarizer.of(name, **options)
    except TypeError as error:
        raise UserError(f"Invalid option in SYSTEM {specification!r}: {error}.") from error


def build_table(corpora: dict[str, Rows], specifications: Sequence[str]) -> str:
    """Return a Markdown table with a column for each system. Differences from the first system are paired."""
    summarizers = {specification: create_summarizer(specification) for specification in specifications}
    rated = {name: rows for name, rows in corpora.items() if _PAIRED_ASPECT not in rows[0]["human"]}
    cells: dict[str, dict[str, str]] = {}
    gains: dict[str, list[Scores]] = {}
    for column, summarizer in summarizers.items():
        gains[column] = [
            compute_gains(rows, summarizer([row["document"] for row in rows], [row["candidates"] for row in rows]))
            for rows in rated.values()
        ]
    gains["*Oracle*"] = [np.array([pool.max() for pool in standardize_ratings(rows)]) for rows in rated.values()]
    for column, values in gains.items() if rated else ():
        for name, corpus_gains in zip(rated, values, strict=True):
            cells.setdefault(f"{name} ({len(corpus_gains)} pools)", {})[column] = format_mean([corpus_gains])
        cells.setdefault("**Mean**", {})[column] = format_mean(values)
        if column != (baseline := specifications[0]):
            differences = [own - other for own, other in zip(values, gains[baseline], strict=True)]
            cells.setdefault(f"Mean, less {baseline}", {})[column] = format_mean(differences)
    for name, (column, summarizer) in itertools.product(sorted(corpora.keys() - rated.keys()), summarizers.items()):
        for measure, accuracies in compute_pair_accuracies(corpora[name], summarizer).items():
            cells.setdefault(f"{name} pairs, {measure}", {})[column] = format_mean([accuracies], ".0%")
    columns = list(gains if rated else summarizers)
    lines = [["Corpus", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[label, *(row.get(column, "") for column in columns)] for label, row in cells.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m sumpick.experiments.ratings", description="Print each system's rating gain on rated pools."
    )
    add = parser.add_argument
    add("rated", type=Path, metavar="RATED", help="a directory with a subdirectory of JSON Lines files for each corpus")
    add("systems", nargs="+", metavar="SYSTEM", help="METHOD[,OPTION=VALUE...], or a model directory")
    add("--corpora", nargs="+", metavar="NAME", help="the subdirectories to read (default: all)")
    add("--limit", type=int, metavar="N", help="read only the first N pools of each corpus")
    args = parser.parse_args(argv)
    try:
        validate_range("[1, inf)", limit=args.limit)
        corpora = read_rated_corpora(args.rated, args.limit)
        if missing := sorted(set(args.corpora or ()) - corpora.keys()):
            raise UserError(f"--corpora must be among {', '.join(corpora)}, got {', '.join(missing)}.")
        print(build_table({name: corpora[name] for name in args.corpora or corpora}, args.systems))
    except UserError as error:
        parser.exit(2, f"sumpick: {error}\n")


if __name__ == "__main__":
    main()

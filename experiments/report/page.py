"""Rendering of the report. The template escapes every value, and its scripts insert only text nodes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from sumpick.evaluation.scores import compute_deltas, compute_means
from sumpick.evaluation.tables import (
    TextTable,
    format_interval,
    format_leak_note,
    format_score,
    get_digits,
    get_heading,
)
from sumpick.experiments.analyses.alignment import align_sentences, compute_sentence_scores
from sumpick.experiments.analyses.comparison import Comparison, SystemOutputs
from sumpick.experiments.analyses.entities import Tagger, compute_entity_scores
from sumpick.experiments.report import findings
from sumpick.experiments.report.choices import get_score_definition, is_pairwise
from sumpick.experiments.report.curves import plot_training
from sumpick.experiments.report.examples import serialize_examples
from sumpick.experiments.report.plots import BASELINE_COLOR, COLORS, Plot, to_data_uri
from sumpick.experiments.report.quality import Quality, measure_quality
from sumpick.metrics.agreement import AGREEMENT_HEADINGS
from sumpick.metrics.collection import HEADINGS, MetricCollection
from sumpick.metrics.reference_free import REFERENCE_FREE_KEYS
from sumpick.metrics.significance import SEEDS_SIGNATURE, SIGNIFICANCE_SIGNATURE
from sumpick.storage.run_directory import Run
from sumpick.version import __version__

MAX_EXAMPLE_BYTES = 6_000_000


@dataclass(frozen=True)
class PageContents:
    """Inputs of a report. `trained` maps labels to runs with logs; `sweeps` lists (name, sweep.json content) pairs."""

    title: str
    comparisons: Sequence[Comparison]
    trained: Mapping[str, Run] = field(default_factory=dict)
    sweeps: Sequence[tuple[str, dict[str, Any]]] = ()
    tables: Sequence[TextTable] = ()
    notes: Sequence[str] = ()
    entity_model: str | None = None
    metrics: MetricCollection = field(default_factory=partial(MetricCollection, REFERENCE_FREE_KEYS))
    """The metrics to show beside ROUGE and those of the runs. It includes `REFERENCE_FREE_KEYS`."""


def render_page(contents: PageContents) -> str:
    tagger = None
    if contents.entity_model:
        from sumpick.experiments.analyses.tagger import ModelTagger

        tagger = ModelTagger(contents.entity_model)
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    corpora = _make_unique_keys(comparison.corpus for comparison in contents.comparisons)
    return environment.get_template("page.html").render(
        contents=contents,
        groups=[_build_group(*pair, contents, tagger) for pair in zip(contents.comparisons, corpora, strict=True)],
        curves=[plot for label, run in contents.trained.items() if (plot := plot_training(label, run))],
        sweeps=list(itertools.starmap(_plot_sweep, contents.sweeps)),
        reference_free={key: HEADINGS[key] for key in REFERENCE_FREE_KEYS},
        agreement=AGREEMENT_HEADINGS,
        version=__version__,
    )


def _plot_sweep(name: str, sweep: dict[str, Any]) -> Plot:
    from sumpick.experiments.sweep.figure import plot_sweep

    finished = sum(trial["status"] == "finished" for trial in sweep["trials"])
    caption = f"{finished} of {len(sweep['trials'])} trials finished. The scores are on the validation split."
    return Plot(name, caption, to_data_uri(plot_sweep(sweep)))


def _make_unique_keys(names: Iterable[str]) -> list[str]:
    """Return URL keys for `names`, numbering duplicates. Unlike indices, they remain valid after reordering."""
    keys: list[str] = []
    for name in names:
        numbered = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        keys.append(next(key for key in numbered if key not in keys))
    return keys


def _build_group(comparison: Comparison, key: str, contents: PageContents, tagger: Tagger | None) -> dict[str, Any]:
    """Return the template's values for one corpus. Without scores, it has only the example browser."""
    quality, system_count = measure_quality(comparison, contents.metrics), len(comparison.systems)
    is_scored = quality is not None
    colors = list(
        itertools.islice(itertools.chain([BASELINE_COLOR] * is_scored, itertools.cycle(COLORS)), system_count)
    )
    alignment = align_sentences(comparison)
    differences = _describe_differences(quality) if quality else [[]] * system_count
    names = _make_unique_keys(system.label for system in comparison.systems)
    systems = list(map(_describe_system, comparison.systems, colors, names, differences))
    budget = MAX_EXAMPLE_BYTES // len(contents.comparisons)
    data, example_count = serialize_examples(comparison, quality, alignment, key, systems, budget)
    group = {"corpus": comparison.corpus, "count": len(comparison.documents), "scored": is_scored}
    group |= {
        "systems": systems,
        "example_count": example_count,
        "data": data,
        "has_references": comparison.has_references,
    }
    if quality is None:
        return group
    group |= {
        "signature": f"{quality.signature}|{SIGNIFICANCE_SIGNATURE if comparison.seed_count == 1 else SEEDS_SIGNATURE}",
        "seeds": comparison.seed_count,
        "leaks": format_leak_note(comparison.leaks),
        "headings": {key: get_heading(key) for key in quality.keys if key not in REFERENCE_FREE_KEYS},
        "key": quality.key,
        "rows": _build_rows(quality),
    }
    if not comparison.has_references:
        return group
    caption = "The document's sentences that a summary stands for, against those of the reference."
    overlaps = [("Sentence alignment", caption, compute_sentence_scores(alignment))]
    if tagger:
        caption = f"Those that both the document and the reference name, by {Path(contents.entity_model or '').name}."
        overlaps.append(("Salient entities", caption, compute_entity_scores(comparison, tagger)))
    bars = [findings.build_length_table(comparison)]
    for title, caption, scores in overlaps:
        bars.append(findings.BarTable(title, f"{caption} After SimCLS, Table 3.", ("Precision", "Recall", "F"), scores))
    return group | {"plots": list(findings.plot_analyses(comparison, alignment, colors)), "bars": bars}


def _describe_system(system: SystemOutputs, color: str, key: str, differences: list[str]) -> dict[str, Any]:
    label = system.label.removeprefix("Oracle: ") if system.oracle else system.label  # the page shows a badge instead
    return {
        "label": label,
        "oracle": system.oracle,
        "color": color,
        "key": key,
        "pairwise": is_pairwise(system),
        "scoreDefinition": get_score_definition(system),
        "differences": differences,
    }


def _describe_differences(quality: Quality) -> list[list[str]]:
    """Return a matrix of strings: entry [a][b] gives system a's mean score minus system b's, with its interval."""
    tables, number_format = quality.primary_tables, f"+z.{get_digits(quality.key)}f"
    scored = [index for index, table in enumerate(tables) if not np.isnan(table).any()]
    texts = [[""] * len(tables) for _ in tables]
    pairs_by_seed_count = defaultdict(list)
    for b, a in itertools.combinations(scored, 2):  # a - b has the sign of the table's difference
        pairs_by_seed_count[max(len(tables[a]), len(tables[b]))].append((a, b))
    # Resampling dominates the time, so all pairs with the same seed count are columns of one call.
    for seed_count, pairs in pairs_by_seed_count.items():
        differences = np.stack([tables[a] - tables[b] for a, b in pairs], axis=-1)
        results = compute_deltas(differences, np.zeros(1), list(map(str, pairs)))
        count = differences.shape[1]
        scope = f"all {count:,} documents" if count > 1 else "the one document"
        scope += f" and {seed_count} seeds" if seed_count > 1 else ""
        for a, b in pairs:
            mean, interval, p = (results[name][str((a, b))] for name in ("margins", "margin_intervals", "p_values"))
            for first, second, sign in ((a, b, 1), (b, a, -1)):
                values = sign * mean, *sorted(sign * end for end in interval)
                middle, low, high = (format(value, number_format).replace("-", "−") for value in values)
                text = f"A − B = {middle} {quality.heading} (95% interval {low} to {high}, p = {p:.4f})"
                texts[first][second] = f"Over {scope}, {text}."
    return texts


def _build_rows(quality: Quality) -> list[dict[str, Any]]:
    """Return one row of formatted metrics per system. A metric that has not scored all of its summaries is blank.

    A row with a difference from the baseline has `whisker`: the positions of zero and of the difference's lower bound,
    mean and upper bound, as percentages of an axis that all rows share.
    """
    rows: list[dict[str, Any]] = []
    keys, key, comparison = quality.keys, quality.key, quality.comparison
    for system, table in zip(comparison.systems, quality.tables, strict=True):
        row = compute_means(table, keys) | (compute_deltas(table, quality.tables[0], keys) if rows else {})
        row["cells"] = {name: format_score(row, name) for name in keys}
        row["ranges"] = {
            name: format_interval(row["intervals"][name], max(get_digits(name) - 1, 0)) if cell else ""
            for name, cell in row["cells"].items()
        }
        row["p_values"] = {
            name: p for name, p in row.get("p_values", {}).items() if not math.isnan(row["margins"][name])
        }
        if key in row["p_values"]:
            row["delta"] = f"{row['margins'][key]:+.{get_digits(key)}f}"
            row["delta_range"] = format_interval(row["margin_intervals"][key], quality.digits, "+")
        agreement = comparison.compute_agreement(system, quality.metric) if quality.metric else {}
        rows.append(row | {"agreement": [f"{value:.3f}" for value in agreement.values()]})
    compared = [row for row in rows if "delta" in row]
    bounds = [0, *(end for row in compared for end in row["margin_intervals"][key])]
    for row in compared:
        low, high = row["margin_intervals"][key]
        points = np.array([0, low, row["margins"][key], high])
        row["whisker"] = (100 * (points - min(bounds)) / (max(bounds) - min(bounds) or 1)).round(1).tolist()
    return rows

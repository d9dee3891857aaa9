"""Writing an experiment's tables, report and recommendation. Published results are shown in separate tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.evaluation.scores import compute_deltas
from sumpick.evaluation.tables import (
    TextTable,
    escape_markdown,
    format_interval,
    format_leak_note,
    get_digits,
    get_heading,
)
from sumpick.experiments.analyses.comparison import Comparison, SystemOutputs, merge_comparisons, merge_seeds
from sumpick.experiments.analyses.reading import read_run
from sumpick.experiments.runner.plan import Plan, Section, Step
from sumpick.experiments.runner.scale import describe_scale
from sumpick.experiments.runner.section_metrics import add_metric_scores, build_section_suite, list_step_metrics
from sumpick.experiments.runner.steps import resolve_fallback
from sumpick.experiments.runner.table_kinds import TABLE_BUILDERS, MetricContext
from sumpick.experiments.runner.user_methods import resolve_user_method
from sumpick.metrics.collection import METRICS, MetricCollection
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.runtime.shell import format_command
from sumpick.storage.ownership import ManagedFile
from sumpick.storage.run_directory import Run

_SIGNIFICANCE_LEVEL = 0.05
_FALLBACK_NOTE = (
    "Origin is omitted because the records have supplied candidates and no `origin` field (`generate --origin` adds "
    "it). The baseline is the first candidate, or a random candidate if the original order is unknown."
)
_CROSS_VALIDATION_NOTE = (
    "The corpus is too small for one test split, so it is cross-validated in {} folds: each document is held out from "
    "the training and length tuning that it is tested with. The final model and lengths use the full corpus."
)
_SEEDS_NOTE = (
    "Trained systems show the mean ± the standard deviation over the seeds {}. "
    "Their intervals cover both seeds and documents."
)
_EXTRA_TABLE_KEYS = {"published", "table", "metrics", "timed"}


class ResultFiles:
    """The output files: NAME.md, NAME.tex, NAME.html, and report.html, a copy of the most recent report."""

    def __init__(self, plan: Plan) -> None:
        self.markdown = ManagedFile(plan.out / f"{plan.name}.md")
        self.latex = ManagedFile(plan.out / f"{plan.name}.tex")
        self.pages = [ManagedFile(plan.out / f"{name}.html") for name in (plan.name, "report")]


def write_results(plan: Plan, context: MetricContext, files: ResultFiles) -> str:
    """Write the tables and the report, and return the tables as Markdown, followed by any recommendation."""
    tables, comparisons, notes, recommendations = [], [], [], []
    trained: dict[str, Run] = {}
    for planned in plan.sections:
        section = _resolve_section(planned)
        by_seed = [_read_comparison(item, context) for item in (section, *map(_resolve_section, planned.other_seeds))]
        comparison = merge_seeds(by_seed, [step.seeded for _, step in section.rows])
        caveats = []
        if comparison.seed_count > 1:
            caveats.append(_SEEDS_NOTE.format(", ".join(map(str, plan.seeds))))
        if any(resolve_fallback(step) is not step for _, step in planned.rows):
            caveats.append(_FALLBACK_NOTE)
        if ignoring := [label for label, step in section.rows if step.ignores_metric]:
            caveats.append(f"Trained for ROUGE, because they cannot learn from --data.metric: {'; '.join(ignoring)}.")
        if section.omitted:
            caveats.append(f"Omitted for lack of references or scores: {'; '.join(section.omitted)}.")
        caveats += describe_scale(section, plan.overrides)
        if folds := max(len(step.folds) for _, step in section.rows):
            caveats.append(_CROSS_VALIDATION_NOTE.format(folds))
        if plan.decides:
            recommendations.append(_format_recommendation([step for _, step in section.rows], comparison))
        marked = [item.replace_systems(map(_mark_oracle, item.systems)) for item in by_seed]
        measured = TABLE_BUILDERS[section.settings.get("table", "scores")](section, marked, context)
        provenance = f"Measured on {len(comparison.documents):,} test documents of {comparison.corpus}."
        sentences = [f"{plan.title}.", provenance, *format_leak_note(comparison.leaks), measured.caption, *caveats]
        tables.append(replace(measured, caption=" ".join(sentences)))
        if published := section.settings.get("published"):
            header, *rows = ([str(cell) for cell in row] for row in published["rows"])
            tables.append(TextTable(f"Published, not measured here: {published['source']}.", header, rows))
        comparisons.append(comparison)
        notes += caveats
        prefix = f"{section.settings['recipes']}: " if len(plan.sections) > 1 else ""
        trained |= {prefix + label: step.run for label, step in section.rows if step.kind == "fit"}
    markdown = "\n".join(table.to_markdown() for table in tables)
    files.markdown.write_text(markdown + "".join(f"\n{escape_markdown(line)}\n" for line in recommendations))
    files.latex.write_text("\n".join(table.to_latex() for table in tables))

    from sumpick.experiments.report.page import PageContents, render_page

    # The report always includes a ROUGE table, so these tables are added only if they show more.
    if context.suite.names == ("rouge",) and not any(_EXTRA_TABLE_KEYS & set(s.settings) for s in plan.sections):
        tables = []
    if any(comparison.seed_count > 1 for comparison in comparisons):
        notes.append(f"The examples, analyses and training curves are those of seed {plan.seeds[0]}.")
    notes = list(dict.fromkeys([*recommendations, *notes]))
    html = render_page(PageContents(plan.title, comparisons, trained, tables=tables, notes=notes))
    for output in files.pages:
        output.write_text(html)
    return markdown + "".join(f"\n{line}\n" for line in recommendations)


def _resolve_section(section: Section) -> Section:
    """Return `section` with fallback steps substituted and label placeholders filled in."""
    rows: dict[Path, tuple[str, Step]] = {}
    for label, planned in section.rows:
        step = resolve_fallback(planned)
        metrics = step.run.read_metrics()
        sentences = metrics.get("options", {}).get("sentences")
        label = label.replace("{encoder}", Path(metrics.get("encoder", "")).name)
        label = label.replace("{length}", f" ({sentences})" if sentences else "")
        if step is not planned:
            label = BASELINE_LABELS[step.spec["control"]]
        if step.transfer:
            label += " (transfer)"
        rows.setdefault(step.run.path, (label, step))
    return replace(section, rows=list(rows.values()))


def _read_comparison(section: Section, context: MetricContext) -> Comparison:
    comparison, *others = merge_comparisons(read_run(step.run, label) for label, step in section.rows)
    if others:
        labels = " and ".join(item.systems[0].label for item in (comparison, others[0]))
        raise UserError(f"{labels} have different test documents. Use equal data.test_limit and data.language values.")
    suite = replace(build_section_suite(section, context.suite), language=comparison.language)
    comparison = add_metric_scores(comparison, suite.functions, context.cache_directory)
    step_metrics = list_step_metrics(section)
    # `suite.functions` excludes the steps' ROUGE variants, which `make_suite` recomputes for every system.
    rouge_variants = [metric.to_stored() for metric in dict.fromkeys(step_metrics) if metric.name in suite.rouge_keys]
    primary_key = next((metric.name for metric in step_metrics), None)
    return replace(comparison, metrics=[*comparison.metrics, *rouge_variants], primary_key=primary_key)


def _mark_oracle(system: SystemOutputs) -> SystemOutputs:
    is_unmarked = system.oracle and "oracle" not in system.label.lower()
    return replace(system, label=f"{system.label} (oracle)") if is_unmarked else system


def _format_recommendation(steps: Sequence[Step], comparison: Comparison) -> str:
    """Compare the two best non-oracle systems by the section's metric. `steps` is parallel to `comparison.systems`."""
    indices = [index for index, system in enumerate(comparison.systems) if not system.oracle]
    key = comparison.primary_key or "rouge1"
    stored = (metric for metric in comparison.metrics if metric.name == key and metric.spec not in METRICS)
    suite = MetricCollection((next(stored, key),))
    tables = comparison.split_by_system(comparison.score_all_seeds(suite)[0])
    scored = (index for index in indices if not np.isnan(tables[index]).any())
    best, *others = sorted(scored, key=lambda index: -tables[index].mean())
    sentence = f"Winner: {comparison.systems[best].label}"
    if others:
        deltas, digits = compute_deltas(tables[best], tables[others[0]], [key]), get_digits(key)
        interval, p = format_interval(deltas["margin_intervals"][key], digits, "+"), deltas["p_values"][key]
        difference, runner_up = deltas["margins"][key], comparison.systems[others[0]].label
        name = get_heading(key).replace("R-", "ROUGE-") if key in ROUGE_KEYS else get_heading(key)
        sentence += (
            f", by {difference:.{digits}f} {name} (95% interval {interval}) over {runner_up}, "
            f"which is {'clear' if p < _SIGNIFICANCE_LEVEL else 'too close to call'} (p = {p:.4f})"
        )
    if steps[best].kind == "control":
        return f"{sentence}. It is a control, which has no `summarize` command."
    if steps[best].kind == "method" and resolve_user_method(steps[best].spec):
        return f"{sentence}. It is your own method, which has no `summarize` command."
    return f"{sentence}. To use it, add your files to: {_format_summarize_command(steps[best])}"


def _format_summarize_command(step: Step) -> str:
    settings, flags = step.settings, dict[str, object](model=step.run.model)
    if step.kind != "fit":
        flags = {"method": step.spec["method"], **step.run.read_metrics()["options"]}
        flags["language"] = settings.get("data.language")
    flags |= {f"{field}-field": settings.get(f"data.fields.{field}") for field in ("document", "candidates")}
    flags["markup"] = settings.get("data.fields.markup")
    arguments = [argument for name, value in flags.items() if value is not None for argument in (f"--{name}", value)]
    return format_command("sumpick", "summarize", *arguments)

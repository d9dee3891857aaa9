"""The `sumpick run` command."""

import argparse
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sumpick.cli.metric_arguments import METRIC_CHOICES, add_metric_arguments, get_metric_settings, parse_metric_names
from sumpick.configs.arguments import Arguments, collect_arguments, resolve_settings
from sumpick.errors import UserError
from sumpick.experiments.analyses.entities import DEFAULT_ENTITY_MODEL
from sumpick.experiments.runner.experiment_file import list_experiments
from sumpick.experiments.runner.plan import Overrides, Plan, Step, make_plan
from sumpick.experiments.runner.results import ResultFiles, write_results
from sumpick.experiments.runner.section_metrics import validate_section_metrics
from sumpick.experiments.runner.steps import is_step_complete, resolve_fallback, run_step, validate_steps
from sumpick.experiments.runner.table_kinds import MetricContext
from sumpick.metrics.collection import MetricCollection
from sumpick.metrics.function import format_spec, get_metric_name
from sumpick.runtime.signals import requeue_on_signal
from sumpick.storage.files import compute_digest

logger = logging.getLogger(__name__)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sumpick run",
        description="Train and test an experiment's systems, skipping finished steps, and write its tables and report. "
        "--corpus, --encoder and --limit scale packaged recipes down, with the `small` overlay. Other flags, such as "
        "`-c ddp_2gpu` or --data.language, are passed to every recipe.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("experiment", metavar="EXPERIMENT", help=f"a YAML file, or one of {', '.join(list_experiments())}")
    add("--corpus", metavar="C", help="the corpus, or a directory with a subdirectory for each of cnndm, xsum and tifu")
    add("--encoder", metavar="E", help="the encoder of every system")
    add("--limit", type=int, metavar="N", help="maximum number of documents per split")
    add("--full", action="store_true", help="do not apply the `small` overlay when scaling down")
    add("--out", type=Path, metavar="DIR", help="output directory for runs and tables (default: under runs/)")
    add("--set", nargs=2, action="append", default=[], metavar=("STEP", "KEY=VALUE"), help="override a setting of STEP")
    add("--weights", nargs=2, action="append", default=[], metavar=("STEP", "RUN"), help="test RUN's weights as STEP")
    add("--only", action="append", metavar="STEP", help="run only STEP and its dependencies; write no tables")
    add("--seeds", type=int, nargs="+", default=[], metavar="N", help="train once per seed; report mean and deviation")
    add("--metrics", nargs="+", default=[], metavar="M", help=f"additional metrics: {METRIC_CHOICES}")
    add("--plan", action="store_true", help="print the plan and exit")
    add("--entity-model", metavar="E", help=f"NER model for SimCLS's Table 3 (default: {DEFAULT_ENTITY_MODEL})")
    add_metric_arguments(parser)
    return parser


@requeue_on_signal()
def run(argv: Sequence[str]) -> None:
    args, flags = _build_parser().parse_known_args(argv)
    settings = get_metric_settings(args)
    overrides = _build_overrides(args, _apply_metric_settings(flags, settings))
    plan = make_plan(args.experiment, overrides, args.out, args.seeds)
    steps = _select_steps(plan.steps, args.only) if args.only else plan.steps
    suite = MetricCollection(parse_metric_names(["rouge", *args.metrics]), **settings)
    _warn_unused_options(plan, suite, [*settings, "entity_model"] if args.entity_model else list(settings))

    pending = [step for step in map(resolve_fallback, steps) if not is_step_complete(step)]
    logger.info("Plan for %s%s:", plan.name, ", scaled down" if any(step.is_small for step in steps) else "")
    for step in map(resolve_fallback, steps):
        description = step.arguments if step.has_recipe else step.spec[step.kind]
        logger.info("  %s: %s", step.run.path, f"{step.kind} {description}" if step in pending else "done")
        step.run.read_metadata()  # reject an unmanaged directory before any step runs
    if flags or args.set or not args.plan:  # a plain --plan does not import torch
        validate_steps(plan.steps, pending)
        for section in plan.sections if pending else ():
            validate_section_metrics(section, suite)
    if args.plan:
        return
    files = None if args.only else ResultFiles(plan)
    with _use_requested_device(overrides.arguments):
        # Resolve fallbacks lazily: they depend on the results of earlier steps.
        for step in map(resolve_fallback, steps):
            run_step(step)
        if files:
            context = MetricContext(plan.out / ".scores", suite, args.entity_model or DEFAULT_ENTITY_MODEL)
            tables = write_results(plan, context, files)
            logger.info("Wrote tables to %s and .tex, report to %s", files.markdown.path, files.pages[-1].path)
            print(tables, end="")


def _apply_metric_settings(flags: Sequence[str], settings: Mapping[str, Any]) -> Sequence[str]:
    """Return `flags`, extended so that a plain `--data.metric bertscore` uses --bertscore-model and its layer."""
    name = str(resolve_settings(collect_arguments(flags)).get("data.metric"))
    spec = format_spec(name, settings.get(f"{name}_model"), settings.get(f"{name}_layer"))
    return flags if spec == name else [*flags, f"--data.metric={spec}"]


def _build_overrides(args: argparse.Namespace, flags: Sequence[str]) -> Overrides:
    step_flags = {step: [f"--{setting}" for name, setting in args.set if name == step] for step, _ in args.set}
    corpus, encoder, limit, full, weights = args.corpus, args.encoder, args.limit, args.full, dict(args.weights)
    # The digest of this exact text names existing output directories, so its format must not change.
    text = f"Scale({corpus=}, {encoder=}, {limit=}, {full=}, flags={tuple(flags)}, {step_flags=}, {weights=})"
    has_overrides = any((corpus, encoder, limit is not None, full, flags, args.set, weights))
    suffix = f"-{compute_digest(text)[:8]}" if has_overrides else ""
    step_arguments = {step: collect_arguments(typed_flags) for step, typed_flags in step_flags.items()}
    return Overrides(corpus, encoder, limit, full, collect_arguments(flags), step_arguments, weights, suffix)


@contextmanager
def _use_requested_device(arguments: Arguments) -> Iterator[None]:
    """Apply `--trainer.accelerator cpu` to methods and metrics, which run without a Trainer."""
    previous = os.environ.get("SUMPICK_DEVICE", "")
    if resolve_settings(arguments).get("trainer.accelerator") == "cpu":
        os.environ["SUMPICK_DEVICE"] = "cpu"
    try:
        yield
    finally:
        os.environ["SUMPICK_DEVICE"] = previous


def _warn_unused_options(plan: Plan, suite: MetricCollection, settings: Sequence[str]) -> None:
    """Warn about options that the experiment does not use.

    An unused option is not an error, so that the same command line works for every experiment.
    """
    used = {metric for section in plan.sections for metric in section.settings.get("metrics", [])} | set(suite.names)
    used.add(get_metric_name(str(resolve_settings(plan.overrides.arguments).get("data.metric"))))
    used |= {"entity" for section in plan.sections if section.settings.get("table") == "fine_grained"}
    unused = [f"--{setting.replace('_', '-')}" for setting in settings if setting.partition("_")[0] not in used]
    for flag, names in {"--set": plan.overrides.step_arguments, "--weights": plan.overrides.weights}.items():
        unused += [f"{flag} {name}" for name in names if all(step.name != name for step in plan.steps)]
    if plan.seeds and not any(step.seeded for step in plan.steps):
        unused.append("--seeds")
    if unused:
        logger.warning("Experiment %s ignores %s.", plan.name, ", ".join(unused))


def _select_steps(steps: Sequence[Step], names: Sequence[str]) -> list[Step]:
    if unknown := set(names) - {step.name for step in steps}:
        raise UserError(f"--only: unknown step {', '.join(sorted(unknown))}. Use --plan to list the steps.")
    required = {step.run.path for step in steps if step.name in names}
    for step in reversed(steps):
        if step.run.path in required:
            required.update(dependency.run.path for dependency in step.dependencies)
    return [step for step in steps if step.run.path in required]

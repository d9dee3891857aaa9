"""The `sumpick report` command."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from sumpick.cli.arguments import add_field_arguments, build_fields, validate_output_path
from sumpick.cli.metric_arguments import (
    METRIC_CHOICES,
    add_metric_arguments,
    check_metric_settings,
    get_metric_settings,
    parse_metric_names,
)
from sumpick.errors import UserError
from sumpick.experiments.analyses.entities import DEFAULT_ENTITY_MODEL
from sumpick.experiments.analyses.reading import read_prediction_files
from sumpick.experiments.report.page import PageContents, render_page
from sumpick.experiments.report.sources import Sources, find_sources, group_comparisons, read_sweep, read_test_results
from sumpick.metrics.collection import MetricCollection
from sumpick.metrics.reference_free import REFERENCE_FREE_KEYS
from sumpick.records import Fields
from sumpick.storage.ownership import ManagedFile
from sumpick.storage.run_directory import Run

logger = logging.getLogger(__name__)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sumpick report",
        description="Compare systems, or highlight summaries in their documents, on one HTML page that works offline. "
        "The column flags apply to --references or --documents.",
    )
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="RUN_DIR", help="a run directory, its parent, or a predictions file")
    add("-o", "--output", type=Path, default=Path("report.html"), metavar="FILE", help="(default: report.html)")
    add("--baseline", metavar="NAME", help="row to compare against (default: the first, or a single run's baseline)")
    source = parser.add_mutually_exclusive_group().add_argument
    references_help = "the documents and references of the predictions files; repeat for additional references"
    source("--references", type=Path, action="append", default=[], metavar="FILE", help=references_help)
    documents_help = "the inputs that were summarized, for a highlighted view with no scores"
    source("--documents", type=Path, action="extend", nargs="+", default=[], metavar="INPUT", help=documents_help)
    add("--language", metavar="L", help="language code of the predictions files; a run stores its language")
    add(
        "--entities",
        action="store_true",
        help=f"also compare salient entities, with {DEFAULT_ENTITY_MODEL} (cased text only)",
    )
    add("--entity-model", metavar="E", help="like --entities, with this token classification model")
    metrics_help = f"additional metrics, of which the first replaces ROUGE-1 in differences: {METRIC_CHOICES}"
    add("--metrics", nargs="+", default=[], metavar="M", help=metrics_help)
    add_metric_arguments(parser)
    add_field_arguments(parser)
    return parser


def report(argv: Sequence[str]) -> None:
    args = _build_parser().parse_intermixed_args(argv)
    sources, fields = find_sources(args.inputs), build_fields(args)
    corpus_paths = [*args.references, *args.documents]
    if not sources.files and (corpus_paths or args.language or fields != Fields()):
        flags = "--references, --documents, --language and the column flags"
        raise UserError(f"{flags} apply only to predictions files. Remove them.")
    _check_output(args.output, sources, corpus_paths)
    output = ManagedFile(args.output)

    names = parse_metric_names([*args.metrics, *REFERENCE_FREE_KEYS])
    metrics = MetricCollection(names, **get_metric_settings(args))
    check_metric_settings(args, names)
    results = {path: read_test_results(sources, path) for path in sources.runs}
    if sources.files:
        files = {path: sources.labels[path] for path in sources.files}
        file_results = read_prediction_files(files, args.references, args.documents, fields, args.language, metrics)
        results |= dict(zip(files, file_results, strict=True))
    comparisons = group_comparisons([result for path in sources.labels if (result := results[path])], args.baseline)
    trained = {sources.labels[path]: Run(path) for path in sources.runs if Run(path).metrics_csv.exists()}
    sweeps = [(path.resolve().name, read_sweep(path)) for path in sources.sweeps]
    if not (comparisons or trained or sweeps):
        raise UserError(f"No training logs or test results found in {', '.join(map(str, args.inputs))}.")
    entity_model = args.entity_model or (DEFAULT_ENTITY_MODEL if args.entities else None)
    if entity_model and not any(comparison.has_references for comparison in comparisons):
        raise UserError("--entities and --entity-model require references. Run `sumpick test` first.")
    title = ", ".join(path.resolve().name for path in args.inputs) if len(args.inputs) < 4 else "Systems compared"
    contents = PageContents(title, comparisons, trained, sweeps, entity_model=entity_model, metrics=metrics)
    output.write_text(render_page(contents))
    logger.info("Wrote the report to %s", args.output)


def _check_output(output: Path, sources: Sources, corpus_paths: Sequence[Path]) -> None:
    """Reject an `output` that is a directory or would overwrite an input. An HTML file may be in a run directory."""
    if output.is_dir():
        raise UserError(f"--output {output} is a directory. Pass a file path, such as {output / 'report.html'}.")
    directories = [*sources.runs, *sources.sweeps] if output.suffix.lower() not in (".html", ".htm") else []
    validate_output_path(output, [*sources.files, *directories, *corpus_paths])

"""`sumpick summarize`."""

import argparse
import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace

from sumpick.cli.arguments import add_input_arguments, build_fields
from sumpick.errors import UserError
from sumpick.precision import PRECISIONS, using_precision
from sumpick.query import DEFAULT_CROSS_ENCODER
from sumpick.records import Record, read_records
from sumpick.records.memory import parse_queries
from sumpick.records.record import CombiningFields
from sumpick.records.sources import group_sources
from sumpick.runtime.progress import make_progress_bar
from sumpick.selection.budget import BUDGET_OPTIONS
from sumpick.selection.combined import CombinedSelection
from sumpick.storage.files import to_json_line
from sumpick.summarizer import Summarizer
from sumpick.systems.methods import DEFAULT_ENCODER
from sumpick.systems.registry import list_methods
from sumpick.text.terminal import escape_control_characters
from sumpick.types import Selection


def summarize(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="sumpick summarize", description="Print a summary of each document.")
    add_input_arguments(parser)
    system = parser.add_mutually_exclusive_group()
    system.add_argument(
        "--method", choices=list_methods(), help="a built-in method that needs no training (default: coverage)"
    )
    system.add_argument("--model", metavar="DIR", help="a model directory, or an encoder trained as a SimCLS scorer")
    parser.add_argument(
        "--encoder",
        metavar="E",
        help=f"the encoder for pacsum (default: TF-IDF) and csss (default: {DEFAULT_ENCODER}); "
        f"with a query, a cross-encoder such as {DEFAULT_CROSS_ENCODER} (default: none)",
    )
    query = parser.add_mutually_exclusive_group()
    query.add_argument("--query", metavar="TEXT", help="a question or topic: select the sentences that address it")
    query.add_argument("--query-field", metavar="NAME", help="the column with each record's query")
    parser.add_argument(
        "--utility", metavar="M", help="the metric for mbr: a built-in name or an import path (default: rouge)"
    )
    parser.add_argument(
        "--verifier", metavar="MODEL", help="for rerank, an NLI model that checks each sentence against the document"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--sentences", type=int, metavar="N", help="exactly N sentences (default: set by the method)")
    length.add_argument("--words", type=int, metavar="N", help="at most N words")
    length.add_argument("--ratio", type=float, metavar="R", help="at most R times the document's words, from 0 to 1")
    length.add_argument("--tokens", type=int, metavar="N", help="at most N tokens of --tokenizer")
    parser.add_argument("--tokenizer", metavar="ID", help="for --tokens, a hub ID or a tokenizer.json file")
    parser.add_argument(
        "--combine",
        action="store_true",
        help="print one summary of all documents, or of each record's list of `documents`, with each sentence's source",
    )
    parser.add_argument("--language", metavar="L", help="a language code such as de or zh, for splitting and stemming")
    parser.add_argument(
        "--json",
        action="store_true",
        help="print one JSON line per document: id, summary, and spans or a re-ranker's index, scores and support",
    )
    parser.add_argument("--with-text", action="store_true", help="with --json, include the text that the spans index")
    parser.add_argument(
        "--sentence-scores",
        action="store_true",
        help="with --json, include `sentences`: the span, score, block type and eligibility of every sentence",
    )
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="the precision of the encoder or generator (default: auto, the device's fastest floating-point type)",
    )
    args = parser.parse_intermixed_args(argv)
    with using_precision(args.precision):
        _print_summaries(args)


def _print_summaries(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in (*BUDGET_OPTIONS, "language", "verifier")}
    if args.model and args.encoder:
        raise UserError(f"--encoder ({args.encoder}) cannot be combined with --model, which includes an encoder.")
    if args.model and args.utility:
        raise UserError(f"--utility ({args.utility}) requires --method mbr, and cannot be combined with --model.")
    if (args.with_text or args.sentence_scores) and not args.json:
        raise UserError(f"{'--with-text' if args.with_text else '--sentence-scores'} requires --json.")
    fields = build_fields(args)
    inputs = read_records(args.inputs, CombiningFields(**vars(fields)) if args.combine else fields)
    if args.query is not None:
        (query,) = parse_queries(args.query, 1)
        inputs = (replace(record, query=query) for record in inputs)
    records, output_records = itertools.tee(group_sources(inputs, cite=not args.json) if args.combine else inputs)
    if args.model:
        summarizer = Summarizer.load(args.model, **options)
    else:
        summarizer = Summarizer.of(args.method or "coverage", encoder=args.encoder, utility=args.utility, **options)
    if args.combine:  # before all of the input is read
        summarizer.system.check_combining()
    selections = summarizer.stream(records)
    # On a terminal, a progress bar would interleave with the summaries.
    results = selections if sys.stdout.isatty() else make_progress_bar(selections, "Summarizing")
    for index, (selection, record) in enumerate(zip(results, output_records, strict=True)):
        if args.json:
            sys.stdout.write(to_json_line(_make_json_row(selection, record, args)))
        else:
            separator = "\n" if index else ""
            sys.stdout.write(f"{separator}{escape_control_characters(selection.summary)}\n")


def _make_json_row(selection: Selection, record: Record, args: argparse.Namespace) -> dict[str, object]:
    row = selection.to_json()
    if selection.spans is None or selection.reason:
        row |= {"index": selection.index, "scores": selection.scores}
        findings = {"support": selection.support, "evidence": selection.evidence}
        row |= {key: values for key, values in findings.items() if values is not None}
        # The caller lacks the candidates of `index` if they were generated, fused or sorted on reading.
        texts = tuple(candidate.text for candidate in selection.candidates)
        if record.candidates is None or record.unordered or (texts and texts != record.candidates):
            row["candidates"] = texts
    if args.sentence_scores:
        row["sentences"] = selection.describe_sentences()
    if args.with_text and isinstance(selection, CombinedSelection):
        row["texts"] = [source.text for source in selection.document.sources]
    elif args.with_text:
        row["text"] = selection.pool.document.text
    return row

"""ROUGE of `--combine` against summarizing the concatenation: `python -m sumpick.experiments.combining FILE`.

A record has a list of `documents` and a `summary`.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sumpick.errors import UserError
from sumpick.metrics.rouge import rouge
from sumpick.metrics.significance import compute_interval
from sumpick.records import Record, read_records
from sumpick.records.record import CombiningFields, SourceGroup
from sumpick.summarizer import Summarizer
from sumpick.text.sentences import to_sentence_lines


def build_table(records: Sequence[Record], word_limits: Sequence[int]) -> str:
    """Return a Markdown table of both methods' ROUGE, with the automatic length and with each of `word_limits`."""
    concatenations = []
    for record in records:
        if not isinstance(record, SourceGroup):
            raise UserError(f"{record.location} has no list of `documents`. Add one, or delete the row.")
        concatenations.append("\n\n".join(source.text for source in record.sources))
    references = [to_sentence_lines(record.summary or "") for record in records]
    lines = [["Length", "Input", "R-1", "R-2", "R-Lsum", "Words", "ΔR-1"], ["---"] * 2 + ["--:"] * 5]
    for words in (None, *word_limits):
        summarizer, baseline = Summarizer.of(words=words), None
        for name, inputs in {"Concatenated": concatenations, "`--combine`": records}.items():
            summaries = [selection.summary for selection in summarizer(inputs)]
            scores, gain = np.asarray(rouge(summaries, references)), ""
            if baseline is not None:
                low, high = compute_interval(scores - baseline)[0]
                gain = f"{(scores - baseline)[:, 0].mean():+.2f} ({low:+.2f} to {high:+.2f})"
            baseline, word_count = scores, np.mean([len(summary.split()) for summary in summaries])
            means = [f"{mean:.2f}" for mean in scores.mean(axis=0)]
            lines.append([f"`--words {words}`" if words else "Automatic", name, *means, f"{word_count:.0f}", gain])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m sumpick.experiments.combining", description="Compare --combine with concatenation."
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="records with `documents` and `summary`")
    parser.add_argument("--words", type=int, nargs="+", default=[], metavar="N", help="also compare at these budgets")
    args = parser.parse_args(argv)
    try:
        print(build_table(list(read_records([args.file], CombiningFields(), ("document", "summary"))), args.words))
    except UserError as error:
        parser.exit(2, f"sumpick: {error}\n")


if __name__ == "__main__":
    main()

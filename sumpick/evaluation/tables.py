"""Result tables in Markdown and LaTeX. All cell contents are escaped."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.metrics.agreement import AGREEMENT_KEYS
from sumpick.metrics.collection import HEADINGS
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.systems.registry import get_title

_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
# Terminals interpret control characters, LaTeX rejects them, and bidirectional overrides reorder later cells.
_CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "τ": r"$\tau$",
    "Δ": r"$\Delta$",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}


def _escape_control_characters(text: str) -> str:
    """Return `text` on one line, with control characters replaced by Python escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], " ".join(text.split()))


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _escape_control_characters(text))


def escape_latex(text: str) -> str:
    return _escape_control_characters(text).translate(str.maketrans(_LATEX_ESCAPES))


@dataclass(frozen=True)
class TextTable:
    """A table of strings. The first column is left-aligned, and the others are right-aligned."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def to_markdown(self) -> str:
        cells = [[escape_markdown(cell) for cell in row] for row in (self.header, *self.rows)]
        first, *others = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
        cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
        lines = [" | ".join([name.ljust(first), *map(str.rjust, rest, others)]) for name, *rest in cells]
        return escape_markdown(self.caption) + "\n\n" + "".join(f"| {line} |\n" for line in lines)

    def to_latex(self) -> str:
        header, *rows = (" & ".join(map(escape_latex, row)) + r" \\" for row in (self.header, *self.rows))
        opening = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"]
        closing = [r"\end{tabular}", rf"\caption{{{escape_latex(self.caption)}}}", r"\end{table}", ""]
        return "\n".join([*opening, r"\hline", header, r"\hline", *rows, r"\hline", *closing])


def get_heading(key: str) -> str:
    return HEADINGS.get(key, key)


def get_digits(key: str) -> int:
    """Return the decimal places of `key`. A function or a field gets more, since its range is often 0 to 1."""
    return {"words": 0, "repetition": 1, "unsupported": 1}.get(key, 2 if key in HEADINGS else 4)


def format_score(metrics: Mapping[str, Any], key: str, digits: int | None = None) -> str:
    """Format the mean of `key`, with any standard deviation over seeds. It is blank if `key` was not scored."""
    if math.isnan(metrics.get(key, math.nan)):
        return ""
    digits = get_digits(key) if digits is None else digits
    deviation = f" ± {metrics['deviations'][key]:.{digits}f}" if key in metrics.get("deviations", ()) else ""
    return f"{metrics[key]:.{digits}f}{deviation}"


def format_interval(interval: Sequence[float], digits: int, sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.{digits}f}" for end in interval)


def format_delta(metrics: Mapping[str, Any], key: str = "rouge1") -> str:
    """Format the difference from the baseline in `key`, with its confidence interval."""
    if math.isnan(margin := metrics.get("margins", {}).get(key, math.nan)):
        return ""
    digits = get_digits(key)
    return f"{margin:+.{digits}f} ({format_interval(metrics['margin_intervals'][key], digits, '+')})"


def format_delta_heading(key: str = "rouge1") -> str:
    return f"Δ{get_heading(key)} (95% interval)"


def format_agreement(metrics: Mapping[str, Any], name: str) -> list[str]:
    """Return a sentence on the agreement of the selector with the metric `name`, as a list of zero or one strings."""
    if AGREEMENT_KEYS[0] not in metrics:
        return []
    accuracy, correlation = (metrics[key] for key in AGREEMENT_KEYS)
    return [f"Agreement with {name}: pairwise accuracy {accuracy:.3f}, rank correlation {correlation:.3f}."]


def format_system_name(metrics: Mapping[str, Any]) -> str:
    return get_title(metrics["system"]) + ("" if metrics.get("trained", True) else ", untrained")


def format_leak_note(leaks: Mapping[str, int] | None) -> list[str]:
    """Return a note on test documents duplicated in other splits, as a list of zero or one strings."""
    counts = [f"{count:,} in the {split} split" for split, count in (leaks or {}).items() if count]
    return [f"Test documents with an exact or near-duplicate elsewhere: {', '.join(counts)}."] if counts else []


def build_run_table(metrics: Mapping[str, Any], key: str | None = None) -> TextTable:
    """Return the table of a run's test `metrics`: a row per system, baseline or oracle, with differences in `key`.

    `key` defaults to the run's metric, or else to ROUGE-1.
    """
    name = metrics.get("metric", {}).get("name", "rouge1")
    key, baselines = key or name, [(BASELINE_LABELS[control], row) for control, row in metrics["controls"].items()]
    before = [*dict.fromkeys(k for k in (*ROUGE_KEYS, name) if k in metrics), "words"]
    after = ("repetition", "unsupported")
    rows = [
        [label, *(format_score(row, k) for k in before), format_delta(row, key), *(format_score(row, k) for k in after)]
        for label, row in [(format_system_name(metrics), metrics), *baselines]
    ]
    header = ["System", *map(get_heading, before), format_delta_heading(key), *map(get_heading, after)]
    baseline = BASELINE_LABELS.get(metrics["baseline"], "none")
    caption = f"{metrics['count']:,} test documents. Baseline for Δ{get_heading(key)}: {baseline}."
    notes = [*format_agreement(metrics, get_heading(name)), *format_leak_note(metrics.get("leaks"))]
    return TextTable(" ".join([caption, *notes]), header, rows)

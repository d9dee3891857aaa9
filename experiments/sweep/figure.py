"""Plot of a sweep's metric against the temperature τ (CSSS, Figure 3), or against the first swept parameter."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from sumpick.experiments.sweep.grid import SEED, abbreviate_parameter
from sumpick.experiments.sweep.summary import format_values, get_display_key, group_by_setting


def plot_sweep(sweep: Mapping[str, Any]) -> Figure:
    """Plot one line per combination of the other parameters, with error bars for the range over seeds."""
    swept = [name for name in sweep["parameters"] if name != SEED]
    x_name = next((name for name in swept if abbreviate_parameter(name) == "temperature"), swept[0] if swept else SEED)
    lines, ticks, key = defaultdict(list), dict[str, int](), get_display_key(sweep)
    for setting in group_by_setting(sweep):
        others = dict(setting.values)
        position = ticks.setdefault(str(others.pop(x_name, "all")), len(ticks))
        lines[format_values(others)].append((position, setting.get_scores(key)))

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, points in lines.items():
        positions, scores = zip(*sorted(points), strict=True)
        means = [fmean(seeds) for seeds in scores]
        errors = [[abs(bound(seeds) - fmean(seeds)) for seeds in scores] for bound in (min, max)]
        axes.errorbar(positions, means, errors, marker="o", capsize=4, label=_escape_mathtext(label))
    axes.set_xticks(range(len(ticks)), map(_escape_mathtext, ticks))
    x_label = abbreviate_parameter(x_name)
    axes.set_xlabel("Temperature τ" if x_label == "temperature" else _escape_mathtext(x_label))
    y_label = key.replace("rouge", "ROUGE-")
    axes.set_ylabel(_escape_mathtext(f"Validation {y_label} (mean, range of seeds)"))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if len(lines) > 1:
        axes.legend(frameon=False)
    return figure


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")  # matplotlib parses $...$ as mathtext

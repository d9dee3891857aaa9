"""Training curves from a run's logs/metrics.csv."""

import csv
import math
from collections.abc import Mapping, Sequence

import numpy as np

from sumpick import configs
from sumpick.configs.arguments import flatten_settings
from sumpick.errors import UserError
from sumpick.evaluation.tables import get_heading
from sumpick.experiments.report.plots import COLORS, Line, Plot, draw_stacked_chart
from sumpick.metrics.function import DEFAULT_METRIC, get_metric_name
from sumpick.storage.run_directory import Run

_MAX_POINTS = 200


def _get_series_styles(run: Run) -> dict[str, tuple[str, str]]:
    """Return the title and color of the loss, and of the run's metric if it was logged or else ROUGE-1, by column."""
    spec = flatten_settings(configs.read_config(run.config)).get("data.metric") if run.config.exists() else None
    key = "rouge1" if spec in (None, DEFAULT_METRIC) else get_metric_name(str(spec))
    with run.metrics_csv.open(encoding="utf-8", newline="") as stream:
        key = key if f"val/{key}" in next(csv.reader(stream), ()) else "rouge1"
    title = f"Validation {get_heading(key)}".replace("$", r"\$")  # matplotlib parses $...$ as mathtext
    return {"train/loss": ("Training loss", COLORS[0]), f"val/{key}": (title, COLORS[2])}


def read_series(run: Run) -> dict[str, dict[int, float]]:
    """Return the value of the loss and of the validation metric by step, from the metrics.csv of `run`.

    Only the first value at a step is used, because a later `validate` command may have logged scores on other data.
    """
    series: dict[str, dict[int, float]] = {name: {} for name in _get_series_styles(run)}
    with run.metrics_csv.open(encoding="utf-8", newline="") as stream:
        for line, row in enumerate(csv.DictReader(stream), 2):
            try:
                for name, values in series.items():
                    if row.get(name):
                        values.setdefault(int(row["step"]), float(row[name]))
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(f"{run.metrics_csv}, line {line} is corrupt ({error}). Remove the line.") from error
    return series


def plot_training(label: str, run: Run) -> Plot | None:
    """Return the loss and validation curves of `run`, or None if it logged no training step."""
    if not run.metrics_csv.exists() or not (series := read_series(run))["train/loss"]:
        return None
    losses = series["train/loss"]
    caption = f"{max(losses):,} steps."
    if len(losses) > _MAX_POINTS:
        caption += f" The loss is averaged in {_MAX_POINTS} bins."
    panels: dict[str, Sequence[Line]] = {}
    non_finite: dict[str, list[float]] = {}
    for name, (title, color) in _get_series_styles(run).items():
        if points := sorted(series[name].items()):
            steps, values, non_finite[title] = [], [], []
            for chunk in np.array_split(np.array(points), min(len(points), _MAX_POINTS)):
                finite = np.isfinite(chunk[:, 1])
                step, value = chunk[finite].mean(axis=0) if finite.any() else (chunk[0, 0], math.nan)
                steps.append(step)
                values.append(value)
                non_finite[title] += chunk[~finite, 0][:1].tolist()
            panels[title] = [Line(title, color, steps, values)]
            caption += _describe_non_finite(title, series[name])
    return Plot(label, caption, draw_stacked_chart(panels, "Step", non_finite))


def _describe_non_finite(title: str, values: Mapping[int, float]) -> str:
    steps = sorted(step for step, value in values.items() if not math.isfinite(value))
    if not steps:
        return ""
    kind = " or ".join(sorted({"NaN" if math.isnan(values[step]) else "infinite" for step in steps}))
    if len(steps) == 1:
        location = f"at step {steps[0]:,}"
    elif steps == sorted(values)[-len(steps) :]:
        location = f"from step {steps[0]:,} on"
    else:
        location = f"at {len(steps):,} steps, first at step {steps[0]:,}"
    return f" {title} is {kind} {location} (marked in red)."

"""Aggregation of the trials in sweep.json over seeds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from sumpick.evaluation.tables import TextTable, build_run_table, format_interval, get_digits
from sumpick.experiments.sweep.grid import DEFAULT_METRIC, SEED, abbreviate_parameter
from sumpick.metrics.collection import HEADINGS
from sumpick.metrics.rouge import ROUGE_KEYS

SWEEP_FILE_NAME = "sweep.json"


@dataclass(frozen=True)
class Setting:
    """The finished trials that differ only in their seed."""

    values: dict[str, Any]
    trials: list[dict[str, Any]]

    def get_scores(self, key: str) -> list[float]:
        return [trial["validation"][f"val/{key}"] for trial in self.trials]


def get_metric_key(sweep: Mapping[str, Any]) -> str:
    """Return the validation metric that ranks the trials, without its `val/` prefix."""
    key = sweep.get("metric", DEFAULT_METRIC)["name"].removeprefix("val/")
    return "score" if key == "best_score" else key


def _get_logged_data_metric(sweep: Mapping[str, Any]) -> str | None:
    """Return the name of `data.metric` if every trial logged it. A generator cannot validate by a score field."""
    name, trials = sweep.get("data_metric"), (trial for trial in sweep["trials"] if trial["status"] == "finished")
    return name if name and all(f"val/{name}" in trial["validation"] for trial in trials) else None


def get_display_key(sweep: Mapping[str, Any]) -> str:
    """Return `get_metric_key`, with `score` replaced by the name of `data.metric`, or by `rouge1` for CSSS."""
    key, settings = get_metric_key(sweep), group_by_setting(sweep)
    if key == "score" and (name := _get_logged_data_metric(sweep)):
        return name
    is_rouge1 = key == "score" and all(np.allclose(s.get_scores(key), s.get_scores("rouge1")) for s in settings)
    return "rouge1" if is_rouge1 else key


def format_heading(key: str) -> str:
    return HEADINGS[key] if key in ROUGE_KEYS else f"val/{key}"


def select_best_setting(sweep: Mapping[str, Any]) -> tuple[Setting, dict[str, Any]]:
    """Return the setting with the best mean of the sweep's metric, and its `best` entry for sweep.json."""
    key, select = get_metric_key(sweep), min if sweep.get("metric", DEFAULT_METRIC)["goal"] == "minimize" else max
    best = select(group_by_setting(sweep), key=lambda setting: fmean(setting.get_scores(key)))
    scores = best.get_scores(key)
    name = best.trials[scores.index(select(scores))]["name"]
    return best, {"values": best.values, "score": fmean(scores), "name": name}


def group_by_setting(sweep: Mapping[str, Any]) -> list[Setting]:
    settings: dict[str, Setting] = {}
    for trial in sweep["trials"]:
        if trial["status"] == "finished":
            values = {name: value for name, value in trial["values"].items() if name != SEED}
            settings.setdefault(json.dumps(values), Setting(values, [])).trials.append(trial)
    return list(settings.values())


def format_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{abbreviate_parameter(name)} {value}" for name, value in values.items()) or "all seeds"


def format_markdown(sweep: Mapping[str, Any]) -> str:
    """Return the validation table, followed by the test table of the best setting if it was tested."""
    rows, key = [], get_display_key(sweep)
    logged = [trial["validation"] for trial in sweep["trials"] if trial["status"] == "finished"]
    digits = {k: 2 for k in (*ROUGE_KEYS, key) if all(f"val/{k}" in scores for scores in logged)}
    digits |= {name: get_digits(name)} if (name := _get_logged_data_metric(sweep)) else {}
    for setting in group_by_setting(sweep):
        means, scores = (f"{fmean(setting.get_scores(k)):.{n}f}" for k, n in digits.items()), setting.get_scores(key)
        seed_range = format_interval([min(scores), max(scores)], digits[key])
        rows.append([format_values(setting.values), str(len(setting.trials)), *means, seed_range])
    best = format_values(sweep["best"]["values"])
    caption = f"Validation scores, averaged over seeds. Best: {best}."
    if metric := sweep.get("metric"):
        caption += f" Goal: {metric['goal']} {format_heading(key)}."
    if failed := [trial["name"] for trial in sweep["trials"] if trial["status"] == "failed"]:
        caption += f" Failed: {', '.join(failed)}."
    header = ["Setting", "Seeds", *map(format_heading, digits), f"{format_heading(key)} over seeds"]
    tables = [TextTable(caption, header, rows)]
    if test := sweep.get("test"):
        table = build_run_table(test, key if key in ROUGE_KEYS else None)
        seeds = f", as the mean ± the standard deviation over {test['seeds']} seeds" if test["seeds"] > 1 else ""
        tables.append(replace(table, caption=f"The test of {best}{seeds}. {table.caption}"))
    return "\n".join(table.to_markdown() for table in tables)

"""Command-line arguments that select the metrics and the BERTScore and MoverScore models."""

import argparse
from collections.abc import Sequence
from typing import Any

from sumpick.errors import UserError
from sumpick.metrics.collection import METRICS
from sumpick.metrics.function import BERTSCORE_LAYER, BERTSCORE_MODEL, BUILTIN_METRICS, MOVERSCORE_MODEL

METRIC_CHOICES = f"{', '.join(dict.fromkeys([*METRICS, *BUILTIN_METRICS]))}, package.module.function or field:NAME"

_DEFAULTS = {
    "bertscore": (BERTSCORE_MODEL, f"{BERTSCORE_LAYER} of the default model, the last of another"),
    "moverscore": (MOVERSCORE_MODEL, "the last"),
}


def add_metric_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("semantic metrics")
    for name, (model, layer) in _DEFAULTS.items():
        group.add_argument(f"--{name}-model", metavar="E", help=f"encoder id or directory (default: {model})")
        group.add_argument(f"--{name}-layer", type=int, metavar="N", help=f"layer number, from 1 (default: {layer})")


def parse_metric_names(words: Sequence[str]) -> tuple[str, ...]:
    """Parse metrics separated by commas or spaces. Built-in names are case-insensitive, and a field may have spaces."""
    known = {name.lower(): name for name in METRICS}
    parts = (part.strip() for word in words for part in word.split(","))
    names = (name for part in parts for name in ([part] if ":" in part else part.split()))
    return tuple(dict.fromkeys(known.get(name.lower(), name) for name in names))


def check_metric_settings(args: argparse.Namespace, names: Sequence[str]) -> None:
    """Reject a model or layer flag whose metric is not in `names`."""
    for setting in get_metric_settings(args):
        if (metric := setting.partition("_")[0]) not in names:
            raise UserError(f"--{setting.replace('_', '-')} requires {metric} in --metrics.")


def get_metric_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the metric options that are set in `args`, as keyword arguments of the metric collection."""
    names = (f"{metric}_{option}" for metric in _DEFAULTS for option in ("model", "layer"))
    return {name: value for name in names if (value := getattr(args, name)) is not None}

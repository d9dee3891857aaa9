"""Caption sentences that state how a table's runs were scaled down, and with which settings they ran."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sumpick import configs
from sumpick.configs.arguments import flatten_settings, resolve_settings
from sumpick.experiments.runner.plan import Overrides, Section, Step

_LIMIT_KEY = re.compile(r"^(data|trainer)\.\w*limit")
_LENGTH_KEY = re.compile(r"^trainer\.max_")


def describe_scale(section: Section, overrides: Overrides) -> list[str]:
    """Return the caption sentences on scale and settings, or [] if the table is full-scale with no published rows."""
    steps, is_published = list(_prepend_sources(step for _, step in section.rows)), "published" in section.settings
    causes = ["the small overlay" for step in steps if step.is_small]
    for step in steps:
        names = step.arguments.get("config", [])
        overlays = names[1:] if step.has_recipe else names  # a recipe's settings define its full size
        for key, value in resolve_settings({**step.arguments, "config": overlays}, packaged=False).items():
            if value is not None and (_LIMIT_KEY.match(key) or (is_published and _LENGTH_KEY.match(key))):
                causes.append(key)
    if is_published:
        options = {"--corpus": overrides.corpus, "--encoder": overrides.encoder}
        causes += [flag for flag, value in options.items() if value] + ["--weights" for step in steps if step.transfer]
    if not causes:
        return _describe_settings(steps) if is_published else []
    suffix = ": its results are not comparable with the published results" if is_published else ""
    return [f"This run is scaled down ({', '.join(dict.fromkeys(causes))}){suffix}.", *_describe_settings(steps)]


def _prepend_sources(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield from _prepend_sources([step.source] if step.source else [])
        yield step


def _describe_settings(steps: Iterable[Step]) -> list[str]:
    """Return one sentence per distinct encoder, pooling and schedule in the saved configs of `steps`."""
    names = defaultdict(list)
    for step in {step.name: step for step in steps if step.has_recipe and step.run.config.exists()}.values():
        settings = flatten_settings(configs.read_config(step.run.config))
        if encoder := settings.get("model.encoder"):
            parts = [f"the encoder {Path(encoder).name}"]
            if pooling := settings.get("model.pooling"):
                parts.append(f"{pooling} pooling")
            is_replaced = settings.keys() & {"optimizer.class_path", "lr_scheduler.class_path"}
            if step.kind == "fit" and not is_replaced and (schedule := settings.get("model.schedule")):
                parts.append(f"{schedule} schedule")
            names[", ".join(parts)].append(step.name)
    return [f"Settings of {', '.join(group)}: {description}." for description, group in names.items()]

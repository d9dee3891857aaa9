"""The settings of a `generate` step, and of the steps that read its pools."""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.generation.settings import GenerationSettings
from sumpick.records import Fields
from sumpick.storage.run_directory import Run
from sumpick.validation import validate_keys

_OPTIONS = [f.name for f in fields(GenerationSettings) if f.name not in ("generator", "base_url", "concurrency")]


def make_pool_arguments(run: Run, generator: Run, corpus: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with which a recipe reads the pools in `run`, and exports their generator as its own."""
    validate_keys(f"The step {run.path.name}", options, _OPTIONS)
    try:
        settings = GenerationSettings(str(generator.model.resolve()), **options)
    except TypeError as error:
        raise UserError(f"An option of the step {run.path.name} has the wrong type: {dict(options)}.") from error
    directory = run.path.resolve() / (re.sub(r"\W+", "_", Path(corpus).stem) + "_pools")
    # The pools are already split, and have the standard field names.
    arguments = {"data.corpus": str(directory), "data.fold": None}
    arguments |= {f"data.fields.{field.name}": None for field in fields(Fields)}
    return arguments | {f"data.generation.{name}": value for name, value in asdict(settings).items()}

"""Reading and writing of NumPy model weights."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from sumpick.coverage.features import Arrays
from sumpick.coverage.network import NetworkConfig
from sumpick.errors import UserError

_WEIGHTS_FILE = "model.safetensors"


def write_weights(weights: Arrays, directory: Path, file_name: str = _WEIGHTS_FILE) -> None:
    (directory / file_name).write_bytes(save(weights))


def read_weights(directory: Path) -> Arrays:
    return read_arrays(directory, "a light coverage model", _make_light_template)


def _make_light_template(weights: Arrays) -> Arrays:
    shape, count = NetworkConfig.from_weights(weights), len(weights["keys"])
    template = {"keys": np.empty(count), "embedding": np.empty((count + 1, shape.embedding))}
    for name, size in shape.get_layer_sizes().items():  # `init_weights` would import numpy.random
        template |= {name: np.empty(size), f"{name}_bias": np.empty(size[1])}
    return template


def read_arrays(
    directory: Path, model_type: str, make_template: Callable[[Arrays], Arrays], file_name: str = _WEIGHTS_FILE
) -> Arrays:
    """Return the weights in `directory`, checking their names and shapes against `make_template(weights)`."""
    path = directory / file_name
    try:
        weights = load(path.read_bytes())
        expected = {name: values.shape for name, values in make_template(weights).items()}
    except (OSError, SafetensorError, LookupError) as error:
        raise UserError(f"{path} is missing or corrupt ({error}). Restore it from a backup.") from error
    if expected != {name: values.shape for name, values in weights.items()}:
        raise UserError(f"{path} has the wrong tensor names or shapes for {model_type}. Restore it from a backup.")
    return {name: weights[name] for name in expected}

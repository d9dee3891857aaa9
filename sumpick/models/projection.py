"""The Dense layers that a sentence-transformers model applies to its pooled vectors."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_model
from torch import nn

from sumpick.errors import UserError
from sumpick.models.pooling import find_model_file


def load_dense_layer(name: str, config: dict[str, Any]) -> nn.Module:
    """Load the layer of the model `name` that an item of `EmbeddingConfig.dense_layers` describes."""
    path = config["path"]
    try:
        linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
        activation = getattr(nn, config.get("activation_function", "Tanh").rpartition(".")[2])()
        layer = nn.Sequential(OrderedDict(linear=linear, activation_function=activation))
        if config.get("use_residual"):
            raise ValueError("`use_residual` is not supported")
        file = find_model_file(name, f"{path}/model.safetensors") or find_model_file(name, f"{path}/pytorch_model.bin")
        if file is None:
            raise ValueError("model.safetensors is missing")
        layer.load_state_dict(torch.load(file, "cpu", weights_only=True) if file.suffix == ".bin" else load_file(file))
    except Exception as error:  # the parsers raise various exception types for a corrupt file
        raise UserError(f"Cannot load the layer {path} of {name} ({error}). Restore it from a backup.") from error
    return layer


def save_dense_layer(layer: nn.Module, directory: Path) -> None:
    directory.mkdir(parents=True)
    save_model(layer, str(directory / "model.safetensors"))

"""The weights of the light model and the re-ranker as trainable torch parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sumpick.coverage.backend import Backend
from sumpick.coverage.features import Arrays
from sumpick.coverage.network import has_structure


class TorchBackend(Backend):
    xp = torch

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def to_array(self, values: NDArray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def relu(self, values: Tensor) -> Tensor:
        return values.relu()

    def linear(self, values: Tensor, weight: Tensor, bias: Tensor, ends: Sequence[int] = ()) -> Tensor:
        return torch.addmm(bias, values, weight)

    def detach(self, values: Tensor) -> Tensor:
        return values.detach()

    def take_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        return values.gather(0, rows[:, None].expand(-1, values.shape[1]))

    def sum_segments(self, values: Tensor, groups: Tensor, count: int) -> Tensor:
        return values.new_zeros(count, values.shape[1]).scatter_add(0, groups[:, None].expand_as(values), values)


class ArrayWeights(nn.Module):
    """Named arrays as a module: floating-point arrays are parameters, and the others are buffers."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name, values in arrays.items():
            if np.issubdtype(values.dtype, np.floating):
                self.register_parameter(name, nn.Parameter(torch.tensor(values)))
            else:
                self.register_buffer(name, torch.tensor(values))

    def to_arrays(self) -> Arrays:
        """Return all weights as NumPy arrays. On a CPU they share memory with the parameters."""
        weights = {name: weight.detach().cpu().float().numpy() for name, weight in self.named_parameters()}
        return weights | {name: values.cpu().numpy() for name, values in self.named_buffers()}


class LightWeights(ArrayWeights):
    """Weights whose embedding table grows when words are added, and which take on the shapes of a checkpoint."""

    keys: Tensor
    embedding: nn.Parameter

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.register_load_state_dict_pre_hook(_remove_structure)
        self.register_load_state_dict_pre_hook(_resize_vocabulary)

    def add_words(self, keys: NDArray) -> None:
        """Add `keys` to the vocabulary. New rows copy the unknown-word embedding, so predictions are unchanged."""
        known = self.keys.cpu().numpy()
        merged = np.concatenate([known, np.setdiff1d(keys, known)])
        order = np.argsort(merged)
        rows = np.concatenate([[0], np.where(order < len(known), order + 1, 0)])
        self.set_vocabulary(self.keys.new_tensor(merged[order]), self.embedding.detach()[torch.from_numpy(rows)])

    def set_vocabulary(self, keys: Tensor, embedding: Tensor) -> None:
        # A tensor created in the inference mode of `Trainer.validate` could not be trained later.
        with torch.inference_mode(False):
            self.keys = keys.to(self.keys.device, copy=True)
            self.embedding = nn.Parameter(embedding.to(self.embedding, copy=True), self.embedding.requires_grad)


def _remove_structure(module: LightWeights, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """If the checkpoint `state` predates the structure features, remove their parameters and input rows."""
    stored = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    if not stored or has_structure(stored):
        return
    with torch.inference_mode(False):
        for name, weight in list(module.named_parameters()):
            if name.startswith("heading"):
                delattr(module, name)
            elif name in stored and len(stored[name]) < len(weight):
                setattr(module, name, nn.Parameter(weight.detach()[: len(stored[name])].clone(), weight.requires_grad))


def _resize_vocabulary(module: LightWeights, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    keys, embedding = state.get(f"{prefix}keys"), state.get(f"{prefix}embedding")
    if keys is not None and embedding is not None and len(keys) != len(module.keys):
        module.set_vocabulary(keys, embedding)

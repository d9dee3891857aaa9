"""The relevance network as trainable torch parameters, and its loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumpick.coverage.features import Arrays
from sumpick.models.light import ArrayWeights, TorchBackend
from sumpick.query.network import compute_association_logits, compute_logits


class RelevanceWeights(ArrayWeights):
    """The relevance network, or no weights for a model that has not been trained with queries."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.register_load_state_dict_pre_hook(_match_checkpoint)

    def set_arrays(self, arrays: Arrays) -> None:
        # A tensor created in the inference mode of `Trainer.validate` could not be trained later.
        with torch.inference_mode(False):
            source = ArrayWeights(arrays)
        self._parameters, self._buffers = source._parameters, source._buffers


def _match_checkpoint(module: RelevanceWeights, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    stored = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    if {name: x.shape for name, x in stored.items()} != {name: x.shape for name, x in module.state_dict().items()}:
        module.set_arrays({name: value.cpu().numpy() for name, value in stored.items()})


def compute_relevance_loss(weights: Mapping[str, Tensor], rows: Sequence[Arrays]) -> Tensor:
    """Return the cross-entropy of the softmax over each row's sentences, summed over `rows`.

    A row has `features`, `targets` [sentences], which is each sentence's fraction of the evidence, and if `weights`
    has associations, the result of `encode_words`.
    """
    backend, counts = TorchBackend(weights["hidden"].device), [len(row["targets"]) for row in rows]
    features = np.concatenate([row["features"].reshape(len(row["targets"]), -1) for row in rows], dtype=np.float32)
    logits = compute_logits(backend, weights, backend.to_array(features))
    if "associations" in weights:
        keys = weights["query_keys"].cpu().numpy()
        logits = logits + torch.cat(
            [compute_association_logits(backend, weights["associations"], keys, r) for r in rows]
        )
    log_probabilities = torch.cat([values.log_softmax(0) for values in logits[:, 0].split(counts)])
    return -log_probabilities @ backend.to_array(np.concatenate([row["targets"] for row in rows], dtype=np.float32))

"""The unpadded forward pass of BERT and RoBERTa, for Hugging Face modules or a `StoredBert`.

`apply_layers` is the only definition of the layers. `TorchOperations` executes it, and `int8_bert` records it as an
ONNX graph.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from sumpick.models.packing import SequenceLayout, compute_packed_attention

BERT_TYPES = ("bert", "roberta", "xlm-roberta")


class Operations(Protocol):
    """The operations of a layer. `block` is the module with the weights, and the backend defines the type of `x`."""

    def compute_attention(self, block: Any, x: Any, head_count: int) -> Any:
        """Return the multi-head self-attention of `x`, before the output projection."""

    def apply_intermediate(self, block: Any, x: Any) -> Any:
        """Return `activation(dense(x))`."""

    def apply_output(self, block: Any, x: Any, residual: Any) -> Any:
        """Return `LayerNorm(dense(x) + residual)`."""


def embed_tokens(model: Any, ids: Tensor, segments: Tensor, positions: Tensor) -> Tensor:
    """Return the first layer's input [tokens, hidden_size] from three [tokens] tensors of concatenated sequences."""
    tables = model.embeddings
    x = tables.word_embeddings(ids) + tables.token_type_embeddings(segments) + tables.position_embeddings(positions)
    return tables.dropout(tables.LayerNorm(x))


def apply_layers(model: Any, x: Any, operations: Operations, indices: Tensor | None = None) -> Any:
    """Return the last hidden states [tokens, hidden_size], or only the rows at `indices`."""
    for layer in model.encoder.layer:
        context = operations.compute_attention(layer.attention.self, x, model.config.num_attention_heads)
        if indices is not None and layer is model.encoder.layer[-1]:
            # Tokens are independent after the last attention, so three quarters of that layer need only these rows.
            context, x = context[indices], x[indices]
        x = operations.apply_output(layer.attention.output, context, x)
        x = operations.apply_output(layer.output, operations.apply_intermediate(layer.intermediate, x), x)
    return x


@dataclass(frozen=True)
class TorchOperations:
    """The torch backend. It calls each block's `forward`, which training may have compiled."""

    layout: SequenceLayout

    def compute_attention(self, block: Any, x: Tensor, head_count: int) -> Tensor:
        query, key, value = (layer(x).unflatten(1, (head_count, -1)) for layer in (block.query, block.key, block.value))
        dropout = block.dropout.p if block.training else 0.0
        return compute_packed_attention(query, key, value, self.layout, dropout).flatten(1)

    def apply_intermediate(self, block: Any, x: Tensor) -> Tensor:
        return block(x)

    def apply_output(self, block: Any, x: Tensor, residual: Tensor) -> Tensor:
        return block(x, residual)

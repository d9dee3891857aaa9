"""The unpadded inference pass of DeBERTa-v3 (He et al. 2021), whose layers are BERT's except for attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from sumpick.models.bert import apply_layers
from sumpick.models.hardware import get_inference_precision, inference_context
from sumpick.models.linear import copy_for_inference
from sumpick.runtime.kernels import Int8Linear, apply_linear_layers


def supports_unpadded_deberta(model: Any, max_length: int) -> bool:
    """Return whether `model` has the layout of DeBERTa-v3 and is in inference on a CPU.

    Attention is computed for one sequence at a time, which would not saturate a GPU.
    """
    config = model.config
    return bool(
        config.model_type == "deberta-v2"
        and model.device.type == "cpu"
        and not (model.training or torch.is_grad_enabled())
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and not (config.position_biased_input or config.type_vocab_size or getattr(config, "conv_kernel_size", 0))
        and max_length <= model.encoder.max_relative_positions
    )


def compute_deberta_states(model: Any, ids: Tensor, lengths: Sequence[int], indices: Tensor | None) -> Tensor:
    """Return the last hidden states of the concatenated sequences `ids` [tokens]: all rows, or those at `indices`."""
    return apply_layers(model, model.embeddings(ids[None])[0], _DebertaOperations(model.encoder, lengths), indices)


@dataclass(frozen=True)
class _DebertaOperations:
    encoder: Any
    lengths: Sequence[int]

    def compute_attention(self, block: Any, x: Tensor, head_count: int) -> Tensor:
        """Return disentangled attention (equation 4): content-content, content-position and position-content."""
        position_keys, position_queries = copy_for_inference(block, partial(_project_positions, self.encoder))
        projections = _apply_linear(x, block.query_proj, block.key_proj, block.value_proj)
        rows = [row.unflatten(1, (head_count, -1)).transpose(0, 1) for row in projections]
        scale, outputs = (3 * rows[0].shape[-1]) ** -0.5, []
        for query, key, value in zip(*(row.split(self.lengths, 1) for row in rows), strict=True):
            bias = _score_offsets(query, position_keys) + _score_offsets(key, position_queries).mT
            output = scaled_dot_product_attention(query[None], key[None], value[None], bias[None], scale=scale)
            outputs.append(output[0].transpose(0, 1).flatten(1))
        return torch.cat(outputs)

    def apply_intermediate(self, block: Any, x: Tensor) -> Tensor:
        return block.intermediate_act_fn(*_apply_linear(x, block.dense))

    def apply_output(self, block: Any, x: Tensor, residual: Tensor) -> Tensor:
        return block.LayerNorm(_apply_linear(x, block.dense)[0] + residual)


def _apply_linear(x: Tensor, *layers: nn.Module) -> list[Tensor]:
    """Return each layer's output in the inference precision. A layer with an adapter is never quantized."""
    if get_inference_precision() == "int8":
        layers = tuple(copy_for_inference(m, Int8Linear) if isinstance(m, nn.Linear) else m for m in layers)
    return apply_linear_layers(x, *layers)


def _project_positions(encoder: Any, block: Any) -> tuple[Tensor, Tensor]:
    """Return the scaled position keys and queries [heads, head_size, offsets], by ascending offset from the token.

    They depend only on the weights, but transformers recomputes them for every batch.
    """
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    limit, span = encoder.max_relative_positions, block.pos_ebd_size
    offsets = torch.arange(1 - limit, limit)
    if encoder.position_buckets > 0:
        offsets = make_log_bucket_position(offsets, encoder.position_buckets, limit).long()

    def project(layer: nn.Module, buckets: Tensor) -> Tensor:
        rows = layer(encoder.get_rel_embedding())[buckets.clamp(0, 2 * span - 1)]
        table = rows.unflatten(1, (block.num_attention_heads, -1)).permute(1, 2, 0)
        return (table * (3 * table.shape[1]) ** -0.5).contiguous()

    with inference_context(offsets.device, "fp32"):  # the cached result serves every precision
        return project(block.key_proj, span - offsets), project(block.query_proj, span + offsets)


def _score_offsets(x: Tensor, table: Tensor) -> Tensor:
    """Return [heads, length, length], whose entry (i, j) is `x[i]` times the column of `table` for offset j - i."""
    head_count, length, center = x.shape[0], x.shape[1], table.shape[-1] // 2
    products = (x @ table[..., center - length + 1 : center + length]).contiguous()
    # Each row starts one column further left, which a stride expresses without a gather.
    return products.as_strided((head_count, length, length), (products.stride(0), 2 * length - 2, 1), length - 1)

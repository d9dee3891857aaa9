"""Unpadded batches: sequences are concatenated, and attention is restricted to each sequence."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from sumpick.models.hardware import is_native_bf16_inference
from sumpick.runtime.attention import compute_self_attention
from sumpick.runtime.dropout import DropoutAttention
from sumpick.runtime.kernels import has_flash, run_flash_attention

Tokens = NDArray[np.int32]

_MIN_BF16_LENGTH = 160  # tokens
_MAX_UNFUSED_LENGTH = 1024  # for longer sequences, such as a book's sentences, only the fused kernel bounds memory


def deduplicate_sequences(sequences: Sequence[Tokens]) -> tuple[list[Tokens], list[int]]:
    """Return the unique sequences in descending length order, and each input sequence's index among them.

    The order depends only on content, so the order of candidates cannot affect even the rounding of a score.
    """
    keys = [sequence.tobytes() for sequence in sequences]
    by_key = dict(zip(keys, sequences, strict=True))
    indices = {key: index for index, key in enumerate(sorted(by_key, key=lambda key: (-len(key), key)))}
    return [by_key[key] for key in indices], [indices[key] for key in keys]


@dataclass(frozen=True)
class SequenceLayout:
    """The lengths of concatenated sequences, and their cumulative offsets [sequences + 1] on the device."""

    lengths: list[int]
    bounds: Tensor


def compute_packed_attention(
    query: Tensor, key: Tensor, value: Tensor, layout: SequenceLayout, dropout: float = 0.0
) -> Tensor:
    """Return self-attention within each sequence. Inputs and output have shape [tokens, heads, head_size]."""
    rows, scaling = [query, key, value], query.shape[-1] ** -0.5
    if has_flash(query, key, value, dropout):
        return run_flash_attention(rows, layout.bounds, max(layout.lengths), scaling, dropout)
    # Consecutive sequences of equal length form a batch that needs no mask.
    shapes = [(len(list(run)), length) for length, run in itertools.groupby(layout.lengths)]
    sizes = [count * length for count, length in shapes]
    in_bf16 = (
        rows[0].is_cpu and not dropout and is_native_bf16_inference() and max(layout.lengths) <= _MAX_UNFUSED_LENGTH
    )
    outputs = []
    for shape, *inputs in zip(shapes, *(x.split(sizes) for x in rows), strict=True):
        query, key, value = (x.unflatten(0, shape).transpose(1, 2) for x in inputs)
        if in_bf16:
            output = compute_self_attention(query, key, value, torch.bfloat16)
        elif query.is_cpu:
            output = _attend_on_cpu(query, key, value, scaling, dropout)
        else:
            output = scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=scaling)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _attend_on_cpu(query: Tensor, key: Tensor, value: Tensor, scaling: float, dropout: float) -> Tensor:
    """Return attention, in fp32 below `_MIN_BF16_LENGTH` tokens, where building a oneDNN bf16 kernel costs more."""
    dtype = torch.float32 if query.shape[2] < _MIN_BF16_LENGTH else query.dtype
    with torch.autocast("cpu", enabled=False):
        queries, keys, values = (x.to(dtype) for x in (query, key, value))
        if not dropout:
            return scaled_dot_product_attention(queries, keys, values, scale=scaling).to(query.dtype)
        return DropoutAttention.apply(queries, keys, values, scaling, dropout).to(query.dtype)

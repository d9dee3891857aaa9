"""Attention for CPU inference, where matmuls on cache-sized chunks are faster than torch's fused kernel.

`exp2` is five times as fast as `softmax`, so logits are computed in base 2 and normalized after the value matmul. For
numerical stability the keys are mean-centered once, in place of subtracting each row's maximum logit: the attention
weights are unchanged, and each row has a logit >= 0.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sumpick.runtime.kernels import make_per_head_matmul

Matmul = Callable[[Tensor], Tensor]

_LOGITS_PER_CHUNK = 2**18


class PackedKVCache:
    """Keys and values [heads, length, head_size], prepacked for repeated attention by up to `rows` queries."""

    def __init__(self, keys: Tensor, values: Tensor, rows: int, dtype: torch.dtype) -> None:
        self.heads, _, self.head_size = keys.shape
        keys, values = (x.to(dtype, memory_format=torch.contiguous_format) for x in (_prepare_keys(keys), values))
        self.rows = rows
        self.key_matmul, self.value_matmul = make_per_head_matmul(keys, rows), make_per_head_matmul(values.mT, rows)

    def __call__(self, queries: Tensor) -> Tensor:
        """Return the attention output for `queries`; both have shape [queries, heads, head_size]."""
        count = len(queries)
        if count < self.rows:
            queries = torch.cat([queries, queries.new_zeros(self.rows - count, self.heads, self.head_size)])
        return _compute_attention(queries, self.key_matmul, self.value_matmul)[:count]


def compute_self_attention(query: Tensor, key: Tensor, value: Tensor, dtype: torch.dtype) -> Tensor:
    """Return self-attention with matmuls in `dtype`. Inputs and output are [sequences, heads, length, head_size]."""
    heads_per_chunk = max(1, _LOGITS_PER_CHUNK // query.shape[2] ** 2)
    inputs = (x.to(dtype, memory_format=torch.contiguous_format) for x in (query, _prepare_keys(key), value))
    outputs = [
        _compute_attention(queries, partial(torch.bmm, mat2=keys.mT), partial(torch.bmm, mat2=values))
        for queries, keys, values in zip(*(x.flatten(0, 1).split(heads_per_chunk) for x in inputs), strict=True)
    ]
    return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).view(query.shape)


def _prepare_keys(keys: Tensor) -> Tensor:
    """Return `keys` [..., length, head_size] mean-centered and scaled to give base-2 logits."""
    return (keys - keys.mean(-2, keepdim=True)).mul_(keys.shape[-1] ** -0.5 / math.log(2))


def _compute_attention(queries: Tensor, key_matmul: Matmul, value_matmul: Matmul) -> Tensor:
    """Return the attention output for `queries`, falling back to `softmax` if `exp2` is close to overflow."""
    weights = key_matmul(queries).exp2_()
    sums = weights.sum(-1, keepdim=True)
    if float(sums.max()) < torch.finfo(sums.dtype).max ** 0.5:
        return value_matmul(weights).div_(sums)
    return value_matmul((key_matmul(queries) * math.log(2)).softmax(-1))

"""Dropout with a fast random generator. On a CPU, torch's dropout masks cost more than the adjacent matmuls."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


def make_keep_mask(like: Tensor, p: float) -> Tensor:
    """Return a mask with the shape of `like` that is 0 with probability `p` (rounded to 1/65,536) and 1 otherwise.

    The mask is reproducible from torch's seed. Its dtype is uint8, because it is saved for the backward pass.
    """
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-like.numel() // 4))
    keep = bits.view(np.uint16)[: like.numel()] >= min(round(p * 65536), 65535)
    return torch.from_numpy(keep.view(np.uint8)).view(like.shape)


class DropoutAttention(torch.autograd.Function):
    """Attention with dropout on its weights. Inputs and output are [sequences, heads, length, head_size].

    It is one autograd node, with the scale factors folded into the matmuls, because a batch has many small calls. The
    backward pass recomputes the masked weights to save memory.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float, p: float) -> Tensor:
        queries, keys, values = (x.flatten(0, 1) for x in (query, key, value))
        weights = _multiply_scaled(queries, keys.mT, scaling).softmax(-1)
        mask = make_keep_mask(weights, p)
        ctx.scales = scaling, 1 / (1 - p)
        ctx.save_for_backward(queries, keys, values, weights, mask)
        return _multiply_scaled(weights * mask, values, ctx.scales[1]).view(query.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (queries, keys, values, weights, mask), (scaling, keep_scale) = ctx.saved_tensors, ctx.scales
        rows, masked = grad.flatten(0, 1), weights * mask
        with torch.autocast("cpu", enabled=False):
            logit_grad = _multiply_scaled(rows, values.mT, keep_scale * scaling).mul_(masked)
            logit_grad.addcmul_(weights, logit_grad.sum(-1, keepdim=True), value=-1)  # the derivative of softmax
            gradients = logit_grad.bmm(keys), logit_grad.mT.bmm(queries), _multiply_scaled(masked.mT, rows, keep_scale)
        return *(x.view(grad.shape) for x in gradients), None, None


def _multiply_scaled(left: Tensor, right: Tensor, scale: float) -> Tensor:
    """Return `scale * left @ right` for batches of matrices."""
    return left.new_empty(*left.shape[:2], right.shape[2]).baddbmm_(left, right, beta=0, alpha=scale)


class FastCPUDropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu and 0 < self.p < 1 and not torch.compiler.is_compiling():
            return (x * make_keep_mask(x, self.p)).mul_(1 / (1 - self.p))
        return super().forward(x)


def use_fast_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = FastCPUDropout

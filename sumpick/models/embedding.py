"""An `nn.Embedding` whose backward pass on a CPU updates only the rows of the batch's tokens.

The default backward pass allocates and adds a table of the vocabulary's size for every micro-batch.
"""

from typing import Any

import torch
from torch import Tensor, nn


class _RowLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, padding_index: int | None) -> Tensor:
        ctx.save_for_backward(weight, ids.flatten())
        ctx.padding_index = padding_index
        return nn.functional.embedding(ids, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        weight, ids = ctx.saved_tensors
        rows = grad.reshape(len(ids), weight.shape[1])
        if ctx.padding_index is not None:
            rows = rows.masked_fill((ids == ctx.padding_index)[:, None], 0)
        gradient = torch.sparse_coo_tensor(ids[None], rows.contiguous(), weight.shape, check_invariants=False)
        # Autograd adds a sparse gradient to a dense `weight.grad` in place, but would store the first one as sparse.
        return gradient if weight.is_leaf and weight.grad is not None else gradient.to_dense(), None, None


class RowGradientEmbedding(nn.Embedding):
    """Adds a sparse gradient to `weight.grad`, which stays dense for the optimizer and DDP."""

    def forward(self, ids: Tensor) -> Tensor:
        if self.training and ids.is_cpu and not torch.compiler.is_compiling():
            return _RowLookup.apply(self.weight, ids, self.padding_idx)
        return super().forward(ids)


def use_row_gradients(model: nn.Module) -> None:
    """Convert the embedding tables of `model` that have default options to `RowGradientEmbedding`, in place."""
    for module in model.modules():
        if type(module) is nn.Embedding and not (module.max_norm or module.scale_grad_by_freq or module.sparse):
            module.__class__ = RowGradientEmbedding


def zero_gradients(model: nn.Module) -> None:
    """Call `model.zero_grad()`, but zero the gradient of each `RowGradientEmbedding` on a CPU in place."""
    weights = [module.weight for module in model.modules() if isinstance(module, RowGradientEmbedding)]
    gradients = [(weight, weight.grad) for weight in weights if weight.is_cpu and weight.grad is not None]
    model.zero_grad()
    for weight, gradient in gradients:
        weight.grad = gradient.zero_()

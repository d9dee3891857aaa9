"""An optimizer that applies Muon to weight matrices and AdamW to all other parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class MuonWithAdam(torch.optim.Optimizer):
    """A single optimizer that wraps Muon and AdamW, because Lightning steps only one optimizer.

    It shares its parameter groups and state with the two wrapped optimizers.
    """

    def __init__(self, matrices: Sequence[Tensor], others: list[dict[str, Any]], rate: float, decay: float) -> None:
        self.muon = torch.optim.Muon(matrices, rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
        self.adam = torch.optim.AdamW(others, rate, weight_decay=decay, foreach=True)
        super().__init__([*self.muon.param_groups, *self.adam.param_groups], {})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        # Loading a checkpoint replaces the groups and the state, so reassign them at every step.
        self.muon.param_groups, self.adam.param_groups = self.param_groups[:1], self.param_groups[1:]
        for optimizer in (self.muon, self.adam):
            optimizer.state = self.state
            optimizer.step()
        return loss

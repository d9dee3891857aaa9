"""Learning-rate schedules, configured optimizers and compilation."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from types import MethodType
from typing import Any, Literal

import torch
from pytorch_lightning.cli import LightningCLI, instantiate_class

from sumpick.errors import UserError
from sumpick.models.encoder import Encoder

Schedule = Literal["linear", "inverse_sqrt"]


def compute_lr_factor(step_count: int, schedule: Schedule, warmup: float, total: int) -> float:
    """Return the fraction of the peak learning rate after `step_count` steps.

    A `warmup` below 1 is a fraction of `total`.
    `inverse_sqrt` is SimCLS's Eq. 3, where a factor of 0.002 and 10,000 warmup steps give a peak of 2e-5.
    """
    step, peak_step = step_count + 1, max(round(warmup * total) if warmup < 1 else warmup, 1)
    linear_decay = (total + 1 - step) / max(total + 1 - peak_step, 1)
    decay = (peak_step / step) ** 0.5 if schedule == "inverse_sqrt" else linear_decay
    return max(min(step / peak_step, decay), 0.0)


def compile_for_training(encoder: Encoder) -> None:
    """Compile the position-wise blocks with dynamic shapes. Evaluation mode still runs eagerly."""
    if not encoder.is_unpadded:
        raise UserError(f"`compile` requires a BERT or RoBERTa encoder, got {encoder.name}.")
    for layer in encoder.model.encoder.layer:
        for block in (layer.attention.output, layer.intermediate, layer.output):
            block.forward = partial(_run_block, block)


def _run_block(block: torch.nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
    """Run `block`, compiled if it is in training mode.

    The compiled function cannot be pickled, so it is not stored on `block`.
    """
    forward = type(block).forward
    return (_compile_forward(forward) if block.training else forward)(block, *inputs)


@cache
def _compile_forward(forward: Callable) -> Callable:
    return torch.compile(forward, dynamic=True)


def override_optimizer(module: Any, specs: Mapping[str, Any]) -> None:
    """Replace the module's optimizer and schedule with the classes in `specs`, under `optimizer` and `lr_scheduler`."""

    def configure_optimizers(self: Any) -> Any:
        if "optimizer" in specs:
            optimizer = instantiate_class(self.parameter_groups(), specs["optimizer"])
        else:
            optimizer = self.make_optimizer()
        scheduler = instantiate_class(optimizer, specs["lr_scheduler"]) if "lr_scheduler" in specs else None
        return LightningCLI.configure_optimizers(self, optimizer, scheduler)

    module.configure_optimizers = MethodType(configure_optimizers, module)

"""CPU replacements for `nn.Linear` that keep its parameters and their names."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from sumpick.models.hardware import is_native_bf16_inference
from sumpick.runtime.kernels import PackedLinear, apply_linear, get_weight_version, has_onednn

_copies: WeakKeyDictionary[nn.Module, tuple[object, Any]] = WeakKeyDictionary()
_copies_lock = threading.Lock()


class OneDNNLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return apply_linear(x, self.weight, self.bias)


class EncoderLinear(OneDNNLinear):
    """A linear layer that caches a packed copy of its weights for bf16 inference."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_grad_enabled() and x.is_cpu and x.numel() and is_native_bf16_inference():
            return copy_for_inference(self, partial(PackedLinear, dtype=torch.bfloat16))(x)
        return super().forward(x)


def copy_for_inference[Copy](module: nn.Module, make_copy: Callable[[Any], Copy]) -> Copy:
    """Return `make_copy(module)`, cached until the weights change. The cache is not pickled with `module`."""
    versions = [get_weight_version(weight) for weight in module.parameters()]
    with _copies_lock:
        if module not in _copies or _copies[module][0] != versions:
            _copies[module] = versions, make_copy(module)
        return _copies[module][1]


def clear_inference_copies(model: nn.Module) -> None:
    """Drop the cached copies of `model`. Training must call this: fused optimizers do not update weight versions."""
    for module in model.modules():
        _copies.pop(module, None)


def use_onednn(model: nn.Module, layer_class: type[OneDNNLinear] = OneDNNLinear) -> None:
    """Convert the linear layers of `model` to `layer_class` in place, if oneDNN is available."""
    if has_onednn():
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = layer_class

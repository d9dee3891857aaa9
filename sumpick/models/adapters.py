"""peft adapters on a Hugging Face model. peft is imported only to add adapters, or for a model that has them."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from sumpick.errors import UserError


def has_adapters(model: nn.Module) -> bool:
    return hasattr(model, "peft_config")


def add_lora(model: nn.Module, rank: int) -> None:
    """Freeze `model`, and add a LoRA adapter (Hu et al. 2022) with alpha = 2 × `rank` to each of its linear layers."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise UserError(f"`lora_rank` ({rank}) requires peft: pip install 'sumpick[lora]' ({error}).") from error
    if has_adapters(model):
        raise UserError(f"`lora_rank` ({rank}) is set, but the encoder already has peft adapters. Set it to 0.")
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names), model)


def merge_adapters(model: Any) -> Any:
    """Return a copy of `model` that computes the same function without peft, or `model` if it has no adapters."""
    if not has_adapters(model):
        return model
    from peft import PeftModel

    try:
        if any(config.is_prompt_learning or config.is_adaption_prompt for config in model.peft_config.values()):
            raise NotImplementedError("a learned prompt is not a weight update")
        merged = copy.deepcopy(model.get_base_model() if isinstance(model, PeftModel) else model)
        with torch.no_grad(), torch.autocast(merged.device.type, enabled=False):
            for name, layer in list(_merge_layers(merged)):
                merged.set_submodule(name, layer)
    except (NotImplementedError, ValueError) as error:
        methods = ", ".join(type(config).__name__ for config in model.peft_config.values())
        raise UserError(
            f"The encoder's peft adapters ({methods}) cannot be merged into its weights ({error}), which export "
            "requires. Use a method that can be merged, such as LoRA."
        ) from error
    del merged.peft_config
    merged._hf_peft_config_loaded = False  # `save_pretrained` would otherwise save only adapters
    return merged


def _merge_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the name of each peft layer and its merged replacement. `merge_and_unload` exists only on a PeftModel."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    layer: Any
    for name, layer in module.named_children():
        if hasattr(layer, "unload_and_optionally_merge_module"):
            yield prefix + name, layer.unload_and_optionally_merge_module(True, safe_merge=False, adapter_names=None)
        elif isinstance(layer, BaseTunerLayer):
            layer.merge()
            yield prefix + name, layer.get_base_layer()
        else:
            yield from _merge_layers(layer, f"{prefix}{name}.")

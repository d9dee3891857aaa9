"""Sequence length limits of position embeddings."""

from typing import Any


def get_position_offset(model: Any) -> int:
    """Return the first position id. RoBERTa-style models start at `padding_idx` + 1, others at 0."""
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1


def get_max_positions(model: Any, side: str | None = None) -> int | None:
    """Return the maximum sequence length of `model` or its `side` (encoder or decoder), or None if it is unlimited."""
    module = getattr(model, f"get_{side}")() if side else model
    config = getattr(module, "config", model.config)
    for setting in (f"max_{side}_position_embeddings", "max_position_embeddings"):
        if (positions := getattr(config, setting, None) or 0) > 0:
            return positions - get_position_offset(module)
    return None

"""Selection of the generator implementation. Only an in-process generator imports torch."""

import json
from dataclasses import replace
from pathlib import Path

from sumpick.errors import UserError
from sumpick.generation.base import CandidateGenerator
from sumpick.generation.prompts import DEFAULT_PROMPT
from sumpick.generation.settings import SAMPLING_DEFAULTS, GenerationSettings
from sumpick.storage import hub

# Summarizers are trained with label smoothing, which spreads probability over the whole vocabulary. Unfiltered, about
# one token in ten from bart-large-cnn is random.
_SEQ2SEQ_TOP_P = 0.8


def create_generator(
    settings: GenerationSettings, device: str | None = None, batch_size: int | None = None
) -> CandidateGenerator:
    """Return the generator for `settings`. `batch_size` is in documents; its default depends on the device."""
    settings = fill_defaults(settings)
    if settings.base_url:
        if batch_size is not None:
            raise UserError(f"`batch_size` ({batch_size}) has no effect with `base_url`. Set `concurrency` instead.")
        from sumpick.generation.server import ServerGenerator

        return ServerGenerator(settings)
    if settings.prompt is not None:
        from sumpick.generation.causal import CausalGenerator

        return CausalGenerator(settings, device, batch_size)
    from sumpick.generation.generator import Generator  # torch takes seconds to import

    return Generator(settings, device, batch_size)


def fill_defaults(settings: GenerationSettings) -> GenerationSettings:
    """Return `settings` with the model's default strategy and prompt, and the default sampling parameters.

    In the result, `prompt` is None only for a sequence-to-sequence model.
    """
    name = settings.generator
    if settings.base_url or _is_decoder_only(settings):
        if settings.strategy == "beam":
            raise UserError(f"`strategy` must be sample for the decoder-only model {name}, got 'beam'.")
        settings = replace(settings, strategy="sample", prompt=settings.prompt or DEFAULT_PROMPT)
    elif settings.prompt is not None:
        raise UserError(f"`prompt` has no effect with {name}, which is not a decoder-only model. Omit `prompt`.")
    if settings.strategy != "sample":
        return replace(settings, strategy="beam")
    unset = {key: value for key, value in SAMPLING_DEFAULTS.items() if getattr(settings, key) is None}
    if settings.prompt is None and unset.keys() >= {"temperature", "top_p", "epsilon"}:
        unset["top_p"] = _SEQ2SEQ_TOP_P
    if settings.base_url:
        del unset["epsilon"]
    return replace(settings, **unset)


def _is_decoder_only(settings: GenerationSettings) -> bool:
    name = settings.generator
    path = hub.download_file(name, "config.json") if hub.is_hub_id(name) else Path(name).expanduser() / "config.json"
    try:
        if json.loads(Path(path or "").read_bytes()).get("is_encoder_decoder"):
            return False
    except (OSError, ValueError):
        # A complete file of beam search candidates needs no model. Otherwise, loading reports the error.
        if all(getattr(settings, key) is None for key in ("prompt", *SAMPLING_DEFAULTS)):
            return False
    # The key may be absent because it equals the default of the config class.
    from transformers import AutoConfig

    from sumpick.models.loading import load_pretrained

    return not load_pretrained(AutoConfig, name).is_encoder_decoder

"""`DecodingConfig`: the user's settings merged with the checkpoint's generation config."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

from sumpick.errors import UserError
from sumpick.generation.beam_search import SearchConfig
from sumpick.generation.sampling import SamplingConfig
from sumpick.generation.settings import SAMPLING_DEFAULTS, GenerationSettings
from sumpick.models.positions import get_max_positions

logger = logging.getLogger(__name__)

# Defaults for a checkpoint that sets no length limits.
_DEFAULT_SOURCE_LENGTH, _DEFAULT_MAX_LENGTH = 512, 128
# Defaults for a decoder-only model: new tokens per sample, and positions if its config has no limit.
_DEFAULT_NEW_TOKENS, _DEFAULT_POSITIONS = 256, 2048
# Generation config options that beam search ignores, each with the value that disables it.
_UNSUPPORTED_OPTIONS = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "do_sample": False,
    "encoder_no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
    "suppress_tokens": [],
}


@dataclass(frozen=True)
class DecodingConfig:
    """The source prefix and length limit, and how to decode the candidates (`diverse`) and the Origin baseline."""

    prefix: str
    source_length: int
    diverse: SearchConfig
    origin: SearchConfig


def resolve_settings(model: Any, settings: GenerationSettings) -> DecodingConfig:
    """Merge `settings`, the generation config and the model's summarization preset, in that order of precedence."""
    config, name = model.config, settings.generator
    preset = (getattr(config, "task_specific_params", None) or {}).get("summarization", {})
    checkpoint_values = _get_checkpoint_values(model)
    checkpoint_values |= {
        f"{end}_length": checkpoint_values[key] + 1
        for end in ("min", "max")
        if (key := f"{end}_new_tokens") in checkpoint_values
    }
    overrides = {
        "min_length": settings.min_length,
        "max_length": settings.max_length,
        "length_penalty": settings.length_penalty,
        "no_repeat_ngram_size": settings.no_repeat_ngram,
    }
    values = preset | checkpoint_values | {key: value for key, value in overrides.items() if value is not None}
    _warn_about_ignored_options(values, name, settings.strategy == "sample")

    start = values.get("decoder_start_token_id", values.get("bos_token_id"))
    eos_ids = _to_token_ids(values.get("eos_token_id"))
    if start is None or not eos_ids:
        raise UserError(
            f"{name} has no start or EOS token. Set `decoder_start_token_id` and `eos_token_id` in its config."
        )
    source_limit, target_limit = get_max_positions(model, "encoder"), get_max_positions(model, "decoder")
    search = SearchConfig(
        start_id=start,
        eos_ids=eos_ids,
        pad_id=values.get("pad_token_id", eos_ids[0]),
        max_length=values.get("max_length", min(_DEFAULT_MAX_LENGTH, target_limit or _DEFAULT_MAX_LENGTH)),
        beams=values.get("num_beams", 1),
        min_length=values.get("min_length", 0),
        length_penalty=values.get("length_penalty", 1.0),
        no_repeat_ngram=values.get("no_repeat_ngram_size", 0),
        early_stopping=values.get("early_stopping", False),
        forced_bos_id=values.get("forced_bos_token_id"),
        forced_eos_id=values.get("forced_eos_token_id"),
    )
    source_length = settings.source_length or getattr(config, "sumpick_source_length", None)  # set by `fit`
    source_length = source_length or source_limit or getattr(config, "n_positions", _DEFAULT_SOURCE_LENGTH)
    limits = {"source_length": (source_length, source_limit), "max_length": (search.max_length, target_limit)}
    for option, (length, limit) in limits.items():
        if limit and length > limit:
            raise UserError(f"`{option}` must be <= {limit:,}, the number of positions of {name}, got {length:,}.")
    _validate_length_order(search.min_length, search.max_length, name)
    groups = settings.group_count
    diverse = replace(search, groups=groups, beams=settings.candidates // groups, diversity=settings.diversity)
    if settings.strategy == "sample":
        diverse = _make_sampling_config(search, settings, values)
    return DecodingConfig(preset.get("prefix", ""), source_length, diverse, search)


def resolve_causal_settings(model: Any, tokenizer: Any, settings: GenerationSettings) -> DecodingConfig:
    """Merge `settings` with the generation config of a decoder-only model, whose `origin` is greedy decoding.

    The checkpoint's length limits are not used, because they are not specific to summaries.
    """
    config, name, values = model.config.get_text_config(), settings.generator, _get_checkpoint_values(model)
    _warn_about_ignored_options(values, name, is_sampling=True)
    # Chat models often list their end-of-turn token in only one of these.
    declared = (values.get("eos_token_id"), getattr(config, "eos_token_id", None), tokenizer.eos_token_id)
    if not (eos_ids := tuple(dict.fromkeys(token for value in declared for token in _to_token_ids(value)))):
        raise UserError(f"{name} has no EOS token. Set `eos_token_id` in its config.")

    positions = max(getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 0), 0)
    max_length = settings.max_length or min(_DEFAULT_NEW_TOKENS, (positions or _DEFAULT_POSITIONS) // 4)
    min_length = 1 if settings.min_length is None else settings.min_length
    _validate_length_order(min_length, max_length, name)
    source_length = settings.source_length or (positions - max_length if positions else _DEFAULT_POSITIONS)
    if positions and not 0 < source_length <= positions - max_length:
        raise UserError(
            f"`source_length` ({max(source_length, 1):,}) + `max_length` ({max_length:,}) must be <= {positions:,}, "
            f"the number of positions of {name}. Reduce them."
        )
    # A sequence begins with a start token, which these decoders ignore. The lengths of `search` include it.
    search = SearchConfig(eos_ids[0], eos_ids, eos_ids[0], max_length + 1, min_length=min_length + 1)
    sampling = _make_sampling_config(replace(search, no_repeat_ngram=settings.no_repeat_ngram or 0), settings, values)
    greedy = replace(sampling, groups=1, temperature=0.0, top_p=1.0, epsilon=0.0, seed=0)
    return DecodingConfig("", source_length, sampling, greedy)


def _get_checkpoint_values(model: Any) -> dict[str, Any]:
    return {key: value for key, value in model.generation_config.to_dict().items() if value is not None}


def _to_token_ids(value: int | list[int] | None) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else tuple(value or ())


def _warn_about_ignored_options(values: dict[str, Any], name: str, is_sampling: bool) -> None:
    supported = ("do_sample", "repetition_penalty") if is_sampling else ()
    changed = [key for key, default in _UNSUPPORTED_OPTIONS.items() if values.get(key, default) != default]
    if ignored := [key for key in changed if key not in supported]:
        logger.warning("The generation config of %s sets %s, which sumpick ignores.", name, ", ".join(ignored))


def _validate_length_order(min_length: int, max_length: int, name: str) -> None:
    if min_length > max_length:
        raise UserError(
            f"`min_length` ({min_length}) must be <= `max_length` ({max_length}) for {name}. Set both explicitly."
        )


def _make_sampling_config(search: SearchConfig, settings: GenerationSettings, values: dict[str, Any]) -> SamplingConfig:
    """Return the constraints of `search` with the distribution of `settings` and the checkpoint's penalty."""
    distribution = {key: value for key in SAMPLING_DEFAULTS if (value := getattr(settings, key)) is not None}
    return SamplingConfig(
        **asdict(replace(search, groups=settings.candidates, beams=1)),
        **SAMPLING_DEFAULTS | distribution,
        repetition_penalty=values.get("repetition_penalty", 1.0),
    )

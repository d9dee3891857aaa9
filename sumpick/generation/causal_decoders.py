"""Incremental decoders for decoder-only models, which run each prompt once for all of its samples.

The first `decode_step` returns the logits that follow the prompts, and ignores its tokens. In shapes, H is the number
of key-value heads.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, Cache, DynamicCache, DynamicLayer

from sumpick.generation.beam_search import SearchConfig
from sumpick.generation.decoders import get_cache_name, pack_linear_layers

# Model types that pass keyword arguments to their attention function, and use nothing but scaled dot products in it.
SHARED_PROMPT_MODELS = (
    "gemma",
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "mistral",
    "olmo2",
    "qwen2",
    "qwen3",
    "smollm3",
)
_ATTENTION_NAME = "sumpick_shared_prompt"


def supports_shared_prompt(config: Any) -> bool:
    """Return whether `SharedPromptDecoder` supports a model. It has no sliding window attention."""
    if config.model_type not in SHARED_PROMPT_MODELS:
        return False
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=config).layers)


def prepare_shared_prompt_model(model: Any) -> None:
    """Install the attention function of `SharedPromptDecoder` and, on a CPU, pack the weights, in place."""
    AttentionInterface.register(_ATTENTION_NAME, _dispatch_attention)
    AttentionMaskInterface.register(_ATTENTION_NAME, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation(_ATTENTION_NAME)
    pack_linear_layers(model)


def _dispatch_attention(module: Any, *inputs: Any, prompt_cache: Any = None, **options: Any) -> tuple[Tensor, None]:
    """Attention function for transformers, which uses `prompt_cache` if the model is called with one."""
    if prompt_cache is None:
        return AttentionInterface()["sdpa"](module, *inputs, **options)
    query, key, value = (x[:, :, 0] for x in inputs[:3])
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    return prompt_cache.attend_to_history(module.layer_idx, query, key, value, scaling)[:, None], None


def _run_model(model: Any, tokens: Tensor, position: int = 0, cache: Cache | None = None) -> tuple[Tensor, Any]:
    """Return the logits [rows, vocabulary] after `tokens` [rows, length], and the `Cache` if the model returns one."""
    cache_name, parameters = get_cache_name(model), inspect.signature(model.forward).parameters
    positions = torch.arange(position, position + tokens.shape[1], device=tokens.device).expand_as(tokens)
    options = {"position_ids": positions, "logits_to_keep": 1, "use_cache": True, cache_name: cache}
    output = model(input_ids=tokens, **{name: value for name, value in options.items() if name in parameters})
    cache = getattr(output, cache_name, None)
    return output.logits[:, -1].clone(), cache if isinstance(cache, Cache) else None


class GeneralCausalDecoder:
    """Decoder for one prompt of any decoder-only model. The prompt's cache is copied for each row.

    A model that returns no `Cache` receives the whole sequence at each step.
    """

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]], search: SearchConfig) -> None:
        (prompt,) = prompts
        self.model, self.sequences, self.is_first_step = model, torch.tensor([prompt], device=model.device), True
        self.prompt_logits, self.cache = _run_model(model, self.sequences)
        # For each live row, its index in `sequences` and `cache`.
        self.cache_rows = self.sequences.new_zeros(search.rows)

    def decode_step(self, tokens: Tensor, live: Tensor) -> Tensor:
        kept = self.cache_rows[live]
        if self.is_first_step:
            self.is_first_step = False
            return self.prompt_logits[kept]
        if self.cache is not None and len(live) != len(self.sequences):
            self.cache.reorder_cache(kept)
        self.cache_rows[live] = torch.arange(len(live), device=live.device)
        self.sequences = torch.cat([self.sequences[kept], tokens[live, None]], 1)
        start = 0 if self.cache is None else self.sequences.shape[1] - 1
        logits, self.cache = _run_model(self.model, self.sequences[:, start:], start, self.cache)
        return logits

    def select_documents(self, documents: Tensor) -> None:
        """Do nothing: decoding ends with the only document."""


class SharedPromptDecoder:
    """Decoder that stores and reads the keys and values of a prompt once for all of its rows."""

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]], search: SearchConfig) -> None:
        self.model, self.rows, self.step, logits = model, search.rows, 0, []
        self.prompt_lengths = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
        self.cache = SharedPromptCache(self.prompt_lengths, search.rows, search.max_length - 2)
        for document, prompt in enumerate(prompts):
            prompt_logits, prompt_cache = _run_model(model, torch.tensor([prompt], device=model.device))
            self.cache.store_prompt(document, prompt_cache)
            logits.append(prompt_logits)
        self.prompt_logits = torch.cat(logits)

    def decode_step(self, tokens: Tensor, live: Tensor) -> Tensor:
        self.step += 1
        if self.step == 1:
            return self.prompt_logits[live // self.rows]
        stored = self.cache.advance_position(live)
        positions = self.prompt_lengths[stored // self.rows] + self.step - 2
        output = self.model(
            input_ids=tokens[stored, None], position_ids=positions[:, None], use_cache=False, prompt_cache=self.cache
        )
        return output.logits[stored.argsort(), 0]

    def select_documents(self, documents: Tensor) -> None:
        self.prompt_lengths = self.prompt_lengths[documents]
        self.cache.select_documents(documents)


class SharedPromptCache:
    """The keys and values of each document's prompt, and of each live row's own tokens."""

    def __init__(self, prompt_lengths: Tensor, rows: int, positions: int) -> None:
        self.rows, self.positions, self.length, device = rows, positions, 0, prompt_lengths.device
        is_padding = torch.arange(int(prompt_lengths.max()), device=device) >= prompt_lengths[:, None]
        self.mask = torch.where(is_padding, -torch.inf, 0.0)[:, None, None]
        # For each row of the decoder, its index in `past`.
        self.cache_rows = torch.arange(len(prompt_lengths) * rows, device=device)

    def store_prompt(self, document: int, cache: Any) -> None:
        """Copy the `DynamicCache` of the prompt at index `document`. The first call allocates all tensors."""
        if document == 0:
            keys, layer_shape = cache.layers[0].keys, (len(cache.layers), 2)
            _, heads, _, head_size = keys.shape
            self.prompts = keys.new_zeros(*layer_shape, len(self.mask), heads, self.mask.shape[-1], head_size)
            self.past = keys.new_empty(*layer_shape, len(self.cache_rows), heads, self.positions, head_size)
        for layer, (keys, values) in zip(cache.layers, self.prompts[:, :, document], strict=True):
            length = layer.keys.shape[2]
            keys[:, :length], values[:, :length] = layer.keys[0], layer.values[0]

    def advance_position(self, live: Tensor) -> Tensor:
        """Advance to the next position, and return the row indices `live` in the order in which they are stored."""
        if self.length == 0 or len(live) < self.past.shape[2]:
            self._remove_finished_rows(live)
        self.length += 1
        return self.stored

    def _remove_finished_rows(self, live: Tensor) -> None:
        """Move the last live rows of `past` to the indices of finished ones, so that the other rows are not copied."""
        indices, count = self.cache_rows[live], len(live)
        moved = (indices >= count).nonzero()[:, 0]
        free = (indices.bincount(minlength=count)[:count] == 0).nonzero()[:, 0]
        self.past[:, :, free, :, : self.length] = self.past[:, :, indices[moved], :, : self.length]
        self.past, indices[moved] = self.past[:, :, :count], free
        self.cache_rows[live], order = indices, indices.argsort()
        # A document's queries are batched for attention to its prompt. `ranks` is each row's index in that batch.
        documents = live // self.rows
        ranks = torch.arange(count, device=live.device) - torch.searchsorted(documents, documents)
        self.stored, self.documents, self.ranks = live[order], documents[order], ranks[order]
        self.max_live_count = int(ranks.max()) + 1

    def attend_to_history(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """Store `key` and `value` [live rows, H, head_size], and return attention over the prompt and the past.

        `query` and the result have shape [live rows, query heads, head_size].
        """
        keys, values = self.past[layer, ..., : self.length, :]
        keys[:, :, -1], values[:, :, -1] = key, value
        queries = (query * (scaling / math.log(2))).unflatten(1, (key.shape[1], -1))  # [live rows, H, group, head_size]
        past_output, past_log_sums = _compute_partial_attention(queries, keys, values)

        batched = queries.new_zeros(len(self.mask), key.shape[1], self.max_live_count, *queries.shape[2:])
        batched[self.documents, :, self.ranks] = queries
        keys, values = self.prompts[layer]
        prompt_output, prompt_log_sums = (
            x.unflatten(2, (self.max_live_count, -1))[self.documents, :, self.ranks]
            for x in _compute_partial_attention(batched.flatten(2, 3), keys, values, self.mask)
        )
        prompt_share = ((prompt_log_sums - past_log_sums) * math.log(2)).sigmoid()
        return past_output.lerp_(prompt_output, prompt_share).flatten(1, 2).to(query.dtype)

    def select_documents(self, documents: Tensor) -> None:
        self.cache_rows = self.cache_rows.view(-1, self.rows)[documents].flatten()
        self.prompts, self.mask = self.prompts[:, :, documents], self.mask[documents]


def _compute_partial_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return attention's output and the log of its softmax denominator, in fp32. Logits and logs are in base 2."""
    logits = (queries @ keys.mT).float()
    if mask is not None:
        logits += mask
    maxima = logits.amax(-1, keepdim=True)
    weights = logits.sub_(maxima).exp2_()
    sums = weights.sum(-1, keepdim=True)
    return (weights.to(values.dtype) @ values) / sums, maxima + sums.log2()

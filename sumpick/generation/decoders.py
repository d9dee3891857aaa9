"""Incremental decoders: `SharedCacheDecoder` for BART, Pegasus and T5, and `GeneralDecoder` for other models."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface
from transformers.modeling_outputs import BaseModelOutput

from sumpick.generation.beam_search import BeamDecoder, SearchConfig
from sumpick.generation.caches import DenseCache, PagedCache, Workspace, find_first_occurrences, get_row_indices
from sumpick.models.hardware import get_compute_dtype
from sumpick.runtime.attention import compute_self_attention
from sumpick.runtime.kernels import Int8Linear, apply_linear_layers, pack_linear

BART_MODELS = ("bart", "pegasus")
_ATTENTION_NAME = "sumpick_one_document"


def start_decoder(
    model: Any, sources: Sequence[Sequence[int]], search: SearchConfig, workspace: Workspace | None = None
) -> BeamDecoder:
    """Encode the token ids `sources` and return the fastest decoder that supports `model`."""
    if decoder_class := SHARED_CACHE_DECODERS.get(model.config.model_type):
        return decoder_class(model, _encode_sources(model, sources), search, workspace or Workspace())
    return GeneralDecoder(model, _encode_sources(model, sources), search)


def _encode_sources(model: Any, sources: Sequence[Sequence[int]]) -> list[Tensor]:
    """Return the encoder's hidden states for each source, with shape [source length, hidden_size]."""
    encoder = model.get_encoder()
    rows = [torch.tensor(source, device=model.device) for source in sources]
    if model.device.type == "cpu":
        # One document saturates a CPU and needs no padding.
        return [encoder(input_ids=row[None])[0][0] for row in rows]
    states = encoder(input_ids=pad_sequence(rows, batch_first=True), attention_mask=_make_attention_mask(rows))[0]
    return [padded[: len(row)] for padded, row in zip(states, rows, strict=True)]


def _make_attention_mask(rows: Sequence[Tensor]) -> Tensor:
    """Return a mask [rows, max length] with 1 for tokens and 0 for padding."""
    return pad_sequence([row.new_ones(len(row), dtype=torch.int64) for row in rows], batch_first=True)


class SharedCacheDecoder(ABC):
    """A decoder with one cross-attention cache per document, computed with the weights of the Hugging Face modules.

    Finished rows are skipped, and rows with identical tokens are computed once.
    """

    def __init__(self, model: Any, states: list[Tensor], search: SearchConfig, workspace: Workspace) -> None:
        self.model, self.decoder = model, model.get_decoder()
        self.heads, self.position = self._get_head_count(), 0
        projections = self._get_source_projections()
        sources = (map(partial(self._project_source, layers), states) for layers in projections)
        self.cache: PagedCache | DenseCache
        if model.device.type == "cpu":
            dtype = _get_attention_dtype(projections[0][0], states[0])
            self.cache = PagedCache(sources, search.rows, search.max_length - 1, dtype, workspace)
        else:
            self.cache = DenseCache(sources, search.rows, search.max_length - 1)
        # For each row, the index within its document of the cache row that stores its history.
        self.rows, self.cache_rows = search.rows, torch.zeros(len(states) * search.rows, device=model.device).long()

    @abstractmethod
    def _get_head_count(self) -> int: ...

    @abstractmethod
    def _get_source_projections(self) -> list[tuple[nn.Module, nn.Module]]:
        """Return the key and value projections of each layer's cross-attention."""

    @abstractmethod
    def _compute_logits(self, tokens: Tensor, output_rows: Tensor) -> Tensor:
        """Run all layers on `tokens` [rows], and return the logits of the row indices in `output_rows`."""

    def _project_source(self, projections: Sequence[nn.Module], states: Tensor) -> list[Tensor]:
        return [self._split_heads(x).transpose(0, 1) for x in apply_linear_layers(states, *projections)]

    def _split_heads(self, x: Tensor) -> Tensor:
        """Reshape [rows, hidden_size] to [rows, heads, head_size]."""
        return x.unflatten(1, (self.heads, -1))

    def decode_step(self, tokens: Tensor, live: Tensor) -> Tensor:
        unique_rows, inverse = self._deduplicate_rows(tokens, live)
        self.cache.advance_position(unique_rows)
        logits = self._compute_logits(tokens[unique_rows], inverse)
        self.position += 1
        return logits

    def _deduplicate_rows(self, tokens: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first row in `live` for each distinct token history, and the inverse indices.

        A history that is cached in another row is copied to the returned row.
        """
        cache_rows = live - live % self.rows + self.cache_rows[live]
        history_keys = tokens[live] * len(tokens) + cache_rows
        first_indices, inverse = find_first_occurrences(history_keys).unique(return_inverse=True)
        unique_rows, source_rows = live[first_indices], cache_rows[first_indices]
        moved = (source_rows != unique_rows).nonzero()[:, 0]
        if len(moved):
            self.cache.copy_rows(source_rows[moved], unique_rows[moved])
        self.cache_rows[live] = unique_rows[inverse] % self.rows
        return unique_rows, inverse

    def reorder_rows(self, parents: Tensor) -> None:
        self.cache_rows = self.cache_rows[parents]

    def select_documents(self, documents: Tensor) -> None:
        self.cache_rows = self.cache_rows[get_row_indices(documents, self.rows)]
        self.cache.select_documents(documents)


class BartDecoder(SharedCacheDecoder):
    """The decoder of BART, and of Pegasus, which normalizes before each block instead of after it."""

    def __init__(self, model: Any, states: list[Tensor], search: SearchConfig, workspace: Workspace) -> None:
        super().__init__(model, states, search, workspace)
        self.norm_first, self.has_bias = model.config.model_type == "pegasus", bool(model.final_logits_bias.any())

    def _get_head_count(self) -> int:
        return self.model.config.decoder_attention_heads

    def _get_source_projections(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(layer.encoder_attn.k_proj, layer.encoder_attn.v_proj) for layer in self.decoder.layers]

    def _compute_logits(self, tokens: Tensor, output_rows: Tensor) -> Tensor:
        x = self._embed_tokens(tokens)
        for index, layer in enumerate(self.decoder.layers):
            x = self._add_residual(x, layer.self_attn_layer_norm, self._attend_to_past, layer.self_attn, index)
            x = self._add_residual(x, layer.encoder_attn_layer_norm, self._attend_to_source, layer.encoder_attn, index)
            x = self._add_residual(x, layer.final_layer_norm, _apply_feed_forward, layer)
        logits = self.model.lm_head((self.decoder.layer_norm(x) if self.norm_first else x)[output_rows])
        return logits.add_(self.model.final_logits_bias) if self.has_bias else logits

    def _embed_tokens(self, tokens: Tensor) -> Tensor:
        x, positions = self.decoder.embed_tokens(tokens), self.decoder.embed_positions
        if self.norm_first:
            return x * self.decoder.embed_scale + positions.weight[self.position]
        return self.decoder.layernorm_embedding(x + positions.weight[self.position + positions.offset])

    def _add_residual(self, x: Tensor, norm: nn.Module, block: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return x + block(norm(x), *arguments) if self.norm_first else norm(x + block(x, *arguments))

    def _attend_to_past(self, x: Tensor, block: Any, layer: int) -> Tensor:
        query, key, value = map(self._split_heads, apply_linear_layers(x, block.q_proj, block.k_proj, block.v_proj))
        return block.out_proj(self.cache.attend_to_past(layer, query, key, value).flatten(1))

    def _attend_to_source(self, x: Tensor, block: Any, layer: int) -> Tensor:
        return block.out_proj(self.cache.attend_to_source(layer, self._split_heads(block.q_proj(x))).flatten(1))


class T5Decoder(SharedCacheDecoder):
    """The decoder of T5, whose attention has a relative position bias and no 1 / sqrt(head_size) factor."""

    def _get_head_count(self) -> int:
        return self.model.config.num_heads

    def _get_source_projections(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(block.layer[1].EncDecAttention.k, block.layer[1].EncDecAttention.v) for block in self.decoder.block]

    def _compute_logits(self, tokens: Tensor, output_rows: Tensor) -> Tensor:
        config, x = self.model.config, self.decoder.embed_tokens(tokens)
        first_attention = self.decoder.block[0].layer[0].SelfAttention
        bias = first_attention.compute_bias(1, self.position + 1, past_seen_tokens=self.position)[0, :, 0]
        query_scale = config.d_kv**0.5  # cancels the factor that the caches apply
        for index, block in enumerate(self.decoder.block):
            self_layer, cross_layer, feed_forward = block.layer
            attention = self_layer.SelfAttention
            projected = apply_linear_layers(self_layer.layer_norm(x), attention.q, attention.k, attention.v)
            query, key, value = map(self._split_heads, projected)
            x = x + attention.o(self.cache.attend_to_past(index, query * query_scale, key, value, bias).flatten(1))
            attention = cross_layer.EncDecAttention
            query = self._split_heads(attention.q(cross_layer.layer_norm(x)))
            x = feed_forward(x + attention.o(self.cache.attend_to_source(index, query * query_scale).flatten(1)))
        x = self.decoder.final_layer_norm(x)[output_rows]
        return self.model.lm_head(x * config.d_model**-0.5 if config.scale_decoder_outputs else x)


SHARED_CACHE_DECODERS: dict[str, Callable[..., BeamDecoder]] = {
    "bart": BartDecoder,
    "pegasus": BartDecoder,
    "t5": T5Decoder,
}


def _apply_feed_forward(x: Tensor, layer: Any) -> Tensor:
    return layer.fc2(layer.activation_fn(layer.fc1(x)))


def _get_attention_dtype(projection: nn.Module, x: Tensor) -> torch.dtype:
    """Return the attention dtype. Int8 layers output fp32, which would double attention's memory traffic."""
    return get_compute_dtype("int8", x.device) if isinstance(projection, Int8Linear) else x.dtype


def _attend_within_document(
    block: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **_: Any
) -> tuple[Tensor, None]:
    """Attention function for transformers: [1, heads, tokens, head_size] inputs to [1, tokens, heads, head_size]."""
    return compute_self_attention(query, key, value, _get_attention_dtype(block.k_proj, query)).transpose(1, 2), None


def get_cache_name(model: Any) -> str:
    """Return the name of the cache in the model's `forward` and output. transformers is renaming it model by model."""
    parameters = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "cache_params") if name in parameters), "past_key_values")


class GeneralDecoder:
    """Decoder for any sequence-to-sequence model, via its `forward` and cache. Encoder states are copied per row."""

    def __init__(self, model: Any, states: list[Tensor], search: SearchConfig) -> None:
        self.model, self.rows, self.cache_name = model, search.rows, get_cache_name(model)
        self.states = pad_sequence(states, batch_first=True).repeat_interleave(self.rows, 0)
        self.mask = _make_attention_mask(states).repeat_interleave(self.rows, 0)
        self.cache: Any = None
        # For each live row, its index in `states`, `mask` and `cache`, from which finished rows are removed.
        self.cache_rows = torch.arange(len(self.states), device=model.device)

    def decode_step(self, tokens: Tensor, live: Tensor) -> Tensor:
        if len(live) < len(self.states):
            kept = self.cache_rows[live]
            self.states, self.mask = self.states[kept], self.mask[kept]
            self.cache_rows[live] = torch.arange(len(live), device=live.device)
            if self.cache is not None:
                self.cache.reorder_cache(kept)
        output = self.model(
            encoder_outputs=BaseModelOutput(last_hidden_state=self.states),
            attention_mask=self.mask,
            decoder_input_ids=tokens[live, None],
            use_cache=True,
            **{self.cache_name: self.cache},
        )
        self.live, self.cache = live, getattr(output, self.cache_name)
        return output.logits[:, -1]

    def reorder_rows(self, parents: Tensor) -> None:
        self.cache.self_attention_cache.reorder_cache(self.cache_rows[parents[self.live]])

    def select_documents(self, documents: Tensor) -> None:
        self.cache_rows = self.cache_rows[get_row_indices(documents, self.rows)]


def pack_weights(model: Any, int8: bool = False) -> None:
    """Pack the weights of BART, Pegasus or T5 for CPU inference, in place. `model` can no longer be moved or saved."""
    if model.config.model_type not in SHARED_CACHE_DECODERS or model.device.type != "cpu":
        return
    if model.config.model_type in BART_MODELS:
        AttentionInterface.register(_ATTENTION_NAME, _attend_within_document)
        model.set_attn_implementation(_ATTENTION_NAME)
    pack_linear_layers(model, int8)


def pack_linear_layers(model: Any, int8: bool = False) -> None:
    # Iterate over names, so that each original layer is freed before the next one is packed.
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        model.set_submodule(name, pack_linear(model.get_submodule(name), int8))

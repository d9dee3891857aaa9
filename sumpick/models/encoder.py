"""`Encoder`, which converts texts to vectors for all systems, in training and inference."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import normalizers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sumpick.errors import UserError
from sumpick.models.adapters import merge_adapters
from sumpick.models.bert import BERT_TYPES, TorchOperations, apply_layers, embed_tokens
from sumpick.models.deberta import compute_deberta_states, supports_unpadded_deberta
from sumpick.models.embedding import use_row_gradients
from sumpick.models.hardware import (
    disable_cudnn_attention,
    get_inference_precision,
    inference_context,
    map_forward_passes,
    run_inference,
)
from sumpick.models.linear import EncoderLinear, clear_inference_copies, copy_for_inference, use_onednn
from sumpick.models.packing import SequenceLayout, Tokens, deduplicate_sequences
from sumpick.models.pooling import EMBEDDING_CONFIG_FILE, EmbeddingConfig, Pooling
from sumpick.models.positions import get_max_positions, get_position_offset
from sumpick.models.projection import load_dense_layer, save_dense_layer
from sumpick.models.stored_bert import StoredBert, read_stored_bert
from sumpick.runtime.dropout import use_fast_dropout
from sumpick.runtime.streams import batch_by_token_count
from sumpick.storage.files import write_json

_tokenizer_lock = threading.Lock()  # truncation is a setting of the tokenizer, not an argument of a call


class Encoder(nn.Module):
    """A Hugging Face encoder with its tokenizer."""

    def __init__(
        self,
        name: str,
        pooling: Pooling = "mean",
        lowercase: bool = False,
        embedding_config: EmbeddingConfig | None = None,
    ) -> None:
        super().__init__()
        if pooling not in get_args(Pooling):
            raise UserError(f"`pooling` must be one of {', '.join(get_args(Pooling))}, got {pooling!r}.")
        self.name, self.pooling, self.lowercase = name, pooling, lowercase
        self.model: Any = read_stored_bert(Path(name)) or _load_with_transformers(name, pooling)
        config = self.model.config
        if getattr(config, "is_encoder_decoder", False):
            raise UserError(f"{name} is an encoder-decoder model. Use an encoder, such as BERT or RoBERTa.")
        self.backend: Any = getattr(self.model if self._is_stored else self.tokenizer, "backend_tokenizer", None)
        """The underlying `tokenizers.Tokenizer`, or None for a slow tokenizer."""
        if pooling == "pooler" and getattr(self.model, "pooler", None) is None:
            raise UserError(f"{name} has no pooler. Use cls or mean pooling.")
        self.is_unpadded = config.model_type in BERT_TYPES and not config.is_decoder
        """Whether the forward pass is unpadded. Other architectures run padded, in batches of similar length."""
        use_onednn(self.model, EncoderLinear)
        use_fast_dropout(self.model)
        use_row_gradients(self.model)
        self._position_offset = get_position_offset(self.model)
        self.window = get_max_positions(self.model) or 512
        self.embedding_config = embedding_config or EmbeddingConfig()
        if self.embedding_config.do_lower_case:
            self._enable_lowercasing()
        layers = self.embedding_config.dense_layers
        self.projection = nn.Sequential(*(load_dense_layer(name, layer) for layer in layers))
        self.width: int = layers[-1]["out_features"] if layers else config.hidden_size
        """The size of a text's vector, which a projection may make different from that of a hidden state."""
        self.eval()

    def _enable_lowercasing(self) -> None:
        """Lowercase in the tokenizer if possible, which keeps the character offsets that an extractor uses."""
        if self.backend is None:
            self.lowercase = True
        else:
            steps = [step for step in (normalizers.Lowercase(), self.backend.normalizer) if step is not None]
            self.backend.normalizer = normalizers.Sequence(steps)

    @property
    def _is_stored(self) -> bool:
        return isinstance(self.model, StoredBert)

    @cached_property
    def tokenizer(self) -> Any:
        from sumpick.models.loading import load_tokenizer

        return load_tokenizer(self.model, self.name)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def pack_size(self) -> int:
        """Maximum tokens per forward pass: 32,768 to saturate a GPU, or at most 2,048 to fit a CPU cache."""
        if self.device.type != "cpu":
            return 32768
        return 2048 if get_inference_precision() is None else 1024

    @cached_property
    def fingerprint(self) -> str:
        """Hash of the tokenizer's vocabulary and behavior; equal for encoders that tokenize identically."""
        vocabulary, probe_ids = sorted(self.tokenizer.get_vocab().items()), self.encode_texts(["Aa é, 1."])[0]
        description = f"{vocabulary}{probe_ids}{self.lowercase}{self.embedding_config.prompt}"
        return hashlib.sha256(description.encode()).hexdigest()

    def check_length(self, setting: str, length: int | None) -> int:
        """Validate and return the token limit `length`. None means the declared `max_seq_length`, or else up to 512."""
        if length is None:
            return int(min(self.window, self.embedding_config.max_seq_length or 512))
        min_length = len(self.encode_texts([""])[0]) + 1
        if not min_length <= length <= self.window:
            raise UserError(
                f"`{setting}` must be between {min_length} and {self.window} for {self.name}, got {length}."
            )
        return length

    def normalize_text(self, text: str) -> str:
        return " ".join((text.lower() if self.lowercase else text).split())

    def tokenize(self, texts: Sequence[str], max_length: int) -> tuple[list[Tokens], list[bool]]:
        """Return each text's token ids, with prompt and special tokens, and whether `max_length` truncated it."""
        normalized = [self.normalize_text(text) for text in texts]
        unique = list(dict.fromkeys(normalized))
        if not unique:
            return [], []
        # Request one extra token to detect truncation.
        rows = self.encode_texts([self.embedding_config.prompt + text for text in unique], max_length + 1)
        is_truncated = {text: len(row) > max_length for text, row in zip(unique, rows, strict=True)}
        for row in rows:
            if len(row) > max_length:
                del row[-1 - self._suffix_token_count]
        tokens = {text: np.array(row, dtype=np.int32) for text, row in zip(unique, rows, strict=True)}
        return [tokens[text] for text in normalized], [is_truncated[text] for text in normalized]

    def encode_texts(self, texts: Sequence[str], max_length: int = 2**30) -> list[list[int]]:
        """Return the token ids of `texts`, including special tokens, without case or whitespace normalization."""
        with _tokenizer_lock:
            if self.backend is None:
                return self.tokenizer(list(texts), truncation=True, max_length=max_length)["input_ids"]
            self.backend.no_padding()
            self.backend.enable_truncation(max_length)
            return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts))]

    def encode_with_offsets(self, texts: list[Any], add_special_tokens: bool = False) -> list[Any]:
        """Return a `tokenizers.Encoding` of each text or pair of texts, without truncation."""
        with _tokenizer_lock:
            self.backend.no_padding()
            self.backend.no_truncation()
            return self.backend.encode_batch(texts, add_special_tokens=add_special_tokens)

    @cached_property
    def _suffix_token_count(self) -> int:
        """Number of special tokens that the tokenizer appends to a text."""
        special_ids, word_ids = self.encode_texts(["", "a"])
        prefix_length = next((i for i, token in enumerate(special_ids) if word_ids[i] != token), len(special_ids))
        return len(special_ids) - prefix_length

    @cached_property
    def _unpooled_token_count(self) -> int:
        """Number of leading tokens that pooling skips: through the prompt if `include_prompt` is False, else 0."""
        config = self.embedding_config
        is_excluded = config.prompt and not config.include_prompt
        return len(self.encode_texts([config.prompt])[0]) - self._suffix_token_count if is_excluded else 0

    @cached_property
    def cls_sep_ids(self) -> list[int | None]:
        special_ids: list[Any] = self.encode_texts([""])[0]
        if self.is_unpadded and len(special_ids) == 2:
            return special_ids
        return [self.tokenizer.cls_token_id, self.tokenizer.sep_token_id]

    def compute_states(self, sequences: Sequence[Tokens], segments: Sequence[Tokens] | None = None) -> Tensor:
        """Return the last hidden states of the concatenated `sequences`, with shape [tokens, hidden_size]."""
        packs = batch_by_token_count([len(sequence) for sequence in sequences], self.pack_size)
        return torch.cat([self._compute_pack_states(sequences[pack], segments and segments[pack]) for pack in packs])

    def _compute_pack_states(
        self, sequences: Sequence[Tokens], segments: Sequence[Tokens] | None = None, indices: Tensor | None = None
    ) -> Tensor:
        """Return the last hidden states from one forward pass: all rows, or only those at `indices`."""
        lengths = [len(sequence) for sequence in sequences]
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            clear_inference_copies(self.model)
        if np.ndim(sequences[0]) == 2:  # text pairs, from `PairTokenizer`
            sequences, segments = [pair[:, 0] for pair in sequences], [pair[:, 1] for pair in sequences]
        inputs = {"input_ids": self.to_index_tensor(np.concatenate(sequences))}
        if getattr(self.model.config, "type_vocab_size", 0) > 1 and segments:
            inputs["token_type_ids"] = self.to_index_tensor(np.concatenate(segments))
        if supports_unpadded_deberta(self.model, max(lengths)):
            return compute_deberta_states(self.model, inputs["input_ids"], lengths, indices)
        if not self.is_unpadded:
            padded = {name: pad_sequence(list(values.split(lengths)), True) for name, values in inputs.items()}
            mask = self.to_index_tensor(np.arange(max(lengths)) < np.array(lengths)[:, None])
            with disable_cudnn_attention() if mask.is_cuda else nullcontext():
                states = self.model(**padded, attention_mask=mask).last_hidden_state[mask.bool()]
            return states if indices is None else states[indices]
        ids, bounds = inputs["input_ids"], np.cumsum([0, *lengths])
        positions = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths) + self._position_offset
        segment_ids = inputs.get("token_type_ids", torch.zeros_like(ids))
        x = embed_tokens(self.model, ids, segment_ids, self.to_index_tensor(positions))
        if get_inference_precision() == "int8" and self.model.config.hidden_act == "gelu":
            from sumpick.models.int8_bert import Int8Layers

            states = copy_for_inference(self.model, Int8Layers)(x, lengths)
            return states if indices is None else states[indices]
        layout = SequenceLayout(lengths, self.to_index_tensor(bounds).int())
        return apply_layers(self.model, x, TorchOperations(layout), indices)

    def to_index_tensor(self, integers: NDArray | Sequence[int]) -> Tensor:
        """Return `integers` as an int64 tensor on the encoder's device."""
        return torch.from_numpy(np.array(integers, dtype=np.int64)).to(self.device, non_blocking=True)

    def forward(self, sequences: Sequence[Tokens]) -> Tensor:
        """Return fp32 unit vectors [sequences, width], computed in one forward pass."""
        return nn.functional.normalize(self.compute_pooled_states(sequences).float(), dim=-1)

    def compute_pooled_states(self, sequences: Sequence[Tokens]) -> Tensor:
        """Return the result of `forward` before normalization."""
        lengths = [len(sequence) for sequence in sequences]
        starts = [min(self._unpooled_token_count, length - 1) for length in lengths]
        indices = self._get_pooled_indices(lengths, starts)
        states = self._compute_pack_states(sequences, indices=indices)
        pooled = self.pool_states(states, lengths, starts) if indices is None else states
        if self.pooling == "pooler":
            pooled = self.model.pooler(pooled[:, None]).flatten(1)
        if self.pooling == "weightedmean" and self.projection:  # only a projection depends on the scale
            pooled = 2 * pooled / self.to_index_tensor(np.add(starts, lengths) + 1)[:, None]
        return self.projection(pooled)

    def _get_pooled_indices(self, lengths: Sequence[int], starts: Any) -> Tensor | None:
        """Return the index of each sequence's pooled token, or None if the pooling uses all tokens."""
        if self.pooling not in ("cls", "pooler", "lasttoken"):
            return None
        distances = 1 if self.pooling == "lasttoken" else np.subtract(lengths, starts)
        return self.to_index_tensor(np.cumsum(lengths) - distances)

    def pool_states(self, states: Tensor, lengths: Sequence[int], starts: Any = 0) -> Tensor:
        """Pool `states` [tokens, hidden_size] to one vector per sequence, starting at its offset in `starts`."""
        if (indices := self._get_pooled_indices(lengths, starts)) is not None:
            return states[indices]
        states, positions = states.float(), np.arange(len(states)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        if self.pooling == "weightedmean":
            states = states * self.to_index_tensor(positions + 1)[:, None]
        if np.any(starts):
            states = states[self.to_index_tensor(np.flatnonzero(positions >= np.repeat(starts, lengths)))]
        reduction = "max" if self.pooling == "max" else "mean"
        counts = self.to_index_tensor(np.subtract(lengths, starts))
        return torch.segment_reduce(states, reduction, lengths=counts, unsafe=True)

    def vectors(self, sequences: Sequence[Tokens]) -> Tensor:
        """Return unit vectors [sequences, width], encoding each unique sequence once."""
        return self.map_unique(self, sequences, self.width)

    def map_unique(self, function: Callable[[list[Tokens]], Tensor], sequences: Sequence[Tokens], width: int) -> Tensor:
        """Return [sequences, width] from `function`, which is called on packs of the unique sequences."""
        unique, indices = deduplicate_sequences(sequences)
        packs = batch_by_token_count([len(sequence) for sequence in unique], self.pack_size)
        empty = torch.zeros(0, width, dtype=torch.float32, device=self.device)
        vectors = map_forward_passes(function, [unique[pack] for pack in packs], self.device)
        return torch.cat([empty, *vectors])[self.to_index_tensor(indices)]

    def inference(self) -> AbstractContextManager[None]:
        """Return a context without gradients and with the device's inference precision, whatever training used."""
        return inference_context(self.device)

    def embed_sequences(self, sequences: Sequence[Tokens]) -> NDArray[np.float64]:
        """Return `vectors(sequences)` as a float64 array, computed in the inference context."""
        return run_inference(self.device, lambda: self.vectors(sequences)).cpu().double().numpy()

    def save(self, directory: Path) -> None:
        """Save the model and tokenizer to `directory`, in a format that `AutoModel` and `AutoTokenizer` load."""
        if (config := self.embedding_config) != EmbeddingConfig():
            write_json(directory / EMBEDDING_CONFIG_FILE, asdict(config))
        for layer, layer_config in zip(self.projection, config.dense_layers, strict=True):
            save_dense_layer(layer, directory / layer_config["path"])
        if self._is_stored:
            self.model.save_pretrained(directory)
            return
        from sumpick.models.loading import hide_progress_bars

        with hide_progress_bars():
            merge_adapters(self.model).save_pretrained(directory)
        with _tokenizer_lock:
            if self.backend is not None:
                self.backend.no_truncation()
            self.tokenizer.save_pretrained(directory)


def _load_with_transformers(name: str, pooling: Pooling) -> Any:
    from transformers import AutoModel

    from sumpick.models.loading import load_pretrained

    return load_pretrained(AutoModel, name, uses_pooler=pooling == "pooler", dtype=torch.float32)

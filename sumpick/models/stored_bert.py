"""Loading of a saved BERT or RoBERTa without transformers, whose import takes half of a short command's run time."""

import json
from collections import OrderedDict
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from sumpick.models.bert import BERT_TYPES
from sumpick.runtime.context import bind_variable

_WEIGHTS_FILE = "model.safetensors"
_METADATA_PATTERNS = ("config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model")

_allowed: ContextVar[bool] = ContextVar("stored_bert_allowed", default=False)


def allow_stored_bert(allowed: bool = True) -> AbstractContextManager[None]:
    """Allow encoders created in the context to load a `StoredBert`, which supports inference but not training."""
    return bind_variable(_allowed, allowed)


def read_stored_bert(directory: Path) -> "StoredBert | None":
    """Return the model in `directory`, or None if it is unsupported or corrupt, so that transformers handles it."""
    if not _allowed.get():
        return None
    try:
        files = {file.name: file.read_bytes() for pattern in _METADATA_PATTERNS for file in directory.glob(pattern)}
        settings = {name: json.loads(content) for name, content in files.items() if name.endswith("config.json")}
        config = SimpleNamespace(**{"is_decoder": False} | settings["config.json"])
        if config.model_type not in BERT_TYPES or config.hidden_act != "gelu" or config.is_decoder:
            return None
        model = StoredBert(config, files)
        model.load_state_dict(
            {name: x.float() for name, x in load_file(directory / _WEIGHTS_FILE).items()}, assign=True
        )
    except Exception:  # the parsers raise various exception types for a corrupt file, including bare Exception
        return None
    return model if model.backend_tokenizer.get_vocab_size() <= config.vocab_size else None


class StoredBert(nn.Module):
    """BERT with the parameter names of transformers. Its weights are on the meta device until they are loaded."""

    def __init__(self, config: Any, files: dict[str, bytes]) -> None:
        super().__init__()
        self.config, self.files = config, files
        self.backend_tokenizer = Tokenizer.from_buffer(files["tokenizer.json"])
        hidden_size = config.hidden_size
        self.embeddings: Any = nn.ModuleDict(
            {
                "word_embeddings": _make_embedding(config.vocab_size, hidden_size),
                "position_embeddings": _make_embedding(config.max_position_embeddings, hidden_size),
                "token_type_embeddings": _make_embedding(config.type_vocab_size, hidden_size),
                "LayerNorm": nn.LayerNorm(hidden_size, config.layer_norm_eps),
                "dropout": nn.Dropout(config.hidden_dropout_prob),
            }
        )
        if config.model_type != "bert":
            self.embeddings.padding_idx = config.pad_token_id
        layers = nn.ModuleList(_make_layer(config) for _ in range(config.num_hidden_layers))
        self.encoder, self.pooler = nn.ModuleDict({"layer": layers}), _make_dense(hidden_size, hidden_size, nn.Tanh())

    @property
    def device(self) -> torch.device:
        return self.get_input_embeddings().weight.device

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def save_pretrained(self, directory: Path) -> None:
        """Save the weights, config and tokenizer files to `directory`."""
        for name, content in self.files.items():
            (directory / name).write_bytes(content)
        save_file(self.state_dict(), directory / _WEIGHTS_FILE, {"format": "pt"})


def _make_embedding(row_count: int, hidden_size: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(row_count, hidden_size, device="meta"), freeze=False)


def _make_dense(input_size: int, output_size: int, activation: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(dense=nn.Linear(input_size, output_size, device="meta"), activation=activation))


def _make_layer(config: Any) -> nn.Module:
    hidden_size, intermediate_size = config.hidden_size, config.intermediate_size
    projections = {name: nn.Linear(hidden_size, hidden_size, device="meta") for name in ("query", "key", "value")}
    self_attention = nn.ModuleDict(projections | {"dropout": nn.Dropout(config.attention_probs_dropout_prob)})
    attention = nn.ModuleDict({"self": self_attention, "output": _Output(hidden_size, config)})
    intermediate, output = _make_dense(hidden_size, intermediate_size, nn.GELU()), _Output(intermediate_size, config)
    return nn.ModuleDict({"attention": attention, "intermediate": intermediate, "output": output})


class _Output(nn.Module):
    def __init__(self, input_size: int, config: Any) -> None:
        super().__init__()
        self.dense = nn.Linear(input_size, config.hidden_size, device="meta")
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(x) + residual)

"""`EncoderSystem`, the base class of systems that consist of a Hugging Face encoder and optional heads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_model
from torch import nn

from sumpick.errors import UserError
from sumpick.models.adapters import add_lora, has_adapters, merge_adapters
from sumpick.models.encoder import Encoder, Pooling
from sumpick.models.hardware import get_default_device, loading_context
from sumpick.models.stored_bert import allow_stored_bert
from sumpick.selection.system import NamedProposer, System
from sumpick.storage import hub
from sumpick.systems.serialization import (
    METADATA_FILE,
    find_model_directory,
    read_architecture_config,
    read_embedding_config,
)
from sumpick.types import Document

_HEADS_FILE = "heads.safetensors"
_MARKER_KEY = "sumpick_model"
_PROBE_COUNT, _PROBE_TOKENS = 8, 32
_COLLAPSE_DISTANCE = 1e-4  # cosine distance; untrained RoBERTa, which is highly anisotropic, exceeds it 20-fold
_CPU_MEMORY = 4 * 2**30
# Activation bytes per token, layer and hidden unit. A CPU also stores the attention weights.
_CPU_BYTES, _GPU_BYTES = 130, 60


def estimate_token_budget(encoder: Encoder) -> int:
    """Return the token count whose activations fill half of GPU memory or, on a CPU, one pack of at most 4 GB."""
    if encoder.device.type == "cuda":
        return torch.cuda.get_device_properties(encoder.device).total_memory // (2 * _GPU_BYTES * _count_units(encoder))
    return min(encoder.pack_size, count_cpu_tokens(encoder, _CPU_MEMORY))


def count_cpu_tokens(encoder: Encoder, memory: int) -> int:
    """Return the token count whose activations fill `memory` bytes on a CPU."""
    return memory // (_CPU_BYTES * _count_units(encoder))


def _count_units(encoder: Encoder) -> int:
    return encoder.model.config.hidden_size * encoder.model.config.num_hidden_layers


class EncoderSystem(System):
    """A `System` with an `Encoder`.

    Every torch module or parameter that a subclass's constructor sets is a head, which is trained and saved.
    """

    encoder: Encoder

    def __init__(self, encoder: str | Path, pooling: Pooling | None = None, lowercase: bool = False) -> None:
        """Load `encoder`. `pooling` defaults to the pooling that the model declares, or else to `cls`."""
        if "encoder" not in self.settings:
            raise UserError(f"{type(self).__name__} must have a constructor parameter named `encoder` to be loadable.")
        self.directory = find_model_directory(encoder)
        pooling = pooling or read_architecture_config(encoder).get("pooling", "cls")
        embedding_config = read_embedding_config(encoder, pooling)
        self.encoder = Encoder(str(self.directory or encoder), pooling, lowercase, embedding_config)
        # Offline, only this config key distinguishes a sumpick model from any other encoder.
        has_marker = self.directory is None and getattr(self.encoder.model.config, _MARKER_KEY, False)
        if has_marker and hub.is_hub_id(str(encoder)) and hub.is_file_status_unknown(str(encoder), METADATA_FILE):
            raise UserError(
                f"{encoder} is a sumpick model, but only its encoder is cached. "
                f"Load {encoder} once while online to cache the other files."
            )

    def get_networks(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, nn.Module | nn.Parameter)}

    def add_adapters(self, rank: int) -> None:
        add_lora(self.encoder.model, rank)
        self.encoder.projection.requires_grad_(False)
        if self.encoder.pooling == "pooler":  # it is a head, and may be randomly initialized
            self.encoder.model.pooler.requires_grad_()

    def validate_for_trainer(self, proposer: NamedProposer | None) -> None:
        super().validate_for_trainer(proposer)
        if has_adapters(self.encoder):
            raise UserError(f"{type(self).__name__} applies peft to `encoder`. Apply it to `encoder.model` instead.")
        merge_adapters(self.encoder.model)  # reject adapters that cannot be exported before training

    def get_token_budget(self) -> int:
        return estimate_token_budget(self.encoder)

    def get_heads(self) -> nn.Module:
        heads = nn.Module()
        for name, network in self.get_networks().items():
            if network is not self.encoder:
                setattr(heads, name, network)
        return heads

    def load_heads(self) -> list[str]:
        """Load the heads from the encoder's model directory, and return the names of the missing heads."""
        heads = self.get_heads()
        expected = heads.state_dict()
        names = {key.partition(".")[0] for key in expected}
        if not (expected and self.directory and (file := self.directory / _HEADS_FILE).exists()):
            return sorted(names)
        try:
            stored = {key: value for key, value in load_file(file).items() if key.partition(".")[0] in names}
        except SafetensorError as error:
            raise UserError(f"{file} is corrupt ({error}). Restore it from a backup.") from error
        stored_names = {key.partition(".")[0] for key in stored}
        shapes = {key: value.shape for key, value in expected.items() if key.partition(".")[0] in stored_names}
        if shapes != {key: value.shape for key, value in stored.items()}:
            raise UserError(
                f"The head shapes in {self.directory} do not match these settings. Use its training settings: "
                f"{read_architecture_config(self.directory)}."
            )
        heads.load_state_dict(stored, strict=False)
        return sorted(names - stored_names)

    @classmethod
    def create_for_inference(cls, *arguments: Any, **settings: Any) -> Self:
        with loading_context():
            return cls(*arguments, **settings).prepare_for_inference()

    def copy_for_inference(self) -> Self:
        return super().copy_for_inference().prepare_for_inference()

    def prepare_for_inference(self) -> Self:
        """Move the networks to the default device in evaluation mode, and return `self`."""
        for network in (self.encoder, self.get_heads()):
            network.to(get_default_device()).eval()
        return self

    def save(self, folder: Path) -> dict[str, Any]:
        setattr(self.encoder.model.config, _MARKER_KEY, True)
        self.encoder.save(folder)
        if self.get_heads().state_dict():
            save_model(self.get_heads(), str(folder / _HEADS_FILE))
        return {name: value for name, value in self.serialize_settings().items() if name != "encoder"}

    def get_architecture_config(self) -> dict[str, Any]:
        return {"pooling": self.encoder.pooling}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        settings = settings | {"encoder": str(folder)}
        with allow_stored_bert(cls.is_builtin()):  # user code may need the full model
            system = cls.create_for_inference(**settings)
        if has_adapters(system.encoder.model):  # the stored weights already include the constructor's adapters
            system.encoder.model = EncoderSystem.create_for_inference(folder, system.encoder.pooling).encoder.model
        if missing := system.load_heads():
            raise UserError(
                f"{folder / _HEADS_FILE} is missing, or lacks {', '.join(missing)}. Restore it from a backup."
            )
        return system

    def is_collapsed(self, documents: Sequence[Document]) -> bool:
        tokens, _ = self.encoder.tokenize([d.sentences[0] for d in documents if d.spans][:_PROBE_COUNT], _PROBE_TOKENS)
        if len({sequence.tobytes() for sequence in tokens}) < 2:
            return False
        vectors = self.encoder.embed_sequences(tokens)
        return bool((vectors @ vectors.T).min() > 1 - _COLLAPSE_DISTANCE)

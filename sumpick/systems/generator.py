"""`GeneratorSystem`, which summarizes with a sequence-to-sequence model alone: SimCLS's stage I."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from sumpick.errors import UserError
from sumpick.generation.generator import Generator
from sumpick.generation.settings import MAX_BEAMS, GenerationSettings
from sumpick.generation.trainable import SnapshotGenerator, TrainableGenerator
from sumpick.models.hardware import autocast, warn_once
from sumpick.runtime.context import ThreadLocalCounter
from sumpick.selection import score_and_select, score_uniformly
from sumpick.selection.budget import Budget
from sumpick.selection.system import DocumentSystem, NamedProposer
from sumpick.systems.serialization import find_model_directory
from sumpick.types import Candidate, Document, Pool, Selection
from sumpick.validation import validate_range

_CPU_TOKEN_BUDGET = 1024  # larger micro-batches only add padding
_GPU_BYTES = 120  # activation bytes per token, encoder layer and hidden unit, including padding and the decoder


class GeneratorSystem(DocumentSystem):
    """Returns the best sequence of a standard beam search. Its model directory is also a `--generator`."""

    name = "generator"
    truncated_count = ThreadLocalCounter()

    def __init__(self, generator: str | Path, source_length: int | None = None, beams: int = 4) -> None:
        validate_range(f"[1, {MAX_BEAMS}]", beams=beams)
        model = str(find_model_directory(generator) or generator)
        self.generation = GenerationSettings(generator=model, candidates=beams, groups=1, source_length=source_length)

    @cached_property
    def network(self) -> TrainableGenerator:
        """The trainable weights. Inference on a model directory does not load them."""
        return TrainableGenerator(self.generation)

    @cached_property
    def _stored_generator(self) -> Generator:
        return Generator(self.generation)

    def select(self, documents: Sequence[Document]) -> list[Selection]:
        if any(document.candidates for document in documents):
            warn_once("A generator ignores `candidates`. To select among them, use the method rerank or SimCLS.")
        generator = SnapshotGenerator(self.network) if "network" in vars(self) else self._stored_generator
        initial_count = generator.truncated_count
        with autocast(generator.device, torch.float32):  # the generator has its own precision
            outputs = generator([document.prose for document in documents])
        self.truncated_count += generator.truncated_count - initial_count
        pairs = zip(documents, outputs, strict=True)
        return score_and_select([Pool(d, tuple(map(Candidate, texts[:1]))) for d, texts in pairs], score_uniformly)

    def check_proposer(self, proposer: NamedProposer | None) -> None:
        if proposer is not None:
            raise UserError(f"System {self.name} uses no proposer, so its DataModule must be References.")

    def set_budget(self, budget: Budget) -> None:
        raise UserError(f"{budget} is not supported by a generator. Use `sumpick generate --max-length`.")

    def get_networks(self) -> dict[str, Any]:
        return {"network": self.network}

    def get_token_budget(self) -> int:
        model = self.network.model
        if model.device.type != "cuda":
            return _CPU_TOKEN_BUDGET
        config = model.get_encoder().config
        units = config.hidden_size * config.num_hidden_layers
        return torch.cuda.get_device_properties(model.device).total_memory // (4 * _GPU_BYTES * units)

    def save(self, folder: Path) -> dict[str, Any]:
        self.network.save(folder)
        return {name: value for name, value in self.serialize_settings().items() if name != "generator"}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        arguments: dict[str, Any] = settings | {"generator": str(folder)}
        return cls(**arguments)

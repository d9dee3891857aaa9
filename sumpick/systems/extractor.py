"""`ExtractorSystem`, the base class of systems that encode a document once and score its sentences."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from sumpick.errors import UserError
from sumpick.models.extractor import Extractor
from sumpick.models.pooling import Pooling
from sumpick.selection.system import DocumentSystem, System
from sumpick.systems.encoding import EncoderSystem
from sumpick.types import Document, Scores


class ExtractorSystem(EncoderSystem, DocumentSystem):
    """A `System` with an `Extractor`. A subclass implements `select`, and can be a pruner via `rank_sentences`."""

    def __init__(
        self, encoder: str | Path, window: int | None, layers: int, terms: bool, pooling: Pooling | None = None
    ) -> None:
        super().__init__(encoder, pooling)
        if type(self).score is not System.score:
            raise UserError(f"{type(self).__name__}.score is never called for an extractor. Override `select` instead.")
        self.extractor = Extractor(self.encoder, window, layers, terms)

    def rank_sentences(self, documents: Sequence[Document]) -> list[Scores]:
        return self.extractor.rank_sentences(documents)

    @property
    def truncated_count(self) -> int:
        return self.extractor.truncated_count

    def get_networks(self) -> dict[str, Any]:
        return {name: network for name, network in super().get_networks().items() if network is not self.encoder}

    def get_heads(self) -> nn.Module:
        heads = super().get_heads()
        del heads.extractor
        for name, head in self.extractor.heads.items():
            heads.add_module(name, head)
        return heads

    def get_architecture_config(self) -> dict[str, Any]:
        return super().get_architecture_config() | {key: self.extractor.settings[key] for key in ("window", "layers")}

"""`PruningProposer` (for CSSS) and `GenerationProposer` (for SimCLS). Each loads its model lazily."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

from sumpick.candidates import Combinations, propose_supplied_pools
from sumpick.errors import UserError
from sumpick.generation.base import CandidateGenerator
from sumpick.generation.factory import create_generator
from sumpick.generation.settings import GenerationSettings
from sumpick.precision import get_requested_precision
from sumpick.rankers import lead
from sumpick.runtime.context import LOADING_LOCK
from sumpick.selection.system import NamedProposer, System
from sumpick.storage.bundled import BUNDLED_COVERAGE_DIRECTORY
from sumpick.systems.registry import get_entry
from sumpick.systems.serialization import (
    copy_model,
    has_encoder,
    load_system,
    read_model_metadata,
    resolve_model_directory,
)
from sumpick.types import Document, Pool, Proposer, Scores

PRUNER_DIRECTORY = "pruner"

_BUILTIN_PRUNERS = {"lead": None, "coverage": BUNDLED_COVERAGE_DIRECTORY}
"""The built-in pruners and the directories of their weights."""

Preference = Literal["expected_rouge", "sum"]


class PruningProposer(NamedProposer):
    """Proposes every k-combination of the `m` top sentences of `pruner`: `lead`, `coverage` or a trained extractor.

    Ties are broken by `preference`: the sum of the sentence scores or, for a coverage pruner, the expected ROUGE.
    """

    name = "pruned"

    def __init__(
        self,
        pruner: str | Path = "lead",
        m: int = 5,
        k: Sequence[int] = (2, 3),
        sentences: int | None = None,
        preference: Preference = "sum",
    ) -> None:
        if preference not in get_args(Preference):
            raise UserError(f"`preference` must be {' or '.join(get_args(Preference))}, got {preference!r}.")
        self.m, self.k, self.preference = m, tuple(sorted(set(k))), preference
        self.directory = (
            _BUILTIN_PRUNERS[str(pruner)] if pruner in _BUILTIN_PRUNERS else resolve_model_directory(pruner)
        )
        self.combinations = Combinations(lead, m, self.k, sentences)

    @cached_property
    def model(self) -> System:
        assert self.directory is not None
        with LOADING_LOCK:  # `cached_property` has no lock, so another thread may have loaded it meanwhile
            return vars(self).get("model") or vars(self).setdefault("model", load_system(self.directory))

    def rank_sentences(self, documents: Sequence[Document]) -> list[Scores]:
        try:
            return self.model.rank_sentences(documents) if self.directory else lead(documents)
        except NotImplementedError:
            raise UserError(
                f"`pruner` must be a bertsum or coverage model, but {self.directory} is a {self.model.name} model."
            ) from None

    def _make_rouge_proposer(self) -> Proposer | None:
        is_requested = self.preference == "expected_rouge" and self.directory is not None
        return self.model.make_rouge_proposer(self.combinations) if is_requested else None

    @property
    def prefers_expected_rouge(self) -> bool:
        return self._make_rouge_proposer() is not None

    def __call__(self, documents: Sequence[Document]) -> list[Pool]:
        return (self._make_rouge_proposer() or replace(self.combinations, ranker=self.rank_sentences))(documents)

    def supports_workers(self, has_candidates: bool = True) -> bool:
        return self.is_builtin() and (self.directory is None or not has_encoder(self.directory))

    def is_builtin_model(self) -> bool:
        """Return whether the pruner runs only sumpick's code, without loading it."""
        return self.directory is None or get_entry(read_model_metadata(self.directory)["system"]).module is not None

    def has_disjoint_candidates(self) -> bool:
        return 2 * min(self.k) <= self.m

    def copy_with_length(self, sentences: int) -> "PruningProposer":
        settings: dict[str, Any] = self.settings | {"sentences": sentences}
        return type(self)(**settings)

    @property
    def truncated_count(self) -> int:  # type: ignore[override]
        return self.model.truncated_count if "model" in vars(self) else 0

    def save(self, folder: Path) -> dict[str, Any]:
        if self.directory is None:
            return self.serialize_settings()
        copy_model(self.directory, folder / PRUNER_DIRECTORY)
        return self.serialize_settings() | {"pruner": PRUNER_DIRECTORY}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        if settings.get("pruner", "lead") != "lead":
            settings = settings | {"pruner": folder / PRUNER_DIRECTORY}
        return cls(**settings)


class GenerationProposer(NamedProposer):
    """Proposes a document's supplied candidates, or else generates candidates.

    The constructor accepts the fields of `GenerationSettings` as keyword arguments. Loading passes it stored settings,
    so it discards the address in `base_url`. Only a proposer from `from_settings` contacts a server.
    """

    name = "generated"

    def __init__(self, **generation: Any) -> None:
        self.generation = GenerationSettings(**GenerationSettings(**generation).to_dict())
        self._generators: dict[str, CandidateGenerator] = {}

    @classmethod
    def from_settings(cls, generation: GenerationSettings) -> Self:
        proposer = cls(**generation.to_dict())
        proposer.generation = generation
        return proposer

    @property
    def model(self) -> CandidateGenerator:
        """The generator for the requested precision. Its weights are converted to that precision on loading."""
        precision = get_requested_precision() if self.generation.precision == "auto" else self.generation.precision
        generators = self._generators
        return generators.get(precision) or generators.setdefault(precision, create_generator(self.generation))

    def __call__(self, documents: Sequence[Document]) -> list[Pool]:
        sources = [document.prose for document in documents if document.candidates is None]
        generated = iter(self.model(sources) if sources else [])
        documents = [replace(d, candidates=tuple(next(generated))) if d.candidates is None else d for d in documents]
        return propose_supplied_pools(documents)

    def supports_workers(self, has_candidates: bool = True) -> bool:
        return self.is_builtin() and has_candidates

    def has_disjoint_candidates(self) -> bool:
        return False

    @property
    def truncated_count(self) -> int:  # type: ignore[override]
        return sum(generator.truncated_count for generator in list(self._generators.values()))

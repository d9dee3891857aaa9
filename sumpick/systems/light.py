"""`LightCoverageSystem`, which maximizes expected ROUGE under a small NumPy network's term probabilities."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sumpick.coverage import CoverageSearch, Estimate
from sumpick.coverage.estimate import check_penalty_weight
from sumpick.coverage.features import Arrays
from sumpick.coverage.light import LightEstimator
from sumpick.coverage.network import NetworkConfig, init_weights
from sumpick.coverage.weights import read_weights
from sumpick.errors import UserError
from sumpick.storage.bundled import BUNDLED, BUNDLED_COVERAGE_DIRECTORY
from sumpick.systems.query import QuerySystem
from sumpick.systems.serialization import has_encoder, resolve_model_directory
from sumpick.types import Document, Scores
from sumpick.validation import validate_range


class LightCoverageSystem(QuerySystem):
    """A coverage system whose term probabilities come from a `LightEstimator`.

    `start` is a light model's directory, `shipped`, or None for random initialization from `seed`.
    """

    name = "coverage_light"
    init_arguments = ("start", "width", "layers", "embedding", "seed")

    def __init__(
        self,
        start: str | Path | None = BUNDLED,
        width: int | None = None,
        layers: int | None = None,
        embedding: int | None = None,
        seed: int = 0,
        trust: float = 0.8,
        length_trust: float = 1.0,
        brevity: float = 0.9,
        fade: float = 0.0,
        growth: float = 0.0,
        penalty_weight: float = 1.0,
        expected_length: float | None = None,
        k: Sequence[int] | None = None,
        m: int = 10,
        bigram_weight: float = 0.7,
    ) -> None:
        validate_range("[0, 1]", trust=trust, length_trust=length_trust, fade=fade, growth=growth)
        validate_range("(0, inf)", brevity=brevity)
        check_penalty_weight(penalty_weight)
        sizes = None if k is None else tuple(k)
        self.search = CoverageSearch(expected_length=expected_length, k=sizes, m=m, bigram_weight=bigram_weight)
        shape: dict[str, Any] = {"width": width, "layers": layers, "embedding": embedding}
        requested = {name: value for name, value in shape.items() if value is not None}
        self.initial_weights = (
            init_weights(NetworkConfig(**requested), seed) if start is None else _load_initial_weights(start, requested)
        )
        if start is not None and start != BUNDLED:
            self.load_relevance(resolve_model_directory(start))
        self._estimator = LightEstimator({}, trust, length_trust, brevity, fade, growth, penalty_weight)

    @property
    def estimator(self) -> LightEstimator:
        return replace(self._estimator, weights=self.weights)

    def estimate_coverage(self, documents: Sequence[Document]) -> list[Estimate]:
        return self.estimator(documents)

    def rank_sentences(self, documents: Sequence[Document]) -> list[Scores]:
        return [estimate.ranks for estimate in self.estimate_coverage(documents)]


def _load_initial_weights(start: str | Path, shape: dict[str, int]) -> Arrays:
    directory = BUNDLED_COVERAGE_DIRECTORY if start == BUNDLED else resolve_model_directory(start)
    if has_encoder(directory):
        raise UserError(f"`start` must be a light coverage model, but {directory} contains a model with an encoder.")
    weights = read_weights(directory)
    stored = asdict(NetworkConfig.from_weights(weights))
    if stored | shape != stored:
        raise UserError(
            f"`start` ({start}) has the architecture {stored}, but the settings specify {shape}. "
            "Add --model.start null to train from random weights."
        )
    return weights

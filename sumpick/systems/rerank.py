"""`RerankSystem`, which scores candidates by expected ROUGE and by the document's support for them, in NumPy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from sumpick.coverage.weights import write_weights
from sumpick.errors import UserError
from sumpick.rerank.network import init_weights
from sumpick.rerank.scorer import Reranker, read_weights
from sumpick.rerank.support import SUPPORT_FILE, read_support_weights
from sumpick.storage.bundled import BUNDLED, BUNDLED_COVERAGE_DIRECTORY, BUNDLED_RERANKER_DIRECTORY
from sumpick.systems.light import LightCoverageSystem
from sumpick.systems.numpy_weights import NumPySystem
from sumpick.systems.serialization import copy_model, load_system, resolve_model_directory
from sumpick.types import Pool, Scores, Selection
from sumpick.validation import validate_range

_ESTIMATOR_DIRECTORY = "estimator"


class RerankSystem(NumPySystem):
    """A `System` that scores candidates with a `Reranker`.

    `start` is a re-ranker's directory, `shipped`, or None for random initialization from `seed`.

    `estimator` is a light model's directory or `shipped`. It defaults to the estimator of `start`.

    `support` is a directory with support weights. It defaults to `start` if that has them, and else to `shipped`.
    """

    name = "rerank"
    init_arguments = ("start", "estimator", "seed", "support")
    verifier_weight = 0.1

    def __init__(
        self,
        start: str | Path | None = BUNDLED,
        estimator: str | Path | None = None,
        seed: int = 0,
        bigram_weight: float = 0.7,
        fact_penalty: float = 0.01,
        support_weight: float = 1.0,
        pool_weight: float = 1.0,
        support: str | Path | None = None,
    ) -> None:
        validate_range("[0, inf)", bigram_weight=bigram_weight, fact_penalty=fact_penalty)
        validate_range("[0, inf)", support_weight=support_weight, pool_weight=pool_weight)
        self.bigram_weight, self.fact_penalty = bigram_weight, fact_penalty
        self.support_weight, self.pool_weight = support_weight, pool_weight
        directory = BUNDLED_RERANKER_DIRECTORY if start in (None, BUNDLED) else resolve_model_directory(start)
        self.initial_weights = init_weights(seed) if start is None else read_weights(directory)
        if support is None:
            support = directory if (directory / SUPPORT_FILE).is_file() else BUNDLED
        support_directory = BUNDLED_RERANKER_DIRECTORY if support == BUNDLED else Path(support).expanduser()
        self.support_network = read_support_weights(support_directory) if support_weight else None
        self.estimator_directory = _resolve_estimator_directory(estimator or start or BUNDLED)
        self.estimator = load_system(self.estimator_directory, LightCoverageSystem).estimator

    @property
    def reranker(self) -> Reranker:
        settings = self.bigram_weight, self.fact_penalty, self.pool_weight, self.support_weight
        return Reranker(self.weights, self.estimator, *settings, self.support_network)

    def score(self, pools: Sequence[Pool]) -> list[Scores]:
        return [np.array(selection.scores) for selection in self.reranker.pick(pools)]

    def pick(self, pools: Sequence[Pool]) -> list[Selection]:
        return self.reranker.pick(pools)

    def save(self, folder: Path) -> dict[str, Any]:
        copy_model(self.estimator_directory, folder / _ESTIMATOR_DIRECTORY)
        if self.support_network:
            write_weights(self.support_network, folder, SUPPORT_FILE)
        return super().save(folder)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        if folder != BUNDLED_RERANKER_DIRECTORY and not (folder / _ESTIMATOR_DIRECTORY).is_dir():
            raise UserError(f"{folder / _ESTIMATOR_DIRECTORY} is missing. Restore it from a backup.")
        return super().load(folder, settings | {"support": folder})


def _resolve_estimator_directory(name: str | Path) -> Path:
    """Return the directory of the light model `name`. A re-ranker's directory resolves to its nested estimator."""
    if name in (BUNDLED, BUNDLED_RERANKER_DIRECTORY):
        return BUNDLED_COVERAGE_DIRECTORY
    directory = resolve_model_directory(name)
    return directory / _ESTIMATOR_DIRECTORY if (directory / _ESTIMATOR_DIRECTORY).is_dir() else directory

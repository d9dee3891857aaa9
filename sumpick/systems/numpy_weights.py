"""`NumPySystem`, the base class of systems with NumPy weights, which require torch only for training."""

import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sumpick.coverage.features import Arrays
from sumpick.coverage.weights import write_weights
from sumpick.selection.system import System

if TYPE_CHECKING:
    from sumpick.models.light import ArrayWeights


class NumPySystem(System):
    """A `System` with NumPy weights.

    A subclass's constructor accepts a model directory as `start`, and sets `initial_weights`.
    """

    initial_weights: Arrays
    init_arguments: ClassVar[tuple[str, ...]]
    """The constructor arguments that only initialize the weights, and are therefore not saved."""

    @cached_property
    def torch_weights(self) -> "ArrayWeights":
        """The weights as torch parameters. Once created, they supersede `initial_weights`."""
        from sumpick.models.light import ArrayWeights, LightWeights

        return (LightWeights if "keys" in self.initial_weights else ArrayWeights)(self.initial_weights)

    def get_networks(self) -> dict[str, Any]:
        return {"light": self.torch_weights}

    @property
    def weights(self) -> Arrays:
        return self.torch_weights.to_arrays() if "torch_weights" in vars(self) else self.initial_weights

    def supports_workers(self, has_candidates: bool) -> bool:
        return self.is_builtin() and (self.proposer is None or self.proposer.supports_workers(has_candidates))

    def copy_for_inference(self) -> Self:
        clone = copy.copy(self)
        vars(clone).pop("torch_weights", None)
        clone.initial_weights = self.weights
        return copy.deepcopy(clone)

    def save(self, folder: Path) -> dict[str, Any]:
        write_weights(self.weights, folder)
        return {name: value for name, value in self.serialize_settings().items() if name not in self.init_arguments}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        return super().load(folder, settings | {"start": folder})

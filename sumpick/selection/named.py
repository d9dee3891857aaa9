"""`Serializable`, the base class of systems and proposers, which are saved as a name and constructor arguments."""

import inspect
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, ClassVar, Self

from sumpick.errors import UserError


class _ArgumentRecorder(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        instance: Any = object.__new__(cls)  # type: ignore[arg-type]
        positional = dict(zip(get_init_parameters(cls), arguments, strict=False))
        defaults = {name: p.default for name, p in get_init_parameters(cls).items() if p.default is not p.empty}
        # Store defaults too, so that a saved model is unaffected when a default changes.
        instance.settings = defaults | positional | keywords
        instance.__init__(*arguments, **keywords)
        instance._is_initialized = True
        return instance


def get_init_parameters(cls: type, inherited: bool = False) -> dict[str, inspect.Parameter]:
    """Return the constructor's named parameters.

    If `inherited`, include the parameters of the base classes that receive `**kwargs`.
    """
    result: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *declared = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = (p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            result |= {p.name: p for p in named if p.name not in result}
            if not (inherited and any(p.kind is p.VAR_KEYWORD for p in declared)):
                break
    return result


class Serializable(metaclass=_ArgumentRecorder):
    """An object that is saved as its `name` and its `settings`, which are its constructor arguments.

    `name` defaults to the class name and is never inherited. Loading calls the constructor again, so all state that
    affects selection must be set there.
    """

    classes: ClassVar[dict[str, dict[str, type["Serializable"]]]] = defaultdict(dict)
    """Every subclass defined so far, by name and then by module. The registry searches it."""

    name: ClassVar[str]
    settings: dict[str, Any]
    _is_initialized = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)
        Serializable.classes[cls.name][cls.__module__] = cls

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_initialized and name != "proposer" and (callable(value) or name in self.settings):
            raise UserError(
                f"Cannot set {type(self).__name__}.{name} after the constructor, because it would not be saved. Pass "
                "it to the constructor, or set it in a subclass's constructor."
            )
        super().__setattr__(name, value)

    @classmethod
    def is_builtin(cls) -> bool:
        return cls.__module__.startswith("sumpick.")

    def serialize_settings(self) -> dict[str, Any]:
        try:
            return json.loads(json.dumps(self.settings, default=os.fspath))
        except TypeError as error:
            raise UserError(
                f"{type(self).__name__} cannot be saved: its arguments must be JSON-serializable ({error})."
            ) from error

    def save(self, folder: Path) -> dict[str, Any]:
        """Write any additional files to the model directory, and return the settings to store."""
        return self.serialize_settings()

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        """Reconstruct the instance that `save` wrote to `folder`."""
        return cls(**settings)

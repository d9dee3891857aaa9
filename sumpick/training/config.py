"""`Config`, the immutable parsed settings of a training command."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import yaml
from jsonargparse import ArgumentParser, Namespace

from sumpick.configs.arguments import flatten_settings, to_list
from sumpick.errors import UserError
from sumpick.generation.settings import OMITTED_URL
from sumpick.storage.fingerprint import Fingerprint
from sumpick.storage.run_fingerprint import BASE_URL_KEY, compute_run_fingerprint


@dataclass(frozen=True)
class Config:
    """A parsed config. `config[key]` returns a setting by its flag name, or None if no class has that setting."""

    command: str
    explicit_keys: frozenset[str]
    """Settings from the user's flags and files, as opposed to packaged configs and defaults."""
    extends_saved_config: bool
    _parser: ArgumentParser = field(repr=False)
    _namespace: Namespace = field(repr=False)

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._namespace.get(_to_namespace_key(key)))

    @cached_property
    def _values(self) -> dict[str, Any]:
        namespace = self.omit_base_url()._namespace  # validated when it was parsed
        return yaml.safe_load(self._parser.dump(namespace, skip_unset=False, skip_validation=True))

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        """The result of `to_dict`, keyed by flag names."""
        return MappingProxyType(flatten_settings(self.to_dict()))

    @property
    def optimization(self) -> dict[str, Any]:
        """The class specifications of `optimizer` and `lr_scheduler`, where they are set."""
        return {key: spec for key, spec in self.to_dict().items() if key in ("optimizer", "lr_scheduler") and spec}

    @property
    def fingerprint(self) -> Fingerprint:
        return compute_run_fingerprint(self.settings, to_list(self.to_dict()["trainer"]["callbacks"] or []))

    def to_dict(self) -> dict[str, Any]:
        """Return the nested settings that config.yaml stores."""
        settings = copy.deepcopy(self._values)
        return {key: value for key, value in settings.items() if key not in ("run_dir", "ckpt_path", "output")}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy with `settings` replaced. Keys that the configured classes do not accept are skipped."""
        namespace = self._namespace.clone()
        for key, value in settings.items():
            if _to_namespace_key(key) in namespace:
                namespace[_to_namespace_key(key)] = value
        return self if namespace == self._namespace else replace(self, _namespace=namespace)

    def omit_base_url(self) -> Self:
        """Return a copy without the address of the generator's server, if there is one."""
        return self.with_settings({BASE_URL_KEY: OMITTED_URL}) if self[BASE_URL_KEY] else self

    def instantiate_objects(self) -> Namespace:
        """Return the objects `model`, `data`, `checkpoint` and `wandb`, and the Trainer's arguments as `trainer`."""
        try:
            return self._parser.instantiate(self._namespace)
        except ValueError as error:  # jsonargparse wraps a constructor's error in a long message about types
            raise error.__cause__ if isinstance(error.__cause__, UserError) else error from None


def _to_namespace_key(key: str) -> str:
    return key.replace(".", ".init_args.", 1) if key.startswith(("model.", "data.", "optimizer.")) else key

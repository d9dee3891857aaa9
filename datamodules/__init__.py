"""DataModules: corpora, pruned documents, candidate pools and their cache.

The classes are imported lazily, so that workers and finished experiments can use the package without Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sumpick.datamodules.base import PoolData
    from sumpick.datamodules.generated import GeneratedPools
    from sumpick.datamodules.pruned import PrunedPools
    from sumpick.datamodules.references import References
    from sumpick.datamodules.sentences import Sentences

__all__ = ["GeneratedPools", "PoolData", "PrunedPools", "References", "Sentences"]

_MODULES = {
    "GeneratedPools": "generated",
    "PoolData": "base",
    "PrunedPools": "pruned",
    "References": "references",
    "Sentences": "sentences",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

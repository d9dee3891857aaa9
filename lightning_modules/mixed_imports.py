"""An error message for users of the `lightning` package, whose classes differ from those of `pytorch_lightning`."""

import sys

import pytorch_lightning

from sumpick.errors import UserError

MIXED_IMPORT_REMEDY = "sumpick uses `pytorch_lightning`: import from it in place of `lightning` or `lightning.pytorch`."


def explain_mixed_imports() -> None:
    """Patch `_check_mixed_imports` in the `lightning` package to raise a `UserError` with `MIXED_IMPORT_REMEDY`.

    A `lightning` Trainer calls that function only when it rejects a module.
    """
    if module := sys.modules.get("lightning.pytorch.utilities.compile"):
        vars(module)["_check_mixed_imports"] = _reject_pytorch_lightning_module


def _reject_pytorch_lightning_module(instance: object) -> None:
    if isinstance(instance, pytorch_lightning.LightningModule):
        raise UserError(f"A `lightning` Trainer cannot run {type(instance).__name__}. {MIXED_IMPORT_REMEDY}")

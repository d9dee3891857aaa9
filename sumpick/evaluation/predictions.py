"""`PredictionWriter`, the callback that writes the rows returned by `test_step` and `predict_step`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch.distributed
from pytorch_lightning import Callback, Trainer

from sumpick.errors import UserError
from sumpick.storage.run_directory import ResultWriter
from sumpick.summarizer import warn_empty_or_truncated


def get_output_rows(outputs: Any) -> list[dict[str, Any]]:
    if not (isinstance(outputs, dict) and "rows" in outputs):
        raise UserError("An overridden validation, test or predict step must return the result of super().")
    return outputs["rows"]


def _gather_items(trainer: Trainer, items: list[Any]) -> list[Any]:
    """Return the items of all ranks, in rank order."""
    if trainer.world_size == 1:
        return items
    items_by_rank: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(items_by_rank, items)
    return [item for rank_items in items_by_rank for item in rank_items]


class PredictionWriter(Callback):
    """Writes the rows of each test or predict step in corpus order."""

    _writer: ResultWriter | None = None
    truncated_count = 0

    @contextmanager
    def write_to(self, trainer: Trainer, opener: AbstractContextManager[ResultWriter]) -> Iterator[None]:
        """Write to the ResultWriter that `opener` yields. Only rank 0 enters `opener`."""
        with opener if trainer.is_global_zero else nullcontext() as writer:
            self._writer = writer
            yield
            if writer and not writer.row_count:
                raise UserError(
                    "--trainer.limit_test_batches or --trainer.limit_predict_batches selects 0 documents. Increase it."
                )
        if writer:
            warn_empty_or_truncated(writer.row_count, writer.empty_summary_ids, self.truncated_count)

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any, **__: Any) -> None:
        rows = _gather_items(trainer, get_output_rows(outputs))
        if self._writer:
            self._writer.write_rows(rows)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.truncated_count = sum(_gather_items(trainer, [pl_module.system.truncated_count]))

    on_predict_batch_end, on_predict_end = on_test_batch_end, on_test_end

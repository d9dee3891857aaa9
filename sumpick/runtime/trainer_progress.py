"""`StderrProgressBar`, the progress bar of the training commands."""

import math
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from sumpick.runtime.progress import make_progress_bar


class StderrProgressBar(ProgressBar):
    """Shows progress on standard error. Lightning's progress bars use standard output, which is for results."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bars: dict[str, tqdm] = {}

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def _update_bar(self, title: str, total: Any, completed: int, postfix: str = "") -> None:
        if not self._enabled:
            return
        if (bar := self._bars.get(title)) is None:
            bar = self._bars[title] = make_progress_bar(
                None, title, int(total) if 0 <= total < math.inf else None, "step"
            )
            bar.n = bar.initial = bar.last_print_n = completed - 1
        bar.set_postfix_str(postfix, refresh=False)
        bar.update(completed - bar.n)
        if completed >= total >= 0:
            self._bars.pop(title).close()

    def on_exception(self, *_: Any) -> None:
        while self._bars:
            self._bars.popitem()[1].close()

    def on_train_end(self, *_: Any) -> None:
        self.on_exception()  # `max_time` and early stopping leave a bar open

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        postfix = f"loss {outputs['loss']:.3f}"
        self._update_bar("Training", trainer.estimated_stepping_batches, trainer.global_step, postfix)

    def on_validation_batch_end(self, trainer: Trainer, *arguments: Any, **_: Any) -> None:
        self._update_bar("Validating", self.total_val_batches or 1, arguments[3] + 1)

    def on_test_batch_end(self, trainer: Trainer, *arguments: Any, **_: Any) -> None:
        self._update_bar("Testing", trainer.num_test_batches[0], arguments[3] + 1)

    def on_predict_batch_end(self, trainer: Trainer, *arguments: Any, **_: Any) -> None:
        self._update_bar("Predicting", trainer.num_predict_batches[0], arguments[3] + 1)

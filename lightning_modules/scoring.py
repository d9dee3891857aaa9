"""`ScoringModule`, the LightningModule that runs validation, testing and prediction with a `System`."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import nn
from torchmetrics import MeanMetric

from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.evaluation.details import add_missing_labels, get_labels, get_references, get_summaries, make_details_row
from sumpick.evaluation.examples import Batch, Example
from sumpick.lightning_modules.mixed_imports import explain_mixed_imports
from sumpick.metrics.function import Metric
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.metrics.rouge_metric import MeanScores, Rouge
from sumpick.systems import System, registry
from sumpick.types import Pool, Selection

logger = logging.getLogger(__name__)

_COLLAPSE_STD = 1e-6  # a standard deviation of scores at the level of fp32 rounding error


class ScoringModule(LightningModule):
    supports_metric: ClassVar[bool] = True
    """Whether the module can learn from `--data.metric`. False if it learns the reference's terms or sentences."""

    def __init__(self) -> None:
        super().__init__()
        explain_mixed_imports()
        self.rouge_metrics = {name: Rouge() for name in ("system", *BASELINE_LABELS)}
        self._registered_metrics = nn.ModuleDict(self.rouge_metrics)
        self.score_std = MeanMetric()
        self._previous_steps = self._lora_rank = 0
        self._label_means = MeanScores(list(self.rouge_metrics))
        self._label_metric: Metric | None = None
        self._system: Any = None
        self._is_collapsed = self._is_fitting = False

    @property
    def system(self) -> Any:
        """The `System`. The setter registers the system's networks as submodules and loads its stored heads."""
        return self._system

    @system.setter
    def system(self, system: System) -> None:
        system.serialize_settings()  # reject a system that is not serializable before training
        system.load_heads()
        if self._lora_rank:
            system.add_adapters(self._lora_rank)
        for name in self._system.get_networks() if self._system else ():
            delattr(self, name)
        for name, network in system.get_networks().items():
            setattr(self, name, network)
        self._system = system

    def __setattr__(self, name: str, value: Any) -> None:
        system = vars(self).get("_system")
        if system and name in self._modules and value is not system.get_networks().get(name, value):
            raise UserError(f"Cannot replace `{name}`, which belongs to the system. Subclass the system instead.")
        super().__setattr__(name, value)

    @property
    def steps_trained(self) -> int:
        """The number of optimizer steps applied to the weights, which Lightning does not track outside `fit`."""
        return self.global_step if self._is_fitting else self._previous_steps

    @steps_trained.setter
    def steps_trained(self, steps: int) -> None:
        self._previous_steps = steps

    def validate_setup(self, data: Any) -> None:
        """Raise `UserError` if the module cannot run with the DataModule `data`. Called before pools are built."""
        if self.system is None:
            raise UserError(f"{type(self).__name__} has no system. Set `self.system` in its constructor.")
        if not hasattr(data, "proposer"):
            raise UserError(f"{type(self).__name__} requires a sumpick DataModule. Pass it as `datamodule`.")
        if (metric := getattr(data, "label_metric", None)) and not self.supports_metric:
            raise UserError(
                f"{type(self).__name__} learns the reference's terms or sentences, not a ranking of candidates, so it "
                f"cannot use --data.metric {metric.spec}. Remove it, or train SimCLS, MatchSum or CSSS. To only score "
                "the summaries, use `sumpick evaluate --metrics`."
            )
        if column := getattr(getattr(getattr(data, "corpus", None), "fields", None), "query", None):
            self.system.check_query(f"--data.fields.query {column}")
        self.system.validate_for_trainer(data.proposer)
        for component in filter(None, (self.system, data.proposer)):
            registry.get_identifier(component)  # reject a reserved name before training, not at export

    def attach_datamodule(self, data: Any) -> None:
        """Set the system's proposer and language from the DataModule `data`."""
        self.validate_setup(data)
        self.system.proposer, self.system.language = data.proposer, data.language

    def setup(self, stage: str) -> None:
        self.attach_datamodule(data := getattr(self.trainer, "datamodule", None))
        self._label_metric = getattr(data, "label_metric", None)
        self._is_fitting = stage == "fit"

    def teardown(self, stage: str) -> None:
        self._previous_steps, self._is_fitting = self.steps_trained, False

    def log(self, *arguments: Any, batch_size: int | None = None, **options: Any) -> None:
        batch_size = batch_size or self.trainer.datamodule.batch_document_count  # type: ignore[attr-defined]
        super().log(*arguments, batch_size=batch_size, **options)  # type: ignore[misc]

    def get_baselines(self, selection: Selection, example: Example) -> dict[str, str]:
        return dict(example.baselines)

    def monitor(self, scores: Sequence[float]) -> float:
        """Return `val/score`, which selects the best checkpoint, from ROUGE-1, -2 and -Lsum. A metric replaces it."""
        return sum(scores) / len(scores)

    def _get_pool(self, example: Example) -> Pool:
        return example.pool

    def predict_step(self, batch: Batch[Example], batch_index: int) -> dict[str, Any]:
        return self._predict_rows(batch)

    @torch.compiler.disable  # NumPy code cannot be traced
    def _predict_rows(self, batch: Batch[Example]) -> dict[str, Any]:
        """Return the details.jsonl rows of this rank's documents, under the key `rows`."""
        pairs = zip(self.system.pick(list(map(self._get_pool, batch.items))), batch.items, strict=True)
        return {
            "rows": [make_details_row(s, e.references, self.get_baselines(s, e), e.summary_scores) for s, e in pairs]
        }

    @torch.compiler.disable
    def validation_step(self, batch: Batch[Example], batch_index: int) -> dict[str, Any]:
        rows = self._predict_rows(batch)["rows"]
        if self._label_metric:
            add_missing_labels(self._label_metric, rows, [example.pool.document for example in batch.items])
            self._label_means.update([get_labels(row, self._label_metric.signature) for row in rows])
        for name, metric in self.rouge_metrics.items():
            metric.language = self.system.language
            scored = [row for row in rows if name in get_summaries(row) and get_references(row)]
            metric.update([get_summaries(row)[name] for row in scored], [get_references(row) for row in scored])
        scores = [[c["score"] for c in row["candidates"] if c["score"] is not None] for row in rows]
        # Skip pools of two: the top two CSSS scores always tie.
        self.score_std.update(torch.tensor([np.std(pool) for pool in scores if len(pool) > 2], device=self.device))
        if batch_index == 0:
            self._is_collapsed = self.system.is_collapsed([example.pool.document for example in batch.items])
        return {"rows": rows}

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, stage: str) -> None:
        results, score_std = {name: m.compute() for name, m in self.rouge_metrics.items()}, self.score_std.compute()
        label_means = self._label_means.compute() if self._label_metric else {}
        # Tensors created in the inference mode of `validate` could not be updated by a later `fit`.
        with torch.inference_mode(False):
            for metric in (*self.rouge_metrics.values(), self.score_std, self._label_means):
                metric.reset()
        count = label_means["system"][1] if label_means else results["system"]["count"]
        metrics: dict[str, Any] = {}
        for name, scores in results.items():  # a mean is logged only if it covers every document
            prefix = stage if name == "system" else f"{stage}/{name}"
            if scores["count"] == count:
                metrics |= {f"{prefix}/{key}": scores[key] for key in ROUGE_KEYS}
            if self._label_metric and name in label_means and label_means[name][1] == count:
                metrics[f"{prefix}/{self._label_metric.name}"] = label_means[name][0]
        rouge_means = [float(results["system"][key]) for key in ROUGE_KEYS]
        metrics[f"{stage}/score"] = label_means["system"][0] if label_means else self.monitor(rouge_means)
        if score_std.isfinite():
            metrics[f"{stage}/score_spread"] = score_std
        if (self._is_collapsed or score_std < _COLLAPSE_STD) and self.trainer.is_global_zero:
            logger.warning(
                "The model may have collapsed: different texts have nearly identical vectors or scores. Train it with "
                "a lower `learning_rate`."
            )
        self.log_dict(metrics | {"step": float(self.steps_trained)}, sync_dist=True)

"""The `prepare` and `fit` commands."""

import gc
import logging
from typing import Any

from safetensors import SafetensorError, safe_open

from sumpick.datamodules.base import DataSplit
from sumpick.errors import UserError
from sumpick.models.hardware import using_device
from sumpick.storage.checkpoints import archive_stale_outputs, read_checkpoint
from sumpick.storage.files import read_versioned_json, write_json
from sumpick.storage.metrics_log import truncate_metrics
from sumpick.storage.migrations import RUN_FORMAT
from sumpick.storage.run_directory import Run, create_run_metadata
from sumpick.storage.run_fingerprint import check_changes, find_legacy_bundled_keys, get_stored_fingerprint
from sumpick.systems.serialization import load_system
from sumpick.training.checkpoints import CheckpointCallback, has_weight_averaging
from sumpick.training.context import RunContext
from sumpick.training.resume import find_resume_point
from sumpick.training.tracking import ValidationLogger, is_wandb_agent_trial, open_wandb_run
from sumpick.training.trainer import create_trainer

logger = logging.getLogger(__name__)

_BUNDLED_MODEL_CHANGED = (
    "%s was started with the bundled light model of an earlier release (%s). Training resumes with the current one, so "
    "the result differs from that of an uninterrupted run."
)


def _get_fit_splits(context: RunContext) -> list[DataSplit]:
    return ["validation"] if context.config["trainer.limit_train_batches"] == 0 else ["train", "validation"]


def prepare(context: RunContext) -> None:
    context.instantiate_modules()
    context.prepare_data([*_get_fit_splits(context), "test"])
    logger.info("Pools are cached in %s", context.datamodule.cache)


def fit(context: RunContext) -> None:
    """Train or resume, then validate and export the best weights."""
    run, splits = context.run, _get_fit_splits(context)
    if context.config["trainer.fast_dev_run"]:  # as in Lightning, it writes no checkpoints or logs
        context.instantiate_modules()
        context.prepare_data(splits)
        create_trainer(context.objects.trainer, run, [], []).fit(context.model, datamodule=context.datamodule)
        return
    if not any(path.exists() for path in (*run.training_state_paths, run.model)):
        context.metadata.pop("fit", None)  # it failed before its first step, and may need other settings
    stored = get_stored_fingerprint(context.metadata)
    length_changes = check_changes(run, stored, context.config.fingerprint)
    context.instantiate_modules()
    model, datamodule = context.model, context.datamodule
    data_fingerprint = datamodule.compute_data_fingerprint(splits)
    check_changes(run, stored, stored | data_fingerprint)
    is_exported = run.model.exists() and _is_model_valid(run)
    if (start := find_resume_point(context, length_changes, "train" in splits, is_exported)) is None:
        _report_finished_run(context)
        return
    # A checkpoint replaces a light model's initial weights, but not a pruner or a re-ranker's estimator.
    if (keys := find_legacy_bundled_keys(stored)) and (keys != ["model.start"] or "model.estimator" in stored.settings):
        logger.warning(_BUNDLED_MODEL_CHANGED, run.path, ", ".join(keys))
    context.prepare_data(splits)

    if "fit" not in context.metadata:
        document_count = datamodule.get_statistics("train").count if "train" in splits else 0
        context.metadata |= create_run_metadata(context.config["seed_everything"])
        context.metadata |= {"training_documents": document_count, "precision": context.precision}
    context.metadata["fit"] = (context.config.fingerprint | data_fingerprint).to_json()
    checkpoints = CheckpointCallback(run, context.objects.checkpoint, context.config.optimization)
    with checkpoints.defer_signals(), context.open_trainer([ValidationLogger(), checkpoints]) as trainer:
        if trainer.is_global_zero:
            archive_stale_outputs(run, bool(length_changes), start.explicit_path, start.step)
            context.save_config()
            truncate_metrics(run.metrics_csv, start.step, start.step)
        if "train" in splits:
            path = start.explicit_path or (run.last_checkpoint if start.step >= 0 else None)
            trainer.fit(model, datamodule=datamodule, ckpt_path=path, weights_only=True)
        if trainer.should_stop and context.config["trainer.max_time"]:
            logger.info("Training ended after step %d. Increase --trainer.max_time to resume.", checkpoints.step)
        # Weight averaging copies its weights to the module only at the end of training.
        if checkpoints.validated_step < checkpoints.step or has_weight_averaging(trainer):
            trainer.limit_val_batches = trainer.limit_val_batches or 1.0  # the final validation is never skipped
            trainer.validate(model, datamodule=datamodule, verbose=False)
        if trainer.is_global_zero:
            _export_best_weights(context)


def _is_model_valid(run: Run) -> bool:
    """Return whether the exported model loads. Raise `UserError` if it is corrupt and best.ckpt is missing."""
    try:
        for file in run.model.rglob("*.safetensors"):  # includes the pruner's, which is loaded lazily
            with safe_open(file, "numpy"):
                pass
        with using_device("cpu"):
            load_system(run.model)
    except (UserError, SafetensorError) as error:
        if not run.best_checkpoint.exists():
            raise UserError(f"{run.model} is corrupt, and {run.best_checkpoint} is missing: {error}") from error
        logger.warning("%s is corrupt and will be exported again: %s", run.model, error)
        return False
    finally:
        gc.collect()  # a loaded model keeps its file open, which prevents moving the directory on Windows
    return True


def _report_finished_run(context: RunContext) -> None:
    """Log that the run is finished. A W&B agent's trial also logs the stored scores, which its sweep needs."""
    run, objects = context.run, context.objects
    has_agent = is_wandb_agent_trial() and context.config["trainer.logger"] is not False
    if has_agent and create_trainer(objects.trainer, run, [], []).is_global_zero:
        with open_wandb_run(objects.wandb, run, context.metadata["wandb_id"], context.config.to_dict()) as wandb_run:
            scores = read_versioned_json(run.validation, RUN_FORMAT)
            wandb_run.log(_get_best_metrics(scores))
    logger.info("%s has finished training. The model is in %s", run.path, run.model)


def _export_best_weights(context: RunContext) -> None:
    run, best = context.run, read_checkpoint(context.run.best_checkpoint)
    context.model.load_state_dict(best["state_dict"])
    scores = {"step": best["sumpick"]["step"], **best["sumpick"]["scores"]}
    write_json(run.validation, {"format_version": RUN_FORMAT, **scores})
    context.model.export(run.model)
    if context.wandb_run:
        context.wandb_run.summary.update(_get_best_metrics(scores))
        if context.config["wandb.artifact"]:
            context.wandb_run.log_artifact(run.model, name=f"model-{context.metadata['wandb_id']}", type="model")
    logger.info("Exported the best weights to %s", run.model)


def _get_best_metrics(scores: dict[str, Any]) -> dict[str, Any]:
    """Return the best checkpoint's validation scores for the W&B summary, by which a sweep ranks its trials."""
    metrics = {key: value for key, value in scores.items() if key.startswith("val/")}
    return metrics | {"val/best_score": scores["val/score"], "val/best_step": scores["step"]}

"""The `validate`, `test` and `predict` commands."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sumpick import configs
from sumpick.configs.arguments import flatten_settings
from sumpick.datamodules.base import DataSplit
from sumpick.datamodules.leaks import build_used_splits
from sumpick.errors import UserError
from sumpick.evaluation.predictions import PredictionWriter
from sumpick.evaluation.scores import score_run
from sumpick.models.hardware import using_device
from sumpick.storage.checkpoints import read_checkpoint
from sumpick.storage.files import read_versioned_json
from sumpick.storage.migrations import RUN_FORMAT
from sumpick.storage.ownership import ManagedFile
from sumpick.storage.run_directory import open_prediction_writer
from sumpick.storage.run_fingerprint import INITIAL_WEIGHT_KEYS, get_stored_fingerprint, hash_model_setting
from sumpick.systems.proposers import PRUNER_DIRECTORY
from sumpick.systems.serialization import read_model_metadata
from sumpick.training.checkpoints import load_weights
from sumpick.training.context import RunContext
from sumpick.training.tracking import SAMPLE_COUNT, ValidationLogger, get_validation_metrics, log_samples

logger = logging.getLogger(__name__)

_TRAINING_ONLY_PREFIXES = (
    *("seed_everything", "optimizer", "lr_scheduler", "data.batch_size", "data.train_limit"),
    *(f"trainer.{name}" for name in ("max_", "min_", "limit_train", "overfit", "val_check", "check_val", "num_sanity")),
    *(f"trainer.{name}" for name in ("accumulate_grad", "gradient_clip", "precision")),
)
_COMMAND_BY_LIMIT = {
    **dict.fromkeys(("data.validation_limit", "trainer.limit_val_batches"), "validate"),
    **dict.fromkeys(("data.test_limit", "trainer.limit_test_batches"), "test"),
    "trainer.limit_predict_batches": "predict",
}


def validate(context: RunContext) -> dict[str, float] | None:
    _load_model(context, "validation")
    with context.open_trainer([ValidationLogger()]) as trainer:
        trainer.validate(context.model, datamodule=context.datamodule, verbose=False)
        return get_validation_metrics(trainer) if trainer.is_global_zero else None


def test(context: RunContext) -> dict[str, Any] | None:
    """Write the test predictions, then score the written file. Return the metrics on rank 0."""
    run = context.run
    if Path(corpus := context.config["data.corpus"]) in (run.predictions.resolve(), run.details.resolve()):
        raise UserError(f"The test results would replace --data.corpus {corpus}. Copy it to another path first.")
    _load_model(context, "test")
    callback, model, datamodule = PredictionWriter(), context.model, context.datamodule
    with context.open_trainer([callback]) as trainer:
        with callback.write_to(trainer, run.open_result_writer(datamodule.language)):
            trainer.test(model, datamodule=datamodule, verbose=False)
        if not trainer.is_global_zero:
            return None
        if "fit" not in context.metadata:
            context.save_config()
        metadata = {
            "system": model.system.name,
            "trained": model.steps_trained > 0,
            "encoder": context.config.settings.get("model.encoder", ""),
            "training_documents": context.metadata.get("training_documents"),
            "corpus": datamodule.corpus.name,
            "leaks": datamodule.leaks["test"],
            "cut": callback.truncated_count,
        }
        metadata |= {"metric": datamodule.label_metric.to_json()} if datamodule.label_metric else {}
        metrics = score_run(run, datamodule.language, metadata)
        log_samples(trainer, "test", list(itertools.islice(run.read_details(), SAMPLE_COUNT)), model.steps_trained)
        return metrics


def predict(context: RunContext) -> None:
    if not context.config["output"]:
        raise UserError("`predict` requires an output file. Pass it with -o FILE.jsonl.")
    output = ManagedFile(context.config["output"], keep_previous=True)
    if output.path.suffix != ".jsonl":
        raise UserError(f"-o must end in .jsonl, because the output is uncompressed JSON Lines; got {output.path}.")
    if output.path.resolve() in [p.resolve() for p in (*context.run.result_paths, Path(context.config["data.corpus"]))]:
        raise UserError(f"-o {output.path} is the corpus or a result file of `test`. Choose another path.")
    _load_model(context, "predict")
    statistics = context.datamodule.get_statistics("predict")
    if statistics.without_candidates < statistics.count and not context.datamodule.uses_record_candidates:
        logger.warning("The `candidates` field is ignored: this run proposes its candidates. SimCLS can re-rank them.")
    callback = PredictionWriter()
    with context.open_trainer([callback], log=False) as trainer:
        with callback.write_to(trainer, open_prediction_writer(output)):
            trainer.predict(context.model, datamodule=context.datamodule, return_predictions=False)
        if trainer.is_global_zero:
            logger.info("Wrote the summaries to %s", output.path)


def _load_model(context: RunContext, split: DataSplit) -> None:
    """Instantiate the module with the run's weights, and build the pools of `split`."""
    run = context.run
    checkpoint = run.resolve_checkpoint(context.config["ckpt_path"])
    if "fit" in context.metadata:
        if not checkpoint and not run.model.exists():
            raise UserError(f"{run.path} has not finished training. Run `{run.format_command('fit')}` to finish it.")
        saved = context.metadata.get("inherited", {}) | flatten_settings(configs.read_config(run.config))
        context.instantiate_modules(_get_exported_paths(context, saved))
        _reject_unused_settings(context, saved)
        context.datamodule.training_splits = build_used_splits(saved, context.datamodule.cache)
        if run.model.exists():
            system, weight_names = context.model.system, set(context.model.state_dict())
            _load_exported_system(context, saved)
            if checkpoint and set(context.model.state_dict()) != weight_names:
                context.model.system = system  # the checkpoint has a subclass's peft adapters, which export merged
        if not checkpoint:
            context.model.steps_trained = read_versioned_json(run.validation, RUN_FORMAT)["step"]
    else:
        context.instantiate_modules()
        if not checkpoint:
            logger.warning("%s contains no trained model, so the model is used untrained.", run.path)
    if checkpoint:
        load_weights(context.model, read_checkpoint(checkpoint), checkpoint)
    context.prepare_data([split])


def _load_exported_system(context: RunContext, saved: Mapping[str, Any]) -> None:
    """Load the exported system as `Summarizer.load` does, applying each setting that differs from `saved`."""
    system, directory, settings = context.model.system, context.run.model, context.config.settings
    changed = {
        name: value
        for name, value in system.serialize_settings().items()
        if (key := f"model.{name}") in saved and key not in INITIAL_WEIGHT_KEYS and settings.get(key) != saved[key]
    }
    with using_device(context.device):
        context.model.system = system.load(directory, read_model_metadata(directory)["settings"] | changed)


def _get_exported_paths(context: RunContext, saved: Mapping[str, Any]) -> dict[str, str]:
    """Return settings that point to the exported encoder and pruner, so that a run still works after it is moved."""
    run, settings, hashes = context.run, context.config.settings, get_stored_fingerprint(context.metadata).inputs

    def is_unchanged(key: str) -> bool:
        value = settings.get(key)
        return value == saved.get(key) or (bool(hashes.get(key)) and hashes[key] == hash_model_setting(key, value))

    for key in ("model.class_path", *INITIAL_WEIGHT_KEYS, "model.layers"):
        if not is_unchanged(key):
            raise UserError(f"{run.path} was trained with {key} {saved.get(key)}, got {settings.get(key)}. Remove it.")
    if not run.model.exists():
        return {}
    read_model_metadata(run.model)  # raises if the directory is corrupt
    paths = dict.fromkeys(INITIAL_WEIGHT_KEYS, str(run.model.resolve()))
    if (run.model / PRUNER_DIRECTORY).exists() and is_unchanged("data.pruner"):
        paths["data.pruner"] = str(run.model.resolve() / PRUNER_DIRECTORY)
    return paths


def _reject_unused_settings(context: RunContext, saved: Mapping[str, Any]) -> None:
    """Reject an explicit setting that this command does not read.

    A value equal to the `saved` one is accepted, because an experiment passes the same flags to `fit` and `test`.
    """
    config = context.config
    used = {"model.tokens_in_memory", *(f"model.{name}" for name in context.model.system.settings)}
    for key in sorted(config.explicit_keys - used):
        is_other_limit = _COMMAND_BY_LIMIT.get(key, config.command) != config.command
        is_unused = is_other_limit or key.startswith(("model.", *_TRAINING_ONLY_PREFIXES))
        if is_unused and config.settings.get(key) != saved.get(key):
            raise UserError(f"--{key} has no effect on `{config.command}` of a trained run. Remove it.")

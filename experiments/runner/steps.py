"""Execution of the steps whose step.json is missing or stale. Only recipe steps import Lightning."""

from collections.abc import Sequence

from sumpick.configs.arguments import get_flag_settings
from sumpick.datamodules.corpora import Corpus
from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.evaluation.details import make_baseline_row
from sumpick.evaluation.scores import score_run
from sumpick.experiments.runner.methods import resolve_step_metric, run_method, tune_options
from sumpick.experiments.runner.plan import Step
from sumpick.experiments.runner.pools import GENERATOR_KEY, compute_pools_fingerprint, generate_pools, get_pool_paths
from sumpick.experiments.runner.user_methods import compute_method_fingerprint, resolve_user_method
from sumpick.storage.fingerprint import Fingerprint, hash_files, hash_model
from sumpick.storage.run_fingerprint import (
    LENGTH_KEYS,
    compute_settings_fingerprint,
    find_legacy_bundled_keys,
    get_stored_fingerprint,
)
from sumpick.systems.mbr import MBRScorer
from sumpick.systems.registry import get_entry

_METHOD_SETTINGS = (
    *(f"data.{name}" for name in ("corpus", "language", "fields.", "group_near_copies", "fold", "metric")),
    *(f"data.{split}limit" for split in ("", "train_", "validation_", "test_")),
)
"""Prefixes of the config keys that affect a method step."""

_SOURCE_KEY = "the step that it depends on"
# These keys are excluded from a run's fingerprint, but affect a step's results.
_RESULT_KEYS = ("data.corpus", "data.test_limit", "trainer.limit_test_batches", "trainer.callbacks")
# A change in these keys reruns the step instead of raising; `fit` determines how much training remains.
_RERUN_KEYS = (_SOURCE_KEY, "data.pruner", "trainer.callbacks", *LENGTH_KEYS)


def _compute_fingerprint(step: Step) -> Fingerprint:
    if step.kind == "generate":
        return compute_pools_fingerprint(step)
    spec = Fingerprint({"the step": dict(step.spec)})
    if step.kind == "control" and step.source:
        return spec | Fingerprint(inputs={_SOURCE_KEY: _hash_results([step.source])})
    settings = step.settings
    if step.kind == "method":
        settings = {key: value for key, value in settings.items() if key.startswith(_METHOD_SETTINGS)}
        options = step.spec.get("options", {})
        settings["model.encoder"] = options.get("encoder") or options.get("verifier")
        settings |= get_entry(step.spec["method"]).bundled_models
        spec |= compute_method_fingerprint(step.spec)
        if utility := step.spec.get("options", {}).get("utility"):
            spec |= MBRScorer(str(utility)).metric.fingerprint
    else:
        spec = Fingerprint({"the kind of step": step.kind})  # the rest of the spec is included in `settings`
    inputs = {"data.corpus": Corpus(str(settings["data.corpus"])).hash_content()}
    if metric := resolve_step_metric(step):
        spec |= metric.fingerprint
    if step.folds:
        inputs[_SOURCE_KEY] = _hash_results(step.folds)
    return (
        spec
        | compute_settings_fingerprint(settings)
        | Fingerprint({key: settings.get(key) for key in _RESULT_KEYS}, inputs)
    )


def _hash_results(steps: Sequence[Step]) -> str | None:
    files = [file for step in steps for file in (step.run.details, step.run.metrics)]
    return hash_files(files) if all(file.exists() for file in files) else None


def is_step_complete(step: Step) -> bool:
    """Return whether `step` and its dependencies are up to date.

    Raise `UserError` if `step` was previously run with conflicting settings or inputs.
    """
    outputs = get_pool_paths(step).values() if step.kind == "generate" else step.run.result_paths
    if not all(path.exists() for path in outputs) or (stored := step.run.read_step_fingerprint()) is None:
        return False
    changes = _compute_fingerprint(step).describe_changes(stored)
    has_generated_corpus = step.kind == "generate" or "pools" in step.spec
    rerun_keys = [*_RERUN_KEYS, *find_legacy_bundled_keys(stored)]
    if has_generated_corpus:
        rerun_keys += [GENERATOR_KEY, "data.corpus"]
    if step.kind == "method":  # an upgrade may replace its bundled weights
        rerun_keys += get_entry(step.spec["method"]).bundled_models
    if conflicts := [change for key, change in changes.items() if key not in rerun_keys]:
        raise UserError(
            f"{step.run.path} was created with different settings or inputs: {'; '.join(conflicts)}. "
            "Use a different --out, or delete that directory to rerun the step."
        )
    if step.kind == "fit" and not step.run.model.exists():
        return False
    return not changes and all(map(is_step_complete, step.dependencies))


def _has_stale_source(step: Step) -> bool:
    """Return whether the pruner or the generator of `step` has been retrained since `step` was trained."""
    key = GENERATOR_KEY if "pools" in step.spec else "data.pruner"
    stored_hash = get_stored_fingerprint(step.run.read_metadata()).inputs.get(key)
    return bool(step.source and stored_hash and stored_hash != hash_model(step.settings[key]))


def validate_steps(steps: Sequence[Step], pending: Sequence[Step]) -> None:
    """Raise `UserError` on an unknown flag or an unimportable class, before any step runs.

    Without this check, a method step would silently ignore an unknown flag.
    """
    for step in pending:
        resolve_step_metric(step)
        if step.kind == "method":
            resolve_user_method(step.spec)
    recipes = [step for step in pending if step.has_recipe]
    flags = (key for step in pending if step.kind == "method" for key in get_flag_settings(step.arguments))
    recipe_key = next((key for key in flags if not key.startswith((*_METHOD_SETTINGS, "data.cache_dir"))), None)
    if recipe_key and not recipes:
        recipes = [step for step in steps if step.has_recipe][:1]
        if not recipes:
            raise UserError(f"--{recipe_key} has no effect because the experiment has no recipe step. Remove it.")
    for step in recipes:
        from sumpick.training.commands import validate_arguments

        validate_arguments(step.kind, step.arguments)


def resolve_fallback(step: Step) -> Step:
    """Return `step`, or `step.fallback` if `step.source` has finished without the requested baseline or oracle."""
    if not (step.fallback and step.source and step.source.run.metrics.exists()):
        return step
    baselines = step.source.run.read_metrics()["controls"]
    return step if step.spec["control"] in baselines else resolve_fallback(step.fallback)


def run_step(step: Step) -> None:
    """Execute `step` if it is stale.

    Its run directory stays locked from the staleness check until step.json is written.
    """
    if not is_step_complete(step):  # a finished step needs no lock, so concurrent commands can share it
        with step.run.acquire_lock():
            if not is_step_complete(step):  # another process may have executed it since the first check
                execute_step(step)


def execute_step(step: Step) -> None:
    run, record = step.run, step.run.read_metadata()
    if step.kind != "fit" and "fit" in record:
        raise UserError(f"{run.path} contains a trained run. Use a different --out.")
    if step.has_recipe:
        from sumpick.training.commands import run_command

        if _has_stale_source(step):
            run.archive_paths([*run.result_paths, *run.export_paths, *run.training_state_paths])
        commands = ["fit"] if step.kind == "fit" else []
        for command in commands if step.folds else [*commands, "test"]:
            run_command(command, {**step.arguments, "run_dir": str(run.path)})
    if not run.is_managed:
        run.write_metadata(record)
    if step.folds:
        _merge_folds(step)
    elif step.kind == "method":
        run_method(step)
    elif step.kind == "generate":
        generate_pools(step)
    elif step.kind == "control":
        _copy_baseline_results(step)
    run.write_step_fingerprint(_compute_fingerprint(step))


def _merge_folds(step: Step) -> None:
    """Concatenate the held-out results of `step.folds` into the test results of `step`.

    The final model or tuned summary length of `step` is fitted on the full corpus.
    """
    fold_metrics = [fold.run.read_metrics() for fold in step.folds]
    first, leaks = fold_metrics[0], [metrics["leaks"] for metrics in fold_metrics]
    with step.run.open_result_writer(first["language"]) as writer:
        writer.write_rows(row for fold in step.folds for row in fold.run.read_details())
    copied_keys = ("system", "method", "trained", "encoder", "training_documents", "corpus", "metric")
    metadata = {key: first[key] for key in copied_keys if key in first} | {"folds": len(step.folds)}
    metadata["leaks"] = {split: sum(counts.get(split, 0) for counts in leaks) for split in leaks[0]}
    if step.kind == "method":
        metadata["options"] = tune_options(step)
    score_run(step.run, first["language"], metadata)


def _copy_baseline_results(step: Step) -> None:
    assert step.source is not None
    name, metrics = step.spec["control"], step.source.run.read_metrics()
    if name not in metrics["controls"]:
        raise UserError(
            f"{step.source.run.path} has no baseline or oracle {name!r}. "
            f"Set `control` to one of: {', '.join(metrics['controls'])}."
        )
    with step.run.open_result_writer(metrics["language"]) as writer:
        writer.write_rows(make_baseline_row(row, name) for row in step.source.run.read_details())
    metadata = {"system": BASELINE_LABELS[name], "oracle": name.startswith("oracle"), "corpus": metrics["corpus"]}
    metadata |= {"metric": metrics["metric"]} if "metric" in metrics else {}
    score_run(step.run, metrics["language"], metadata | {"leaks": metrics.get("leaks")})

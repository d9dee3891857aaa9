"""Sequential execution of the trials of a grid."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sumpick.configs.arguments import Arguments, collect_arguments, merge_arguments, resolve_settings
from sumpick.errors import UserError
from sumpick.evaluation.scores import score_runs
from sumpick.experiments.sweep.figure import plot_sweep
from sumpick.experiments.sweep.grid import Grid
from sumpick.experiments.sweep.summary import SWEEP_FILE_NAME, format_markdown, get_metric_key, select_best_setting
from sumpick.storage.files import read_versioned_json
from sumpick.storage.locks import lock_directory
from sumpick.storage.migrations import RUN_FORMAT, SWEEP_FORMAT
from sumpick.storage.ownership import ManagedFile
from sumpick.storage.run_directory import Run, read_inherited_data_settings
from sumpick.storage.run_fingerprint import BASE_URL_KEY, ConfigMismatchError
from sumpick.training.commands import run_command, validate_arguments

logger = logging.getLogger(__name__)


def run_sweep(grid: Grid, directory: Path, test: bool = False) -> dict[str, Any]:
    """Run all trials and write sweep.json, sweep.md and sweep.png. With `test`, test every seed of the best setting.

    `fit` skips a finished trial and resumes an interrupted one.
    """
    points = grid.list_trials()
    results_file = ManagedFile(directory / SWEEP_FILE_NAME, keep_previous=True)
    table, plot = ManagedFile(directory / "sweep.md"), ManagedFile(directory / "sweep.png")
    # All trials must use the same documents, so new trials inherit the split settings of existing ones.
    tracking = {f"wandb.{key}": grid.file[key] for key in ("project", "entity") if key in grid.file}
    shared = merge_arguments(read_inherited_data_settings(directory), tracking, collect_arguments(grid.argv))
    for values in points.values():  # reject an unknown flag or an unimportable class before any trial trains
        validate_arguments("fit", merge_arguments(shared, values))
    trials: list[dict[str, Any]] = []
    sweep: dict[str, Any] = {"format_version": SWEEP_FORMAT, "parameters": list(grid.parameters), "trials": trials}
    sweep |= {"metric": grid.file["metric"]} if "metric" in grid.file else {}
    sweep |= {"data_metric": grid.metric_name} if grid.metric_name else {}
    metric_name = f"val/{get_metric_key(sweep)}"
    # Locking each trial is not enough: two sweeps could alternate trials and then compare results of different corpora.
    with lock_directory(directory):
        for number, (name, values) in enumerate(points.items(), start=1):
            logger.info("Trial %d of %d: %s", number, len(points), name)
            result = _run_trial(merge_arguments(shared, values), Run(directory / name))
            if (scores := result.get("validation")) and metric_name not in scores:
                raise UserError(f"`metric.name` is {metric_name}, but trial {name} logged only {', '.join(scores)}.")
            trials.append({"name": name, "values": values, **result})
        if all(trial["status"] == "failed" for trial in trials):
            raise UserError(f"All trials failed. First error: {trials[0]['error']}")
        best, sweep["best"] = select_best_setting(sweep)
        if test:
            # A run does not store the address of its generator's server.
            flags = {key: value for key, value in resolve_settings(shared).items() if key == BASE_URL_KEY}
            sweep["test"] = _test_runs([Run(directory / trial["name"]) for trial in best.trials], flags)
        results_file.write_text(json.dumps(sweep, indent=2, ensure_ascii=False) + "\n")
        table.write_text(format_markdown(sweep))
        with plot.write_atomically() as temporary_path:
            plot_sweep(sweep).savefig(temporary_path, format="png", dpi=130)
    return sweep


def _test_runs(runs: Sequence[Run], flags: Arguments) -> dict[str, Any]:
    """Test `runs`, which differ only in their seed, and return their mean metrics and the metrics of the baseline."""
    for run in runs:
        if not run.metrics.exists():
            run_command("test", {**flags, "run_dir": str(run.path)})
    metrics = runs[0].read_metrics()
    results = score_runs(runs, metrics["language"], metrics.get("metric"))
    baseline = results["baseline"]
    baselines = {baseline: results["controls"][baseline]} if baseline else {}
    results.update((key, metrics[key]) for key in ("system", "metric") if key in metrics)
    return results | {
        "leaks": metrics.get("leaks"),
        "seeds": len(runs),
        "controls": baselines,
    }


def _run_trial(arguments: Arguments, run: Run) -> dict[str, Any]:
    try:
        run_command("fit", {**arguments, "run_dir": str(run.path)})
    except ConfigMismatchError:
        raise  # the run directory belongs to a different sweep
    except Exception as error:
        logger.warning("%s failed: %s", run.path, error)
        return {"status": "failed", "error": str(error)}
    scores = read_versioned_json(run.validation, RUN_FORMAT)
    return {"status": "finished", "validation": {key: scores[key] for key in scores if key.startswith("val/")}}

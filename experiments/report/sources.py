"""Discovery and loading of the runs, sweeps and prediction files passed to `sumpick report`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.experiments.analyses.comparison import Comparison, merge_comparisons
from sumpick.experiments.analyses.reading import read_run
from sumpick.experiments.sweep.summary import SWEEP_FILE_NAME
from sumpick.storage.files import read_versioned_json
from sumpick.storage.migrations import SWEEP_FORMAT
from sumpick.storage.run_directory import Run

logger = logging.getLogger(__name__)

_BASELINE_PREFIXES = ("origin", "first", "lead")
_ORACLES = ("oracle_tie", "oracle_max", "oracle_greedy")


@dataclass(frozen=True)
class Sources:
    """The inputs, in order. `explicit_runs` are the `runs` passed directly rather than found in a parent directory."""

    labels: dict[Path, str]
    runs: list[Path]
    explicit_runs: list[Path]
    files: list[Path]
    sweeps: list[Path]


def find_sources(paths: Sequence[Path]) -> Sources:
    resolved: dict[Path, Path] = {}
    explicit_runs, sweeps = [], []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Pass a run directory, its parent, or a predictions file.")
        children = [path]
        if Run(path).metadata_file.exists():
            explicit_runs.append(path.resolve())
        elif path.is_dir():
            children = sorted(
                (child for child in path.iterdir() if Run(child).metadata_file.exists()), key=_get_sort_key
            )
            if (path / SWEEP_FILE_NAME).exists():
                sweeps.append(path)
            elif not children:
                raise UserError(f"{path} contains no run. Pass a directory used as --run_dir or --out.")
        resolved |= {child.resolve(): child for child in children}
    runs, files = [path for path in resolved if path.is_dir()], [path for path in resolved if not path.is_dir()]
    return Sources(_make_labels(list(resolved)), runs, explicit_runs, files, sweeps)


def _get_sort_key(path: Path) -> tuple[bool, bool, str]:
    run = Run(path)
    oracle = run.metrics.exists() and bool(run.read_metrics().get("oracle"))
    return oracle, not path.name.startswith(_BASELINE_PREFIXES), path.name


def _make_labels(paths: Sequence[Path]) -> dict[Path, str]:
    """Return the shortest unique suffix of each path's components."""
    suffix_counts = Counter(path.parts[-n:] for path in paths for n in range(1, len(path.parts) + 1))
    lengths = {p: next(n for n in range(1, len(p.parts) + 1) if suffix_counts[p.parts[-n:]] == 1) for p in paths}
    return {path: Path(*path.parts[-n:]).as_posix() for path, n in lengths.items()}


def read_sweep(directory: Path) -> dict[str, Any]:
    sweep = read_versioned_json(directory / SWEEP_FILE_NAME, SWEEP_FORMAT)
    if not {"parameters", "trials"} <= sweep.keys():
        raise UserError(f"{directory / SWEEP_FILE_NAME} lists no trials. Run the sweep again to write it.")
    return sweep


def read_test_results(sources: Sources, path: Path) -> Comparison | None:
    """Return the test results of the run directory `path`, or None if it is untested.

    For a run in `sources.explicit_runs`, the results include its baseline and oracles.
    """
    run, label = Run(path), sources.labels[path]
    if not run.metrics.exists() and (path not in sources.explicit_runs or run.metrics_csv.exists()):
        if not any(path.parent == sweep.resolve() for sweep in sources.sweeps):
            logger.warning("%s has no test results. Run `%s` to create them.", label, run.format_command("test"))
        return None
    baselines = [run.read_metrics().get("baseline"), *_ORACLES] if path in sources.explicit_runs else []
    comparison = read_run(run, label, [name for name in baselines if name])
    system, *others = comparison.systems
    if len(sources.labels) > 1:
        # These oracles depend on the run's candidate pools, so their labels name the run.
        per_run = {BASELINE_LABELS[name] for name in ("oracle_tie", "oracle_max")}
        others = [replace(row, label=f"{row.label}, for {label}") if row.label in per_run else row for row in others]
    return comparison.replace_systems([system, *others])


def group_comparisons(comparisons: Sequence[Comparison], baseline: str | None) -> list[Comparison]:
    """Group systems by test set.

    A group lists the baseline, the other systems, the runs' stored baselines whose summaries differ from every
    system's, and the oracles. If `baseline` is None, it defaults to the first system or, for a single run, to that
    run's stored baseline.
    """
    primary = {comparison.systems[0].label for comparison in comparisons}
    labels = list(dict.fromkeys(system.label for comparison in comparisons for system in comparison.systems))
    if baseline is not None and baseline not in labels:
        raise UserError(f"--baseline {baseline!r} matches no system. Choose from: {'; '.join(labels)}.")
    groups = []
    for group in merge_comparisons(comparisons):
        systems = [system for system in group.systems if system.label in primary]
        is_single = len(systems) == 1
        for stored_system in group.systems:
            is_baseline = stored_system.label == baseline and all(system.label != baseline for system in systems)
            if is_baseline or all(stored_system.summaries != system.summaries for system in systems):
                systems.append(stored_system)
        systems.sort(key=lambda row: (row.label != baseline, row.oracle, (row.label in primary) == is_single))
        groups.append(group.replace_systems(systems))
    return groups

"""Timing of the `Implementation`s of a `Case`, with interleaved repeats, each in a process that isolates its memory."""

import contextlib
import importlib.util
import logging
import os
import platform
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.experiments.benchmarks.worker import (
    Measurement,
    TimedFunction,
    Timer,
    read_proc_field,
    set_up_checkout,
    start_worker,
    time_call,
)
from sumpick.runtime.parallel import get_worker_count

logger = logging.getLogger(__name__)

OLD_TRANSFORMERS = "SUMPICK_OLD_TRANSFORMERS"
_SPEED_UP_FORMAT = "{:.2f}x ({:.2f} to {:.2f})"

SetUp = Callable[..., TimedFunction]


@dataclass(frozen=True)
class Implementation:
    """One implementation of a benchmark case.

    `set_up` does the untimed loading and warm-up, and returns the function to time. It is pickled, so it must be a
    module-level function or a `partial` of one. `python_path` is prepended to the subprocess's import path. For
    another checkout of sumpick, `counterpart` is the index of this checkout's corresponding implementation.
    """

    name: str
    set_up: Callable[[], TimedFunction]
    baseline: bool = False
    python_path: str | None = None
    counterpart: int | None = None


@dataclass
class Case:
    """A workload of `count` units that every implementation runs. `precision` selects the peak FLOPS."""

    title: str
    count: int
    unit: str
    implementations: tuple[Implementation, ...] = ()
    precision: str = "auto"
    notes: list[str] = field(default_factory=list)

    def add_sumpick(self, name: str, set_up: SetUp, *arguments: Any) -> None:
        self.implementations += (Implementation(name, partial(set_up, *arguments)),)

    def add_baseline(self, name: str, set_up: SetUp, *arguments: Any, path: str | None = None) -> None:
        self.implementations += (Implementation(name, partial(set_up, *arguments), True, path),)

    def add_checkout(self, directory: Path, benchmark: str, options: dict[str, Any], case_index: int) -> None:
        """Add the sumpick implementations of this case from the checkout in `directory`."""
        if not (directory / "sumpick" / "experiments" / "benchmarks" / f"{benchmark}.py").is_file():
            self.notes.append(f"{directory} was skipped: it has no benchmark {benchmark}.")
            return
        for index, own in enumerate(self.implementations):
            if not own.baseline:
                set_up = partial(set_up_checkout, benchmark, options, case_index, index)
                name = f"{own.name} ({directory.name})"
                self.implementations += (Implementation(name, set_up, False, str(directory), index),)

    def check_installed(self, package: str) -> bool:
        """Return whether `package` is installed, adding an install hint to the notes if it is not."""
        if not (is_installed := importlib.util.find_spec(package) is not None):
            self.notes.append(f"{package} was skipped; install it with `pip install 'sumpick[benchmark]'`.")
        return is_installed


def get_thread_count() -> int:
    """Return the number of threads that each implementation may use."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() and int(value) else get_worker_count()


def find_fastest_mode[Mode](modes: Iterable[Mode], run_trial: Callable[[Mode], object]) -> Mode:
    """Return the mode for which two calls of `run_trial` are fastest in total.

    The second round runs in reverse order, which cancels a linear drift in the machine's speed. It omits the modes that
    took more than twice as long as the fastest. A single mode needs no trial.
    """
    if len(modes := list(dict.fromkeys(modes))) == 1:
        return modes[0]
    first_round = {mode: time_call(partial(run_trial, mode))[0] for mode in modes}
    finalists = [mode for mode in reversed(modes) if first_round[mode] <= 2 * min(first_round.values())]
    return min(finalists, key=lambda mode: first_round[mode] + time_call(partial(run_trial, mode))[0])


def get_old_transformers_path() -> str | None:
    """Return the directory of transformers 4.56.2, the last release with group beam search, or None if it is unset."""
    directory = os.environ.get(OLD_TRANSFORMERS) or None
    if directory and not (Path(directory) / "transformers-4.56.2.dist-info").is_dir():
        raise UserError(f"{OLD_TRANSFORMERS}={directory} does not contain transformers 4.56.2. Correct or unset it.")
    return directory


def _measure_interleaved(implementations: Sequence[Implementation], repeats: int) -> list[list[Measurement]]:
    """Return each implementation's repeats. A round runs every implementation once, and the order alternates."""
    measurements: list[list[Measurement]] = [[] for _ in implementations]
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start_worker(i.name, Timer(i.set_up), i.python_path)) for i in implementations]
        for call_method in workers:  # the imports run concurrently, and must finish before any trial
            call_method("wait_for_imports")
        for implementation, call_method in zip(implementations, workers, strict=True):
            logger.info("Setting up %s ...", implementation.name)
            call_method("prepare")
        for repeat in range(repeats):
            logger.info("Timing repeat %d of %d ...", repeat + 1, repeats)
            for index in sorted(range(len(workers)), reverse=repeat % 2 == 1):
                measurements[index].append(workers[index]("measure"))
    return measurements


def _compute_speed_up(seconds: Sequence[float], other: Sequence[float]) -> tuple[float, float, float]:
    """Return the ratio of the median durations, then its range between the fastest and slowest repeats."""
    return statistics.median(other) / statistics.median(seconds), min(other) / max(seconds), max(other) / min(seconds)


def run_case(case: Case, repeats: int) -> dict[str, Any]:
    """Measure all implementations of `case`. A row's speed-up is relative to the fastest baseline."""
    measurements = _measure_interleaved(case.implementations, repeats)
    runs, durations = [runs[-1] for runs in measurements], [[run.seconds for run in runs] for runs in measurements]
    baselines = [seconds for target, seconds in zip(case.implementations, durations, strict=True) if target.baseline]
    baseline = min(baselines, key=statistics.median, default=[0.0])
    peak = measure_peak_flops(case.precision) if any(run.result.flops for run in runs) else None
    rows: list[dict[str, Any]] = []
    notes, expected = list(case.notes), runs[0].result.outputs
    for target, run, seconds in zip(case.implementations, runs, durations, strict=True):
        median, flops = statistics.median(seconds), run.result.flops
        ratio, *ratio_range = _compute_speed_up(seconds, baseline)
        row = {"name": target.name, "baseline": target.baseline, "seconds": seconds, "memory": run.memory}
        row |= {"gpu": run.gpu, "flops": flops, "way": run.result.mode, "median": median, "rate": case.count / median}
        row |= {"ratio": ratio or None, "ratio_range": ratio_range}
        rows.append(row | {"share": flops / median / peak if flops and peak else None})
        if target.counterpart is not None:
            speed_up = _SPEED_UP_FORMAT.format(*_compute_speed_up(durations[target.counterpart], seconds))
            notes.append(f"This checkout's speed-up over {target.name} is {speed_up}.")
        if len(rows) > 1 and expected and run.result.outputs:
            match_count = sum(a == b for a, b in zip(expected, run.result.outputs, strict=True))
            notes.append(f"{match_count:,} of {len(expected):,} results equal those of {target.name}.")
    metadata = {"title": case.title, "count": case.count, "unit": case.unit, "notes": notes}
    return metadata | {"machine": _describe_machine(), "repeats": repeats, "matrix_rate": peak, "contenders": rows}


def format_markdown(result: dict[str, Any]) -> str:
    lines = [
        f"### {result['title']}",
        "",
        f"| | {result['unit']}/s | Seconds (range) | Speed-up (range) | Peak memory | Share of matrix rate |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for row in result["contenders"]:
        cells = (
            row["name"] + (f", {row['way']}" if row["way"] else "") + (" (baseline)" if row["baseline"] else ""),
            f"{row['rate']:,.0f}" if row["rate"] >= 100 else f"{row['rate']:.3g}",
            f"{row['median']:.2f} ({min(row['seconds']):.2f} to {max(row['seconds']):.2f})",
            _SPEED_UP_FORMAT.format(row["ratio"], *row["ratio_range"]) if row["ratio"] else "",
            f"{row['memory'] / 1e9:.2f} GB" + (f" ({row['gpu']})" if row["gpu"] else ""),
            f"{row['share']:.0%}" if row["share"] else "",
        )
        lines.append(f"| {' | '.join(cells)} |")
    footnotes = [f"{result['count']:,} {result['unit']}, median of {result['repeats']}, on {result['machine']}."]
    if result["matrix_rate"]:
        footnotes.append(f"Measured peak matmul throughput: {result['matrix_rate'] / 1e9:,.0f} GFLOPS.")
    return "\n".join([*lines, "", " ".join([*footnotes, *result["notes"]]), ""])


@cache
def measure_peak_flops(precision: str) -> float:
    """Return this machine's peak FLOPS in a large matmul, measured in a subprocess."""
    with start_worker("matmul", partial(time_matmul, precision)) as call_method:
        return call_method("__call__")


def time_matmul(precision: str, size: int | None = None) -> float:
    import torch

    from sumpick.models.hardware import get_compute_dtype, get_default_device, resolve_precision
    from sumpick.models.linear import use_onednn
    from sumpick.runtime.kernels import Int8Linear

    device = get_default_device()
    size, dtype = size or (8192 if device.type == "cuda" else 2048), get_compute_dtype(precision, device)
    layers: list[Any] = [torch.nn.Linear(size, size, False, device, dtype).requires_grad_(False) for _ in range(2)]
    use_onednn(layers[1])
    x = torch.randn_like(layers[0].weight)
    if resolve_precision(precision, device) == "int8":
        layers = [Int8Linear(layers[0])]
    return 2 * size**3 / min(time_call(partial(layer, x))[0] for layer in layers for _ in range(5))


def _describe_machine() -> str:
    limit = f", OMP_NUM_THREADS={threads}" if (threads := os.environ.get("OMP_NUM_THREADS")) else ""
    return f"{read_proc_field('cpuinfo', 'model name') or platform.machine()} ({os.cpu_count()} cores{limit})"

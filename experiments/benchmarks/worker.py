"""The subprocess that runs one implementation of a benchmark case.

This file is loaded by its path and imports sumpick only inside functions, so that it can time another checkout. Where
it looks up two names, the second is that of release 0.2.0.
"""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

TimedFunction = Callable[[], object]

_BOOTSTRAP = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location(*sys.argv[1:3])
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
module.serve_requests(sys.argv[3])
"""


@dataclass(frozen=True)
class RunResult:
    """Optional result of a timed function.

    `flops` counts matmul operations, `seconds` replaces the measured time, `outputs` are compared with the other
    implementations', and `mode` names the batching mode that was fastest.
    """

    flops: float | None = None
    seconds: float | None = None
    outputs: tuple[object, ...] = ()
    mode: str = ""


@dataclass(frozen=True)
class Measurement:
    """The duration of one repeat, and the peak memory in bytes: GPU memory if a GPU was used, else process memory."""

    seconds: float
    memory: int
    gpu: str | None
    result: RunResult


@dataclass
class Timer:
    """Times the function that `set_up` returns. Call `prepare` once, then `measure` for each repeat."""

    set_up: Callable[[], TimedFunction]

    def wait_for_imports(self) -> None:
        """Do nothing. A subprocess replies only after it has unpickled the timer."""

    def prepare(self) -> None:
        self.function = self.set_up()
        # Reset the peak RSS where Linux allows it, so that model loading does not mask the timed function's usage.
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        if gpu := _select_gpu():
            gpu.empty_cache()  # the implementations share the GPU
            gpu.reset_peak_memory_stats()

    def measure(self) -> Measurement:
        seconds, result = time_call(self.function)
        if gpu := _select_gpu():
            gpu.empty_cache()
        memory, name = (gpu.max_memory_allocated(), gpu.get_device_name()) if gpu else (_get_peak_memory(), None)
        return Measurement(seconds, memory, name, result if isinstance(result, RunResult) else RunResult())


def time_call(function: TimedFunction) -> tuple[float, object]:
    """Return the duration of `function()`, or the `seconds` of its `RunResult` if it sets them, and its result."""

    def read_clock() -> float:
        if gpu := _select_gpu():
            gpu.synchronize()
        return time.perf_counter()

    start, result = read_clock(), function()
    elapsed = read_clock() - start
    return (isinstance(result, RunResult) and result.seconds) or elapsed, result


def set_up_checkout(benchmark: str, options: dict[str, Any], case_index: int, index: int) -> TimedFunction:
    """Set up implementation `index` of a case, as the checkout on the import path defines it."""
    module = importlib.import_module(f"sumpick.experiments.benchmarks.{benchmark}")
    case = list(_get_attribute(module, "make_cases", "cases")(**options))[case_index]
    function = _get_attribute(case, "implementations", "contenders")[index].set_up()

    def run_checkout() -> object:
        result: Any = function()
        return RunResult(*astuple(result)) if hasattr(result, "flops") else result

    return run_checkout


def _get_attribute(owner: object, name: str, earlier_name: str) -> Any:
    return getattr(owner, name if hasattr(owner, name) else earlier_name)


def _select_gpu() -> Any:
    """Set the current CUDA device and return `torch.cuda`, or None if this process does not use a GPU."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return None
    from sumpick.models import hardware

    if (device := _get_attribute(hardware, "get_default_device", "default_device")()).type != "cuda":
        return None
    torch.cuda.set_device(device)
    return torch.cuda


def read_proc_field(file: str, name: str) -> str | None:
    path = Path("/proc") / file
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)


def _get_peak_memory() -> int:
    # On Linux, getrusage inherits the parent's peak.
    if kilobytes := read_proc_field("self/status", "VmHWM"):
        return int(kilobytes.split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@contextlib.contextmanager
def start_worker(name: str, target: object, python_path: str | None = None) -> Iterator[Callable[[str], Any]]:
    """Copy `target` to a subprocess, and yield a function that calls the copy's method with a given name."""
    from sumpick.errors import UserError

    def call_method(method: str) -> Any:
        try:
            os.write(process.stdin.fileno(), f"{method}\n".encode())
            result = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError):
            if process.wait() < 0:
                raise UserError(f"The {name} process was killed, probably out of memory. Reduce --documents.") from None
            raise RuntimeError(f"Timing {name} failed:\n{log_path.read_text(errors='replace')[-4000:]}") from None
        if isinstance(result, UserError):
            raise result
        return result

    # Pass on sys.path, so that the subprocess can import the modules that `target` refers to.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [python_path, *sys.path]))}
    with tempfile.TemporaryDirectory() as directory, (log_path := Path(directory, "log")).open("wb") as log:
        (pickle_path := Path(directory, "target.pickle")).write_bytes(pickle.dumps(target))
        command = [sys.executable, "-P", "-c", _BOOTSTRAP, __name__, __file__, str(pickle_path)]
        process: Any
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment
        ) as process:
            try:
                yield call_method
            except BaseException:
                process.kill()
                raise


def serve_requests(pickle_path: str) -> None:
    """Call the pickled object's method for each line of standard input, and pickle the result to standard output."""
    from sumpick.errors import UserError

    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print to standard output
        target = pickle.loads(Path(pickle_path).read_bytes())
        for line in sys.stdin:
            try:
                result = getattr(target, line.strip())()
            except UserError as error:
                result = error
            replies.write(pickle.dumps(result))
            replies.flush()

"""Selection of the device and the precision, and the inference context."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from sumpick.errors import UserError
from sumpick.precision import get_requested_precision
from sumpick.runtime.context import LOADING_LOCK, bind_variable
from sumpick.runtime.kernels import has_int8, has_native_bf16
from sumpick.runtime.threads import thread_map

logger = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MAX_CONCURRENT_PASSES = 4  # more would contend for the GIL

_attention_lock = threading.RLock()
_device: ContextVar[torch.device | None] = ContextVar("device", default=None)
_inference_precision: ContextVar[str | None] = ContextVar("inference_precision", default=None)


def get_default_device() -> torch.device:
    """Return the device set by `using_device` or SUMPICK_DEVICE, or else a usable GPU, or else the CPU.

    Under torchrun or SLURM the GPU is selected by local rank, since pools are built before Lightning assigns devices.
    """
    if gpus := get_usable_gpus():
        rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
        return torch.device("cuda", gpus[rank % len(gpus)])
    return _get_requested_device() or torch.device("cpu")


def using_device(device: torch.device | str) -> AbstractContextManager[None]:
    """Override SUMPICK_DEVICE with `device` for `get_default_device` and `get_usable_gpus` in this thread or task."""
    return bind_variable(_device, torch.device(device))


@contextmanager
def loading_context() -> Iterator[None]:
    """Hold `LOADING_LOCK` while a model loads, then restore the random state that weight initialization advances."""
    with LOADING_LOCK, torch.random.fork_rng(devices=[]):
        yield


def get_usable_gpus() -> list[int]:
    """Return the indices of the GPUs that this torch build supports, restricted to the requested device if any.

    Unsupported GPUs are skipped with one warning. Raises `UserError` if no requested GPU is usable.
    """
    requested = _get_requested_device()
    if requested is not None and requested.type != "cuda":
        return []
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    indices = [index for index in range(count) if requested is None or requested.index in (None, index)]
    errors = {index: error for index in indices if (error := _get_incompatibility(index))}
    usable = [index for index in indices if index not in errors]
    if requested is not None and not usable:
        cause = " ".join(errors.values()) or f"torch {torch.__version__} detects {count} GPUs, indexed from 0."
        raise UserError(
            f"Device {requested} is unavailable. {cause} Select another device, such as SUMPICK_DEVICE=cpu."
        )
    if errors:
        warn_once(f"{' '.join(errors.values())} Using {'the other GPUs' if usable else 'the CPU'} instead.")
    return usable


def _get_requested_device() -> torch.device | None:
    if device := _device.get():
        return device
    name = os.environ.get("SUMPICK_DEVICE")
    if not name:
        return None
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise UserError(f"SUMPICK_DEVICE must be cpu, cuda or cuda:INDEX, got {name!r}.")
    return torch.device(name)


def _get_incompatibility(index: int) -> str | None:
    # Suppress torch's lengthy warning about an unsupported GPU. `catch_warnings` is not thread-safe.
    with LOADING_LOCK, warnings.catch_warnings(action="ignore"):
        major, minor = torch.cuda.get_device_capability(index)
    architectures = torch.cuda.get_arch_list()
    if torch.version.hip or not architectures or any(_is_compatible(name, major, minor) for name in architectures):
        return None
    return (
        f"GPU {index} ({torch.cuda.get_device_name(index)}) is sm_{major}{minor}, but torch {torch.__version__} has "
        f"kernels only for {', '.join(architectures)}; pytorch.org has builds for other GPUs."
    )


def _is_compatible(architecture: str, major: int, minor: int) -> bool:
    """Return whether code built for `architecture` runs on a GPU with compute capability `major`.`minor`.

    sm_XY runs on X.Y and later minor versions, and PTX (compute_XY) on all later GPUs. The suffix `a` restricts either
    to X.Y, and `f` to major version X.
    """
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
    if match is None:
        return False
    capability = (int(match[2]), int(match[3]))
    if match[4] == "a":
        return capability == (major, minor)
    if match[1] == "compute" and not match[4]:
        return capability <= (major, minor)
    return capability[0] == major and capability[1] <= minor


@cache
def warn_once(message: str) -> None:
    logger.warning(message)


def resolve_precision(precision: str = "auto", device: torch.device | None = None) -> str:
    """Return the inference precision on `device`: fp32, bf16, fp16 or int8.

    `auto` resolves to `using_precision`, then SUMPICK_PRECISION, then the device's fastest floating-point type.
    """
    device = device or get_default_device()
    if precision == "auto":
        precision = get_requested_precision()
    if precision == "int8" and not (device.type == "cpu" and has_int8()):
        warn_once(f"int8 requires a CPU with AVX2; using {_get_native_precision(device)} on {device}.")
        precision = "auto"
    return _get_native_precision(device) if precision == "auto" else precision


def _get_native_precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "bf16" if device.type == "cpu" and has_native_bf16() else "fp32"
    major, _ = torch.cuda.get_device_capability(device)
    if major >= 8:
        return "bf16"
    return "fp16" if major == 7 else "fp32"


def get_metric_precision(device: torch.device) -> str:
    """Return the precision for metrics, whose values must be stable: never int8, and by default fp32 on a CPU."""
    if get_requested_precision() in DTYPES:
        return get_requested_precision()
    return "fp32" if device.type == "cpu" else _get_native_precision(device)


def get_compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the floating-point dtype of matmuls. With int8, it applies to training and to unquantized matmuls."""
    name = resolve_precision(precision, device)
    return DTYPES[_get_native_precision(device) if name == "int8" else name]


def get_default_dtype(device: torch.device) -> torch.dtype:
    return get_compute_dtype("auto", device)


def get_trainer_precision(device: torch.device) -> str:
    """Return Lightning's name for the default dtype. Lightning has no fp16 on a CPU, so that maps to fp32."""
    dtype = get_default_dtype(device)
    if dtype == torch.float16 and device.type != "cpu":
        return "16-mixed"
    return "bf16-mixed" if dtype == torch.bfloat16 else "32-true"


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that runs matmuls in `dtype`, overriding any enclosing autocast."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


@contextmanager
def inference_context(device: torch.device, precision: str = "auto") -> Iterator[None]:
    """Disable gradients and run matmuls in `precision`, so that results do not depend on the training precision."""
    precision = resolve_precision(precision, device)
    dtype = get_compute_dtype(precision, device)
    with bind_variable(_inference_precision, precision), torch.no_grad(), autocast(device, dtype):
        yield


def run_inference[Output: Tensor | tuple[Tensor | None, ...]](
    device: torch.device, compute: Callable[[], Output], precision: str = "auto"
) -> Output:
    """Return `compute()` evaluated in `inference_context`, recomputed in fp32 if it overflows fp16."""
    with inference_context(device, precision):
        output = compute()
    tensors = output if isinstance(output, tuple) else (output,)
    if resolve_precision(precision, device) != "fp16" or all(x is None or x.isfinite().all() for x in tensors):
        return output
    with inference_context(device, "fp32"):
        return compute()


def map_forward_passes[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], device: torch.device
) -> list[Result]:
    """Map `function` over `jobs`, concurrently if inside `inference_context` on a CPU."""
    if (precision := get_inference_precision()) is None or device.type != "cpu":
        return list(map(function, jobs))

    def run_job(job: Job) -> Result:
        with inference_context(device, precision):
            return function(job)

    # An int8 forward pass is single-threaded and rarely holds the GIL.
    return thread_map(run_job, jobs, torch.get_num_threads() if precision == "int8" else _MAX_CONCURRENT_PASSES)


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """Disable cuDNN attention, which torch prefers on an H100 but which builds a plan for every new sequence length."""
    allowed = {
        SDPBackend.FLASH_ATTENTION: torch.backends.cuda.flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: torch.backends.cuda.mem_efficient_sdp_enabled(),
        SDPBackend.MATH: True,
    }
    # The flags are process-wide, so overlapping contexts in two threads would restore each other's values.
    with _attention_lock, sdpa_kernel([backend for backend, enabled in allowed.items() if enabled]):
        yield


def get_inference_precision() -> str | None:
    """Return the precision of the enclosing `inference_context`, or None outside one."""
    return _inference_precision.get()


def is_native_bf16_inference() -> bool:
    """Return whether floating-point matmuls should use the CPU's native bf16 instructions."""
    return get_inference_precision() in ("bf16", "int8") and has_native_bf16()

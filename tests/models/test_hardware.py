"""Device and precision selection, on mock GPUs with the compute capabilities that NVIDIA documents."""

import pytest
import torch

from sumpick.errors import UserError
from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.models import hardware
from sumpick.models.hardware import (
    get_default_device,
    get_default_dtype,
    get_trainer_precision,
    get_usable_gpus,
    using_device,
)

COMPUTE_CAPABILITIES = {
    "P100": (6, 0),
    "V100": (7, 0),
    "T4": (7, 5),
    "A100": (8, 0),
    "L4": (8, 9),
    "H100": (9, 0),
    "B300": (10, 3),
}
PYPI_ARCHITECTURES = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


@pytest.fixture
def mock_gpus(monkeypatch):
    def install_gpus(*names, architectures=PYPI_ARCHITECTURES):
        def get_name(device):
            return names[device if isinstance(device, int) else device.index or 0]

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(names))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
        monkeypatch.setattr(torch.cuda, "get_device_name", get_name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: COMPUTE_CAPABILITIES[get_name(device)])
        monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)

    for variable in ("SUMPICK_DEVICE", "LOCAL_RANK", "SLURM_LOCALID"):
        monkeypatch.delenv(variable, raising=False)
    hardware.warn_once.cache_clear()
    return install_gpus


@pytest.mark.parametrize(
    ("gpu", "architectures", "usable"),
    [
        ("V100", PYPI_ARCHITECTURES, False),
        ("P100", PYPI_ARCHITECTURES, False),
        ("T4", PYPI_ARCHITECTURES, True),
        ("L4", PYPI_ARCHITECTURES, True),
        ("B300", PYPI_ARCHITECTURES, True),
        ("V100", "sm_50 sm_60 sm_70", True),
        ("A100", "sm_86", False),
        ("H100", "sm_80 sm_86", False),
        ("H100", "sm_80 compute_80", True),
        ("H100", "sm_90a", True),
        ("B300", "sm_100a compute_90a", False),
        ("B300", "sm_100f", True),
    ],
)
def test_gpu_is_used_only_if_torch_supports_its_architecture(mock_gpus, gpu, architectures, usable):
    mock_gpus(gpu, architectures=architectures)
    assert str(get_default_device()) == ("cuda:0" if usable else "cpu")


def test_unsupported_gpu_is_skipped_with_one_warning(mock_gpus, monkeypatch):
    mock_gpus("V100", "A100", "H100")
    messages = []
    monkeypatch.setattr(hardware.logger, "warning", messages.append)
    assert get_usable_gpus() == [1, 2] and str(get_default_device()) == "cuda:1"
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert str(get_default_device()) == "cuda:2"
    assert len(messages) == 1 and "0 (V100)" in messages[0] and "sm_70" in messages[0]


@pytest.mark.parametrize(
    ("requested", "device", "gpus"), [("cpu", "cpu", []), ("cuda", "cuda:0", [0, 1]), ("cuda:1", "cuda:1", [1])]
)
def test_environment_variable_selects_device(mock_gpus, monkeypatch, requested, device, gpus):
    mock_gpus("A100", "A100")
    monkeypatch.setenv("SUMPICK_DEVICE", requested)
    assert (str(get_default_device()), get_usable_gpus()) == (device, gpus)
    assert str(Generator(GenerationSettings()).device) == device


@pytest.mark.parametrize(
    ("names", "requested", "message"),
    [
        ([], "cuda", r"cuda .* 0 GPUs"),
        (["A100"], "cuda:1", r"cuda:1 .* 1 GPU"),
        (["V100", "A100"], "cuda:0", "V100"),
        (["A100"], "gpu", "SUMPICK_DEVICE.*'gpu'"),
    ],
)
def test_unavailable_device_is_rejected(mock_gpus, monkeypatch, names, requested, message):
    mock_gpus(*names)
    monkeypatch.setenv("SUMPICK_DEVICE", requested)
    with pytest.raises(UserError, match=message):
        get_default_device()


def test_using_device_overrides_environment_within_context(mock_gpus, monkeypatch):
    mock_gpus("A100", "A100")
    monkeypatch.setenv("SUMPICK_DEVICE", "cuda:1")
    with pytest.raises(KeyError), using_device("cpu"):
        with using_device("cuda"):
            assert get_usable_gpus() == [0, 1]
        assert str(get_default_device()) == "cpu"
        raise KeyError
    assert str(get_default_device()) == "cuda:1"


@pytest.mark.parametrize(
    ("device", "requested", "dtype", "trainer"),
    [
        ("cuda:0", "", torch.float32, "32-true"),
        ("cuda:1", "", torch.float16, "16-mixed"),
        ("cuda:2", "", torch.bfloat16, "bf16-mixed"),
        ("cuda:2", "fp16", torch.float16, "16-mixed"),
        ("cuda:1", "fp32", torch.float32, "32-true"),
        ("cpu", "fp32", torch.float32, "32-true"),
        ("cpu", "bf16", torch.bfloat16, "bf16-mixed"),
        ("cpu", "fp16", torch.float16, "32-true"),
    ],
)
def test_default_dtype_depends_on_compute_capability(mock_gpus, monkeypatch, device, requested, dtype, trainer):
    mock_gpus("P100", "T4", "H100")
    monkeypatch.setenv("SUMPICK_PRECISION", requested)
    assert (get_default_dtype(torch.device(device)), get_trainer_precision(torch.device(device))) == (dtype, trainer)

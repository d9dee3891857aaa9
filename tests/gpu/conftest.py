import gc
import os
import shutil
import sys
from unittest import mock

import pytest
import torch

from sumpick.models.hardware import get_default_device, get_default_dtype

from tests.gpu.inputs import RandomInputs


@pytest.fixture(scope="package")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gpu")
    yield RandomInputs(directory)
    shutil.rmtree(directory)


@pytest.fixture(autouse=True)
def precision(request, pytestconfig):
    """Set SUMPICK_PRECISION to the test's indirect parameter, by default `auto`, and restore the environment after."""
    name = getattr(request, "param", "auto")
    environment = {"SUMPICK_PRECISION": name, "HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    if not pytestconfig.pluginmanager.has_plugin("tests.gpu.plugin"):  # `make test` uses tiny sizes on any machine
        environment["SUMPICK_DEVICE"] = "cpu"
    if sys.platform == "linux":  # all ranks are on this machine, which may have no network
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    with mock.patch.dict(os.environ, environment):
        device = get_default_device()
        if name == "bf16" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
            pytest.skip("bf16 requires compute capability 8.0")
        yield name
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture
def device(precision):
    return get_default_device()


@pytest.fixture
def dtype(device):
    return get_default_dtype(device)

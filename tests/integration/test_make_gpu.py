"""`make gpu` prints one table, whatever its tests do. The tests in tests/gpu themselves are part of this suite."""

import os
import subprocess
import sys

import pytest

from tests.helpers import REPOSITORY_ROOT

SCENARIOS = """
import os, signal, sys, time, types
import pytest

def test_crash():
    os.kill(os.getpid(), signal.SIGKILL)

@pytest.mark.timeout(1, method="thread")
def test_hang():
    time.sleep(600)

def test_cuda_error():
    def synchronize():
        raise RuntimeError("device-side assert")
    cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
    synchronize()

def test_assertion(record_property):
    record_property("error", 0.5)
    assert 0.5 < 0.1

def test_missing_library():
    pytest.importorskip("no_such_library")

def test_success(record_property):
    record_property("ranks", 2)
    assert "torch" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs make and SIGKILL")
def test_failures_crashes_and_hangs_do_not_affect_later_tests(tmp_path):
    (tmp_path / "test_scenarios.py").write_text(SCENARIOS)
    (tmp_path / "test_import_error.py").write_text("import no_such_module")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "MAKE"))}
    command = ["make", "gpu", f"GPU_PYTHON={sys.executable}", f"GPU_TESTS={tmp_path}"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines() if line.startswith("| ")][1:]
    assert result.returncode != 0
    assert {row[0].rpartition("/")[2]: row[1] for row in rows} == {
        "test_import_error.py": "FAILED",
        "crash": "FAILED",
        "hang": "FAILED",
        "cuda_error": "FAILED",
        "assertion": "FAILED",
        "missing_library": "not run",
        "success": "passed",
    }
    measurements = {row[0]: row[2] for row in rows}
    assert "device-side assert" in measurements["cuda_error"]
    assert measurements["assertion"] == "error 0.5; assert 0.5 < 0.1"
    assert "no_such_library" in measurements["missing_library"]
    assert measurements["success"] == "ranks 2"

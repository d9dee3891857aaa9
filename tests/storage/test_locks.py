"""The lock on a run directory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from sumpick import UserError
from sumpick.storage.run_directory import Run

CHILD = """
import sys
from sumpick.storage.run_directory import Run
with Run(sys.argv[1]).acquire_lock():
    print("locked", flush=True)
    sys.stdin.read()
"""


def acquire_and_release(directory):
    with Run(directory).acquire_lock():
        pass


def start_process(directory, environment=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", CHILD, directory], env=environment, text=True, **pipes)


def test_lock_is_reentrant_and_excludes_other_threads_until_released(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        with Run(tmp_path).acquire_lock():
            acquire_and_release(tmp_path / "." / ".." / tmp_path.name)
            with pytest.raises(UserError, match=tmp_path.name):
                executor.submit(acquire_and_release, tmp_path).result()
        executor.submit(acquire_and_release, tmp_path).result()


def test_lock_excludes_unrelated_process(tmp_path):
    environment = dict(os.environ)
    with Run(tmp_path).acquire_lock(), start_process(tmp_path, environment) as process:
        output, errors = process.communicate()
    assert output == "" and "UserError" in errors and str(tmp_path) in errors


def test_child_process_reenters_lock_and_keeps_it_after_parent_releases_it(tmp_path):
    with Run(tmp_path).acquire_lock():
        child = start_process(tmp_path)
        assert child.stdout.readline() == "locked\n"
    with child, pytest.raises(UserError, match=tmp_path.name):
        acquire_and_release(tmp_path)
    acquire_and_release(tmp_path)


def test_lock_creates_no_file_in_unmanaged_directory(tmp_path):
    (tmp_path / "metrics.json").write_text("{}")
    with pytest.raises(UserError, match=r"metrics\.json"):
        acquire_and_release(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["metrics.json"]


def test_fit_rejects_locked_directory(fit, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run" / ".lock"):
        assert str(tmp_path / "run") in fit(status=2).err
    assert not (tmp_path / "run" / "run.json").exists()

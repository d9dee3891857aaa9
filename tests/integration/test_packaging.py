"""The wheel, built from the sdist, contains every source file and works outside the repository."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import make_recipe_arguments

pytestmark = pytest.mark.slow

MAPPED = ("configs", "datamodules", "experiments", "lightning_modules")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("build")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs", "wandb")
    shutil.copytree(REPOSITORY_ROOT, directory / "tree", symlinks=True, ignore=ignored)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", directory / "dist", directory / "tree"]
    subprocess.run(build, check=True, capture_output=True)
    return next((directory / "dist").glob("*.whl"))


def test_wheel_contains_every_source_file(wheel):
    def list_files(top):
        return {
            p.relative_to(REPOSITORY_ROOT).as_posix()
            for p in (REPOSITORY_ROOT / top).rglob("*")
            if p.is_file() and p.suffix != ".pyc"
        }

    expected = {name for name in list_files("sumpick") if name.split("/")[1] not in MAPPED}
    expected |= {f"sumpick/{name}" for top in MAPPED for name in list_files(top)}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected


def test_ddp_fit_runs_from_installed_wheel(wheel, tiny_bert, tmp_path, monkeypatch):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True, capture_output=True)
    monkeypatch.chdir(tmp_path)
    script = "import sumpick.configs as c; print(c.__file__)"
    assert str(site) in wait_for_process(start_process("-c", script, program=[sys.executable], PYTHONPATH=str(site)))
    arguments = make_recipe_arguments("csss", tiny_bert, "sample", tmp_path / "run", "-c", "ddp_cpu")
    wait_for_process(start_process("fit", *arguments, program=[site / "bin" / "sumpick"], PYTHONPATH=str(site)))
    assert (tmp_path / "run" / "model" / "model.safetensors").exists()

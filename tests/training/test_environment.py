"""Commands in unusual environments: an empty home, closed streams, a read-only cache, MPS and foreign classes."""

import errno
import os
import subprocess
import sys
from types import ModuleType

import pytest
import yaml
from pytorch_lightning import Trainer

from sumpick import UserError, configs
from sumpick.datamodules import PrunedPools
from sumpick.lightning_modules import CSSS

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.support import QUIET_TRAINER_ARGUMENTS, SUMPICK


def write_experiment(directory, config):
    """Write an experiment with a method step and a stock recipe step, followed by a CSSS recipe with `config`."""
    recipe = configs.read_config(configs.find_config("csss_cnndm")) | config
    (directory / "custom.yaml").write_text(yaml.safe_dump(recipe))
    sections = [{"recipes": "cnndm", "rows": {"lead-3": "Lead", "csss-lead": "CSSS", "custom": "Custom"}}]
    experiment = {"sections": sections, "steps": {"custom": {"recipe": "custom.yaml"}}}
    (directory / "experiment.yaml").write_text(yaml.safe_dump(experiment, sort_keys=False))
    return directory / "experiment.yaml"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "run", "sweep"])
def test_command_writes_only_to_output_directory_and_cache(tiny_bert, corpus, tmp_path, command):
    home, working_directory = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    working_directory.mkdir()
    (tmp_path / "grid.yaml").write_text("method: grid\nparameters: {model.temperature: {values: [0.1, 0.2]}}")
    recipe = ["-c", "csss_cnndm", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus]
    arguments = {
        "fit": recipe,
        "run": ["quickstart", "--encoder", tiny_bert, "--limit", "4"],
        "sweep": [tmp_path / "grid.yaml", *recipe],
    }[command]
    prefixes = ("WANDB_", "XDG_", "HF_", "MPL", "SUMPICK_CACHE", "LOCAL_RANK")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    environment |= {"HOME": str(home), "PYTHONPATH": str(REPOSITORY_ROOT), "WANDB_ERROR_REPORTING": "false"}
    subprocess.run([*SUMPICK, command, *arguments], cwd=working_directory, env=environment, check=True)
    cache = home / ".cache" / "sumpick"
    assert [path for path in home.rglob("*") if path != cache.parent and not path.is_relative_to(cache)] == []
    assert list(working_directory.iterdir()) == [working_directory / "runs"]
    assert list(working_directory.rglob("offline-run-*")) and list(cache.glob("pools-*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_closed_stdout_is_reported_and_closed_stderr_is_ignored(tmp_path):
    (tmp_path / "text.txt").write_text("The first sentence is here. The second one follows it.")

    def summarize_with_redirection(redirection):
        command = [*SUMPICK, "summarize", tmp_path / "text.txt", "--method", "lead", "--sentences", "1"]
        return subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *command], capture_output=True, text=True)

    result = summarize_with_redirection(">&-")
    assert result.returncode == 2 and "standard output" in result.stderr and result.stderr.count("\n") == 1
    result = summarize_with_redirection("2>&-")
    assert (result.returncode, result.stdout.strip()) == (0, "The first sentence is here.")


def test_read_only_cache_is_reported_before_any_work_unless_complete(cli, fit, tiny_bert, tmp_path, monkeypatch):
    def raise_read_only(**_):  # permissions do not restrict root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    fit("--data.cache_dir", tmp_path / "complete", name="first")
    monkeypatch.setattr("sumpick.storage.cache.tempfile.TemporaryFile", raise_read_only)
    fit("--data.cache_dir", tmp_path / "complete", name="second")
    monkeypatch.setenv("SUMPICK_CACHE", str(tmp_path / "cache"))
    experiment = ["run", "quickstart", "--encoder", tiny_bert, "--out", tmp_path / "out"]
    for error in (fit(status=2).err, cli(*experiment, status=2).err):
        assert str(tmp_path / "cache") in error and "SUMPICK_CACHE" in error
    assert not (tmp_path / "run").exists() and not list(tmp_path.glob("out/*/run.json"))


@pytest.mark.parametrize("module_name", ["absent", "invalid"])
@pytest.mark.parametrize("group", ["model", "data", "callbacks"])
def test_unimportable_class_is_reported_before_any_step(cli, package, tiny_bert, corpus, tmp_path, group, module_name):
    package(invalid="undefined_name")
    spec = {"class_path": f"{module_name}.Custom"}
    experiment = write_experiment(tmp_path, {"trainer": {group: [spec]}} if group == "callbacks" else {group: spec})
    error = cli("run", experiment, "--encoder", tiny_bert, "--corpus", corpus, "--out", tmp_path / "out", status=2).err
    assert f"{module_name}.Custom" in error and not list(tmp_path.glob("out/*/run.json"))


def test_mps_is_rejected_before_pools_are_built(fit, tiny_bert, corpus, tmp_path, monkeypatch):
    assert "--trainer.accelerator cpu" in fit("--trainer.accelerator=mps", status=2).err
    for package in ("pytorch_lightning", "lightning_fabric"):
        monkeypatch.setattr(f"{package}.accelerators.MPSAccelerator.is_available", staticmethod(lambda: True))
    trainer = Trainer(**QUIET_TRAINER_ARGUMENTS | {"accelerator": "auto"})
    with pytest.raises(UserError, match='accelerator="cpu"'):
        trainer.fit(CSSS(encoder=tiny_bert), PrunedPools(corpus=corpus, cache_dir=str(tmp_path / "cache")))
    assert not (tmp_path / "cache").exists()


def test_lightning_package_error_names_pytorch_lightning(fit, tiny_bert, tmp_path, monkeypatch):
    (tmp_path / "stop.yaml").write_text("trainer: {callbacks: [{class_path: lightning.pytorch.callbacks.Timer}]}")
    for flags in (["--trainer.callbacks=lightning.pytorch.callbacks.Timer"], ["-c", tmp_path / "stop.yaml"]):
        assert "`pytorch_lightning`" in fit(*flags, status=2).err
    # `lightning` is not a dependency. Its Trainer passes a module of another type to this function, and then raises.
    module = ModuleType("lightning.pytorch.utilities.compile")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    model = CSSS(encoder=tiny_bert)
    with pytest.raises(UserError, match=r"CSSS.*`pytorch_lightning`"):
        module._check_mixed_imports(model)

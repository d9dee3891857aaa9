"""Migrations that the stored files in test_stored_*.py do not exercise."""

import json

import pytest

from sumpick import UserError
from sumpick.storage.fingerprint import Fingerprint
from sumpick.storage.migrations import USER_CALLBACKS_KEY, migrate_run_metadata
from sumpick.storage.ownership import ManagedFile
from sumpick.storage.run_directory import Run

from tests.helpers.support import write_jsonl

LEGACY_FILES = {
    "report.html": "\n<!doctype html>\n<p>Scores</p>\n<footer>Made by sumpick 0.1.0</footer>",
    "paper.md": "ROUGE. Measured on 1,000 test documents of news.\n\n| System | R-1 |\n|---|---|\n",
    "paper.tex": "\\begin{table}\n\\caption{Measured on 20 test documents of news.}\n\\end{table}\n",
    "sweep.json": '{"format_version": 1,\n"parameters": [],\n"trials": []}',
}


@pytest.mark.parametrize("name", LEGACY_FILES)
def test_legacy_output_is_backed_up_and_replaced(tmp_path, name):
    (path := tmp_path / name).write_text(LEGACY_FILES[name])
    ManagedFile(path).write_text("new")
    assert path.read_text() == "new"
    assert path.with_stem(f"{path.stem}.earlier-1").read_text() == LEGACY_FILES[name]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("report.html", "<!doctype html>\n<p>Notes</p>"),
        ("paper.md", LEGACY_FILES["paper.md"] + "\nNotes\n"),
        ("paper.tex", "\\section{Results}\n" + LEGACY_FILES["paper.tex"]),
        ("sweep.json", '{"format_version": 1, "trials": []}'),
        ("sweep.md", "Validation scores, averaged over seeds, in a directory without sweep.json"),
    ],
)
def test_similar_user_file_is_not_a_legacy_output(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=name):
        ManagedFile(tmp_path / name)


@pytest.mark.parametrize(("stored_hash", "is_changed"), [("0123456789ab", False), ("source-0123456789ab", True)])
def test_step_ignores_bytecode_hash_but_not_source_hash(tmp_path, stored_hash, is_changed):
    run, key = Run(tmp_path), "the code of ablation.Ablation"
    run.write_step_fingerprint(Fingerprint(inputs={key: stored_hash}))
    current = Fingerprint(inputs={key: "source-ba9876543210"})
    assert bool(current.describe_changes(run.read_step_fingerprint())) == is_changed


@pytest.mark.parametrize(
    ("settings", "is_changed"),
    [
        ({"data.fields.markup": "html"}, False),
        ({"data.fields.markup": None}, True),
        ({"data.fields.markup": "text"}, True),
        ({"data.fields.markup": "html", "data.fields.encoding": None}, True),
    ],
)
def test_run_ignores_only_split_hashes_of_earlier_markup_parsers(settings, is_changed):
    split, references = "the train split", "the train split's `references`"
    fit = Fingerprint(settings, {split: "0123", references: "4567"}).to_json()
    stored = Fingerprint(**migrate_run_metadata({"format_version": 2, "fit": fit})["fit"])
    changes = Fingerprint(settings, {split: "89ab", references: "cdef"}).describe_changes(stored)
    assert (split in changes) == is_changed and references in changes


MODULE = """
from pytorch_lightning import Callback
from sumpick.lightning_modules import CSSS

class Ablation(CSSS):
    pass

class Monitor(Callback):
    pass
"""


@pytest.mark.slow
def test_run_with_bytecode_hashes_resumes(fit, package, tmp_path):
    package(ablation=MODULE)
    flags = ["--model", "ablation.Ablation", "--trainer.callbacks=ablation.Monitor"]
    fit(*flags)
    path = tmp_path / "run" / "run.json"
    metadata = json.loads(path.read_text())
    metadata["fit"]["inputs"]["the code of ablation.Ablation"] = "0123456789ab"
    del metadata["fit"]["inputs"][USER_CALLBACKS_KEY]
    metadata["fit"]["settings"][USER_CALLBACKS_KEY][0]["code"] = "0123456789ab"
    path.write_text(json.dumps(metadata))
    assert USER_CALLBACKS_KEY in fit(*flags[:2], "--trainer.callbacks=[]", status=2).err
    fit(*flags, "--trainer.max_epochs=2")
    assert json.loads(path.read_text())["fit"]["inputs"]["the code of ablation.Ablation"].startswith("source-")


@pytest.mark.slow
def test_single_file_is_not_split_again_for_a_run_with_outdated_parsed_text(cli, tmp_path):
    rows = [{"document": f"<p>Bridge {i} shut.</p><p>It has {i} cracks.</p>", "summary": "It shut."} for i in range(60)]
    file, run = write_jsonl(tmp_path / "all.jsonl", rows), tmp_path / "run"
    flags = ["--data.corpus", file, "--data.fields.markup=html", "--trainer.max_epochs=1", "--run_dir", run]
    cli("fit", "-c", "coverage_light", *flags)
    metadata = json.loads((run / "run.json").read_text())
    del metadata["fit"]["settings"]["data.fields.encoding"]
    (run / "run.json").write_text(json.dumps(metadata))
    assert "--data.corpus" in cli("test", "--run_dir", run, status=2).err
    assert "--data.corpus" in cli("fit", "--run_dir", run, "--trainer.max_epochs=2", status=2).err
    cli("predict", "--run_dir", run, "-o", tmp_path / "out.jsonl")

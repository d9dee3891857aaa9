"""User-defined systems, losses and proposers."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from pytorch_lightning import Trainer

from sumpick import Summarizer, UserError
from sumpick.datamodules import GeneratedPools, PoolData, PrunedPools
from sumpick.lightning_modules import BertSum, MatchSum, SimCLS
from sumpick.models.scorers import DisjointScorer
from sumpick.systems import NamedProposer
from sumpick.systems.simcls import SimCLSSystem
from sumpick.types import Candidate, Pool

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import QUIET_TRAINER_ARGUMENTS, TITLED_BLOCK, read_jsonl, read_summaries

pytestmark = pytest.mark.slow

PAGE = (REPOSITORY_ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
FILES = dict(TITLED_BLOCK.findall(PAGE))


def test_documented_system_matches_across_test_summarize_and_hub(cli, hub, tiny_bert, corpus, tmp_path, monkeypatch):
    assert len(FILES["passages.py"].splitlines()) < 60
    source, site, run = tmp_path / "source", tmp_path / "site", tmp_path / "run"
    source.mkdir()
    for name, text in FILES.items():
        (source / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)
    monkeypatch.chdir(tmp_path)
    flags = ["-c", source / "judge.yaml", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus]
    flags += ["--run_dir", run, "--trainer.logger=false", "--model.learning_rate=0.01"]
    commands = f"""
from sumpick import Summarizer
from sumpick.cli.main import main
main(["fit", *{list(map(str, flags))}])
main(["test", "--run_dir", "run"])
Summarizer.load("run").push_to_hub("lab/judge")
"""
    installed = {"PYTHONPATH": f"{site}:{REPOSITORY_ROOT}"}
    wait_for_process(start_process("-c", commands, program=[sys.executable], **installed))
    expected = read_summaries(run / "predictions.jsonl")
    assert max(summary.count("\n") for summary in expected) == 2
    assert "passages" in hub.files["lab/judge"]["README.md"].decode()
    for model in (run / "model", "lab/judge"):
        output = wait_for_process(
            start_process("summarize", corpus / "test.jsonl", "--model", model, "--json", **installed)
        )
        assert read_summaries("\n".join(re.findall(r'\{"id".*', output))) == expected

    # The module is importable but has no entry point, so loading the model directory must not import it.
    Path("passages.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "passages", raising=False)  # test_docs.py may have imported it
    monkeypatch.setitem(NamedProposer.classes, "Judge", {})
    output = cli("summarize", corpus / "test.jsonl", "--model", run, status=2).err
    assert "'Judge'" in output and "passages" in output and not Path("imported").exists()


CUSTOM_IO_SOURCE = """
import numpy as np
from sumpick.lightning_modules import MatchSum
from sumpick.systems.simcls import MatchSumSystem

class Signed(MatchSumSystem):
    sign = 1

    def score(self, pools):
        return [self.sign * scores for scores in super().score(pools)]

    def save(self, directory):
        (directory / "sign").write_text("-1")
        return super().save(directory)

    @classmethod
    def load(cls, directory, settings):
        system = super().load(directory, settings)
        system.sign = int((directory / "sign").read_text())
        return system

class Module(MatchSum):
    system_class = Signed
"""


def test_test_command_calls_custom_load(cli, fit, package, corpus, tmp_path):
    package(custom_io=CUSTOM_IO_SOURCE)
    fit("--model", "custom_io.Module", system="matchsum")
    cli("test", "--run_dir", tmp_path / "run")
    loaded = cli("summarize", corpus / "test.jsonl", "--model", tmp_path / "run", "--json").out
    assert read_summaries(loaded) == read_summaries(tmp_path / "run" / "predictions.jsonl")


def test_subclass_overrides_the_csss_loss(fit, package, tmp_path):
    source = "from sumpick.lightning_modules import CSSS\nclass Flat(CSSS):\n    def loss(self, vectors):\n"
    package(flat=source + "        return 0 * vectors.sum() + 7")
    fit("--model", "flat.Flat", "--trainer.logger=true")
    assert ",7.0," in (tmp_path / "run" / "logs" / "metrics.csv").read_text()


def test_experiment_runs_a_custom_recipe_with_the_small_overlay(cli, package, tiny_bert, corpus, tmp_path):
    package(mine="from sumpick.lightning_modules import BertSum\nclass Mine(BertSum):\n    pass")
    (tmp_path / "mine.yaml").write_text("model: {class_path: mine.Mine}\ndata: {class_path: Sentences}")
    table = {"sections": [{"recipes": "cnndm", "rows": {"lead-3": "Lead", "mine": "Mine"}}]}
    table["steps"] = {"mine": {"recipe": "mine.yaml", "small": True}}
    (tmp_path / "table.yaml").write_text(yaml.safe_dump(table))
    command = ["run", tmp_path / "table.yaml", "--corpus", corpus, "--encoder", tiny_bert, "--limit", 3]
    command += ["--out", tmp_path / "out", "--trainer.logger=false"]
    assert "| Mine" in cli(*command).out
    assert yaml.safe_load((tmp_path / "out/mine_cnndm/config.yaml").read_text())["model"]["init_args"]["window"] == 256
    package(mine="from sumpick.lightning_modules import BertSum\nclass Mine(BertSum):\n    term_weight = 1")
    assert "the code of mine.Mine" in cli(*command, status=2).err


class Brief(SimCLSSystem):
    def __init__(self, penalty: float = 0.0, **kwargs):
        super().__init__(**kwargs)
        self.penalty, self.scale = penalty, torch.nn.Parameter(torch.ones(1))

    def score(self, pools):
        lengths = (np.array([len(c.text) for c in pool.candidates]) for pool in pools)
        return [self.scale.item() * s - self.penalty * n for s, n in zip(super().score(pools), lengths, strict=True)]


class BriefModule(SimCLS):
    system_class = Brief

    def __init__(self, penalty: float = 0.0, **kwargs):
        super().__init__(**kwargs)

    def loss(self, rows):
        return super().loss(rows) + self.scale.sum()


class Clauses(NamedProposer):
    """Proposes sentence prefixes, of which only the odd-numbered ones are eligible."""

    def __call__(self, documents):
        return [
            Pool(d, tuple(Candidate(s[:40], (i,), eligible=i % 2 == 1) for i, s in enumerate(d.sentences)))
            for d in documents
        ]


class ClausePools(PoolData):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.proposer = Clauses()


@pytest.mark.parametrize(("module_class", "pools"), [(BriefModule, GeneratedPools), (MatchSum, ClausePools)])
def test_classes_without_entry_points_round_trip(tiny_bert, corpus, tmp_path, module_class, pools):
    settings = {"penalty": 1.0} if module_class is BriefModule else {}
    module, data = module_class(encoder=tiny_bert, learning_rate=0.01, **settings), pools(corpus=corpus)
    trainer, records = Trainer(**QUIET_TRAINER_ARGUMENTS), read_jsonl(corpus / "test.jsonl")
    trainer.fit(module, data)
    tested = [row["summary"] for batch in trainer.predict(module, data) for row in batch["rows"]]
    loaded = Summarizer.load(module.export(tmp_path / "model"))
    assert [s.summary for s in loaded([r["document"] for r in records], [r["candidates"] for r in records])] == tested
    if module_class is BriefModule:
        assert list(map(len, tested)) == [min(map(len, record["candidates"])) for record in records]
        assert loaded.system.scale.item() == module.scale.item() != 1


def test_unserializable_customizations_are_rejected(tiny_bert, corpus):
    module = SimCLS(encoder=tiny_bert)
    with pytest.raises(UserError, match=r"SimCLSSystem\.scorer"):
        module.system.scorer = DisjointScorer(module.encoder)
    with pytest.raises(UserError, match="`encoder`"):
        module.encoder = torch.nn.Identity()
    module.features = list
    with pytest.raises(UserError, match="`features`"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, PrunedPools(corpus=corpus))
    module.system = type("Selecting", (SimCLSSystem,), {"select": list})(tiny_bert)
    with pytest.raises(UserError, match=r"Selecting\.select"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, PrunedPools(corpus=corpus))
    module.system = type("Mine", (SimCLSSystem,), {"name": "csss"})(tiny_bert)
    with pytest.raises(UserError, match="`name` 'csss'"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, PrunedPools(corpus=corpus))
    with pytest.raises(UserError, match=r"Brief.*JSON"):
        BriefModule(encoder=tiny_bert, penalty=len)
    with pytest.raises(UserError, match=r"bertsum.*Sentences"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(BertSum(encoder=tiny_bert), PrunedPools(corpus=corpus))

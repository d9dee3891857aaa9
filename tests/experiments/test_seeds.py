"""Tests of means, standard deviations and confidence intervals over training seeds."""

import json
import shutil
import subprocess
from statistics import fmean, stdev

import numpy as np
import pytest

from sumpick.evaluation.scores import compute_deltas
from sumpick.metrics import significance


def test_confidence_interval_covers_seed_and_document_variance(monkeypatch):
    monkeypatch.setattr(significance, "RESAMPLES", 200)
    monkeypatch.setattr(significance, "PERMUTATIONS", 1000)
    rng, trials = np.random.default_rng(0), 400
    for seed_spread, document_spread in ((1, 1), (0.02, 5)):
        scores = rng.normal(0, seed_spread, (3, 1, trials)) + rng.normal(0, document_spread, (1, 100, trials))
        low, high = significance.bootstrap_seeds(scores)[0].T
        assert 0.9 < np.mean((low < 0) & (high > 0)) < 0.99


def test_difference_from_one_outlier_seed_is_not_significant():
    baseline = np.random.default_rng(0).normal(40, 5, (200, 3))
    outlier, consistent = (baseline + np.array(gains)[:, None, None] for gains in ([3, 0, 0], [1.1, 1, 0.9]))
    assert (
        compute_deltas(outlier, baseline)["p_values"]["rouge1"]
        > 0.2
        > 0.01
        > compute_deltas(consistent, baseline)["p_values"]["rouge1"]
    )


@pytest.mark.slow
def test_table_reports_mean_and_deviation_over_seeds(cli, tiny_bert, tmp_path):
    flags = ["--corpus", "sample", "--limit", 6, "--encoder", tiny_bert, "--trainer.logger", "false", "--out", tmp_path]
    experiment = tmp_path / "mine.yaml"
    experiment.write_text("sections: [{recipes: cnndm, rows: {lead-3: Lead, bertsum: Mine, oracle-greedy: Best}}]")
    command = ["run", experiment, *flags, "--model.learning_rate", 0.05, "--seeds", 1, 2, 3, "--metrics", "repetition"]
    table = cli(*command).out
    scores = [json.loads(file.read_text())["rouge1"] for file in tmp_path.glob("seed-?/bertsum_cnndm/metrics.json")]
    cell = f"{fmean(scores):.2f} ± {stdev(scores):.2f}"
    assert len(set(scores)) > 1 and cell in table and "Repeated %" in table and "seeds 1, 2, 3" in table
    assert "±" not in next(line for line in table.splitlines() if line.startswith("| Lead"))
    assert f"<b>{cell}</b>" in (tmp_path / "report.html").read_text()
    assert cell.replace("±", r"$\pm$") in (tmp_path / "mine.tex").read_text()
    rerun = cli(*command)
    assert rerun.out == table and "Training" not in rerun.err
    if shutil.which("pdflatex"):
        (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{mine}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("flags", ["--seeds 1 1", "--seeds 1 2 --seed_everything 3"])
def test_run_rejects_duplicate_or_conflicting_seeds(cli, flags):
    assert "--seeds" in cli("run", "quickstart", "--plan", *flags.split(), status=2).err


@pytest.mark.slow
def test_sweep_tests_only_the_best_setting(cli, tiny_bert, corpus, tmp_path):
    grid, out = tmp_path / "grid.yaml", tmp_path / "sweep"
    grid.write_text("{method: grid, parameters: {data.m: {values: [4, 5]}, seed_everything: {values: [1, 2]}}}")
    flags = ["-c", "csss_cnndm", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus]
    printed = cli("sweep", grid, *flags, "--trainer.logger", "false", "--out", out, "--test").out
    sweep, tested = json.loads((out / "sweep.json").read_text()), sorted(out.glob("*/metrics.json"))
    assert [file.parent.name for file in tested] == [f"m-{sweep['best']['values']['data.m']}_seed-{n}" for n in (1, 2)]
    assert sweep["test"]["rouge1"] == pytest.approx(
        fmean(json.loads(f.read_text())["rouge1"] for f in tested), abs=1e-3
    )
    assert f"{sweep['test']['rouge1']:.2f} ±" in printed == (out / "sweep.md").read_text()

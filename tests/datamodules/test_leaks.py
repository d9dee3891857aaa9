"""Duplicates across splits are counted in the results, and automatic splits contain none."""

import json
import random
import re

import pytest
from pytorch_lightning import Trainer

from sumpick.datamodules import PrunedPools
from sumpick.datamodules.corpora import Corpus
from sumpick.lightning_modules import CSSS

from tests.helpers.support import QUIET_TRAINER_ARGUMENTS, make_near_duplicates, read_jsonl, write_corpus


def has_leak_count(text, count, split):
    return re.search(rf"\b{count} in (both |the )?{split}\b", text) is not None


@pytest.fixture
def leaky_corpus(corpus, tmp_path):
    """A corpus with six test documents, four of which are leaked.

    Two are duplicates and one is a near-duplicate of training documents, and one is a copy of a validation document.
    """
    train, validation, test = (read_jsonl(corpus / f"{name}.jsonl") for name in ("train", "validation", "test"))
    near_duplicate = train[2] | {"document": "(Agency) - " + train[2]["document"]}
    return write_corpus(
        tmp_path / "leaky", train, [*validation, train[3]], [*train[:2], near_duplicate, validation[0], *test[:2]]
    )


def test_fit_test_and_report_count_leaks(cli, fit, leaky_corpus, corpus, tmp_path):
    run = tmp_path / "run"
    assert has_leak_count(fit("--data.corpus", leaky_corpus).err, 1, "train")
    result = cli("test", "--run_dir", run)
    assert json.loads((run / "metrics.json").read_text())["leaks"] == {"train": 3, "validation": 1}
    cli("report", run, "-o", tmp_path / "report.html")
    for text in (result.err, result.out, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert has_leak_count(text, 3, "train") and has_leak_count(text, 1, "validation")

    # A different test corpus is compared with the run's training corpus, not with its own training split.
    other = write_corpus(tmp_path / "other", read_jsonl(corpus / "test.jsonl"), test=read_jsonl(corpus / "train.jsonl"))
    assert has_leak_count(cli("test", "--run_dir", run, "--data.corpus", other).out, 13, "train")
    assert not has_leak_count(cli("test", "--run_dir", run, "--data.corpus", corpus).out, r"\d+", "train")


def test_experiment_tables_count_leaks(cli, leaky_corpus, tmp_path):
    (tmp_path / "mine.yaml").write_text("sections: [{recipes: cnndm, rows: {lead-3: Lead}}]")
    markdown = cli("run", tmp_path / "mine.yaml", "--corpus", leaky_corpus, "--out", tmp_path / "out").out
    assert has_leak_count(markdown, 3, "train")
    assert has_leak_count((tmp_path / "out" / "mine.tex").read_text(encoding="utf-8"), 3, "train")


def test_standalone_trainer_warns_about_leaks(tiny_bert, leaky_corpus, caplog):
    Trainer(**QUIET_TRAINER_ARGUMENTS).test(CSSS(encoder=tiny_bert), PrunedPools(corpus=leaky_corpus), verbose=False)
    assert has_leak_count(caplog.text, 3, "train")


def test_automatic_split_groups_near_duplicates_in_any_order():
    def assign_splits(records, **options):
        corpus = Corpus(records, **options)
        return {record.id: split for split in ("train", "validation", "test") for record in corpus.read_split(split)}

    records = make_near_duplicates(60)
    grouped, originals = assign_splits(records), assign_splits(records[::2])
    assert all(grouped[id] == grouped[f"{id}-again"] == split for id, split in originals.items())
    assert assign_splits(random.Random(0).sample(records, len(records))) == grouped
    ungrouped = assign_splits(records, group_near_copies=False)
    assert any(ungrouped[id] != ungrouped[f"{id}-again"] for id in originals)

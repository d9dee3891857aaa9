"""Tests of `sumpick run compare`: length tuning, cross-validation and the recommendation."""

import json
import random

import pytest

from sumpick import UserError
from sumpick.datamodules.corpora import Corpus
from sumpick.evaluation.details import make_baseline_row
from sumpick.text.sentences import make_document

from tests.helpers.support import (
    make_near_duplicates,
    parse_jsonl,
    parse_printed_command,
    read_jsonl,
    write_corpus,
    write_jsonl,
)
from tests.helpers.tiny_encoders import read_sample

METHODS_EXPERIMENT = """
decide: true
sections: [{recipes: cnndm, rows: {lead: "Lead{length}", textrank: "TextRank{length}", short: Short}}]
steps: {lead: {method: lead, tune: true}, textrank: {method: textrank, tune: true}, short: {method: lexrank}}
"""


def make_lead_records(split, sentences):
    texts = [Corpus("sample").read_split(name) for name in split]
    documents = [record.to_document() for records in texts for record in records]
    return [{"id": d.id, "story": d.text, "summary": d.join(range(sentences))} for d in documents]


@pytest.mark.parametrize("count", [10, 17, 60])
def test_folds_partition_documents_and_group_near_duplicates(count):
    records = make_near_duplicates(count)
    random.Random(count).shuffle(records)
    test_ids = []
    for fold in range(1, 6):
        splits = {
            name: {r.id for r in Corpus(records, fold=fold).read_split(name)}
            for name in ("train", "validation", "test")
        }
        assert sum(map(len, splits.values())) == len(set().union(*splits.values())) == len(records)
        assert all(id.removesuffix("-again") in ids for ids in splits.values() for id in ids)
        test_ids += splits["test"]
    assert sorted(test_ids) == sorted(record["id"] for record in records)
    unsplit = Corpus(records, fold=0)
    assert len([*unsplit.read_split("train"), *unsplit.read_split("validation")]) == len(records)
    with pytest.raises(UserError, match="fold"):
        Corpus("sample", fold=1)


def test_length_is_tuned_on_validation_split_only(cli, tmp_path):
    (tmp_path / "methods.yaml").write_text(METHODS_EXPERIMENT)
    corpus = write_corpus(
        tmp_path / "corpus",
        make_lead_records(["train"], 4),
        make_lead_records(["validation"], 4),
        make_lead_records(["test"], 1),
    )
    flags = ["--corpus", corpus, "--data.fields.document", "story", "--out", tmp_path / "out"]
    output = cli("run", tmp_path / "methods.yaml", *flags).out
    assert "| Lead (4)" in output and "cross-validated" not in output


def test_small_corpus_is_cross_validated_and_recommended_command_runs(cli, tmp_path):
    (tmp_path / "methods.yaml").write_text(METHODS_EXPERIMENT)
    records = make_lead_records(["train"], 2)
    file = write_jsonl(tmp_path / "my corpus.jsonl", records)
    command = [
        "run",
        tmp_path / "methods.yaml",
        "--corpus",
        file,
        "--data.fields.document=story",
        "--out",
        tmp_path / "out",
    ]
    output = cli(*command).out
    assert "Measured on 40 test documents" in output and "cross-validated in 5 folds" in output
    last_line = output.splitlines()[-1]
    assert last_line.startswith("Winner: Lead (2), by ") and "which is clear" in last_line
    summarized = cli(*parse_printed_command(last_line, "sumpick summarize")[1:], file, "--json").out
    assert [row["summary"] for row in parse_jsonl(summarized)] == [record["summary"] for record in records]
    rerun = cli(*command)
    assert rerun.out == output and rerun.err.count(": done") == 18


def test_identical_systems_do_not_differ_significantly(cli, tmp_path):
    rows = "sections: [{recipes: cnndm, rows: {lead-3: One, same: Other}}]\nsteps: {same: {method: lead}}"
    (tmp_path / "tie.yaml").write_text(f"decide: true\n{rows}")
    assert "too close to call" in cli("run", tmp_path / "tie.yaml", "--corpus", "sample", "--out", tmp_path / "out").out


@pytest.mark.slow
@pytest.mark.parametrize("with_encoder", [False, True])
def test_compare_trains_per_fold_and_includes_rerankers(cli, tiny_bert, tmp_path, with_encoder):
    # All candidates except the first match the reference.
    records = [
        {
            "document": r["document"],
            "summary": r["summary"],
            "candidates": ["Nothing.", r["summary"], r["summary"] + " So."],
        }
        for r in read_sample("train")[:20]
    ]
    file, out = write_jsonl(tmp_path / "candidates.jsonl", records), tmp_path / "out"
    flags = ["--encoder", tiny_bert] if with_encoder else ["--trainer.max_epochs=1"]
    output = cli("run", "compare", "--corpus", file, "--out", out, "--trainer.logger=false", *flags).out
    assert "| First candidate" in output and ("| SimCLS" in output) == with_encoder
    last_line = output.splitlines()[-1]
    assert last_line.startswith(("Winner: Consensus", "Winner: SimCLS"))
    assert cli(*parse_printed_command(last_line, "sumpick summarize")[1:], file).out.startswith(records[0]["summary"])

    held_out = [row for fold in range(1, 6) for row in read_jsonl(out / "folds" / f"coverage-{fold}" / "details.jsonl")]
    assert read_jsonl(out / "coverage" / "details.jsonl") == held_out and len(held_out) == 20
    assert json.loads((out / "coverage" / "metrics.json").read_text())["leaks"] == {"train": 0, "validation": 0}
    assert (out / "coverage" / "model" / "tokenizer.json").exists() == with_encoder
    cli("summarize", file, "--model", out / "coverage" / "model")


def test_baseline_spans_cover_sentences_with_masked_text():
    document = make_document("Ann: We {vocalsound} shut the old bridge today.\nBob: The repairs will take ten weeks.")
    row = {"id": "", "document": document.text, "sentences": document.spans, "reference": "", "spans": [[0, 1]]}
    assert make_baseline_row(row | {"controls": {"lead": document.join([0])}}, "lead")["spans"] == [document.spans[0]]

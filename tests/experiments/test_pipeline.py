"""The experiment that trains a generator, generates pools and trains a scorer."""

import shutil

import pytest

from sumpick.datamodules.corpora import Corpus
from sumpick.datamodules.leaks import UsedSplits
from sumpick.datamodules.partition import read_training_fraction, read_unseen_records
from sumpick.lightning_modules import TrainedGenerator
from sumpick.metrics.rouge import rouge

from tests.experiments.test_experiments import parse_tables
from tests.helpers.support import make_near_duplicates, read_jsonl, read_summaries, write_corpus
from tests.helpers.tiny_generators import make_random_text, save_tiny_generator


def make_splits(directory, records):
    return UsedSplits(Corpus(write_corpus(directory, records)), {"train": None}, directory / "cache")


def test_partition_separates_near_duplicates_and_ignores_record_order(tmp_path):
    records = make_near_duplicates(12)
    splits = make_splits(tmp_path / "forward", records)
    seen = {record.id for record in read_training_fraction(splits, 0.25)}
    reversed_splits = make_splits(tmp_path / "reversed", records[::-1])
    assert len(seen) == 6 and seen == {record.id for record in read_training_fraction(reversed_splits, 0.25)}
    seen_articles = {name.removesuffix("-again") for name in seen}
    expected = [record["id"] for record in records if record["id"].removesuffix("-again") not in seen_articles]
    assert [record.id for record in read_unseen_records(splits, 0.25)] == expected
    assert 0 < len(expected) < len(records) - len(seen)


@pytest.mark.slow
def test_pipeline_scores_pools_of_unseen_documents(cli, tiny_bert, tmp_path, executed_steps, monkeypatch):
    # Markup, custom columns and supplied candidates: the pools must replace the last, and keep the documents equal.
    texts = [(f"# News\n\n{make_random_text(i, 30)}", make_random_text(100 + i, 12)) for i in range(16)]
    records = [{"id": str(i), "body": body, "gist": gist, "candidates": ["x"]} for i, (body, gist) in enumerate(texts)]
    corpus, out = write_corpus(tmp_path / "news", records[:8], records[8:11], records[11:]), tmp_path / "out"
    generator = save_tiny_generator(tmp_path / "generator")
    command = ["run", "simcls-pipeline", "--corpus", corpus, "--encoder", tiny_bert, "--out", out]
    command += ["--data.fields.document=body", "--data.fields.summary=gist", "--data.fields.markup=markdown"]
    command += ["--set", "generator", f"model.generator={generator}", "--set", "pools", "candidates=3"]
    command += ["--trainer.logger=false", "--set", "generator", "trainer.max_epochs=1"]
    trained_ids, compute_features = set(), TrainedGenerator.features

    def record_features(module, examples):
        trained_ids.update(example.pool.document.id for example in examples)
        return compute_features(module, examples)

    monkeypatch.setattr(TrainedGenerator, "features", record_features)
    markdown = cli(*command).out
    (_, scores), (caption, _), (_, statistics) = parse_tables(markdown)
    assert len(scores) == 6 and "Margins are over Origin" in caption
    counts = {label: [row[split] for split in ("Train", "Validation", "Test")] for label, row in statistics.items()}
    assert counts == {"Corpus": ["8", "3", "5"], "Stage I": ["4", "3", "5"], "SimCLS": ["4", "3", "5"]}

    pools = out / "pools" / "news_pools"
    assert len(trained_ids) == 4
    assert {row["id"] for row in read_jsonl(pools / "train.jsonl")} == {r["id"] for r in records[:8]} - trained_ids
    test_pools = read_jsonl(pools / "test.jsonl")
    origins = [row["origin"] for row in test_pools]
    origin_rouge = rouge(origins, [row["summary"] for row in test_pools])[:, 0].mean()
    assert scores["Origin (stage I, beam search)"]["R-1"].rstrip("†‡") == f"{origin_rouge:.2f}" != "0.00"
    for step in ("mbr", "rerank-shipped", "simcls"):
        summaries = read_summaries(out / step / "predictions.jsonl")
        assert all(text in row["candidates"] for text, row in zip(summaries, test_pools, strict=True))
    assert {len(row["candidates"]) for row in test_pools} == {3}
    # The exported scorer generates with the trained generator.
    documents = write_corpus(tmp_path / "new", [{"document": row["document"]} for row in test_pools]) / "test.jsonl"
    summarized = cli("summarize", documents, "--model", out / "simcls" / "model", "--json").out
    assert read_summaries(summarized) == read_summaries(out / "simcls" / "predictions.jsonl")

    executed_steps.clear()
    assert cli(*command).out == markdown and not executed_steps
    shutil.rmtree(out / "generator")
    cli(*command, "--set", "generator", "model.learning_rate=0.05", "--only", "simcls")
    assert executed_steps == ["generator", "pools", "simcls"]
    assert read_jsonl(pools / "test.jsonl") != test_pools and (out / "simcls" / "earlier" / "1" / "model").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--set generator data.train_fraction=1", "data.train_fraction"),
        ("--weights generator runs/other", "--weights"),
        ("--set pools beams=2", "`beams`"),
        ("--set pools candidates=0", "`candidates`"),
        ("--set pools candidates=many", "many"),
    ],
)
def test_pipeline_rejects_seen_documents_and_invalid_options(cli, flags, expected):
    assert expected in cli("run", "simcls-pipeline", "--plan", *flags.split(), status=2).err


def test_statistics_table_counts_documents_and_words(cli, tmp_path):
    records = [{"document": f"Day {n} was dry. " * n, "summary": "Dry, again."} for n in range(1, 7)]
    corpus = write_corpus(tmp_path / "corpus", records[:3], records[3:5], records[5:])
    (_, rows), *_ = parse_tables(cli("run", "simcls-table5", "--corpus", corpus, "--out", tmp_path / "out").out)
    assert list(rows["CNN/DailyMail"].values())[1:] == ["3", "2", "1", "14.0", "2.0"]

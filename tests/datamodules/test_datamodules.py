import json
import re

import numpy as np
import pytest
from filelock import FileLock

from sumpick.datamodules import GeneratedPools, PrunedPools, Sentences
from sumpick.datamodules.store import unpack_examples
from sumpick.generation.settings import GenerationSettings
from sumpick.metrics.rouge import rouge
from sumpick.records.generated import generate_file

from tests.helpers.support import make_recipe_arguments, read_jsonl, read_summaries, write_corpus, write_jsonl
from tests.helpers.tiny_generators import save_tiny_generator


def read_examples(data, split):
    pools = data.load_pools(split)
    return [example for i in range(pools.num_record_batches) for example in unpack_examples(pools.get_batch(i))]


@pytest.mark.parametrize("datamodule_class", [PrunedPools, GeneratedPools, Sentences])
def test_cached_examples_equal_built_examples(corpus, tmp_path, datamodule_class):
    data = datamodule_class(corpus=str(corpus), cache_dir=str(tmp_path))
    built = data.labeller("test")(list(data.read_split("test")))
    for stored, expected in zip(read_examples(data, "test"), built, strict=True):
        assert stored.pool.candidates == expected.pool.candidates
        assert stored.pool.document.sentences == expected.pool.document.sentences
        assert (stored.reference, stored.oracle, stored.baselines) == (
            expected.reference,
            expected.oracle,
            expected.baselines,
        )
        texts = [candidate.text for candidate in stored.pool.candidates]
        np.testing.assert_array_equal(stored.rouge, rouge(texts, [stored.reference] * len(texts)))


def test_cache_file_is_independent_of_worker_count(corpus, tmp_path):
    records = read_jsonl(corpus / "test.jsonl")
    large_corpus = write_corpus(tmp_path / "many", [records[i % 35] | {"id": i} for i in range(420)])
    for workers in (1, 2):
        PrunedPools(corpus=str(large_corpus), cache_dir=str(tmp_path / str(workers)), workers=workers).load_pools(
            "train"
        )
    sequential, parallel = (next((tmp_path / name).glob("*.arrow")).read_bytes() for name in "12")
    assert sequential == parallel


def test_pool_cache_is_keyed_by_content_and_pool_settings(cli, tiny_bert, tiny_roberta, corpus, tmp_path):
    records = read_jsonl(corpus / "train.jsonl")
    directory = write_corpus(tmp_path / "data", records[:7], records[7:10], records[10:])

    def count_builds(*flags):
        arguments = make_recipe_arguments(
            "csss", tiny_bert, directory, tmp_path / "run", "--data.cache_dir", tmp_path / "cache", *flags
        )
        return cli("prepare", *arguments).err.count("Building")

    assert count_builds() == 3
    assert count_builds("--model.temperature=0.1", "--data.batch_size=2", "--model.encoder", tiny_roberta) == 0
    assert len(list((tmp_path / "cache").glob("features-*.arrow"))) == 2
    flags = ("--data.m=6", "--data.k=[2]", "--data.language=de", "--data.limit=5")
    assert [count_builds(flag) for flag in flags] == [3, 3, 3, 1]
    write_jsonl(directory / "test.jsonl", [*records[10:-1], records[-1] | {"summary": "Another."}])
    assert count_builds() == 1


def test_duplicates_across_splits_are_reported(cli, tiny_bert, corpus, tmp_path):
    directory = write_corpus(tmp_path / "data", read_jsonl(corpus / "train.jsonl"))
    error = cli("prepare", *make_recipe_arguments("csss", tiny_bert, directory, tmp_path / "run")).err
    assert re.search(r"\b13 [\w ]*train[\w ]*test", error)


@pytest.mark.parametrize(("name", "architecture", "count"), [("cnndm", "bart", 16), ("xsum", "pegasus", 4)])
def test_simcls_generates_missing_candidates(cli, tiny_bert, corpus, tmp_path, name, architecture, count):
    save_tiny_generator(tmp_path / "generator", architecture)
    records = [{key: r[key] for key in ("id", "document", "summary")} for r in read_jsonl(corpus / "train.jsonl")]
    records[1]["candidates"] = ["One of my own.", "Another of my own."]
    directory, run = write_corpus(tmp_path / "data", records[:3], records[3:5], records[5:8]), tmp_path / "run"
    flags = ["-c", f"simcls_{name}", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", directory]
    flags += ["--data.generation.generator", tmp_path / "generator", "--run_dir", run, "--trainer.logger=false"]
    cli("prepare", *flags)
    assert "Building" not in cli("fit", *flags).err + cli("test", "--run_dir", run).err
    assert [len(row["candidates"]) for row in read_jsonl(run / "details.jsonl")] == [count] * 3
    assert json.loads((run / "metrics.json").read_text())["baseline"] == "origin"
    from_raw_text = cli("summarize", directory / "test.jsonl", "--model", run / "model", "--json").out
    assert read_summaries(from_raw_text) == read_summaries(run / "predictions.jsonl")


def test_shards_give_same_pools_and_locked_shard_is_deferred(corpus, tmp_path, monkeypatch):
    settings = GenerationSettings(str(save_tiny_generator(tmp_path / "generator")), candidates=2)
    records = [{key: r[key] for key in ("id", "document", "summary")} for r in read_jsonl(corpus / "train.jsonl")]
    directory, order = str(write_corpus(tmp_path / "data", records[:7])), []

    def generate_shard(records, output, *arguments, shard, **options):
        order.append(shard[0])
        if order == [1]:  # simulate another process that locks shard 2 and releases it later
            locks.append(FileLock(str(output).replace("1-of-3.jsonl", "2-of-3.taken")).acquire().lock)
        elif order == [1, 3]:
            locks[0].release()
        generate_file(records, output, *arguments, shard=shard, **options)

    unsharded, locks = (
        read_examples(GeneratedPools(settings, corpus=directory, cache_dir=str(tmp_path / "a")), "train"),
        [],
    )
    monkeypatch.setattr("sumpick.datamodules.generated.generate_file", generate_shard)
    sharded = read_examples(
        GeneratedPools(settings, shards=3, corpus=directory, cache_dir=str(tmp_path / "b")), "train"
    )
    assert [example.pool for example in sharded] == [example.pool for example in unsharded] and order == [1, 3, 2]

"""End-to-end tests of every trainable system, from `fit` to `summarize --model`."""

import json
import random
import shutil

import pytest
import torch
import yaml
from transformers import AutoModel, AutoTokenizer

from sumpick import Summarizer
from sumpick.cli.main import main
from sumpick.metrics.rouge import rouge

from tests.helpers.support import (
    load_checkpoint,
    make_recipe_arguments,
    parse_jsonl,
    read_jsonl,
    read_logged_metric,
    write_corpus,
    write_jsonl,
)

BASELINES = {
    "bertsum": {"lead", "oracle_greedy"},
    "coverage": {"lead", "oracle_greedy"},
    "csss": {"lead", "random", "random_pair", "oracle_tie", "oracle_min", "oracle_max"},
    "matchsum": {"lead", "pruner", "random", "oracle_min", "oracle_max"},
    "simcls": {"origin", "first", "random", "consensus", "rerank", "oracle_min", "oracle_max"},
}
parametrize_systems = pytest.mark.parametrize("system", BASELINES)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_bert, tiny_roberta, corpus):
    directory = tmp_path_factory.mktemp("runs")
    for system in BASELINES:
        flags = {"matchsum": ["--data.pruner", directory / "bertsum" / "model"], "bertsum": ["--model.window", 64]}
        encoder = tiny_roberta if system in ("simcls", "coverage") else tiny_bert
        main(
            [
                "fit",
                *make_recipe_arguments(
                    system, encoder, corpus, directory / system, "--data.batch_size=5", *flags.get(system, [])
                ),
            ]
        )
        main(["test", "--run_dir", str(directory / system)])
    return directory


@parametrize_systems
def test_test_command_writes_predictions_and_metrics(runs, corpus, system):
    run, records = runs / system, read_jsonl(corpus / "test.jsonl")
    predictions, metrics = read_jsonl(run / "predictions.jsonl"), json.loads((run / "metrics.json").read_text())
    assert [row["id"] for row in predictions] == [record["id"] for record in records]
    scores = rouge([row["summary"] for row in predictions], [record["summary"] for record in records]).mean(0)
    assert [metrics[key] for key in ("rouge1", "rouge2", "rougeLsum")] == pytest.approx(scores, abs=1e-4)
    assert (metrics["count"], metrics["trained"], set(metrics["controls"])) == (35, True, BASELINES[system])
    assert yaml.safe_load((run / "config.yaml").read_text())["data"]["init_args"]["batch_size"] == 5
    assert "torch" in json.loads((run / "run.json").read_text())["versions"]
    for row, record in zip(predictions, records, strict=True):
        if system == "simcls":
            assert row["summary"] in record["candidates"] and "spans" not in row
        else:
            assert row["summary"] == "\n".join(record["document"][start:end] for start, end in row["spans"])


@parametrize_systems
def test_relocated_model_reproduces_test_predictions(cli, runs, corpus, tmp_path, system):
    model, expected = (
        shutil.copytree(runs / system / "model", tmp_path / "moved"),
        read_jsonl(runs / system / "predictions.jsonl"),
    )
    assert str(runs) not in "".join(path.read_text() for path in model.rglob("*.json"))
    printed = parse_jsonl(cli("summarize", corpus / "test.jsonl", "--model", model, "--json").out)
    assert [{key: row[key] for key in expected[0]} for row in printed] == expected
    records = read_jsonl(corpus / "test.jsonl")
    selections = Summarizer.load(model)([r["document"] for r in records], [r["candidates"] for r in records])
    assert [selection.summary for selection in selections] == [row["summary"] for row in expected]
    inputs = AutoTokenizer.from_pretrained(model)("the bridge", return_tensors="pt")
    assert AutoModel.from_pretrained(model)(**inputs).last_hidden_state.shape[-1] == 16


@parametrize_systems
def test_predictions_are_invariant_to_references_and_candidate_order(cli, runs, corpus, tmp_path, system):
    run, records = shutil.copytree(runs / system, tmp_path / "run"), read_jsonl(corpus / "test.jsonl")
    expected, generator = read_jsonl(run / "predictions.jsonl"), random.Random(0)
    for record, other in zip(records, reversed(read_jsonl(corpus / "test.jsonl")), strict=True):
        record["summary"] = other["summary"]
        generator.shuffle(record["candidates"])
    cli("test", "--run_dir", run, "--data.corpus", write_corpus(tmp_path / "scrambled", records))
    assert read_jsonl(run / "predictions.jsonl") == expected

    unlabeled = write_jsonl(tmp_path / "bare.jsonl", [{k: v for k, v in r.items() if k != "summary"} for r in records])
    cli("predict", "--run_dir", run, "--data.corpus", unlabeled, "-o", tmp_path / "new.jsonl")
    assert read_jsonl(tmp_path / "new.jsonl") == expected


@parametrize_systems
def test_training_reduces_the_loss(cli, tiny_bert, corpus, tmp_path, system):
    rate = 0.002 if system in ("bertsum", "coverage") else 0.01
    flags = ["--data.limit=4", "--trainer.max_epochs=20", f"--model.learning_rate={rate}", "--trainer.logger=true"]
    cli(
        "fit",
        *make_recipe_arguments(system, tiny_bert, corpus, tmp_path, *flags, "--trainer.check_val_every_n_epoch=10"),
    )
    steps, losses = zip(*read_logged_metric(tmp_path, "train/loss"), strict=True)
    assert steps == tuple(range(1, 21)) and losses[-1] < 0.85 * losses[0]
    validations = dict(read_logged_metric(tmp_path, "val/score"))
    assert list(validations) == [10, 20]
    assert load_checkpoint(tmp_path, "best")["sumpick"]["step"] == max(validations, key=validations.get)
    assert json.loads(cli("validate", "--run_dir", tmp_path).out)["val/score"] == pytest.approx(
        max(validations.values())
    )


@pytest.mark.parametrize("system", ["bertsum", "coverage", "csss", "matchsum"])
def test_batch_with_short_blank_and_repetitive_documents(cli, runs, tmp_path, system):
    lines = [f"Report {i} says that the town council met on day {i}." for i in range(30)]
    texts = [*(" ".join(lines[:count]) for count in (1, 2, 4, 30)), " ", " ".join([lines[0]] * 3 + lines[1:3])]
    file = write_jsonl(tmp_path / "in.jsonl", [{"id": f"d{i}", "document": text} for i, text in enumerate(texts)])
    for flags, counts in (([], None), (["--sentences", 3], [1, 2, 3, 3, 0, 3])):
        result = cli("summarize", file, "--model", runs / system / "model", "--json", *flags)
        summaries = [row["summary"].splitlines() for row in parse_jsonl(result.out)]
        assert [bool(summary) for summary in summaries] == [True] * 4 + [False, True]
        assert all(len(set(summary)) == len(summary) for summary in summaries)
        assert counts in (None, [len(summary) for summary in summaries])
        assert result.err.count("d4") == 1


def test_extractor_selects_beyond_the_first_window(runs):
    summarizer = Summarizer.load(runs / "bertsum" / "model", sentences=1)
    lines = [f"The town had rain on day {i}." for i in range(200)]
    lines[179] = "Police closed the school bridge."
    # Align the output layer with the hidden state of that sentence, which is about 30 windows into the document.
    head, captured = summarizer.system.extractor.heads["sentence"], []
    with head.register_forward_hook(lambda _, __, output: captured.append(output[1])):
        assert summarizer([lines])[0].summary != lines[179]
    head.output.weight.data = captured[0][179][None] / 16
    assert summarizer([lines])[0].summary == lines[179]


def test_punctuation_only_document_yields_an_empty_summary(runs):
    assert Summarizer.load(runs / "coverage" / "model")("... !").summary == ""


def test_hugging_face_encoder_loads_as_a_simcls_scorer(cli, tiny_roberta, corpus):
    record, model, tokenizer = (
        read_jsonl(corpus / "test.jsonl")[1],
        AutoModel.from_pretrained(tiny_roberta),
        AutoTokenizer.from_pretrained(tiny_roberta),
    )
    texts = [" ".join(text.lower().split()) for text in (record["document"], *record["candidates"])]
    vectors = model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).last_hidden_state[:, 0]
    selection = Summarizer.load(tiny_roberta)(record["document"], record["candidates"])
    assert selection.scores == pytest.approx(torch.cosine_similarity(vectors[:1], vectors[1:]).tolist(), abs=1e-5)
    assert "35 of 35 documents were truncated" in cli("summarize", corpus / "test.jsonl", "--model", tiny_roberta).err


@pytest.mark.parametrize(
    ("system", "flags", "message"),
    [
        ("simcls", ["--sentences", 2], "`sentences` (2)"),
        ("csss", ["--words", 30], "`words` (30)"),
        ("csss", ["--encoder", "x"], "--encoder (x)"),
    ],
)
def test_unsupported_model_options_are_rejected(cli, runs, corpus, system, flags, message):
    assert message in cli("summarize", corpus / "test.jsonl", "--model", runs / system / "model", *flags, status=2).err


def test_newer_model_format_is_rejected(cli, runs, corpus, tmp_path):
    model = shutil.copytree(runs / "csss" / "model", tmp_path / "model")
    (model / "sumpick.json").write_text(json.dumps({"format_version": 99}))
    assert "99" in cli("summarize", corpus / "test.jsonl", "--model", model, status=2).err

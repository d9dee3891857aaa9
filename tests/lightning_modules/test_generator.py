"""`fit -c generator`: the losses, the exported generator, resuming and DDP."""

import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from sumpick.evaluation.examples import make_example
from sumpick.lightning_modules import TrainedGenerator
from sumpick.lightning_modules.generator import compute_decoding_limits, find_longest_repeat
from sumpick.text.sentences import make_document
from sumpick.types import Candidate, Pool

from tests.helpers.judged import METRIC_MODULE
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import (
    assert_same_gradient,
    has_same_weights,
    read_jsonl,
    read_logged_metric,
    read_summaries,
    write_corpus,
    write_jsonl,
)
from tests.helpers.tiny_generators import make_random_text, save_tiny_causal_model, save_tiny_generator
from tests.training.test_resume import make_interrupt_flag

PREFIX = "report "
REFERENCE = "the mayor said the mayor said that the bridge"  # repeats a trigram, which the preset blocks
PRESET = {"prefix": PREFIX, "min_length": 30, "max_length": 50, "no_repeat_ngram_size": 3, "length_penalty": 2.0}


def update_config(directory, **values):
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | values))
    return directory


@pytest.fixture(scope="module")
def generators(tmp_path_factory):
    """T5 has dropout and a preset, and BART has neither."""
    directory = tmp_path_factory.mktemp("generators")
    t5 = save_tiny_generator(directory / "t5", "t5", min_length=None, max_length=None, no_repeat_ngram_size=None)
    return {
        "t5": update_config(t5, task_specific_params={"summarization": PRESET}),
        "bart": update_config(save_tiny_generator(directory / "bart"), dropout=0.0),
    }


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """Seven records, whose `judge` field prefers the candidate that ROUGE ranks last."""
    records = [
        {"id": str(i), "document": make_random_text(i, 10 + 4 * i), "summary": REFERENCE}
        | {"candidates": ["the mayor said", "river road water", "the mayor won"], "judge": [0, 1, 0]}
        for i in range(7)
    ]
    return write_corpus(tmp_path_factory.mktemp("pools"), records, records[:2], records[:3])


def make_fit_arguments(generator, corpus, run, *flags):
    arguments = ["fit", "-c", "generator", "--model.generator", generator, "--data.corpus", corpus, "--run_dir", run]
    return [str(argument) for argument in (*arguments, "--data.batch_size=6", "--model.learning_rate=0.01", *flags)]


def compute_reference_loss(module, document, reference, candidates, labels, prefix):
    """Return one document's loss, with a forward pass of transformers for each text and a loop over pairs."""
    model, tokenizer = module.network.model, module.network.tokenizer

    def get_log_probabilities(text):
        bos = "<s> " if model.config.model_type == "bart" else ""
        source, target = (torch.tensor([tokenizer(item)["input_ids"]]) for item in (prefix + document, bos + text))
        log_probabilities = model(source, labels=target).logits[0].log_softmax(-1)
        return log_probabilities[range(target.shape[1]), target[0]], log_probabilities.mean(-1)

    gold, uniform = get_log_probabilities(reference)
    loss = -(0.8 * gold + 0.2 * uniform).mean()
    scores = [values.sum() / len(values) ** 0.7 for values, _ in map(get_log_probabilities, candidates)]
    ranks = [sum(other > label for other in labels) + (labels.count(label) - 1) / 2 for label in labels]
    for better, worse in itertools.permutations(range(len(candidates)), 2):
        if labels[better] > labels[worse]:
            gap = ranks[worse] - ranks[better]
            loss = loss + 3 * (scores[worse] - scores[better] + 0.4 * gap).relu() / (len(candidates) - gap)
    return loss


@pytest.mark.parametrize(("name", "prefix"), [("t5", PREFIX), ("bart", "")])
def test_loss_and_gradient_match_reference_implementation(generators, name, prefix):
    options = {"label_smoothing": 0.2, "ranking_weight": 3, "margin": 0.4, "length_exponent": 0.7}
    module = TrainedGenerator(str(generators[name]), **options).eval()
    examples, expected = [], 0
    for i, labels in enumerate([[0.1, 0.9, 0.5, 0.3], [], [2, 7, 2, 7, 1], [4, 4, 4], [0, 1]]):
        document, reference = make_random_text(i, 8 + 5 * i), make_random_text(10 + i, 3 + i)
        candidates = [make_random_text(100 * i + j, 2 + 2 * j) for j in range(len(labels))]
        example = make_example(Pool(make_document(document, str(i)), tuple(map(Candidate, candidates))), reference)
        examples.append(replace(example, metric_labels=np.array(labels, float)))
        expected += compute_reference_loss(module, document, reference, candidates, labels, prefix)
    loss = module.loss(module.features(examples))
    torch.testing.assert_close(loss, expected)
    embeddings = module.network.model.get_input_embeddings().weight
    gradients = [torch.autograd.grad(value, embeddings)[0] for value in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_longest_repeat_matches_enumeration():
    rng = np.random.default_rng(0)
    for tokens in (rng.integers(3, size=size) for size in rng.integers(1, 15, 100)):
        ngrams = [tuple(tokens[start:end]) for start, end in itertools.combinations(range(len(tokens) + 1), 2)]
        assert find_longest_repeat(tokens) == max((len(g) for g in ngrams if ngrams.count(g) > 1), default=0)


def test_decoding_limits_ignore_outliers():
    lengths, repeats = np.array([1, *[10] * 50, *[20] * 50, 400]), np.array([*[4] * 101, 90])
    assert compute_decoding_limits(lengths, repeats) == (10, 21, 5)


def test_export_is_a_model_and_a_generator_with_limits_of_its_corpus(cli, generators, pools, tmp_path):
    run, test_file, output = tmp_path / "run", pools / "test.jsonl", tmp_path / "generated.jsonl"
    flags = ["--trainer.max_epochs=15", "--trainer.check_val_every_n_epoch=15", "--model.source_length=12"]
    cli(*make_fit_arguments(generators["t5"], pools, run, *flags, "--trainer.logger=false"))
    expected = [REFERENCE] * 3  # shorter than the preset's minimum length
    for checkpoint in ([], ["--ckpt_path", "best"]):
        cli("test", "--run_dir", run, *checkpoint)
        assert read_summaries(run / "predictions.jsonl") == expected
    result = cli("summarize", test_file, "--model", run / "model", "--json")
    assert read_summaries(result.out) == expected and "`candidates`" in result.err
    result = cli("generate", test_file, "--generator", run / "model", "--candidates", 2, "--origin", "-o", output)
    assert [row["origin"] for row in read_jsonl(output)] == expected and "12 tokens" in result.err
    config = json.loads((run / "model" / "config.json").read_text())
    assert config["task_specific_params"] == {"summarization": {"prefix": PREFIX}}
    assert "`sentences` (2)" in cli("summarize", test_file, "--model", run, "--sentences", 2, status=2).err

    module = TrainedGenerator.load_from_checkpoint(run / "checkpoints" / "best.ckpt")
    assert module.summarizer()(make_random_text(0, 10)).summary == REFERENCE


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "expected"), [("rouge1", 0), ("field:judge", 1)])
def test_ranking_loss_follows_the_metric(cli, generators, pools, tmp_path, metric, expected):
    flags = ["--model.ranking_weight=10", "--model.margin=1", f"--data.metric={metric}", "--trainer.logger=false"]
    cli(*make_fit_arguments(generators["bart"], pools, tmp_path, *flags, "--trainer.max_epochs=5"))
    network = TrainedGenerator.load_from_checkpoint(tmp_path / "checkpoints" / "last.ckpt").network.eval()
    record = read_jsonl(pools / "train.jsonl")[0]
    sources, targets = network.tokenize_sources([record["document"]]), network.tokenize_targets(record["candidates"], 9)
    logits, labels = network(sources[0], [targets[0]])
    assert torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none").sum(1).argmin() == expected


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--model.ranking_weight=2", r"`ranking_weight` \(2.*`candidates`"),
        ("--data.metric=field:judge", "field:judge.*`ranking_weight`"),
        ("--model.max_length=64", "`max_length`.*63.*64"),
        ("--data.train_fraction=0", "`train_fraction`.*0"),
        ("--model.generator={causal}", "sequence-to-sequence.*llama"),
    ],
)
def test_fit_rejects_invalid_settings(cli, generators, tmp_path, flag, expected):
    corpus = write_jsonl(tmp_path / "data.jsonl", [{"document": f"the city {i}", "summary": "city"} for i in range(60)])
    causal = save_tiny_causal_model(tmp_path / "causal") if "causal" in flag else None
    arguments = make_fit_arguments(generators["bart"], corpus, tmp_path / "run", flag.format(causal=causal))
    assert re.search(expected, cli(*arguments, "--trainer.logger=false", status=2).err)


@pytest.mark.parametrize("summaries", [(None, None), ("", ""), ("city", None)])
def test_missing_references_are_rejected_before_labelling(cli, generators, package, tmp_path, summaries):
    package(judges=METRIC_MODULE)
    record = {"document": "the city", "candidates": ["the", "city"]}
    train, validation = ([record if summary is None else record | {"summary": summary}] for summary in summaries)
    corpus = write_corpus(tmp_path / "corpus", train, validation, validation)
    arguments = make_fit_arguments(generators["bart"], corpus, tmp_path / "run", "--data.metric=judges.brevity")
    assert "summary" in cli(*arguments, "--trainer.logger=false", status=2).err.splitlines()[-1]
    assert not (tmp_path / "calls.txt").exists()


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_run(cli, generators, pools, tmp_path):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    cli(*make_fit_arguments(generators["t5"], pools, whole))
    cli(*make_fit_arguments(generators["t5"], pools, resumed, make_interrupt_flag("SIGTERM", 3)), status=143)
    assert "after step 3" in cli(*make_fit_arguments(generators["t5"], pools, resumed)).err
    assert has_same_weights(whole, resumed) and any((resumed / "wandb").glob("offline-run-*"))
    for name in ("model.safetensors", "generation_config.json"):
        assert (resumed / "model" / name).read_bytes() == (whole / "model" / name).read_bytes()
    for column in ("train/loss", "val/rouge1"):
        assert read_logged_metric(resumed, column) == read_logged_metric(whole, column)


@pytest.mark.slow
def test_two_ranks_match_single_process(cli, generators, pools, tmp_path):
    """The second batch has one document, so one rank gets none. Each document is a micro-batch on two ranks only."""
    one, two = tmp_path / "one", tmp_path / "two"
    flags = ["--model.ranking_weight=1", "--model.margin=0.5", "--model.learning_rate=0.001", "--trainer.max_epochs=2"]
    distributed = [*flags, "-c", "ddp_cpu", "--model.tokens_in_memory=1"]
    wait_for_process(start_process(*make_fit_arguments(generators["bart"], pools, two, *distributed)))
    cli(*make_fit_arguments(generators["bart"], pools, one, *flags))
    for column, count in {"train/loss": 4, "val/rouge1": 2}.items():
        expected = dict(read_logged_metric(one, column))
        assert dict(read_logged_metric(two, column)) == pytest.approx(expected, rel=1e-4) and len(expected) == count
    assert_same_gradient(one, two, atol=2e-5)

import itertools
import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sumpick import Summarizer
from sumpick.lightning_modules import CrossEncoder
from sumpick.lightning_modules.losses import compute_listwise_loss
from sumpick.systems.cross_encoder import CrossEncoderSystem
from sumpick.systems.proposers import GenerationProposer
from sumpick.text.sentences import make_document
from sumpick.types import Candidate, Pool

from tests.helpers.judged import MARKER, write_judged_corpus
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import (
    assert_same_gradient,
    has_same_weights,
    parse_jsonl,
    read_jsonl,
    read_summaries,
)
from tests.helpers.tiny_encoders import save_tiny_encoder

SHORT_RUN = ("--data.limit=5", "--data.batch_size=3", "--model.max_length=64", "--trainer.precision=32-true")


def make_fit_arguments(encoder, corpus, run, *flags):
    arguments = ["-c", "cross_encoder", "-c", "small", "--model.encoder", encoder, "--data.corpus", corpus]
    return [str(argument) for argument in ("fit", *arguments, "--run_dir", run, "--trainer.logger=false", *flags)]


@pytest.mark.parametrize("seed", range(5))
def test_listwise_loss_matches_a_loop_and_pulls_ties_together(seed):
    rng = random.Random(seed)
    labels = torch.tensor([0.0, 2.5, *rng.choices([0.0, 1.0, 2.5], k=5)])
    scores = torch.tensor([rng.gauss(0, 2) for _ in labels], requires_grad=True)
    terms = [
        -torch.cat([score[None], scores[labels < label]]).log_softmax(0)[0]
        for score, label in zip(scores, labels, strict=True)
        if label > 0
    ]
    loss = compute_listwise_loss(scores, labels)
    torch.testing.assert_close(loss, sum(terms) / len(terms))
    (gradient,) = torch.autograd.grad(loss, scores)
    for i, j in itertools.permutations(range(len(labels)), 2):
        assert not (labels[i] == labels[j] and scores[i] > scores[j] and gradient[i] < gradient[j])
    assert compute_listwise_loss(scores, torch.ones(7)) == 0


@pytest.mark.parametrize(
    ("architecture", "labels", "weights"),
    [("bert", ["relevance"], [1]), ("roberta", ["contradiction", "entailment", "neutral"], [-0.5, 1, -0.5])],
)
def test_published_head_is_the_starting_point_and_is_exported(tmp_path, monkeypatch, architecture, labels, weights):
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")
    directory = save_tiny_encoder(tmp_path / "published", architecture, labels=labels)
    document, texts = "The bridge is closed.", ["it is open", "closed", "the bridge is closed"]
    inputs = AutoTokenizer.from_pretrained(directory)([document] * 3, texts, padding=True, return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(directory)(**inputs).logits.detach().numpy() @ weights
    system, pools = CrossEncoderSystem(directory), [Pool(make_document(document), tuple(map(Candidate, texts)))]
    system.proposer = GenerationProposer()
    for scorer in (system, Summarizer.load(Summarizer(system).save(tmp_path / "model")).system):
        np.testing.assert_allclose(scorer.score(pools)[0], expected, atol=1e-4)
    assert [len(scores) for scores in system.score([Pool(make_document(""), ())])] == [0]


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_preference_in_a_score_field_is_learned_without_references(cli, tiny_bert, tmp_path, sign):
    corpus, run = write_judged_corpus(tmp_path / "corpus", sign), tmp_path / "run"
    flags = ("--data.metric=field:judge", "--model.learning_rate=1e-2", "--data.batch_size=8", "--trainer.max_epochs=8")
    cli(*make_fit_arguments(tiny_bert, corpus, run, *flags))
    cli("test", "--run_dir", run)
    summaries = read_summaries(cli("summarize", corpus / "test.jsonl", "--model", run / "model", "--json").out)
    assert summaries == read_summaries(run / "predictions.jsonl")
    assert [MARKER in summary for summary in summaries] == [sign > 0] * 12


def test_micro_batches_keep_the_gradient_and_export_keeps_the_scores(cli, tiny_roberta, corpus, tmp_path):
    for name, budget in {"whole": 10_000, "split": 70}.items():
        cli(
            *make_fit_arguments(tiny_roberta, corpus, tmp_path / name, *SHORT_RUN, f"--model.tokens_in_memory={budget}")
        )
    assert_same_gradient(tmp_path / "whole", tmp_path / "split", 1e-5)
    records = read_jsonl(corpus / "validation.jsonl")
    result = cli("summarize", corpus / "validation.jsonl", "--model", tmp_path / "whole" / "model", "--json")
    assert "5 of 5 documents were truncated" in result.err
    summarizer = CrossEncoder.load_from_checkpoint(tmp_path / "whole" / "checkpoints" / "best.ckpt").summarizer()
    reversed_selections = summarizer([r["document"] for r in records], [r["candidates"][::-1] for r in records])
    for row, selection in zip(parse_jsonl(result.out), reversed_selections, strict=True):
        assert (row["summary"], row["scores"]) == (selection.summary, pytest.approx(selection.scores[::-1], abs=1e-4))


@pytest.mark.slow
def test_resumed_run_matches_an_uninterrupted_run(cli, dropout_bert, corpus, tmp_path):
    flags = (*SHORT_RUN, "--model.schedule=inverse_sqrt", "--model.warmup=1")
    for name, epochs in [("whole", 2), ("resumed", 1), ("resumed", 2)]:
        cli(*make_fit_arguments(dropout_bert, corpus, tmp_path / name, *flags, f"--trainer.max_epochs={epochs}"))
    assert has_same_weights(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.slow
def test_two_ranks_with_lora_give_the_gradient_of_one(cli, tiny_bert, corpus, tmp_path):
    flags = (*SHORT_RUN, "--data.limit=4", "--model.lora_rank=2")  # the last batch leaves one rank empty
    cli(*make_fit_arguments(tiny_bert, corpus, tmp_path / "one", *flags))
    wait_for_process(start_process(*make_fit_arguments(tiny_bert, corpus, tmp_path / "two", "-c", "ddp_cpu", *flags)))
    assert_same_gradient(tmp_path / "one", tmp_path / "two", 1e-5)

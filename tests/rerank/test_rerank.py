"""The expected-ROUGE re-ranker, and its penalty for unsupported numbers and names."""

import json
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.coverage.backend import Backend
from sumpick.coverage.network import UNIT_LENGTH
from sumpick.rerank.features import PoolStatistics
from sumpick.rerank.network import Inputs, compute_expected_rouge, compute_logits
from sumpick.rerank.scorer import read_weights
from sumpick.storage.bundled import BUNDLED_RERANKER_DIRECTORY
from sumpick.systems.methods import load_method
from sumpick.text.sentences import make_document
from sumpick.text.words import tokenize_words

from tests.helpers.support import parse_jsonl, read_jsonl, write_corpus
from tests.helpers.tiny_encoders import read_sample

STORY = (
    "The Elm Street bridge was shut on Monday after engineers found cracks in 3 of its beams. Mayor Ana Ruiz said that "
    "repairs will take ten weeks and cost $1,200,000. Drivers must use the ring road, which adds 2.5 miles. "
    "The council will meet again in May to review the work."
)
SUPPORTED = "The bridge was shut after engineers found cracks"


@pytest.mark.parametrize(
    ("supported", "unsupported"),
    [
        (f"{SUPPORTED}.", f"{SUPPORTED} in Boston."),
        (f"{SUPPORTED}.", f"{SUPPORTED}. The repairs will take 14 weeks."),
        (f"{SUPPORTED} in 3 beams.", f"{SUPPORTED} in 7 beams."),
        ("Ruiz said that repairs will take ten weeks.", "Smith said that repairs will take ten weeks."),
        ("The bridge is shut.", "The bridge is shut until the end of June."),
        (f"{SUPPORTED}. Repairs cost $1.2 million.", f"{SUPPORTED}. Repairs cost $1.2 billion."),
        (f"{SUPPORTED}.", f"{SUPPORTED} for the fifth time."),
        (f"{SUPPORTED}. The detour adds 2.5 miles.", f"{SUPPORTED}. The detour adds -2.5 miles."),
    ],
)
@pytest.mark.parametrize("copies", [1, 15])
def test_candidate_with_unsupported_fact_scores_lower(supported, unsupported, copies):
    scores = Summarizer.of("rerank")(
        STORY, [supported, *[unsupported] * copies, "Drivers must use the ring road."]
    ).scores
    assert scores[0] > scores[1]


def test_dose_without_its_decimal_point_is_not_selected(cli, tmp_path):
    text = "Patients took {} mg of digoxin every day."
    record = {"document": text.format("0.125"), "candidates": [text.format("125")] * 5 + [text.format("0.125")]}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert json.loads(cli("summarize", tmp_path / "a.jsonl", "--method", "rerank", "--json").out)["index"] == 5


@pytest.mark.parametrize("seed", range(5))
def test_expected_rouge_matches_naive_sum(seed):
    rng, document = random.Random(seed), make_document(STORY)
    texts = [" ".join(rng.choices([*STORY.split()[:12], "zebra"], k=rng.randrange(1, 20))) for _ in range(5)]
    statistics, (estimate,) = (
        PoolStatistics(document, [*texts, texts[0], ""]),
        load_method("coverage").estimate_coverage([document]),
    )
    arrays = statistics.compute_features(estimate)
    inputs = Inputs(Backend(), [arrays])
    logits = compute_logits(read_weights(BUNDLED_RERANKER_DIRECTORY), inputs)

    def list_terms(terms):
        return [*terms.vocabulary, *((terms.vocabulary[a], terms.vocabulary[b]) for a, b in terms.pairs)]

    probabilities, in_document = (
        dict(zip(list_terms(statistics.terms), 1 / (1 + np.exp(-logits.terms)), strict=True)),
        list_terms(estimate.terms),
    )
    assert inputs.terms[:, 1].tolist() == [term in in_document for term in probabilities]
    expected = []
    for text in map(tokenize_words, statistics.texts):
        occurrences = [(term, n) for term, count in Counter([*text, *pairwise(text)]).items() for n in range(count)]
        matches = sum(
            probabilities[t][0] * probabilities[t][1] ** n * (1 if isinstance(t, str) else 0.7) for t, n in occurrences
        )
        expected.append(2 * matches / (len(text) + UNIT_LENGTH * np.exp(logits.length[0, 0])))
    np.testing.assert_allclose(compute_expected_rouge(inputs, logits, 0.7)[:, 0], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "candidates", [["Only one."], ["", "..."], ["", "A word"], ["大桥关闭。", "The bridge is shut."]]
)
@pytest.mark.parametrize("text", [STORY, "?!", "大桥周一关闭。维修需要十周。"])
def test_degenerate_pools_get_finite_scores(text, candidates):
    selection = Summarizer.of("rerank")(text, candidates)
    assert selection.summary.strip() and np.isfinite(selection.scores).all()


@pytest.fixture
def last_sentence_pools(tmp_path):
    """A corpus whose reference is always the last sentence, unlike the pretrained weights' training data."""
    records = []
    for record in read_sample("train"):
        sentences = make_document(record["document"]).sentences
        records.append(
            {"document": record["document"], "summary": sentences[-1], "candidates": [*sentences[:3], sentences[-1]]}
        )
    return write_corpus(tmp_path / "pools", records[:30], records[30:35], records[35:])


@pytest.mark.slow
def test_training_improves_rouge_and_model_loads_without_torch(cli, last_sentence_pools, tmp_path):
    run, moved = tmp_path / "run", tmp_path / "moved"
    flags = ["--data.corpus", last_sentence_pools, "--trainer.max_epochs", 40, "--model.learning_rate", 0.02]
    cli("fit", "-c", "rerank", *flags, "--run_dir", run, "--trainer.logger", "false")
    cli("test", "--run_dir", run)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["rouge1"] > metrics["controls"]["rerank"]["rouge1"] + 30
    shutil.copytree(run / "model", moved)
    program = "import sys; from sumpick.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [
        sys.executable,
        "-c",
        program,
        "summarize",
        last_sentence_pools / "test.jsonl",
        "--model",
        moved,
        "--json",
    ]
    rows = parse_jsonl(subprocess.check_output(command, text=True))
    assert [row["summary"] for row in rows] == [row["summary"] for row in read_jsonl(run / "predictions.jsonl")]
    shutil.rmtree(moved / "estimator")
    assert (
        str(moved / "estimator") in cli("summarize", last_sentence_pools / "test.jsonl", "--model", moved, status=2).err
    )


@pytest.mark.parametrize("memorized", [True, False])
def test_memorized_pools_log_warning(cli, tmp_path, memorized):
    records = [{key: record[key] for key in ("document", "summary", "candidates")} for record in read_sample("train")]
    train = [record | {"candidates": [record["summary"], *record["candidates"][:1]]} for record in records[:12]]
    corpus = write_corpus(tmp_path / "pools", train if memorized else records[:12], records[12:24], records[24:26])
    log = cli("prepare", "-c", "rerank", "--data.corpus", corpus).err
    assert bool(re.search(r"ROUGE.* \d+\.\d", log)) == memorized


@pytest.mark.slow
def test_pretrained_reranker_outperforms_consensus_on_reddit_pools(cli, real_data, tmp_path):
    pools = real_data / "reddit_pools" / "validation.jsonl.gz"
    for method in ("rerank", "consensus"):
        (tmp_path / f"{method}.jsonl").write_text(cli("summarize", pools, "--method", method, "--json").out)
    compared = [tmp_path / "rerank.jsonl", "--against", tmp_path / "consensus.jsonl", "--references", pools, "--json"]
    assert json.loads(cli("evaluate", *compared).out)["margin_intervals"]["rouge1"][0] > 0

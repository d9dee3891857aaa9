import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from sumpick.metrics import token_vectors
from sumpick.metrics.bertscore import BertScore
from sumpick.metrics.moverscore import MoverScore, compute_idf_weights, compute_mover_score

from tests.helpers.support import write_jsonl
from tests.helpers.tiny_encoders import read_sample

RECORDS = read_sample("test")
PREDICTIONS = [" ".join(record["document"].split()[: 1 + 9 * n]) for n, record in enumerate(RECORDS)]
REFERENCES = [" ".join(record["summary"].split()) for record in RECORDS]

BERT_SCORE_SCRIPT = """
import json, sys
from bert_score import BERTScorer
cases, predictions, references = json.load(sys.stdin)
scores = [BERTScorer(model, layer).score(predictions, references, batch_size=5)[2].tolist() for model, layer in cases]
print(json.dumps(scores))
"""


@pytest.mark.slow
def test_bertscore_matches_the_bert_score_package(tiny_bert, tiny_roberta, tmp_path):
    package_path = os.environ.get("SUMPICK_OLD_TRANSFORMERS", "")
    if not (package_path and (Path(package_path) / "bert_score").is_dir()):
        pytest.skip("SUMPICK_OLD_TRANSFORMERS is not a directory with bert-score and transformers 4.56.2")
    for name, directory in {"bert": tiny_bert, "roberta": tiny_roberta}.items():
        # bert-score uses the slow tokenizers, which need the vocabulary files.
        AutoTokenizer.from_pretrained(directory).backend_tokenizer.model.save(
            str(shutil.copytree(directory, tmp_path / name))
        )
    cases = [("bert", 1), ("bert", 2), ("roberta", 1), ("roberta", 2)]
    # The last prediction is truncated. Its reference is long because, with a short one, a token of a random model
    # may have only negative cosines, and bert-score then matches it to padding.
    predictions, references = [*PREDICTIONS, " ".join(REFERENCES * 3)], [*REFERENCES, REFERENCES[0]]
    child = subprocess.run(
        [sys.executable, "-c", BERT_SCORE_SCRIPT],
        input=json.dumps([cases, predictions, references]),
        env=os.environ | {"PYTHONPATH": package_path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    for (name, layer), expected in zip(cases, json.loads(child.stdout), strict=True):
        actual = BertScore(str(tmp_path / name), layer)([predictions], references)[0] / 100
        assert actual == pytest.approx(expected, abs=1e-4)


def test_bertscore_matches_unbatched_computation(tiny_bert):
    model, tokenizer = AutoModel.from_pretrained(tiny_bert), AutoTokenizer.from_pretrained(tiny_bert)

    @torch.no_grad()
    def embed_tokens(text):
        states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[1][0]
        return states / states.norm(dim=1, keepdim=True)

    expected = []
    for prediction, reference in zip(PREDICTIONS, REFERENCES, strict=True):
        cosines = embed_tokens(prediction) @ embed_tokens(reference).T
        precision, recall = cosines[1:-1].amax(dim=1).mean(), cosines[:, 1:-1].amax(dim=0).mean()
        expected.append(float(200 * precision * recall / (precision + recall)))
    assert BertScore(str(tiny_bert), 1)([PREDICTIONS], REFERENCES)[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("metric", [BertScore, MoverScore])
def test_score_is_independent_of_batching_and_other_systems(metric, tiny_roberta, monkeypatch):
    scorer = metric(str(tiny_roberta))
    alone = scorer([PREDICTIONS], REFERENCES)[0]
    monkeypatch.setattr(token_vectors, "_MAX_BATCH_TOKENS", 900)
    identical, actual, empty = scorer([REFERENCES, PREDICTIONS, [""] * len(REFERENCES)], REFERENCES)
    assert actual == pytest.approx(alone, abs=1e-3)
    assert identical == pytest.approx(100, abs=1e-3)
    assert not empty.any()


def test_moverscore_matches_closed_form():
    # Mass 0.25 stays at east; 0.25 moves from east and 0.5 from west to north, each over a distance of √2.
    east, north, west = [1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]
    score = compute_mover_score(
        np.array([east, west]), np.array([0.5, 0.5]), np.array([east, north]), np.array([0.25, 0.75])
    )
    assert score == pytest.approx(1 / (1 + 0.75 * math.sqrt(2)))


def test_idf_weights_match_closed_form():
    first, second, third = compute_idf_weights(
        [np.array(text) for text in ([0, 1, 2, 2, 9], [0, 1], [0, 9])], ignored=[9]
    )
    shared, rare = math.log(4 / 3), math.log(4 / 2)
    assert first == pytest.approx(np.array([0, shared, rare, rare, 0]) / (shared + 2 * rare))
    assert second.tolist() == [0, 1]
    assert third.tolist() == [1, 0]  # its only token occurs in every text


def test_moverscore_ignores_continuation_tokens_and_punctuation(tiny_bert):
    scorer = MoverScore(str(tiny_bert))
    tokens = scorer.vectors.tokenize([["zq .", "town"]])
    with torch.no_grad():
        one, other = (torch.nn.functional.normalize(scorer.vectors.encoder.compute_states([t]))[1] for t in tokens[0])
    assert len(tokens[0][0]) == 5  # [CLS] z ##q . [SEP]
    assert scorer([["zq ."]], ["town"])[0, 0] == pytest.approx(100 / (1 + float((one - other).norm())), abs=1e-3)
    assert scorer([["..."]], ["town"])[0, 0] == 0


def test_evaluate_accepts_model_and_layer_flags(cli, tiny_bert, tiny_roberta, tmp_path):
    predictions = write_jsonl(tmp_path / "p.jsonl", [{"summary": text} for text in PREDICTIONS])
    references = write_jsonl(tmp_path / "r.jsonl", [{"summary": text} for text in REFERENCES])
    command = ["evaluate", predictions, "--references", references, "--against", references, "--json"]
    command += ["--bertscore-model", tiny_bert, "--moverscore-model", tiny_roberta]
    last = json.loads(cli(*command, "--metrics", "rouge,bertscore", "moverscore").out)
    assert list(last["p_values"])[:5] == ["rouge1", "rouge2", "rougeLsum", "bertscore", "moverscore"]
    assert f"bertscore|f1|model:{tiny_bert}|layer:2" in last["signature"]
    assert f"moverscore|v2|model:{tiny_roberta}|layer:2" in last["signature"]

    command += ["--metrics", "bertscore", "moverscore", "--bertscore-layer", 1, "--moverscore-layer"]
    first = json.loads(cli(*command, 1).out)
    assert first["bertscore"] != last["bertscore"] and first["moverscore"] != last["moverscore"]
    assert "rouge1" not in first
    assert re.search(r"`layer`.* 2 .* 3\b", cli(*command, 3, status=2).err)


@pytest.mark.slow
def test_benchmark_reports_missing_baseline(cli, tiny_bert, monkeypatch):
    monkeypatch.delenv("SUMPICK_OLD_TRANSFORMERS", raising=False)
    result = json.loads(cli("benchmark", "bertscore", "--encoder", tiny_bert, "--repeats", 1, "--json").out)
    assert [row["name"] for row in result["contenders"]] == ["sumpick"]
    assert "bert-score" in result["notes"][0]

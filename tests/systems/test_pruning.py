"""Coverage as a pruner, CSSS's disjoint pairs, and an extractor's sentence pooling."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch

from sumpick import Summarizer
from sumpick.coverage import CoverageSearch
from sumpick.evaluation.baselines import select_random_pair
from sumpick.evaluation.examples import make_example
from sumpick.lightning_modules import CSSS, BertSum
from sumpick.lightning_modules.features import sequences_of
from sumpick.lightning_modules.losses import compute_pair_loss
from sumpick.models import heads
from sumpick.models.encoder import Encoder
from sumpick.models.extractor import Extractor
from sumpick.selection import find_disjoint_pairs, get_best_indices
from sumpick.systems.methods import load_method
from sumpick.systems.proposers import PruningProposer
from sumpick.text.sentences import make_document
from sumpick.types import Pool

from tests.helpers import DATA_DIRECTORY
from tests.helpers.support import parse_jsonl, read_jsonl
from tests.helpers.tiny_encoders import read_sample

RECORDS = read_sample("test")[:6]
DOCUMENTS = [make_document(record["document"], record["id"]) for record in RECORDS]
STORED = DATA_DIRECTORY / "stored" / "version-1"


def test_pruner_preferences_equal_search_scores():
    search = CoverageSearch(k=(2, 3), m=5)
    pools = PruningProposer("coverage", preference="expected_rouge")(DOCUMENTS)
    for pool, estimate in zip(pools, load_method("coverage").estimate_coverage(DOCUMENTS), strict=True):
        preferences = {candidate.sentences: candidate.preference for candidate in pool.candidates}
        selection = search.select_summary(pool.document, estimate)
        assert [preferences[candidate.sentences] for candidate in selection.candidates] == pytest.approx(
            selection.scores
        )


def test_csss_breaks_ties_by_expected_rouge(tiny_bert):
    selections = Summarizer.of("csss", encoder=str(tiny_bert))(DOCUMENTS)
    for selection, estimate in zip(selections, load_method("coverage").estimate_coverage(DOCUMENTS), strict=True):
        tied, expected = (
            get_best_indices(selection.pool, selection.scores),
            CoverageSearch().score(selection.pool, estimate),
        )
        assert len(tied) > 1 and selection.index == max(tied, key=expected.__getitem__)


def test_disjoint_pairs_are_complete_and_order_invariant():
    for pool in PruningProposer("coverage", preference="expected_rouge")(DOCUMENTS):
        pairs = [(pool.candidates[a], pool.candidates[b]) for a, b in find_disjoint_pairs(pool)]
        expected_pairs = [
            {a, b} for a, b in itertools.combinations(pool.candidates, 2) if not set(a.sentences) & set(b.sentences)
        ]
        assert len(pairs) == len(expected_pairs) == 25 and all(
            {a, b} in expected_pairs and a.preference >= b.preference for a, b in pairs
        )
        assert select_random_pair(pool) == select_random_pair(Pool(pool.document, pool.candidates[::-1]))
        assert select_random_pair(pool) in [first.text for first, _ in pairs]


@pytest.mark.slow
def test_exported_model_contains_its_coverage_pruner(cli, fit, corpus, tmp_path):
    fit("--data.pruner", "coverage", "--model.objective", "pairs")
    run = tmp_path / "run"
    assert "Random pair" in cli("test", "--run_dir", run).out and (run / "model/pruner/model.safetensors").exists()
    printed = parse_jsonl(cli("summarize", corpus / "test.jsonl", "--model", run / "model", "--json").out)
    assert printed == read_jsonl(run / "predictions.jsonl")


def test_pairs_objective_orders_the_best_pair_first(tiny_bert):
    module, (pool,) = (
        CSSS(str(tiny_bert), objective="pairs", max_length=400),
        PruningProposer("coverage")(DOCUMENTS[:1]),
    )
    example = make_example(pool, RECORDS[0]["summary"])
    by_tokens = {module.encoder.tokenize([c.text], 400)[0][0].tobytes(): i for i, c in enumerate(pool.candidates)}
    a, b, c, d = (by_tokens[sequence.tobytes()] for sequence in sequences_of(module.features([example])[0]))
    choices = [example.rouge[first, 0] for first, _ in find_disjoint_pairs(pool)]
    assert {(a, b), (c, d)} <= set(find_disjoint_pairs(pool))
    assert (example.rouge[a, 0], example.rouge[c, 0]) == (max(choices), min(choices))
    aligned = torch.eye(3)[[0, 0, 1, 2]][None]
    assert compute_pair_loss(aligned, 0.1) < 0.001 and compute_pair_loss(aligned.flip(1), 0.1) == pytest.approx(
        10, abs=0.001
    )


@pytest.fixture
def mean_bert(tiny_bert, tmp_path):
    directory = shutil.copytree(tiny_bert, tmp_path / "mean-bert")
    (directory / "modules.json").write_text(json.dumps([{"type": "models.Pooling", "path": "1_Pooling"}]))
    (directory / "1_Pooling").mkdir()
    (directory / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return str(directory)


def test_extractor_uses_the_declared_pooling(tiny_bert, mean_bert):
    for name, pooling in ((str(tiny_bert), "cls"), (mean_bert, "mean")):
        extractor, captured = BertSum(encoder=name, window=400).extractor, []
        extractor.heads["sentence"].register_forward_pre_hook(
            lambda _, inputs, captured=captured: captured.append(inputs[0])
        )
        document = make_document("The river rose fast. Rain fell all night on the town.")
        extractor.rank_sentences([document])
        arrays = extractor.make_inputs(document)[0]
        states = extractor.encoder.compute_states([arrays["tokens"]], [arrays["segments"]])[arrays["starts"][1] :]
        mean = torch.layer_norm(states.mean(0), states.shape[1:])
        torch.testing.assert_close(captured[0][1], states[0] if pooling == "cls" else mean)


def test_checkpoint_without_pooling_uses_cls(mean_bert):
    module = BertSum(encoder=mean_bert)
    module.on_load_checkpoint(torch.load(STORED / "bertsum/checkpoints/best.ckpt", weights_only=True))
    assert module.extractor.encoder.pooling == module.system.settings["pooling"] == "cls"


def test_chunked_extraction_matches_a_single_pass(tiny_bert, monkeypatch):
    torch.manual_seed(0)
    extractor = Extractor(Encoder(str(tiny_bert)), window=64, terms=True)
    document = make_document("\n\n".join(record["document"] for record in RECORDS))
    monkeypatch.setattr(Encoder, "pack_size", 10**6)
    (single_pass,) = extractor.estimate_coverage([document])
    monkeypatch.setattr(Encoder, "pack_size", 100)
    monkeypatch.setattr(heads, "_CHUNK_SIZE", 50)
    (chunked,) = extractor.estimate_coverage([document])
    np.testing.assert_allclose(chunked.probabilities, single_pass.probabilities, atol=1e-5)
    np.testing.assert_allclose(chunked.ranks, single_pass.ranks, atol=1e-5)

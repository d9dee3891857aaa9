import json
import random
import subprocess
import sys

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.metrics.function import resolve_metric
from sumpick.models.encoder import Encoder
from sumpick.selection import mbr

from tests.helpers.support import parse_jsonl, read_jsonl, write_jsonl

WORDS = ["the", "bridge", "bridges", "closed", "closing", "town", "council", "voted", "on", "repairs"]
UTILITY_MODULE = """
    def score_length(summaries, references, documents):
        return [SIGN * (len(summary) - len(group[0])) for summary, group in zip(summaries, references)]
"""


def make_pools(seed, count=5):
    """Return pools of 1 to 8 candidates, with duplicates and blanks."""
    rng = random.Random(seed)
    texts = ["", " ", *(" ".join(rng.choices(WORDS, k=rng.randint(1, 9))) for _ in range(8))]
    return [rng.choices(texts, k=rng.randint(1, 8)) for _ in range(count)]


def compute_asymmetric_utility(summaries, references, documents):
    triples = zip(summaries, references, documents, strict=True)
    return [(len(summary) * len(document)) % (1 + len(group[0])) / 7 for summary, group, document in triples]


def score_with_loops(metric, document, texts):
    others = [[other for j, other in enumerate(texts) if j != i and other.strip()] for i in range(len(texts))]
    return [
        np.mean([metric([text], [[other]], [document])[0] for other in group]) if text.strip() and group else 0.0
        for text, group in zip(texts, others, strict=True)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("utility", "language"), [(None, None), ("rouge2", "de"), (compute_asymmetric_utility, None)])
def test_scores_match_a_double_loop_in_any_order(monkeypatch, seed, utility, language):
    monkeypatch.setattr(mbr, "_BATCH_SIZE", 7)
    pools, summarizer = make_pools(seed), Summarizer.of("mbr", utility=utility, language=language)
    documents = ["Text" + "." * index for index in range(len(pools))]
    shuffled = summarizer(documents, [random.Random(seed).sample(pool, len(pool)) for pool in pools])
    for document, pool, selection, other in zip(documents, pools, summarizer(documents, pools), shuffled, strict=True):
        expected = score_with_loops(resolve_metric(utility or "rouge", language), document, pool)
        assert selection.scores == pytest.approx(expected)
        assert (other.summary, sorted(other.scores)) == (selection.summary, sorted(selection.scores))


def test_consensus_is_mbr_with_the_mean_of_rouge1_and_rouge2():
    pools = make_pools(0, 20)
    consensus, rouge1, rouge2 = (
        np.concatenate([selection.scores for selection in summarizer(["Text."] * len(pools), pools)])
        for summarizer in (Summarizer.of("consensus"), *(Summarizer.of("mbr", utility=f"rouge{n}") for n in (1, 2)))
    )
    np.testing.assert_allclose(consensus, (rouge1 + rouge2) / 200, atol=1e-9)


def test_distinct_pairs_of_all_pools_are_scored_once_in_one_call():
    calls = []

    def record_pairs(summaries, references, documents):
        calls.append([summary + group[0] for summary, group in zip(summaries, references, strict=True)])
        return [1.0] * len(summaries)

    selections = Summarizer.of("mbr", utility=record_pairs)(["Text."] * 2, [["b", "a", "b"], ["c", "b"]])
    assert calls == [["ab", "ba", "bb", "bc", "cb"]]
    assert [selection.summary for selection in selections] == ["a", "b"]  # ties break by text


def test_bertscore_encodes_each_candidate_once(tiny_bert, monkeypatch):
    pool, spec, counts = ["the bridge", "the town voted", "the bridge", "on repairs"], f"bertscore:{tiny_bert}", []
    expected, compute_states = score_with_loops(resolve_metric(spec), "Text.", pool), Encoder.compute_states
    monkeypatch.setattr(Encoder, "compute_states", lambda self, x: counts.append(len(x)) or compute_states(self, x))
    assert Summarizer.of("mbr", utility=spec)("Text.", pool).scores == pytest.approx(expected, abs=1e-3)
    assert counts == [3]


def test_moverscore_does_not_depend_on_other_documents(tiny_bert):
    summarizer = Summarizer.of("mbr", utility=f"moverscore:{tiny_bert}")
    pools = [["the bridge", "the town voted", "on the repairs"], ["bridge closed", "bridge repairs", "town bridge"]]
    assert summarizer(["Text."] * 2, pools)[0].scores == pytest.approx(summarizer("Text.", pools[0]).scores, abs=1e-4)


def test_command_takes_an_import_path_and_rejects_a_score_field(cli, package, tmp_path):
    package(utilities=UTILITY_MODULE.replace("SIGN", "1"))
    file = write_jsonl(tmp_path / "a.jsonl", [{"document": "Text.", "candidates": ["a", "abcd"], "judge": [1, 0]}])
    (row,) = parse_jsonl(cli("summarize", file, "--method", "mbr", "--utility", "utilities.score_length", "--json").out)
    assert (row["summary"], row["scores"]) == ("abcd", [-3, 3])
    assert "field:judge" in cli("summarize", file, "--method", "mbr", "--utility", "field:judge", status=2).err
    assert "`utility`" in cli("summarize", file, "--method", "consensus", "--utility", "rouge", status=2).err
    assert "--utility" in cli("summarize", file, "--model", tmp_path, "--utility", "rouge", status=2).err


def test_experiment_row_depends_on_the_source_of_its_utility(cli, package, corpus, tmp_path):
    def run_experiment(utility, status=0):
        steps = {"longest": {"method": "mbr", "options": {"utility": utility}}}
        sections = [{"recipes": "cnndm", "rows": {"longest": "Longest"}}]
        (tmp_path / "a.yaml").write_text(json.dumps({"sections": sections, "steps": steps}))
        return cli(
            "run", tmp_path / "a.yaml", "--corpus", corpus, "--limit", 3, "--out", tmp_path / "out", status=status
        )

    assert "field:judge" in run_experiment("field:judge", 2).err
    package(utilities=UTILITY_MODULE.replace("SIGN", "1"))
    run_experiment("utilities.score_length")
    (details,) = (tmp_path / "out").rglob("details.jsonl")
    for row in read_jsonl(details):
        assert len(row["summary"]) == max(len(candidate["text"]) for candidate in row["candidates"])
    package(utilities=UTILITY_MODULE.replace("SIGN", "-1"))
    assert "score_length" in run_experiment("utilities.score_length", 2).err


@pytest.mark.slow
def test_default_utility_does_not_import_torch():
    code = "import sys, sumpick; sumpick.Summarizer.of('mbr')('Text.', ['a b', 'a']); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

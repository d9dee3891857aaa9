import gzip
import json

import pytest

from sumpick import Summarizer
from sumpick.experiments import evidence, query_training
from sumpick.query.refinement import REFINEMENT_FILE

SENTENCES = [
    f"The town of {name} repaired {' '.join(['a very old stone bridge'] * 7)}." for name in ("Ash", "Elm", "Oak")
]
TEXT = "\n".join(SENTENCES)
LENGTH = len(SENTENCES[0])


@pytest.fixture
def data(tmp_path):
    """Corpora whose budget of 60 words fits one sentence. The query matches the second sentence."""
    second, third = [LENGTH + 1, 2 * LENGTH + 1], [2 * LENGTH + 2, 3 * LENGTH + 2]
    rows = {
        "hotpotqa": {"document": SENTENCES, "query": "Elm", "labels": [1, 1, 0], "parts": [0, 0, 1], "titles": "AB"},
        "qasper": {"document": TEXT, "queries": [{"query": "Elm", "evidence": [[second], [second, third]]}]},
        "qmsum_meetings": {"document": TEXT, "queries": [{"query": "Elm", "turns": t} for t in ([[1, 1]], [])]},
        "xquad": {"document": TEXT, "language": "en", "queries": [{"query": "Elm", "evidence": [[[12, 15]]]}]},
    }
    for corpus, row in rows.items():
        (tmp_path / corpus).mkdir()
        for split in ("train", "validation", "test"):
            (tmp_path / corpus / f"{split}.jsonl.gz").write_bytes(gzip.compress(json.dumps(row | {"id": "1"}).encode()))
    return tmp_path


def test_table_has_expected_recall(data, capsys):
    evidence.main([str(data)])
    rows = [[cell.strip() for cell in line.split("|")[1:5]] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [
        ["hotpotqa", "1", "50.0", "50.0"],
        ["qasper", "1", "75.0", "75.0"],
        ["qmsum_meetings", "1", "100.0", "100.0"],
        ["Mean", "3", "75.0", "75.0"],
        ["xquad, en", "1", "0.0", "0.0"],
    ]


def test_timings_cover_each_corpus(data, capsys):
    evidence.main([str(data), "--time"])
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:]] == list(evidence.CORPORA)


def test_training_writes_loadable_weights(data, tiny_nli, monkeypatch):
    monkeypatch.setattr(query_training, "_STEP_COUNT", 20)
    query_training.main([str(data), "--out", str(data / "model"), "--encoder", str(tiny_nli)])
    summarizer = Summarizer.load(data / "model", sentences=1)
    assert summarizer.system.relevance_weights and (data / "model" / REFINEMENT_FILE).is_file()
    assert summarizer(TEXT, query="Oak").summary == SENTENCES[2]


@pytest.mark.slow
def test_bundled_weights_beat_bm25_on_validation(real_data, capsys):
    evidence.main([str(real_data / "queries"), "--split", "validation", "--corpora", "hotpotqa"])
    bm25, recall = map(float, capsys.readouterr().out.splitlines()[2].split("|")[3:5])
    assert recall > bm25 + 5

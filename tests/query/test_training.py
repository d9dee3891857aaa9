import json
import random

import pytest

from sumpick import Summarizer
from sumpick.lightning_modules import LightCoverage

from tests.helpers.support import parse_jsonl, write_corpus

# No query shares a word with a document, so only training can associate them.
ANSWERS = {"price": "pay euros", "schedule": "start monday", "location": "meet downtown"}
NOUNS = "bridge ferry school market library garden museum station harbour theatre stadium clinic".split()


def make_records(count, seed):
    rng, records = random.Random(seed), []
    for index in range(count):
        sentences = {q: f"The {' '.join(rng.sample(NOUNS, 3))} staff will {words}." for q, words in ANSWERS.items()}
        query, document = rng.choice(list(ANSWERS)), rng.sample(list(sentences.values()), 3)
        records.append({"id": f"{seed}-{index}", "document": document, "query": query, "summary": sentences[query]})
    return records


@pytest.mark.slow
def test_fit_learns_from_query_column(cli, tmp_path):
    records = make_records(30, 2)
    corpus, run = write_corpus(tmp_path / "corpus", make_records(96, 0), make_records(60, 1), records), tmp_path / "run"
    flags = "-c", "coverage_light", "--data.corpus", corpus, "--run_dir", run, "--trainer.max_epochs", 3

    def compute_accuracy(*model):
        arguments = corpus / "test.jsonl", "--query-field", "query", "--sentences", 1, "--json", *model
        rows = parse_jsonl(cli("summarize", *arguments).out)
        return sum(row["summary"] == record["summary"] for row, record in zip(rows, records, strict=True)) / len(rows)

    cli("fit", *flags)
    assert compute_accuracy() < 0.6 < 0.9 < compute_accuracy("--model", run / "model")
    cli("test", "--run_dir", run)
    assert json.loads((run / "metrics.json").read_text())["rouge1"] > 90

    restored = LightCoverage.load_from_checkpoint(run / "checkpoints" / "best.ckpt").summarizer()
    texts, queries = [record["document"] for record in records], [record["query"] for record in records]
    restored.save(tmp_path / "copy")
    expected = [selection.scores for selection in Summarizer.load(run / "model")(texts, query=queries)]
    assert [selection.scores for selection in Summarizer.load(tmp_path / "copy")(texts, query=queries)] == expected

    write_corpus(corpus, [record | {"query": "price"} for record in make_records(96, 0)], make_records(60, 1), records)
    assert "queries" in cli("fit", *flags, status=2).err


def test_system_without_queries_rejects_query_field(fit):
    assert "--data.fields.query origin" in fit("--data.fields.query", "origin", status=2).err

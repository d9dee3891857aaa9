"""`sumpick summarize` and the Python API, with the built-in methods."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
from datasets import Dataset

from sumpick import Summarizer, UserError, summarize
from sumpick.cli.main import COMMANDS
from sumpick.systems.registry import list_methods

from tests.helpers import DATA_DIRECTORY, saved_as
from tests.helpers.support import SUMPICK, parse_jsonl, read_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample

ARTICLE = read_sample("test")[0]["document"]
STORED = DATA_DIRECTORY / "stored" / "version-1"
TRAINED = [f"{system}/model" for system in ("bertsum", "coverage", "csss", "matchsum", "simcls")]
METHODS = list_methods()
EXTRACTIVE = [method for method in METHODS if method not in ("consensus", "fuse", "mbr", "rerank")]


def make_method_flags(method, encoder):
    return ["--method", method, *["--encoder", encoder] * (method == "csss")]


def test_lead_summarizes_a_text_file(cli, tmp_path):
    (tmp_path / "a.txt").write_text("A Headline\n\nThe first one is\nwrapped. The second. The third.")
    assert (
        cli("summarize", tmp_path / "a.txt", "--method", "lead").out
        == "The first one is wrapped.\nThe second.\nThe third.\n"
    )


@pytest.mark.parametrize("method", EXTRACTIVE)
@pytest.mark.parametrize(("requested", "expected"), [(3, [1, 2, 3, 3, 0, 2]), (10, [1, 2, 4, 5, 0, 2])])
def test_output_has_requested_lengths_valid_spans_and_input_order(
    cli, tiny_bert, tmp_path, method, requested, expected
):
    lines = ARTICLE.replace("\n\n", " ").split(". ")
    texts = [*(". ".join(lines[:count]) + "." for count in (1, 2, 4, 5)), "", "Photo: the bridge. " * 3 + "It is shut."]
    file = write_jsonl(tmp_path / "in.jsonl", [{"id": 9 - i, "document": text} for i, text in enumerate(texts)])
    result = cli("summarize", file, *make_method_flags(method, tiny_bert), "--sentences", requested, "--json")
    rows = parse_jsonl(result.out)
    assert [row["id"] for row in rows] == list("987654") and [len(row["spans"]) for row in rows] == expected
    assert [row["summary"] for row in rows] == [
        "\n".join(t[a:b] for a, b in r["spans"]) for t, r in zip(texts, rows, strict=True)
    ]
    assert result.err.count("1 of 6 ") == 1


@pytest.mark.parametrize("method", METHODS)
def test_methods_are_invariant_to_references_and_candidate_order(cli, tiny_bert, corpus, tmp_path, method):
    records = read_jsonl(corpus / "train.jsonl")
    unlabeled = [{"id": r["id"], "document": r["document"], "candidates": r["candidates"][::-1]} for r in records]
    outputs = [
        cli("summarize", file, *make_method_flags(method, tiny_bert)).out
        for file in (corpus / "train.jsonl", write_jsonl(tmp_path / "bare.jsonl", unlabeled))
    ]
    assert outputs[0] == outputs[1] and outputs[0].count("\n\n") == 12


def test_consensus_selects_the_highest_overlap_and_requires_candidates(cli, tmp_path):
    pool = ["A dog barks.", "", "The cat sat on a mat.", "The cat sat down.", "It sat on a mat."]
    assert Summarizer.of("consensus")("Anything.", pool).summary == pool[2]
    file = write_jsonl(tmp_path / "in.jsonl", [{"id": "lonely", "document": "Anything."}])
    assert re.search("'lonely'.*`candidates`", cli("summarize", file, "--method", "consensus", status=2).err)


def test_api_matches_the_cli(cli, tmp_path):
    (tmp_path / "a.txt").write_text(ARTICLE, encoding="utf-8")
    assert cli("summarize", tmp_path / "a.txt").out == summarize(ARTICLE) + "\n"
    assert summarize(ARTICLE) == Summarizer.of("coverage")(ARTICLE).summary != summarize(ARTICLE, method="lead")
    assert len(summarize(ARTICLE, sentences=4).splitlines()) == 4
    assert 0 < len(summarize(ARTICLE, words=25).split()) <= 25
    assert summarize(["One. Still one", "Two"], 1, method="lead") == "One. Still one"
    with pytest.raises(UserError, match="candidates"):
        Summarizer.of("consensus")(["a", "b"], ["a", "b"])


def test_source_column_is_not_inferred_as_the_document(cli, tmp_path):
    for name in ("news.csv", "news.txt"):
        (tmp_path / name).write_text("id,source,story\n1,The Gazette,It rained.\n")
        assert cli("summarize", tmp_path / name, "--document-field", "story").out == "It rained.\n"
    assert "--document-field" in cli("summarize", tmp_path / "news.csv", status=2).err
    assert "'body'" in cli("summarize", tmp_path / "news.txt", "--document-field", "body", status=2).err


def test_warning_is_not_mixed_with_progress_output(cli, tmp_path):
    (tmp_path / "gap.jsonl").write_text('{"document": "The bridge is closed."}\n{"document": ""}\n')
    assert re.fullmatch(r"1 of 2 [\w ,]+: 2\n", cli("summarize", tmp_path / "gap.jsonl").err)


def test_reranker_json_contains_index_and_scores(cli, tmp_path):
    pool = ["A dog barks.", "The cat sat.", "The cat barks."]
    rows = [
        {"document": "Anything.", "candidates": pool},
        {"document": "It.", "candidates": [[[t], 0.5] for t in pool]},
    ]
    file = write_jsonl(tmp_path / "in.jsonl", rows)
    result = cli("summarize", file, "--method", "consensus", "--json")
    supplied, scored = parse_jsonl(result.out)
    assert supplied == {"id": "1", "summary": pool[2], "index": 2, "scores": pytest.approx([1 / 12, 7 / 24, 9 / 24])}
    assert scored["candidates"][scored["index"]] == pool[2] and not result.err.strip()
    assert cli("summarize", file).err.count("`candidates`") == 1


def test_with_text_outputs_the_text_that_spans_index(cli, tmp_path):
    (tmp_path / "a.html").write_text(saved_as.make_html("News", ARTICLE.split("\n\n")), encoding="utf-8")
    (row,) = parse_jsonl(cli("summarize", tmp_path / "a.html", "--json", "--with-text").out)
    assert row["summary"].splitlines() == [row["text"][start:end] for start, end in row["spans"]] != []
    assert summarize(tmp_path / "a.html") == row["summary"]
    assert summarize((tmp_path / "a.html").read_text(encoding="utf-8"), markup="html") == row["summary"]
    assert "--json" in cli("summarize", tmp_path / "a.html", "--with-text", status=2).err


def test_control_characters_are_escaped(cli, tmp_path):
    text = "It \x1b]0;title\x07rained\x9b\x7f\x08 hard."
    file = write_jsonl(tmp_path / "in.jsonl", [{"id": "a\x1b[2J", "document": ""}, {"id": "\x9b", "document": text}])
    default, as_json = cli("summarize", file), cli("summarize", file, "--json")
    rejected = cli("summarize", tmp_path / "\x1b[2J.txt", status=2)
    assert not set("\x1b\x07\x9b\x7f\x08") & set(default.out + default.err + as_json.out + as_json.err + rejected.err)
    assert (
        "rained\\x9b" in default.out and "a\\x1b[2J" in default.err and parse_jsonl(as_json.out)[1]["summary"] == text
    )


TEXTS = [ARTICLE, None, read_sample("test")[1]["document"]]
IN_MEMORY = {
    "list": lambda: [ARTICLE, float("nan"), TEXTS[2]],
    "pandas column": lambda: pd.Series(TEXTS, index=[7, 7, 2]),
    "pandas column with NA": lambda: pd.Series(TEXTS, dtype="string"),
    "pandas frame": lambda: pd.DataFrame({0: [1, 2, 3], "Article": TEXTS, "summary": "Unseen."}),
    "polars column": lambda: pl.Series(TEXTS),
    "polars frame": lambda: pl.DataFrame({"title": list("abc"), "text": TEXTS}),
    "arrow column": lambda: pyarrow.chunked_array([TEXTS]),
    "dataset": lambda: Dataset.from_dict({"article": TEXTS}),
    "dataset column": lambda: Dataset.from_dict({"story": TEXTS})["story"],
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_in_memory_data_yields_one_summary_per_row(kind):
    expected = [summarize(ARTICLE), "", summarize(TEXTS[2])]
    assert summarize(IN_MEMORY[kind]()) == [s.summary for s in Summarizer.of()(IN_MEMORY[kind]())] == expected
    assert summarize(None) == summarize(pd.NA) == summarize(float("nan")) == ""


def test_dataframe_supplies_ids_sentences_and_candidates(caplog):
    pool = ["A dog barks.", "The cat sat.", "The cat barks."]
    frame = pd.DataFrame({"id": ["k"], "text": [np.array(["One. Two", "Three"])], "candidates": [np.array(pool)]})
    (selection,) = Summarizer.of("consensus")(frame)
    assert (selection.id, selection.index, selection.pool.document.sentences) == ("k", 2, ("One. Two", "Three"))
    assert Summarizer.of("consensus")(frame["text"], pd.DataFrame([[None, *pool]]))[0].index == 3
    assert not caplog.text and Summarizer.of("lead")("It rained.", pool).summary == "It rained."
    assert "`candidates`" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"story": [ARTICLE]}), "'story'"),
        ({"train": [ARTICLE]}, "split"),
        (np.array([ARTICLE]), "`text`.*array"),
        (pd.Series([ARTICLE, [1, 2]]), r"\b2\b.*'document'"),
        (b"%PDF-1.4", "markup"),
    ],
)
def test_ambiguous_in_memory_data_is_rejected(data, message):
    with pytest.raises(UserError, match=message):
        summarize(data)


@pytest.mark.parametrize("kind", [*METHODS, "pacsum with an encoder", *TRAINED])
def test_summarizer_is_picklable_before_and_after_use(tiny_bert, kind):
    if kind in TRAINED:
        summarizer = Summarizer.load(STORED / kind)
    else:
        encoder = str(tiny_bert) if kind in ("csss", "pacsum with an encoder") else None
        summarizer = Summarizer.of(kind.split()[0], encoder=encoder, language="de")
    pool = read_sample("test")[0]["candidates"]
    unused_copy = pickle.loads(pickle.dumps(summarizer))
    expected = summarizer(ARTICLE, pool)
    assert unused_copy(ARTICLE, pool) == pickle.loads(pickle.dumps(summarizer))(ARTICLE, pool) == expected


@pytest.mark.slow
def test_summarizer_works_in_multiprocess_dataset_map():
    summarizer = Summarizer.of()
    mapped = Dataset.from_dict({"text": TEXTS}).map(lambda row: {"short": summarizer(row["text"]).summary}, num_proc=2)
    assert list(mapped["short"]) == [summarize(ARTICLE), "", summarize(TEXTS[2])]


def test_pacsum_uses_the_encoder(tiny_bert):
    texts = [record["document"] for record in read_sample("test")]
    default, encoded = (Summarizer.of("pacsum", encoder=name)(texts) for name in (None, str(tiny_bert)))
    assert [s.spans for s in default] != [s.spans for s in encoded]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sentences 0", "`sentences` must be >= 1, got 0"),
        ("--method consensus --words 20", "`words`"),
        ("--method lead --encoder x", "`encoder`"),
        ("--method consensus --sentences 2", "`sentences`"),
        ("--language klingon", "klingon"),
        ("--model ./nowhere", "./nowhere"),
    ],
)
def test_invalid_options_are_rejected(cli, corpus, flags, message):
    assert message in cli("summarize", corpus / "test.jsonl", *flags.split(), status=2).err


def test_out_of_memory_exits_with_status_2(cli, corpus, monkeypatch):
    import torch

    monkeypatch.setattr("sumpick.summarizer.iterate_batches", lambda _: torch.empty(2**60, dtype=torch.uint8))
    assert "memory" in cli("summarize", corpus / "test.jsonl", status=2).err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    assert f"usage: sumpick {command}" in cli(command, "--help").out and command in cli("--help").out


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["--help", "summarize --method lead", "summarize", "configs"])
def test_lightweight_commands_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "sumpick", *arguments.split()]
    process = subprocess.run(command, input=ARTICLE, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.stdout and "numpy" in imported and not imported & {"torch", "pytorch_lightning", "transformers"}


@pytest.mark.slow
def test_non_ascii_output_works_in_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*SUMPICK, "summarize", "--method", "lead", "--sentences", "1"]
    process = subprocess.run(command, input="今天下雨。明天天晴。".encode(), capture_output=True, env=environment)
    assert process.stdout.decode() == "今天下雨。\n"


@pytest.mark.slow
def test_closed_pipe_exits_silently(tmp_path):
    file = write_jsonl(tmp_path / "many.jsonl", [{"document": ARTICLE}] * 1000)
    with subprocess.Popen(
        [*SUMPICK, "summarize", file, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 141


@pytest.mark.parametrize("method", ["textrank", "lexrank"])
def test_graph_methods_do_not_split_accented_words(method):
    # If split at accents, the first sentence would share a fragment with each of the next three.
    sentences = ["Kůň přišel včas.", "Kůl.", "Pěna.", "Věž.", "Město staví.", "Město spí.", "Firma staví."]
    assert summarize(sentences, 1, method=method) == "Město staví."


@pytest.mark.slow
def test_rerank_does_not_import_torch():
    program = (
        "import sys; sys.modules['torch'] = None; import sumpick; sumpick.Summarizer.of('rerank')('A b.', ['A', 'b'])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)

"""Behavior that all formats share: equal sentences, input channels, limits and corrupt files."""

import gzip
import io
import random
import subprocess
import sys
import zipfile

import pytest

from sumpick import Summarizer, UserError, summarize
from sumpick.records import Fields, read_records
from sumpick.text.sentences import make_document

from tests.documents.conftest import ALL_SENTENCES
from tests.helpers import saved_as
from tests.helpers.support import make_recipe_arguments, parse_jsonl, read_jsonl, write_corpus, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import save_tiny_generator

TITLE = "Harbour news"
PARAGRAPHS = ["The northern pier closed on Monday. Ferries will use the southern one.", "Repairs take ten weeks."]
SENTENCES = ["The northern pier closed on Monday.", "Ferries will use the southern one.", PARAGRAPHS[1]]


def pipe_to_stdin(monkeypatch, content):
    data = content.encode() if isinstance(content, str) else content
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("suffix", saved_as.WRITERS)
def test_every_format_yields_same_sentences_as_plain_text(sentences, suffix):
    for record in read_sample("test"):
        paragraphs = record["document"].split("\n\n")
        expected = sentences("a.txt", saved_as.make_text(TITLE, paragraphs))
        assert len(expected) > 5 and sentences(f"a.{suffix}", saved_as.WRITERS[suffix](TITLE, paragraphs)) == expected


@pytest.mark.parametrize("suffix", saved_as.WRITERS)
def test_stdin_uses_markup_flag_and_files_may_be_compressed(cli, sentences, monkeypatch, suffix):
    content = saved_as.WRITERS[suffix](TITLE, PARAGRAPHS)
    pipe_to_stdin(monkeypatch, content)
    assert cli("summarize", "--markup", suffix.replace("md", "markdown"), *ALL_SENTENCES).out.splitlines() == SENTENCES
    compressed = gzip.compress(content.encode() if isinstance(content, str) else content)
    assert sentences(f"A.{suffix.upper()}.gz", compressed) == SENTENCES


@pytest.mark.parametrize("suffix", ["html", "vtt"])
def test_declared_format_is_detected_on_stdin(cli, monkeypatch, suffix):
    pipe_to_stdin(monkeypatch, saved_as.WRITERS[suffix](TITLE, PARAGRAPHS))
    assert cli("summarize", *ALL_SENTENCES).out.splitlines() == SENTENCES


PASSWORD = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
INVALID_FILES = [
    ("a.pdf", saved_as.make_pdf_from_pages([[]]), "scan"),
    ("a.pdf", saved_as.make_pdf_from_pages([[]], PASSWORD), "encrypted"),
    ("a.pdf", saved_as.make_pdf(TITLE, PARAGRAPHS)[:200], "as pdf"),
    ("a.docx", saved_as.make_docx(TITLE, PARAGRAPHS)[:-30], "as docx"),
    ("a.docx", saved_as.make_zip({"word/document.xml": "<w:"}), "as docx"),
    ("a.docx", b"\xd0\xcf\x11\xe0" + bytes(99), "encrypted"),
    ("a.xlsx", b"\xd0\xcf\x11\xe0" + bytes(99), "encrypted"),
    ("a.xlsx", "id,text\n", "as xlsx"),
    ("a.eml", "Content-Type: multipart/encrypted; boundary=b\n\n--b\n\nx\n--b--", "encrypted"),
    ("a.eml", b"Subject: a\n\n" + bytes(range(1, 256)), "--encoding"),
    ("a.html", "<br>" * 400_001, "200,000 HTML elements"),
    ("a.md", "a" * 5_000_001, "5,000,000 characters"),
    ("a.srt", "Only words.", "--markup text"),
    ("a.vtt", "Only words.", "as vtt"),
    ("a.txt", saved_as.make_pdf(TITLE, PARAGRAPHS), "binary"),
]


@pytest.mark.parametrize(("name", "content", "message"), INVALID_FILES, ids=[f"{n} {m}" for n, _, m in INVALID_FILES])
def test_corrupt_or_encrypted_file_prints_one_error(cli, save, name, content, message):
    error = cli("summarize", save(name, content), status=2).err
    assert name in error and message in error and error.count("\n") == 1


@pytest.mark.parametrize("suffix", ["docx", "xlsx"])
@pytest.mark.parametrize("part", ["word/document.xml", "word/media/a.png"])
def test_zip_bomb_is_rejected_before_extraction(cli, save, monkeypatch, suffix, part):
    path = save(f"a.{suffix}", saved_as.make_zip({part: " " * 10_001}))
    monkeypatch.setattr(f"sumpick.{'documents' if suffix == 'docx' else 'records'}.{suffix}.MAX_INFLATED", 10_000)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    error = cli("summarize", path, status=2).err
    assert "10,001" in error and "10,000" in error


@pytest.mark.parametrize("suffix", [*saved_as.WRITERS, "xlsx"])
def test_random_corruption_causes_no_traceback(save, suffix):
    original = (
        saved_as.make_xlsx(a=[["text"], PARAGRAPHS[:1]])
        if suffix == "xlsx"
        else saved_as.WRITERS[suffix](TITLE, PARAGRAPHS)
    )
    for seed in range(25):
        rng, data = random.Random(seed), bytearray(original.encode() if isinstance(original, str) else original)
        start = rng.randrange(len(data))
        data[start : start + rng.choice([1, 20, 9999])] = bytes(rng.choices(range(1, 128), k=rng.randrange(4)))
        try:
            [record.to_document() for record in read_records([save(f"a.{suffix}", bytes(data))])]
        except UserError as error:
            assert f"a.{suffix}" in str(error)


@pytest.mark.parametrize(("markup", "writer"), [("html", saved_as.make_html), ("markdown", saved_as.make_markdown)])
def test_markup_in_records_is_removed_from_summaries_and_prose(cli, tmp_path, markup, writer):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": writer(TITLE, PARAGRAPHS)}, {"text": None}])
    assert f"--markup {markup}" in cli("summarize", path).err
    assert cli("summarize", path, "--markup", markup, *ALL_SENTENCES).out.splitlines() == [*SENTENCES, "", ""]
    record, _ = read_records([path], Fields(markup=markup))
    assert record.text == record.to_json()["document"] == saved_as.make_text(TITLE, PARAGRAPHS).strip()
    assert record.to_document().prose.split() == record.text.split()
    with pytest.raises(UserError, match=r"line 1.*pdf"):
        list(read_records([path], Fields(markup="pdf")))


def test_generate_reads_and_writes_prose(cli, tmp_path):
    generator = save_tiny_generator(tmp_path / "generator")
    inputs = {
        "markdown": saved_as.make_markdown(TITLE, PARAGRAPHS),
        "text": saved_as.make_text(TITLE, PARAGRAPHS).strip(),
    }
    for markup, text in inputs.items():
        path = write_jsonl(tmp_path / f"{markup}.jsonl", [{"text": text}])
        flags = ("--markup", markup, "--generator", generator, "--candidates", 2)
        cli("generate", path, "-o", tmp_path / f"{markup}-pools.jsonl", *flags)
    assert read_jsonl(tmp_path / "markdown-pools.jsonl") == read_jsonl(tmp_path / "text-pools.jsonl")


def test_recipe_trains_on_records_with_markup(cli, tiny_bert, tmp_path):
    records = [
        {**r, "document": saved_as.make_markdown(TITLE, r["document"].split("\n\n"))} for r in read_sample("test")[:4]
    ]
    corpus, run = write_corpus(tmp_path / "corpus", records), tmp_path / "run"
    arguments = make_recipe_arguments(
        "csss", tiny_bert, corpus, run, "--data.fields.markup", "markdown", "--trainer.max_epochs", 1
    )
    cli("fit", *arguments)
    cli("test", *arguments)
    for row, record in zip(read_jsonl(run / "predictions.jsonl"), read_sample("test"), strict=False):
        assert set(row["summary"].splitlines()) <= set(make_document(record["document"]).sentences)


@pytest.mark.slow
def test_plain_text_imports_no_format_library(save):
    code = "import sys; from sumpick.cli.main import main; main(['summarize', sys.argv[1]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, save("a.txt", "Café. Shut.")], text=True).split()
    libraries = "markdown_it lxml trafilatura pypdfium2 mammoth openpyxl webencodings webvtt pandas polars"
    assert set(libraries.split()).isdisjoint(modules)


@pytest.mark.parametrize("suffix", saved_as.WRITERS)
def test_api_accepts_bytes_and_file_objects(save, suffix):
    path, markup = save(f"a.{suffix}", saved_as.WRITERS[suffix](TITLE, PARAGRAPHS)), suffix.replace("md", "markdown")
    summarizer, content = Summarizer.of("lead"), path.read_bytes()
    with path.open("rb") as file:
        assert summarizer(file).summary.splitlines() == SENTENCES
    for source in (content, bytearray(content), io.BytesIO(content)):
        assert summarize(source, method="lead", markup=markup).splitlines() == SENTENCES
    assert [selection.summary.splitlines() for selection in summarizer([content] * 2, markup=markup)] == [SENTENCES] * 2


def test_api_decodes_bytes_and_reads_text_streams():
    assert summarize("Erdoğan left.".encode("cp1254"), encoding="cp1254") == summarize(io.StringIO("Erdoğan left."))
    with pytest.raises(UserError, match="markup"):
        summarize(saved_as.make_pdf(TITLE, PARAGRAPHS))


@pytest.mark.parametrize("method", ["coverage", "lead", "textrank", "lexrank", "pacsum"])
def test_sentence_scores_describe_every_segment(cli, save, method):
    source = f"# {TITLE}\n\n{PARAGRAPHS[0]}\n\n```\nrun()\n```\n\n- {PARAGRAPHS[1]}\n"
    flags = ("--json", "--sentence-scores", "--method", method, "--sentences", 1)
    (row,) = parse_jsonl(cli("summarize", save("a.md", source), *flags).out)
    assert [(source[slice(*each["span"])], each["block_type"], each["eligible"]) for each in row["sentences"]] == [
        (TITLE, "title", False),
        *((sentence, "paragraph", True) for sentence in SENTENCES[:2]),
        ("run()", "code", False),
        (SENTENCES[2], "list_item", True),
    ]
    assert all((each["score"] is not None) == each["eligible"] for each in row["sentences"])
    assert [each["span"] for each in row["sentences"] if each["selected"]] == row["spans"]
    assert "--json" in cli("summarize", save("a.md", source), "--sentence-scores", status=2).err


@pytest.mark.parametrize("budget", range(3, 12))
def test_word_budget_includes_speaker_labels(budget):
    text = "Ann Lee: Well, I think that the pier is shut. It is shut today.\nBo Ng: Well, I do not think so. Go."
    summary = summarize(text, words=budget)
    assert 2 < len(summary.split()) <= budget and summary.startswith(("Ann Lee: ", "Bo Ng: "))

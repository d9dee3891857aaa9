import argparse
import bz2
import codecs
import csv
import datetime
import gzip
import io
import json
import lzma
import random
import re
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest

from sumpick.cli.arguments import add_input_arguments, read_input_records, validate_output_path
from sumpick.errors import UserError
from sumpick.records import Fields, Record, convert, decoding, read_records, reader

ROWS = [
    {"id": 1, "document": "The café closed; its owner said “enough”, and left.\nNobody knew.", "summary": "It closed."},
    {"id": 2, "document": 'Prices rose by €5, a "record". Shoppers stayed home.', "summary": "Prices rose, again."},
]
RECORDS = [Record(str(row["id"]), row["document"], row["summary"]) for row in ROWS]
TEXT = "Zürich’s café closed.\n\nIts owner left.\n"


def to_jsonl(rows, **options):
    return "".join(json.dumps(row, **{"ensure_ascii": False, **options}) + "\n" for row in rows)


def to_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def to_parquet(rows):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    return data.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_content(write_file):
    return lambda name, content, **options: list(read_records([write_file(name, content)], **options))


ENCODERS = {
    "plain": ("", str.encode),
    "utf-8 BOM": ("", lambda text: text.encode("utf-8-sig")),
    "utf-16": ("", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
    "utf-16 big-endian": ("", lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be")),
    "utf-32": ("", lambda text: text.encode("utf-32")),
    "crlf": ("", lambda text: text.replace("\n", "\r\n").encode()),
    "cr": ("", lambda text: text.replace("\n", "\r").encode()),
    "gzip": (".gz", lambda text: gzip.compress(text.encode())),
    "bzip2": (".bz2", lambda text: bz2.compress(text.encode("utf-16"))),
    "xz": (".XZ", lambda text: lzma.compress(text.encode(), preset=0)),
}


@pytest.mark.parametrize("variant", ENCODERS)
def test_encodings_and_compressions_give_same_records(read_content, variant):
    extension, encode = ENCODERS[variant]
    assert read_content(f"a.txt{extension}", encode(TEXT)) == [Record(f"a.txt{extension}", TEXT)]
    assert read_content(f"a.jsonl{extension}", encode(to_jsonl(ROWS))) == RECORDS
    assert read_content(f"a.csv{extension}", encode(to_csv(ROWS))) == RECORDS


def rename_columns(*names):
    return [dict(zip(names, row.values(), strict=True)) for row in ROWS]


LAYOUTS = {
    "array.json": json.dumps(ROWS),
    "indented.json": "\n" + json.dumps(ROWS, indent=2),
    "lines.json": to_jsonl(ROWS),
    "indented.jsonl": to_jsonl(ROWS, indent=2),
    "blank-lines.jsonl": "\n" + to_jsonl(ROWS).replace("}\n", "}\n  \n"),
    "concatenated.jsonl": "".join("\ufeff" + to_jsonl([row]) for row in ROWS),
    "float-ids.jsonl": to_jsonl([{**row, "id": float(row["id"])} for row in ROWS]),
    "no-ids.jsonl": to_jsonl([{"src": row["document"], "tgt": row["summary"]} for row in ROWS]),
    "no-suffix": to_jsonl(ROWS),
    "semicolons.csv": to_csv(ROWS, delimiter=";"),
    "quoted.csv": to_csv(ROWS, quoting=csv.QUOTE_ALL),
    "tabs.tsv": to_csv(ROWS, delimiter="\t"),
    "excel-unicode.txt": to_csv(ROWS, delimiter="\t").encode("utf-16"),
    "blank-rows.csv": "\n;;\n" + to_csv(ROWS, delimiter=";").replace("\n2;", "\n;;\n\n2;") + "\n",
    "concatenated.csv": to_csv(ROWS[:1]) + to_csv(ROWS[1:]),
    "float-ids.csv": to_csv([{**row, "id": float(row["id"])} for row in ROWS]),
    "pandas-index.csv": to_csv([{"": 7, **row} for row in ROWS]),
    "unnamed-column.csv": to_csv([{**row, "": ""} for row in ROWS]),
    "CAPITALS.CSV": to_csv(rename_columns("ID", "Article ", "HIGHLIGHTS")),
    "plain.parquet": to_parquet(rename_columns("id", "text", "summary")),
    "compressed.parquet.gz": gzip.compress(to_parquet(ROWS)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_file_layouts_give_same_records(read_content, name):
    assert read_content(name, LAYOUTS[name], required=("document", "summary")) == RECORDS


# A file name, its content, and a pattern for the location and the offending value in the error.
INVALID_FILES = [
    ("a.txt", " \n", r"a\.txt.*empty"),
    ("a.jsonl", "", r"a\.jsonl.*empty"),
    ("a.csv", "id,document\n", r"a\.csv.*empty"),
    ("a.csv", b"PK\x03\x04\x14\x00", r"a\.csv.*binary"),
    ("a.txt", "One.\nTwo.".encode("utf-16-le"), "line 1.*NUL"),
    ("a.txt", bytes(range(256)) * 9, r"a\.txt.*binary"),
    ("a.jsonl.gz", gzip.compress(to_jsonl(ROWS).encode())[:-20], r"a\.jsonl\.gz"),
    ("a.parquet", "id,document\n", r"a\.parquet.*Parquet"),
    ("a.jsonl", '{"text": "A."}\n\n{"text": "B.\n{"text": "C."}\n', "line 3:.*JSON"),
    ("a.json", '[\n {"text": "A."},\n {"text" "B."}\n]', "line 3:.*JSON"),
    ("a.json", '[{"text": "A."}, "B."]', "record 2:"),
    ("a.jsonl", '{"text": "A."}\n{"story": "B."}', "line 2:.*'story'.*--document-field"),
    ("a.jsonl", '{"text": {"0": "A."}}', """line 1: 'text'.*"0": "A."""),
    ("a.jsonl", '{"text": "A.", "id": [1]}', "'id'.*list"),
    ("a.jsonl", '{"text": "A.", "Text": "B."}', "'text'.*'Text'"),
    ("a.jsonl", '{"text": "A.", "candidates": "B."}', "'candidates'.*'B.'"),
    ("a.jsonl", json.dumps({"text": "A.", "candidates": [""] * 10_001}), "10,001.*10,000"),
    ("a.jsonl", '{"text": "A.", "x": ' + "[" * 60 + "]" * 60 + "}", "line 1:.* 50"),
    ("a.jsonl", "[" * 100_000, "line 1:.* 50"),
    ("a.csv", "text,text\nA.,B.\n", "line 1:.*'text'"),
    ("a.csv", 'id,text\n1,"A.\nB."\n2,One, two.\n', "line 4 .*3 .* 2"),
    ("a.csv", "id,text\n1,A.\nTotal\n", "line 3 .*1 .* 2"),
    ("a.csv", 'id,text\n1,A.\n2,"B.\n3,C.\n', "line 3:.*quote"),
    ("a.csv", "text,candidates\nA.,['B.' 'C.']\n", "'candidates'.*'B.' 'C.'"),
]


@pytest.mark.parametrize(("name", "content", "message"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES])
def test_invalid_file_error_names_location_and_value(read_content, name, content, message):
    with pytest.raises(UserError, match=message):
        read_content(name, content)


@pytest.mark.parametrize("seed", range(20))
def test_random_records_round_trip_in_every_format(read_content, monkeypatch, seed):
    monkeypatch.setattr(decoding, "CHUNK_SIZE", 64)
    rng = random.Random(seed)
    pieces = [*"ab ,;\t|\"'\\\n{}é€中я😀\u2028\x85", "word ", "Ã©", "null", "coding: latin-1"]

    def make_text():
        return "".join(rng.choices(pieces, k=rng.randrange(40)))

    records = [
        Record(f"r{n}", make_text(), make_text(), (make_text(), make_text()), make_text(), {"note": make_text()})
        for n in range(8)
    ]
    rows = [record.to_json() for record in records]
    cells = [{**row, "candidates": rng.choice([json.dumps, repr])(row["candidates"])} for row in rows]
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
    assert read_content("a.jsonl", to_jsonl(rows).encode(encoding)) == records
    assert read_content("a.json", json.dumps(rows, indent=1).encode(encoding)) == records
    assert read_content("a.csv", to_csv(cells, delimiter=rng.choice(",;\t|")).encode(encoding)) == records
    assert read_content("a.parquet", to_parquet(rows)) == records


@pytest.mark.parametrize("text", ["é", "The café… “shut” for €5 ½", "Größe", "It’s £5."])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_late_non_ascii_character(read_content, caplog, text, encoding):
    text = "The bridge was closed on Tuesday after inspectors found cracks.\n" * (decoding.CHUNK_SIZE // 50) + text
    assert read_content("a.txt", text.encode(encoding))[0].document == text
    assert ("cp1252" in caplog.text) == (encoding == "cp1252")


def test_mixed_encoding_error_names_line(read_content):
    lines = decoding.CHUNK_SIZE // 4
    with pytest.raises(UserError, match=f"line {lines + 1} "):
        read_content("a.txt", "Café open.\n".encode() * lines + "Café shut.\n".encode("cp1252"))


def test_json_lines_are_read_in_constant_memory(write_file):
    path = write_file("a.jsonl", to_jsonl([{"document": "word " * 2000}]) * 1000)
    tracemalloc.start()
    count = sum(1 for _ in read_records([path]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000
    assert peak < path.stat().st_size / 4


def test_csv_cell_accepts_megabytes_of_text(read_content):
    long_text = "It was a dark night, and cold. " * 100_000
    assert read_content("a.csv", to_csv([{"text": long_text}])) == [Record("1", long_text)]


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [(reader, "MAX_DOCUMENT", "a.txt"), (convert, "MAX_DOCUMENT", "a.jsonl"), (decoding, "MAX_PARSED", "a.jsonl")],
)
def test_size_limits_are_enforced(read_content, monkeypatch, module, limit, name):
    monkeypatch.setattr(module, limit, 99)
    with pytest.raises(UserError, match=rf"{name}.* 99\b"):
        read_content(name, "a" * 100 if name == "a.txt" else json.dumps({"text": "a" * 100}))


def test_blank_documents_are_records(read_content):
    expected = [Record("a", ""), Record("b", "B.")]
    rows = [{"id": "a", "text": None}, {"id": "b", "text": "B."}]
    assert read_content("a.jsonl", to_jsonl(rows)) == read_content("a.csv", to_csv(rows)) == expected


def test_to_document_preserves_sentences_and_excludes_reference(read_content):
    row = {"document": ["One. Two", "Three."], "summary": ["A.", "B."], "candidates": [["C.", "D."]], "origin": "E."}
    (record,) = read_content("a.jsonl", to_jsonl([row]))
    assert record == Record("1", ("One. Two", "Three."), "A.\nB.", ("C.\nD.",), "E.")
    assert record.to_document().sentences == ("One. Two", "Three.")
    assert record.to_document() == replace(record, summary=None, origin=None).to_document()


def test_to_json_sanitizes_unserializable_values(read_content):
    (malformed,) = read_content(
        "a.jsonl", '{"text": "A \\ud83d.", "score": NaN, "tags": {"\\udc00": 1}, "origin": "Wales"}'
    )
    expected = {"id": "1", "document": "A \ufffd.", "score": None, "tags": {"\ufffd": 1}, "original_origin": "Wales"}
    assert malformed.to_json() == expected
    (dated,) = read_content("a.parquet", to_parquet([{"text": b"A.", "day": datetime.date(2020, 1, 2)}]))
    assert dated.to_json() == {"id": "1", "document": "A.", "day": "2020-01-02"}


def test_stored_candidate_scores_and_order_are_discarded(read_content):
    def read_simcls_record(pool):
        row = {"article": ["a ."], "article_untok": ["A."], "candidates": pool, "candidates_untok": pool}
        return read_content("0.json", json.dumps(row))

    expected = [Record("1", ("A.",), candidates=("B.\nC.", "D."))]
    assert (
        read_simcls_record([[["D."], 0.9], [["B.", "C."], 0.1]])
        == read_simcls_record([[["B.", "C."], 0.8], [["D."], 0.2]])
        == expected
    )


def test_field_flags_select_columns(write_file):
    path = write_file("a.csv", "Key,text,Story,gist,options\nk,Title,Body.,Short.,\"['X.']\"\n")
    parser = argparse.ArgumentParser()
    add_input_arguments(parser)
    flags = ["--id-field=key", "--document-field=story", "--summary-field=gist", "--candidates-field=options"]
    records = read_input_records(parser.parse_args([str(path), *flags]))
    assert list(records) == [Record("k", "Body.", "Short.", ("X.",), extra={"text": "Title"})]
    with pytest.raises(UserError, match="'kye'"):
        list(read_records([path], Fields(id="kye")))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "A.", r"a\.txt.*summary"),
        ("a.source", "A.", r"\.target.*summary"),
        ("a.csv", "text\nA.", "line 1:.*--summary-field"),
        ("a.jsonl", '{"text": "A.", "tldr": null}', "line 1: 'tldr'"),
    ],
)
def test_missing_summary_is_rejected_only_if_required(read_content, name, content, message):
    assert read_content(name, content, fields=Fields(summary="gist"))[0].summary is None
    with pytest.raises(UserError, match=message):
        read_content(name, content, required=("document", "summary"))


def test_text_file_has_one_summary_per_line(read_content):
    expected = [Record("1", summary="A."), Record("2", summary=""), Record("3", summary="C.")]
    assert read_content("test.target", " A. \n\nC.\n\n", required=("summary",)) == expected


def test_line_aligned_files_are_joined_and_validated(write_file, tmp_path):
    source = write_file("test.source", "A.\nB.\n")
    write_file("test.source.tokenized", "a .\nb .\n")
    write_file("test.target", "C.\nD.\n")
    write_file("test.out", "Z.\nY.\n\nW.\n")
    assert list(read_records([source])) == [Record("1", "A.", "C.", ("Z.", "Y.")), Record("2", "B.", "D.", ("", "W."))]
    assert [record.id for record in read_records([tmp_path])] == ["test.source:1", "test.source:2"]
    for name, message in [("test.out", r"test\.out .*3 .* 2 "), ("test.target", r"test\.target .*3 .* 2")]:
        write_file(name, "1\n2\n3\n")
        with pytest.raises(UserError, match=message):
            list(read_records([source]))


def test_directory_is_read_in_natural_order(write_file, tmp_path, caplog):
    files = {"10.md": "Ten.", "2.txt": "", "sub/a.csv": "text\nA.", ".git/x.txt": "Hidden.", "photo.png": "\0"}
    for name, content in files.items():
        write_file(name, content)
    assert list(read_records([tmp_path])) == [Record("2.txt", ""), Record("10.md", "Ten."), Record("sub/a.csv:1", "A.")]
    assert "photo.png" in caplog.text


def test_summary_and_document_directories_have_matching_ids(write_file):
    documents, summaries = write_file("documents/a.txt", "A. B.").parent, write_file("summaries/a.txt", "A.\nB.").parent
    assert list(read_records([summaries], required=("summary",))) == [Record("a.txt", summary="A.\nB.")]
    assert [record.id for record in read_records([documents])] == ["a.txt"]


def test_multiple_inputs_have_distinct_ids_and_are_validated_first(write_file, tmp_path):
    paths = [write_file("x/a.txt", "A."), write_file("y/a.txt", "B.")]
    assert [record.id for record in read_records(paths)] == [path.as_posix() for path in paths]
    with pytest.raises(UserError, match=r"missing\.txt"):
        next(read_records([*paths, tmp_path / "missing.txt"]))


@pytest.mark.parametrize("inputs", [[], ["-"]])
def test_standard_input_format_is_detected(monkeypatch, inputs):
    prose = "[1] Summary, text and more."
    for text, expected in [(prose, [Record("stdin", prose)]), (to_jsonl(ROWS), RECORDS), (to_csv(ROWS), RECORDS)]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert list(read_records(inputs)) == expected


def test_output_path_that_is_an_input_is_rejected(write_file, tmp_path):
    source, target = write_file("in/test.source", "A."), write_file("in/test.target", "B.")
    (tmp_path / "link").symlink_to(source)
    validate_output_path(write_file("out.jsonl", ""), [source, source.parent, "-"])
    for output, input_path in [(tmp_path / "link", source), (target, source), (target, source.parent)]:
        with pytest.raises(UserError, match=re.escape(output.name)):
            validate_output_path(output, [input_path])


def test_reading_imports_no_heavy_library(write_file):
    code = "import sys, sumpick.records as r; list(r.read_records(sys.argv[1:])); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, write_file("a.csv", to_csv(ROWS))], text=True
    ).split()
    assert {"torch", "datasets", "pandas", "pyarrow"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("name", "count", "labelled", "candidates"),
    [
        ("cnndm.csv", 5, True, 0),
        ("tifu_raw_line.json", 1, False, 0),
        ("simcls_example.json", 1, True, 16),
        ("lines", 2, True, 16),
        ("lines/test.source.tokenized", 2, True, 16),
    ],
)
def test_real_corpus_files_are_parsed(real_data, name, count, labelled, candidates):
    records = read_records([real_data / "formats" / name])
    shapes = [(len(r.text) > 200, bool(r.summary), len(r.candidates or ())) for r in records]
    assert shapes == [(True, labelled, candidates)] * count

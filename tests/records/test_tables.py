"""Table layouts, encodings and directories, read through `sumpick summarize`."""

import csv
import io
import json
import random
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest
from datasets import Dataset

from sumpick import summarize
from sumpick.records import read_records

from tests.helpers import saved_as
from tests.helpers.support import parse_jsonl

ONE, TWO = "The pier shut on Monday.", "Repairs take ten weeks."
QUOTE = '"It is unsafe," she said.'


@pytest.fixture
def summarize_content(cli, tmp_path, monkeypatch):
    """A function that returns the summary of each id, or stderr if `status` is set. `-` reads standard input."""

    def run_summarize(name, content, *flags, status=0):
        data = content.encode() if isinstance(content, str) else content
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        (tmp_path / name).write_bytes(data)
        result = cli("summarize", name, "--json", "--method", "lead", *flags, status=status)
        return result.err if status else {row["id"]: row["summary"] for row in parse_jsonl(result.out)}

    return run_summarize


TABLES = [
    ("a.csv", f"sep=;\nid;text\n1;{ONE}\n2;{TWO}\n"),
    ("-", f"\ufeffsep=|\r\nid|text\r\n1|{ONE}\r\n2|{TWO}\r\n"),
    ("a.csv", f"id;price, EUR;text\n1;2,50;{ONE}\n2;3,10;{TWO}\n"),
    ("a.csv", f"a;b;c;d,text\nx,{ONE}\ny,{TWO}\n"),
    ("a.csv", f"March report\n\nid,text\n1,{ONE}\n2,{TWO}\n"),
    ("a.csv", f"Text;;\nMade on 3 May, by Ann;;\n;;\nid;text;day\n1;{ONE};x\n2;{TWO};y\n"),
    ("a.csv", f"March report\ntext\n{ONE}\n{TWO}\n"),
    ("a.txt", f"Case number\tText\n7\t{ONE}\n8\t{TWO}\n"),
    ("a.txt", f"March report\nCase number\tText\n7\t{ONE}\n8\t{TWO}\n"),
    ("-", f"headline,text,date\nPier,{ONE},2021\nWork,{TWO},2022\n"),
    ("a.csv", f"Document,Text\nreport.pdf,{ONE}\nnotes.docx,{TWO}\n"),
    ("a.csv", f"Document,Text\nThe annual report for the harbour.pdf,{ONE}\nnotes.docx,{TWO}\n"),
    ("a.csv", f"News export, May 2021\n\nid,text\n1,{ONE}\n2,{TWO}\n"),
    ("a.txt", f"Item no.\tText\n7\t{ONE}\n8\t{TWO}\n"),
    ("-", f"headline|text|date\nPier|{ONE}|2021\nWork|{TWO}|2022\n"),
    ("-", f'headline, text, date\nPier, "{ONE}", 2021\nWork, "{TWO}", 2022\n'),
    ("a.csv", f"Article,Body\nPier shuts,{ONE}\nWork starts,{TWO}\n"),
    ("a.xlsx", saved_as.make_xlsx(a=[["id", "text"], [1, ONE], [], [2.0, TWO, None, "A note."]])),
    (
        "a.xlsx",
        saved_as.make_xlsx(cover=[["Read me"]], a=[["Report"], [], [None, "Text"], [None, ONE]], b=[["text"], [TWO]]),
    ),
]


@pytest.mark.parametrize(("name", "content"), TABLES, ids=range(len(TABLES)))
def test_table_layouts_give_same_records(summarize_content, name, content):
    assert summarize_content(name, content) == {"1": ONE, "2": TWO}


INVALID_TABLES = [
    ("a.csv", f"March report\nid,story\n1,{ONE}\n", "line 2:.*'id', 'story'.*--document-field"),
    ("a.csv", f"Sales, March, 2021\nid,text\n1,{ONE}\n", "line 1 .*title"),
    ("a.csv", f"id,kind,story\n1,text,{ONE}\n", "line 1:.*--document-field"),
    ("-", f"headline,story,date\nPier,{ONE},2021\n", "--document-field"),
    ("a.txt", f"Case number\tFull story\tDay\n7\t{ONE}\tMonday\n", "--document-field"),
    ("a.txt", f"Article ID\tWhat did you think?\n7\t{ONE}\n8\t{TWO}\n", "--markup text"),
    ("a.csv", f"News export, May 2021\nid,text\n1,{ONE}\n", "line 1 .*title"),
    ("a.csv", f"Report,,\nMade by,Ann,\nid,day,story\n1,x,{ONE}\n", "line 3:.*--document-field"),
    ("a.csv", f"Document,Story\nreport.pdf,{ONE}\n", "'Document'.*'report.pdf'"),
    ("a.xlsx", saved_as.make_xlsx(news=[["id", "story"], [1, ONE]]), "sheet 'news', row 1:.*--document-field"),
]


@pytest.mark.parametrize(("name", "content", "message"), INVALID_TABLES, ids=range(len(INVALID_TABLES)))
def test_ambiguous_table_error_names_location_and_value(summarize_content, name, content, message):
    assert re.search(message, summarize_content(name, content, status=2))


@pytest.mark.parametrize(
    "text", ["Hello, Ann\nCome, now", "Well, text, please\nYes, I will, soon", "Ann\tHi there\nBo\tHi"]
)
def test_prose_is_not_detected_as_table(summarize_content, text):
    assert list(summarize_content("a.txt", text)) == ["a.txt"]


def test_identifier_column_is_skipped_even_if_first_text_is_empty(summarize_content):
    assert summarize_content("a.csv", f"Document,Text\nDOC-1,\nDOC-2,{ONE}\n") == {"1": "", "2": ONE}


def test_dataset_in_pandas_format_is_summarized():
    assert summarize(Dataset.from_dict({"text": [ONE, TWO]}).with_format("pandas")) == [ONE, TWO]


@pytest.mark.parametrize("seed", range(10))
def test_tsv_is_read_with_and_without_quoting(tmp_path, seed):
    rng = random.Random(seed)
    cells = rng.choices(
        [QUOTE, '"It is over, he said.', 'A nail of 5"', ONE, 'She said "no" twice.', '"A" or "B"'], k=9
    )
    rows = [("id", "text"), *enumerate(cells)]
    quoted = io.StringIO()
    csv.writer(quoted, delimiter="\t").writerows(rows)
    for content in ("".join(f"{id}\t{cell}\n" for id, cell in rows), quoted.getvalue()):
        (tmp_path / "a.tsv").write_text(content, newline="")
        assert [record.document for record in read_records([tmp_path / "a.tsv"])] == cells


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"text\n{ONE}\n\n{TWO}\n\n"),
        ("a.csv", f'text\n{ONE}\n""\n{TWO}\n'),
        ("a.xlsx", saved_as.make_xlsx(a=[["text"], [ONE], [], [TWO]])),
    ],
    ids=range(3),
)
def test_single_column_table_preserves_row_numbers(summarize_content, name, content):
    assert summarize_content(name, content) == {"1": ONE, "2": "", "3": TWO}


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Most został zamknięty, ponieważ znaleziono pęknięcia."),
        ("iso8859-2", "Mieszkańcy muszą jeździć objazdem, są źli."),
        ("cp1254", "Köprü çatlaklar bulunduğu için kapatıldı."),
        ("cp1250", "Most byl v pondělí uzavřen kvůli trhlinám."),
        ("cp1251", "Мост закрыт на ремонт до мая."),
        ("gbk", "大桥周一关闭，维修需要十周。"),
        ("cp1252", "Il ponte è chiuso perché è più vecchio."),
        ("cp1252", "It’s shut, and a ticket costs £5."),
    ],
)
def test_legacy_encoding_is_read_with_flag(summarize_content, encoding, text):
    assert summarize_content("a.csv", f"id;text\n1;{text}\n".encode(encoding), "--encoding", encoding) == {"1": text}


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        (
            "cp1252",
            "The café on the northern pier isn’t open, and the owner says that a new roof will cost £5,000. " * 3,
        ),
        ("cp1250", "Most został zamknięty, ponieważ znaleziono pęknięcia, a mieszkańcy muszą jeździć objazdem. " * 3),
        ("cp1254", "Köprü çatlaklar bulunduğu için kapatıldı ve onarım çalışmaları on hafta sürecek. " * 3),
        ("cp1251", "Мост закрыт на ремонт до мая."),
        ("gbk", "大桥周一关闭，维修需要十周。"),
        ("cp1252", "It’s shut, and a ticket costs £5."),
        ("cp1252", "Mr Müller paid at the café on Monday."),
        ("cp1252", "El niño llegó a España."),
        ("cp1252", "Le pont est fermé à Noël."),
        ("cp1252", "Die Brücke ist gesperrt."),
    ],
)
def test_legacy_encoding_is_detected(tmp_path, encoding, text):
    (tmp_path / "a.csv").write_bytes(f"id;text\n1;{text}\n".encode(encoding))
    assert [record.document for record in read_records([tmp_path / "a.csv"])] == [text]


@pytest.mark.parametrize("flags", [(), ("--encoding", "utf-8")])
def test_stray_byte_in_utf8_error_names_line(summarize_content, flags):
    content = "The café shut.\n".encode() + b"It\x92s over."
    assert "line 2 " in summarize_content("a.txt", content, *flags, status=2)


def test_undetected_or_unknown_encoding_error_names_flag(summarize_content):
    assert "--encoding" in summarize_content("a.txt", "Il ponte è chiuso.".encode("cp1252"), status=2)
    assert "--encoding" in summarize_content("a.txt", bytes(range(1, 256)), status=2)
    assert "'hex'" in summarize_content("a.txt", ONE, "--encoding", "hex", status=2)


def test_hidden_and_struck_cells_are_not_read(summarize_content):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for row in [["id", "document", "text"], [1, "Draft.", ONE], [2, "Draft.", TWO], [3, "Draft.", TWO]]:
        workbook.active.append(row)
    workbook.active.column_dimensions["B"].hidden = workbook.active.row_dimensions[3].hidden = True
    workbook.active["C4"].font = openpyxl.styles.Font(strike=True)
    workbook.save(content)
    assert summarize_content("a.xlsx", content.getvalue()) == {"1": ONE, "3": ""}


def rewrite_xlsx(content, *replacements):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for pattern, replacement in replacements:
        assert any(re.search(pattern, xml) for xml in parts.values())
        parts = {name: re.sub(pattern, replacement, xml) for name, xml in parts.items()}
    return saved_as.make_zip(parts)


EMPTY_VALUE = "<v ?/>|<v></v>"


@pytest.mark.parametrize(
    ("cell", "replacements", "message"),
    [
        ("=A1&B1", [], r"row 3: 'text' \(=A1&B1\).*formula"),
        ("=A1&B1", [(EMPTY_VALUE, "<v>0</v>")], r"row 3: 'text' \(=A1&B1\).*formula"),
        ("#N/A", [], "row 3: 'text' .*#N/A"),
    ],
)
def test_formula_without_value_is_rejected_only_in_text_column(summarize_content, cell, replacements, message):
    content = rewrite_xlsx(saved_as.make_xlsx(a=[["note", "text"], [1, ONE], [2, cell]]), *replacements)
    assert re.search(message, summarize_content("a.xlsx", content, status=2))
    content = rewrite_xlsx(saved_as.make_xlsx(a=[["note", "summary", "text"], [cell, cell, ONE]]), *replacements)
    assert summarize_content("a.xlsx", content) == {"1": ONE}


@pytest.mark.parametrize("value", [TWO, ""])
def test_computed_formula_is_read(summarize_content, value):
    content = saved_as.make_xlsx(a=[["id", "text"], [1, ONE], [2, "=A1"]])
    content = rewrite_xlsx(content, ('<c r="B3"', '<c r="B3" t="str"'), (EMPTY_VALUE, f"<v>{value}</v>"))
    assert summarize_content("a.xlsx", content) == {"1": ONE, "2": value}


def test_strict_workbook_is_read_without_hidden_rows(summarize_content):
    content = rewrite_xlsx(
        saved_as.make_xlsx(a=[["id", "text"], [1, ONE], [2, QUOTE], [3, TWO]]),
        (r"schemas\.openxmlformats\.org/(spreadsheetml|officeDocument|drawingml)/2006/", r"purl.oclc.org/ooxml/\1/"),
        ("<workbook ", '<workbook conformance="strict" '),
        ('<row r="3"', '<row r="3" hidden="1"'),
    )
    assert summarize_content("a.xlsx", content) == {"1": ONE, "3": TWO}


@pytest.mark.parametrize("method", ["rerank", "consensus"])
def test_null_candidate_is_skipped_and_keeps_its_index(cli, tmp_path, method):
    def select_candidate(name, content):
        (tmp_path / name).write_text(content)
        return json.loads(cli("summarize", tmp_path / name, "--method", method, "--json").out)

    candidates = ["The pier shut.", ONE, "It shut on Monday, for weeks."]
    expected = select_candidate("a.jsonl", json.dumps({"text": ONE, "candidates": candidates}))
    for actual in (
        select_candidate("a.jsonl", json.dumps({"text": ONE, "candidates": [None, *candidates]})),
        select_candidate("a.csv", f'text,candidates\n{ONE},"{[None, *candidates]}"'),
    ):
        assert (actual["summary"], actual["index"]) == (expected["summary"], expected["index"] + 1)
        assert np.argsort(actual["scores"][1:]).tolist() == np.argsort(expected["scores"]).tolist()


def test_redirected_output_is_not_an_input(tmp_path):
    def run_summarize(*inputs, mode="w"):
        with output.open(mode) as stream:
            command = [sys.executable, "-m", "sumpick", "summarize", *inputs, "--method", "lead", "--json"]
            status = subprocess.run(command, stdout=stream, check=False).returncode
        return status, len(output.read_text().splitlines())

    output = tmp_path / "out.jsonl"
    for number in range(100):
        (tmp_path / f"{number}.txt").write_text(ONE)
    assert run_summarize(tmp_path) == run_summarize(*tmp_path.iterdir()) == (0, 100)
    output.write_text(json.dumps({"text": ONE}) + "\n")
    assert run_summarize(output, mode="a") == (2, 1)


def test_candidates_are_read_from_multiple_columns(summarize_content):
    table = "text,a,B,c\nIt shut.,The pier shut.,The old pier shut.,The old pier is gone.\nIt shut.,,Shut.,\n"
    expected = {"1": "The old pier shut.", "2": "Shut."}
    repeated = [f"--candidates-field={name}" for name in "abc"]
    for flags in (repeated, ["--candidates-field", "a, b,c"]):
        assert summarize_content("a.csv", table, "--method", "consensus", *flags) == expected
    assert "'a,d'" in summarize_content("a.csv", table, "--candidates-field", "a,d", status=2)
    assert re.search("'a'.*--candidates-field", summarize_content("a.csv", table, "--candidates-field", "a", status=2))


def test_directory_walk_follows_symlinks_and_skips_managed_outputs(cli, tmp_path):
    manifest = json.dumps({"format_version": 1})
    files = {
        **dict.fromkeys(["in/a.txt", "in/sub/b.txt", "elsewhere/c.txt", "in/run/d.txt", "in/x/model/e.txt"], ONE),
        **{
            "in/run/run.json": manifest,
            "in/x/model/sumpick.json": manifest,
            "in/other/run.json": json.dumps({"text": ONE}),
        },
        **{"in/report.html": ONE, "in/.report.html.sumpick": "", "in/page.html": ONE},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    for name, target in {
        "in/linked": "elsewhere",
        "in/again": "in/sub",
        "in/sub/up": "",
        "elsewhere/loop": "elsewhere",
    }.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    ids = [row["id"] for row in parse_jsonl(cli("summarize", tmp_path / "in", "--json").out)]
    assert ids == ["a.txt", "linked/c.txt", "other/run.json:1", "page.html", "sub/b.txt"]


def test_quote_is_rejected_as_declared_delimiter(summarize_content):
    assert "a.csv" in summarize_content("a.csv", 'sep=";\nkey;story', status=2)

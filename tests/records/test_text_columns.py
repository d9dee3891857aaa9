"""Selection of the document and summary columns, in every table format."""

import io
import json
import sys

import pandas as pd
import pytest

from sumpick import summarize
from sumpick.errors import UserError
from sumpick.records import Fields, read_records
from sumpick.records.text_columns import SAMPLE_ROWS

from tests.helpers import saved_as
from tests.helpers.support import parse_jsonl, write_jsonl

ONE, TWO = "The pier shut on Monday.", "Repairs take ten weeks."
LONG = "The pier shut on Monday after inspectors found cracks in two of the steel supports under its deck."
MIME_TYPE = "text/plain; charset=utf-8"


@pytest.fixture(params=["jsonl", "json", "csv", "parquet", "xlsx", "stdin", "DataFrame"])
def summarize_rows(request, cli, tmp_path, monkeypatch):
    """A function that returns the summaries of `rows` in one format, or the error message if `status` is set."""

    def run_summarize(rows, status=0):
        frame, path = pd.DataFrame(rows), tmp_path / f"a.{request.param}"
        match request.param:
            case "DataFrame" if status:
                with pytest.raises(UserError) as error:
                    summarize(frame, method="lead")
                return str(error.value)
            case "DataFrame":
                return summarize(frame, method="lead")
            case "csv" | "parquet":
                getattr(frame, f"to_{request.param}")(path, index=False)
            case "xlsx":
                sheets = {f"s{index}": [list(row), list(row.values())] for index, row in enumerate(rows)}
                path.write_bytes(saved_as.make_xlsx(**sheets))
            case "json":
                path.write_text(json.dumps(rows))
            case _:
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(write_jsonl(path, rows).read_bytes())))
        source = "-" if request.param == "stdin" else path
        result = cli("summarize", source, "--method", "lead", "--json", status=status)
        return result.err if status else [row["summary"] for row in parse_jsonl(result.out)]

    return run_summarize


@pytest.mark.parametrize(
    ("rows", "column"),
    [
        ([{"text": "Pier is shut", "content": MIME_TYPE}, {"text": TWO, "content": MIME_TYPE}], "text"),
        ([{"document": "a.pdf", "text": ONE}, {"document": "b.pdf", "text": TWO, "author": "Ann"}], "text"),
        ([{"article": "Is it shut?", "body": ONE}] + [{"article": "Pier shuts", "body": TWO}] * 4, "body"),
        ([{"text": "https://example.org/pier"}, {"text": TWO}], "text"),
        ([{"text": ONE}] * SAMPLE_ROWS + [{"document": "b.pdf", "text": TWO}], "text"),
        ([{"document": LONG, "text": TWO}], "document"),
        ([{"text": "pier shut today", "user_bio": "I like piers."}], "text"),
    ],
)
def test_text_column_is_the_same_in_every_row(summarize_rows, rows, column):
    assert summarize_rows(rows) == [row[column] for row in rows]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([{"text": ONE, "article": TWO}], ("text", "article")),
        ([{"document": ONE, "text": LONG}], ("document", "text")),
        ([{"text": "Pier is shut", "content": "Local news"}], ("text", "content")),
        ([{"content": MIME_TYPE, "message": ONE}], ("content", "message")),
        ([{"article": "Pier shuts", "story": LONG}], ("article", "story")),
        ([{"text": ONE, "body": ""}] * SAMPLE_ROWS + [{"text": "", "body": TWO}], ("text", "body")),
    ],
)
def test_ambiguous_text_column_error_names_both(summarize_rows, rows, columns):
    message = summarize_rows(rows, status=2)
    assert all(repr(column) in message for column in columns)


def test_rejected_column_is_not_read_in_row_without_selected_column(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"document": "b.pdf"}, {"document": "a.pdf", "text": ONE}])
    with pytest.raises(UserError, match=r"line 1:.*'text'.*'document'"):
        list(read_records([path]))


def test_concatenated_files_may_name_the_text_column_differently(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": ONE}, {"article": TWO}])
    assert [record.document for record in read_records([path])] == [ONE, TWO]


def test_column_of_file_names_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"'document'.*'a\.pdf'"):
        list(read_records([write_jsonl(tmp_path / "a.jsonl", [{"document": "a.pdf"}, {"document": "b.pdf"}])]))


def test_generated_file_is_read_back_despite_unused_text_column(tmp_path):
    (record,) = read_records([write_jsonl(tmp_path / "a.jsonl", [{"story": ONE, "text": LONG}])], Fields(None, "story"))
    path = write_jsonl(tmp_path / "b.jsonl", [record.to_json() | {"candidates": [TWO]}])
    assert next(read_records([path])).document == ONE


def test_ambiguous_summary_column_is_rejected_only_if_required(cli, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": LONG, "highlights": "Pier shuts", "abstract": TWO}])
    assert next(read_records([path])).summary is None
    message = cli("evaluate", path, "--references", path, status=2).err
    assert "'highlights'" in message and "'abstract'" in message


def test_blank_prediction_is_not_replaced_by_its_reference(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"summary": "", "reference": ONE}])
    assert next(read_records([path], required=("summary",))).summary == ""


def test_ambiguous_standard_input_is_streamed(monkeypatch):
    stream = io.BytesIO((json.dumps({"document": "a.pdf", "text": LONG}) + "\n").encode() * 20_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    assert next(read_records(["-"])).document == LONG
    assert stream.tell() < len(stream.getvalue()) / 4

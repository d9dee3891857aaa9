import pytest

from sumpick.errors import UserError
from sumpick.records import Fields, read_records


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "questions.jsonl"
    path.write_text('{"text": "It closed.", "Query": "Why?"}\n{"text": "It opened.", "Query": null}\n')
    return path


def test_query_column_is_read_only_if_named(table):
    assert [record.to_document().query for record in read_records([table])] == [None, None]
    records = list(read_records([table], Fields(query="query")))
    assert [record.to_document().query for record in records] == ["Why?", ""]
    assert records[0].to_json()["Query"] == "Why?"


def test_missing_query_column_is_rejected(table):
    with pytest.raises(UserError, match=r"'question'.*--query-field"):
        list(read_records([table], Fields(query="question")))

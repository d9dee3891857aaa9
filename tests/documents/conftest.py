import pytest

from sumpick.records import read_records

ALL_SENTENCES = ("--method", "lead", "--sentences", 999)


@pytest.fixture
def save(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def sentences(cli, save):
    """A function that saves a file and returns all of its eligible sentences, as the command prints them."""
    return lambda name, content, *flags: cli("summarize", save(name, content), *ALL_SENTENCES, *flags).out.splitlines()


@pytest.fixture
def segments(save):
    """A function that saves a file and returns the text, block type and ineligibility reason of each segment."""

    def list_segments(name, content):
        (record,) = read_records([save(name, content)])
        return [(segment.text, segment.block.type, segment.reason) for segment in record.to_document().segments]

    return list_segments

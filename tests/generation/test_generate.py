"""The `generate` command and its resumable output file."""

import json
import re
import signal
import subprocess
import sys
import time

import pytest

from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.records import read_records
from sumpick.records.generated import RecordCounts, generate_file

from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_generators import make_random_text, save_tiny_generator

ROWS = [{"id": f"d{i}", "document": make_random_text(i, 10 + 7 * i % 40), "topic": {"é": [i]}} for i in range(5)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_generator(tmp_path_factory.mktemp("bart"))


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "in.jsonl", ROWS)


@pytest.fixture
def generate(cli, model, source, output):
    def run_generate(*flags, status=0):
        return cli("generate", source, "-o", output, "--generator", model, "--candidates", 4, *flags, status=status)

    return run_generate


def test_output_keeps_record_fields_and_adds_candidates(generate, model, source, output):
    rows = [
        ROWS[0] | {"summary": "A plan."},
        {"id": "blank", "document": " "},
        {"id": "long", "document": [make_random_text(1, 50), make_random_text(2, 50)], "candidates": ["Old."]},
    ]
    write_jsonl(source, rows)
    result = generate("--origin")
    direct = Generator(GenerationSettings(str(model), 4))
    texts = [record.text for record in read_records([source])]
    added = [{"candidates": c, "origin": o} for c, o in zip(direct(texts), direct.generate_origin(texts), strict=True)]
    assert read_jsonl(output) == [row | fields for row, fields in zip(rows, added, strict=True)]
    assert [len(row["candidates"]) for row in read_jsonl(output)] == [4, 0, 4]
    assert result.out == ""
    for subject in ("64 tokens", "blank", "`candidates`"):
        assert re.search(f"1 of 3 .*{subject}", result.err)


def test_every_option_changes_output(generate, source, output):
    write_jsonl(source, ROWS[2:4])
    options = ["--candidates 2", "--groups 2", "--diversity 9", "--source-length 5", "--min-length 18"]
    options += ["--max-length 8", "--length-penalty -1", "--no-repeat-ngram 1", "--origin", "--shard 2/2", ""]
    results = set()
    for option in options:
        generate(*option.split())
        results.add(output.read_text())
        output.unlink()
    assert len(results) == len(options)


def test_partial_file_is_completed(generate, output):
    generate()
    complete = output.read_bytes()
    second = complete.index(b"\n") + 1
    for partial in (
        b"",
        complete[:9],
        complete[:second],
        complete[: second + 30] + bytes(50),
        complete[:-40],
        complete[:-1],
    ):
        output.write_bytes(partial)
        generate()
        assert output.read_bytes() == complete


def test_complete_file_needs_no_model_and_longer_input_extends_it(model, source, output, monkeypatch):
    def run_generate_file():
        return generate_file(read_records([source]), output, GenerationSettings(str(model), 2))

    write_jsonl(source, ROWS[:2])
    assert run_generate_file() == RecordCounts(existing=0, written=2)
    write_jsonl(source, ROWS)
    assert run_generate_file() == RecordCounts(existing=2, written=3)
    monkeypatch.delattr(Generator, "model")
    assert run_generate_file() == RecordCounts(existing=5)


def test_records_are_read_lazily(model, source, output):
    def iterate_records():
        for index, record in enumerate(read_records([write_jsonl(source, [ROWS[0]] * 12)])):
            assert index < 4 or len(read_jsonl(output)) > index - 4
            yield record

    settings = GenerationSettings(str(model), 2, max_length=6)
    assert generate_file(iterate_records(), output, settings, batch_size=1).written == 12


@pytest.mark.slow
def test_killed_run_resumes(generate, model, source, output):
    write_jsonl(source, [{"id": str(i), "document": make_random_text(i, 20)} for i in range(100)])
    command = ["generate", source, "-o", output, "--generator", model, "--candidates", "4", "--batch-size", "1"]
    with subprocess.Popen([sys.executable, "-m", "sumpick", *command]) as process:
        while process.poll() is None and not (output.exists() and output.read_bytes().count(b"\n") >= 3):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 3 <= (count := output.read_bytes().count(b"\n")) < 100
    assert f" {count} records" in generate().err
    resumed = output.read_bytes()
    output.unlink()
    generate()
    assert resumed == output.read_bytes()


def test_shards_partition_output(generate, output):
    generate()
    complete = read_jsonl(output)
    for index, count in ((1, 2), (2, 2), (6, 6)):
        output.unlink()
        generate("--shard", f"{index}/{count}")
        assert read_jsonl(output) == complete[index - 1 :: count]


def test_resume_rejects_changed_settings_or_input(generate, source, output):
    write_jsonl(source, ROWS[:2])
    generate()
    before = output.read_bytes()
    write_jsonl(source, ROWS)
    for flags in (["--candidates", 2], ["--origin"], ["--shard", "1/2"], ["--precision", "bf16"]):
        assert f" {flags[0][2:]} " in generate(*flags, status=2).err
    write_jsonl(source, [ROWS[0], ROWS[1] | {"document": "the city"}, ROWS[2]])
    assert re.search("line 2.*d1", generate(status=2).err)
    write_jsonl(source, ROWS[:1])
    assert re.search(r"pools\.jsonl .*input.* 1\b", generate(status=2).err)
    assert output.read_bytes() == before


def test_resume_rejects_retrained_model(generate, tmp_path):
    generate("--generator", save_tiny_generator(tmp_path / "model"))
    retrained = save_tiny_generator(tmp_path / "model", seed=1)
    assert f"{retrained} (generator)" in generate("--generator", retrained, status=2).err


def test_resume_rejects_incompatible_manifest(generate, source, output):
    write_jsonl(source, ROWS[:1])
    generate()
    write_jsonl(source, ROWS)
    manifest = output.with_name(".pools.jsonl.settings")
    stored = json.loads(manifest.read_text())
    for change, message in (
        ({"format": 0}, "version 0"),
        ({"inputs": {"the number format": "float8"}}, "the number format"),
    ):
        manifest.write_text(json.dumps(stored | change))
        assert message in generate(status=2).err


@pytest.mark.parametrize("content", ["my notes", json.dumps(ROWS[0] | {"candidates": []}, ensure_ascii=False) + "\n"])
@pytest.mark.parametrize("has_stale_manifest", [False, True])
def test_unmanaged_output_is_not_overwritten(generate, output, content, has_stale_manifest):
    if has_stale_manifest:
        generate()
    output.write_bytes(content.encode())
    assert str(output) in generate(status=2).err
    assert output.read_bytes() == content.encode()


def test_input_is_not_overwritten(generate, source):
    assert str(source) in generate("-o", source, status=2).err
    assert read_jsonl(source) == ROWS


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--candidates 0", "candidates.* 0"),
        ("--candidates 5000", "candidates.* 5,?000"),
        ("--groups 3", "groups.* 3"),
        ("--diversity 0", "diversity.*got 0"),
        ("--diversity nan", "diversity.* nan"),
        ("--groups 1 --diversity 2", "diversity.*2"),
        ("--length-penalty inf", "length_penalty.* inf"),
        ("--min-length 9 --max-length 8", "min_length.*9.*max_length.*8"),
        ("--max-length 4", "min_length.*6"),
        ("--max-length 3000", "_length.* 64.* 3,?000"),
        ("--source-length 3000", "_length.* 64.* 3,?000"),
        ("--batch-size 0", "batch-size.* 0"),
        ("--shard 0/2", "shard.* 0/2"),
        ("--shard half", "--shard.*half"),
        ("--generator /no/such/model", "/no/such/model"),
        ("-o pools.jsonl.gz", "--output.*pools.jsonl.gz"),
    ],
)
def test_invalid_option_is_rejected_before_writing(generate, output, flags, pattern):
    assert re.search(pattern, generate(*flags.split(), status=2).err)
    assert not output.exists()

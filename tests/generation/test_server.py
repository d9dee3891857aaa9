"""`generate --base-url`, against a fake server on loopback."""

import itertools
import json
import random
import re
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from sumpick.generation.base import drop_incomplete_sentence
from sumpick.generation.chat import MAX_RETRIES

from tests.helpers.fake_chat import get_prompt, make_choice, make_choices, make_error, serve_fake_chat, wait_until
from tests.helpers.support import SUMPICK, read_files, read_jsonl, write_jsonl

ROWS = [{"id": f"d{i}", "document": f"The text of document{i}"} for i in range(10)]
API_KEY = "sk-test/0123456789"


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "in.jsonl", ROWS)


@pytest.fixture
def arguments(server, source, output):
    flags = ["--generator", "served", "--base-url", server.url, "--candidates", "4", "--prompt", "Shorten: {document}"]
    return ["generate", source, "-o", output, *flags]


@pytest.fixture
def generate(cli, arguments):
    return lambda *flags, status=0: cli(*arguments, *flags, status=status)


def read_pools(output):
    return [row["candidates"] for row in read_jsonl(output)]


def get_requested_indices(server):
    return sorted(int(re.search(r"document(\d+)", get_prompt(request))[1]) for request in server.requests)


def test_request_has_settings_and_literal_braces(generate, server, source, output):
    write_jsonl(source, [{"id": "a", "document": "Set {x} and {document} to %s"}, {"id": "blank", "document": " "}])
    flags = ["--temperature", 0.5, "--top-p", 0.9, "--max-length", 50, "--prompt", '{"a": {0}} {{ {document}']
    generate(*flags, "--origin")
    sample, greedy = server.requests
    assert get_prompt(sample) == get_prompt(greedy) == '{"a": {0}} {{ Set {x} and {document} to %s'
    expected = {"model": "served", "n": 4, "temperature": 0.5, "top_p": 0.9, "max_tokens": 50}
    assert {name: sample[name] for name in expected} == expected
    assert [(len(row["candidates"]), row["origin"]) for row in read_jsonl(output)] == [(4, "Greedy %s"), (0, "")]


def test_concurrency_is_bounded_and_output_is_in_input_order(generate, server, output):
    active, active_counts, delays = [], [], random.Random(0)
    first_requests = threading.Barrier(3, timeout=60)

    def respond(request):
        active.append(request)
        active_counts.append(len(active))
        if request in server.requests[:3]:
            first_requests.wait()
        time.sleep(delays.random() / 20)
        active.remove(request)
        return make_choices(request)

    server.respond = respond
    generate("--concurrency", 3)
    assert max(active_counts) == 3
    assert [pool[0].split()[-1] for pool in read_pools(output)] == [f"document{i}" for i in range(10)]
    assert not list(output.parent.glob("*.journal"))


def test_samples_depend_only_on_seed_and_document(generate, server, output):
    generate()
    expected, content = read_pools(output), output.read_bytes()
    output.write_bytes(content[: len(content) // 2])
    with serve_fake_chat() as restarted_server:
        generate("--base-url", restarted_server.url, "--concurrency", 1, "--strategy", "sample", "--seed", 0)
    assert output.read_bytes() == content
    for flags in (["--seed", 1], ["--temperature", 0.5], ["--prompt", "{document}"], ["--generator", "other"]):
        assert f" {flags[0][2:]} " in generate(*flags, status=2).err
    output.unlink()
    generate("--shard", "2/3")
    assert read_pools(output) == expected[1::3]
    output.unlink()
    generate("--seed", 1)
    assert not set(itertools.chain(*read_pools(output))) & set(itertools.chain(*expected))


@pytest.mark.parametrize("behavior", ["ignores", "caps", "rejects", "exceeds"])
def test_pool_has_distinct_samples_whatever_server_does_with_n(generate, server, output, behavior):
    def respond(request):
        if behavior == "rejects" and "n" in request:
            return make_error(400, "Only one completion is allowed.")
        return make_choices(request | {"n": {"caps": 3, "exceeds": 9}.get(behavior, 1)})

    server.respond = respond
    generate("--concurrency", 1)
    assert [len(pool) for pool in read_pools(output)] == [len(set(pool)) for pool in read_pools(output)] == [4] * 10
    assert len(server.requests) == {"ignores": 40, "caps": 20, "rejects": 42, "exceeds": 10}[behavior]


def test_unsupported_optional_parameters_are_omitted(generate, server, output):
    def respond(request):
        rejected = next(
            (name for name in ("generation_config", "max_tokens", "seed", "top_p") if name in request), None
        )
        return make_error(400, f"Unsupported parameter: {rejected}") if rejected else make_choices(request)

    server.respond = respond
    assert "`seed`" in generate("--max-length", 99).err
    assert server.requests[-1]["max_completion_tokens"] == 99
    output.unlink()
    assert "top_p" in generate("--top-p", 0.5, status=2).err


def test_identical_samples_are_reported(generate, server, output):
    assert "identical samples" not in generate("--shard", "1/2").err
    server.respond = lambda request: make_choices(request | {"temperature": 0})
    assert re.search("10 of 10 .*identical.*temperature", generate("-o", output.with_stem("greedy")).err)


def test_rate_limits_and_server_errors_are_retried(generate, server, output):
    statuses = [429, 500, 429, 503]
    server.respond = lambda request: make_error(statuses.pop(), "Busy.") if statuses else make_choices(request)
    generate("--concurrency", 1)
    assert [len(pool) for pool in read_pools(output)] == [4] * 10
    assert len(server.requests) == 14


@pytest.mark.parametrize("status", [429, 500])
def test_persistent_error_keeps_finished_records(generate, server, output, status):
    def respond(request):
        if not get_prompt(request).endswith("document2"):
            return make_choices(request)
        wait_until(lambda: 9 in get_requested_indices(server))
        return make_error(status, "Busy.")

    server.respond = respond
    assert re.search(f"'d2'.*{status}", generate(status=2).err)
    assert get_requested_indices(server).count(2) == 1 + MAX_RETRIES
    assert len(read_jsonl(output)) == 2
    server.respond, server.requests = make_choices, []
    generate()
    assert get_requested_indices(server) == [2]
    assert [row["id"] for row in read_jsonl(output)] == [row["id"] for row in ROWS]


def test_random_failures_repeat_no_finished_record(generate, server, source, output, monkeypatch):
    monkeypatch.setattr("sumpick.records.journal._MAX_STALE_LINES", 2)
    monkeypatch.setattr("sumpick.runtime.unordered._LOOKAHEAD_PER_WORKER", 3)
    write_jsonl(source, [{"document": f"document{index}"} for index in range(60)])
    rng, finished = random.Random(0), []
    delays, failing = [rng.random() ** 8 / 10 for _ in range(60)], set(rng.sample(range(60), 8))

    def respond(request):
        time.sleep(delays[index := int(get_prompt(request).partition("document")[2])])
        if index in failing:
            failing.remove(index)
            return make_error(404, "No.")
        finished.append(index)
        return make_choices(request)

    server.respond = respond
    while failing:
        generate("--concurrency", 4, status=2)
    generate()
    assert sorted(finished) == list(range(60))
    assert [pool[0].split()[-1] for pool in read_pools(output)] == [f"document{index}" for index in range(60)]


def test_journal_is_not_used_with_other_settings(generate, server, output):
    server.respond = lambda r: make_error(404, "No.") if get_prompt(r).endswith("document0") else make_choices(r)
    generate(status=2)
    server.respond, server.requests = make_choices, []
    assert not output.exists()
    generate("--temperature", 0.5)
    assert get_requested_indices(server) == list(range(10))


def test_empty_and_cut_off_replies_are_requested_again(generate, server, source, output):
    write_jsonl(source, ROWS[:1])
    unusable = [make_choice(None), make_choice(" \n"), make_choice("It is. Cut o", "length"), {"message": None}]
    responses = [unusable, [], [make_choice("<think>Hm.</think> One. Two \ud83d."), make_choice("<think>Hm", "length")]]
    server.respond = lambda request: responses.pop(0) if responses else make_choices(request)
    generate()
    [pool] = read_pools(output)
    assert pool[0] == "One.\nTwo ?."
    assert [candidate.split()[0] for candidate in pool[1:]] == ["Sample"] * 3


def test_replies_are_bounded_and_cut_off_sentence_is_dropped(generate, server, source, output):
    write_jsonl(source, ROWS[:4])
    responses = {
        "0": [make_choice("The bridge is closed. Repairs take", "length")],
        "1": [make_choice("The bridge is", "length")],
        "2": [make_choice(None)],
        "3": make_error(400, "Filtered.", code="content_filter"),
    }
    server.respond = lambda request: responses[get_prompt(request)[-1]]
    result = generate("--origin")
    assert read_pools(output) == [["The bridge is closed."] * 4, [], [], []]
    assert [row["origin"] for row in read_jsonl(output)] == ["The bridge is closed.", "", "", ""]
    assert [get_requested_indices(server).count(index) for index in range(4)] == [12 + 1, 12 + 1, 12 + 3, 3 + 3]
    assert re.search("1 of 4 .*cut off", result.err) and re.search("3 of 4 .*fewer candidates", result.err)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It rained. It cost 3.", "It rained."),
        ('He said "stop." They sto', 'He said "stop."'),
        ("Here is a summary:\n\nThe bridge", ""),
        ("大桥周一关闭。检查人员", "大桥周一关闭。"),
        ("", ""),
    ],
)
def test_incomplete_sentence_is_dropped(text, expected):
    assert drop_incomplete_sentence(text) == expected


def test_consecutive_documents_without_candidates_stop_the_run(generate, server):
    server.respond = lambda request: [make_choice("The", "length")] * request["n"]
    assert re.search("8 consecutive.*max_length", generate("--concurrency", 1, status=2).err)
    assert max(get_requested_indices(server)) == 7


def test_long_document_is_truncated_but_instruction_is_not(generate, server, source, output):
    write_jsonl(source, [ROWS[0], {"id": "long", "document": "word " * 1000}])
    error = make_error(400, "'max_tokens' is too large: this model's maximum context length is 256 tokens.")
    server.respond = lambda request: error if len(get_prompt(request)) > 1000 else make_choices(request)
    flags = ["--prompt", "Read: {document} Summarize", "--concurrency", 1]
    assert re.search("1 of 2 .*truncated", generate(*flags).err)
    assert re.fullmatch("Read: word .{650,} Summarize", get_prompt(server.requests[-1]))
    assert server.requests[-1]["n"] == 4
    assert [len(pool) for pool in read_pools(output)] == [4, 4]
    output.unlink()
    assert re.search("'d0'.*context length.*prompt", generate("--prompt", "{document}" + "!" * 1000, status=2).err)


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_key_is_sent_but_never_stored_or_printed(generate, server, tmp_path, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY + "\n")
    error = status, {"error": f"Invalid key {API_KEY}"}
    server.respond = lambda request: error if get_prompt(request).endswith("document1") else make_choices(request)
    result = generate(status=2)
    assert server.authorizations == {f"Bearer {API_KEY}"}
    assert "'d1'" in result.err
    assert API_KEY not in result.err + str(read_files(tmp_path))


def test_malformed_key_is_not_printed(generate, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret\nkey")
    message = generate(status=2).err
    assert "OPENAI_API_KEY" in message and "secret" not in message


def test_unreachable_server_is_reported(generate, monkeypatch):
    monkeypatch.setattr("sumpick.generation.chat.MAX_RETRIES", 0)
    with socket.socket() as unused:  # bound but not listening, so it refuses connections
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        assert url in generate("--base-url", url, status=2).err


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--strategy beam", "strategy.*beam"),
        ("--groups 2", "groups.*2"),
        ("--epsilon 0.02", r"epsilon.*0\.02"),
        ("--source-length 9", "source_length.*9"),
        ("--min-length 9", "min_length.*9"),
        ("--no-repeat-ngram 3", "no_repeat_ngram.*3"),
        ("--precision int8", "precision.*int8"),
        ("--batch-size 2", "batch_size.*2"),
        ("--concurrency 0", "concurrency.*0"),
        ("--prompt Summarize", "prompt.*{document}"),
        ("--base-url secret", "base_url"),
        ("--base-url http://user:secret@{address}", "base_url.*OPENAI_API_KEY"),
        ("--base-url http://{address}?key=secret", "base_url.*OPENAI_API_KEY"),
    ],
)
def test_invalid_option_is_rejected_before_any_request(generate, server, output, flags, pattern):
    message = generate(*flags.format(address=server.url.removeprefix("http://")).split(), status=2).err
    assert re.search(pattern, message) and "secret" not in message
    assert not server.requests and not output.exists()


@pytest.mark.slow
@pytest.mark.parametrize(("signal_name", "slow_index"), [("SIGKILL", 0), ("SIGKILL", 3), ("SIGINT", 3)])
def test_finished_records_are_not_requested_after_kill(arguments, generate, server, output, signal_name, slow_index):
    killed = threading.Event()

    def respond(request):
        if int(get_prompt(request)[-1]) in (slow_index, 8):
            killed.wait()
        return make_choices(request)

    server.respond = respond
    with subprocess.Popen([*SUMPICK, *arguments, "--concurrency", "2"]) as process:
        try:
            wait_until(lambda: 8 in get_requested_indices(server))
            process.send_signal(getattr(signal, signal_name))
            assert process.wait(60) != 0
        finally:
            process.kill()
            killed.set()
    with output.with_name(".pools.jsonl.journal").open("ab") as journal:
        journal.write(b'["an incomplete line')
    server.requests = []
    generate()
    assert get_requested_indices(server) == [slow_index, 8, 9]
    resumed = output.read_bytes()
    output.unlink()
    generate()
    assert resumed == output.read_bytes()


@pytest.mark.slow
def test_server_generation_imports_neither_torch_nor_hub_client(arguments):
    code = "import json, sys; from sumpick.cli.main import main; main(); print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code, *arguments]))
    assert "openai" in modules
    assert not {"torch", "transformers", "huggingface_hub"} & set(modules)

"""The Python API does not change the settings of the calling process, and never forks that process."""

import os
import subprocess
import sys

import pytest

from tests.helpers.support import SUMPICK, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import save_tiny_generator

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="tests glibc and fork")]

SETTINGS_SCRIPT = """
import logging, os, sys, warnings
import numpy, torch, tqdm, transformers
from huggingface_hub.utils import are_progress_bars_disabled
from transformers import AutoModel, BartModel, BertModel

def get_settings():
    return {
        "environment": dict(os.environ),
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.backends.cuda.cudnn_sdp_enabled()),
        "random": (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()),
        "bars": (transformers.logging.is_progress_bar_enabled(), are_progress_bars_disabled()),
        "monitor": tqdm.tqdm.monitor_interval,
        "levels": [logging.getLogger(name).level for name in ("", "sumpick", "transformers", "huggingface_hub")],
    }

sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and arguments[1] == "mallopt" and print("mallopt"))
before = get_settings()
from sumpick import Summarizer
from sumpick.systems.bertsum import BertSumSystem
from sumpick.systems.proposers import GenerationProposer

encoder, generator, directory = sys.argv[1:]
with torch.random.fork_rng():  # a constructor initializes the heads for training
    Summarizer(BertSumSystem(encoder)).save(directory)
simcls = Summarizer.load(encoder)
simcls.system.proposer = GenerationProposer(generator=generator, candidates=2, precision="bf16")
for summarizer in (simcls, Summarizer.load(directory), Summarizer.of("csss", encoder=encoder)):
    summarizer(["The river rose. The bridge closed. The town met. The road opened."] * 2)
print([name for name, value in get_settings().items() if value != before[name]])
"""


def test_loading_and_calling_models_changes_no_process_setting(tiny_bert, tmp_path):
    tuned_prefixes = ("MALLOC_", "ONEDNN_", "LRU_", "THP_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(tuned_prefixes)}
    arguments = [tiny_bert, save_tiny_generator(tmp_path / "bart"), tmp_path / "bertsum"]
    command = [sys.executable, "-c", SETTINGS_SCRIPT, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "[]\n" and "it/s" not in result.stderr, result.stderr


STDIN_SCRIPT = """
import os, sys, threading
from sumpick import Summarizer
from sumpick.runtime import parallel

print("started", flush=True)
os.register_at_fork(before=lambda: print("forked", flush=True))
threading.Thread(target=sys.stdin.read, daemon=True).start()
parallel._MIN_SERIAL_SECONDS, create_pool = 0.0, parallel._create_pool
parallel._create_pool = lambda *arguments: print("pool", flush=True) or create_pool(*arguments)
texts = [f"Rain fell on day {day}. Rivers rose. Roads shut." for day in range(200)]
summaries = [selection.summary for selection in Summarizer.of("lead", sentences=1)(texts)]
print(summaries == [f"Rain fell on day {day}." for day in range(200)], flush=True)
for index, _ in enumerate(parallel.process_map(abs, range(100), 2)):
    if index == 10:
        os._exit(0)
"""


def test_process_with_thread_reading_stdin_is_not_forked_and_leaves_no_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("SUMPICK_WORKERS", "2")
    (script := tmp_path / "script.py").write_text(STDIN_SCRIPT)
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w"):
        # Workers inherit stdout, so this returns only once the workers of the exited parent have exited too.
        output = subprocess.check_output([sys.executable, script], stdin=reader, text=True, timeout=120)
    assert output.split() == ["started", "pool", "True", "pool"]


COMMAND_SCRIPT = """
import os, sys, threading
from sumpick.cli.main import main
from sumpick.runtime import parallel

parallel._MIN_SERIAL_SECONDS = 0.0
os.register_at_fork(before=lambda: print("threads at fork:", threading.active_count(), file=sys.stderr))
main(sys.argv[1:])
"""


def test_summarize_command_forks_while_single_threaded(tmp_path, monkeypatch):
    monkeypatch.setenv("SUMPICK_WORKERS", "2")
    records = [{"document": record["document"]} for record in read_sample("train")] * 4
    arguments = ["summarize", write_jsonl(tmp_path / "records.jsonl", records), "--method", "lead"]
    result = subprocess.run([sys.executable, "-c", COMMAND_SCRIPT, *arguments], capture_output=True, text=True)
    assert result.stderr.splitlines() == ["threads at fork: 1"] * 2
    assert result.stdout == subprocess.check_output([*SUMPICK, *arguments], text=True)

"""Helper functions shared by the test packages."""

import csv
import json
import re
import shlex
import sys

from tests.helpers.tiny_encoders import read_sample

SUMPICK = [sys.executable, "-m", "sumpick"]
TITLED_BLOCK = re.compile(r'^```\w+ title="(.+?)"\n(.*?)^```', re.MULTILINE | re.DOTALL)  # a file in the manual
QUIET_TRAINER_ARGUMENTS = {
    "max_epochs": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}
QUIET_TRAINER_ARGUMENTS |= {"enable_model_summary": False, "num_sanity_val_steps": 0, "accelerator": "cpu"}


def read_jsonl(path):
    return parse_jsonl(path.read_text(encoding="utf-8"))


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def write_corpus(directory, train, validation=None, test=None):
    for split, records in {"train": train, "validation": validation or train, "test": test or train}.items():
        write_jsonl(directory / f"{split}.jsonl", records)
    return directory


def make_recipe_arguments(system, encoder, corpus, run, *flags):
    """Return the arguments of a short run. Logging is disabled unless `flags` has `--trainer.logger true`."""
    arguments = ["-c", f"{system}_cnndm", "-c", "small", "--model.encoder", encoder, "--data.corpus", corpus]
    return [str(argument) for argument in (*arguments, "--run_dir", run, "--trainer.logger", "false", *flags)]


def read_logged_metric(run, column):
    """Return the (step, value) pairs of `column` in the run's metrics.csv."""
    with (run / "logs" / "metrics.csv").open(newline="") as stream:
        return [(int(float(row["step"])), float(row[column])) for row in csv.DictReader(stream) if row.get(column)]


def load_checkpoint(run, name="last"):
    import torch

    return torch.load(run / "checkpoints" / f"{name}.ckpt", weights_only=True)


def assert_same_gradient(one, other, atol=1e-6):
    """Compare two runs by Adam's first moment, which is a weighted sum of every step's gradient."""
    import torch

    first, second = (load_checkpoint(run)["optimizer_states"][0]["state"] for run in (one, other))
    for index in first:
        torch.testing.assert_close(second[index]["exp_avg"], first[index]["exp_avg"], atol=atol, rtol=1e-3)


def make_near_duplicates(count):
    """Return `count` sample articles, each followed by a copy with a news agency prefix."""
    records = [record for split in ("train", "validation", "test") for record in read_sample(split)][:count]
    return [
        {"id": record["id"] + suffix, "document": prefix + record["document"], "summary": record["summary"]}
        for record in records
        for suffix, prefix in (("", ""), ("-again", "(Agency) - "))
    ]


def has_same_weights(one, other):
    first, second = load_checkpoint(one)["state_dict"], load_checkpoint(other)["state_dict"]
    return all(first[name].equal(second[name]) for name in first)


def read_summaries(text_or_file):
    rows = parse_jsonl(text_or_file) if isinstance(text_or_file, str) else read_jsonl(text_or_file)
    return [row["summary"] for row in rows]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def parse_printed_command(text, prefix):
    """Return the arguments of the command in `text` that starts with `prefix` and ends at a backtick or newline."""
    return shlex.split(re.search(rf"{prefix}[^`\n]*", text)[0])

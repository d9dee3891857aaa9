"""The `prepare`, `fit`, `validate`, `test` and `predict` commands, which run a recipe through LightningCLI."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sumpick.cli.main import COMMANDS
from sumpick.configs.arguments import ARGUMENTS_FILE_FLAG, collect_arguments, split_config_flags
from sumpick.evaluation.tables import build_run_table
from sumpick.runtime.signals import requeue_on_signal

# A fixed text, because LightningCLI's help needs to import torch.
_HELP = """usage: sumpick {command} [-c CONFIG]... [flags]

{purpose}.

Each -c is a file or a packaged name (`sumpick configs` lists them). Later configs override earlier ones, and flags
override all configs. For example:

  sumpick fit -c csss_cnndm -c small --data.corpus sample --run_dir runs/csss
  sumpick test --run_dir runs/csss

common flags:
  -c, --config CONFIG       a recipe, such as coverage_light, or an overlay, such as small or ddp_2gpu
  --run_dir DIR             run directory (default: runs/SYSTEM-HASH, from a hash of the settings)
{command_flags}  --seed_everything N       random seed (default: 1)
  --data.corpus CORPUS      cnndm, xsum, tifu, sample, a hub id, a directory of splits, or one file
  --data.limit N            documents in each split; also --data.train_limit, validation_limit and test_limit
  --data.batch_size N       documents in a training step, over all devices
  --data.language L         language code, such as de or zh, for sentence splitting and stemming
  --data.metric M           metric to train for: rouge2, bertscore, package.module.function or field:NAME
  --data.pruner PRUNER      for CSSS and MatchSum: lead, coverage, or a trained model directory
  --model.encoder E         a Hugging Face id or a model directory
  --model.learning_rate X   peak learning rate of Adam
  --trainer.max_epochs N    and any other argument of Lightning's Trainer
  --print_config            print the resolved config and exit

more help (takes a few seconds):
  --model.help CLASS        flags of a module: CSSS, SimCLS, MatchSum, BertSum, TrainedCoverage, LightCoverage, Rerank,
                            CrossEncoder
  --data.help CLASS         flags of a DataModule: PrunedPools, GeneratedPools, Sentences
  --help-all                flags of the Trainer, checkpoints and W&B
"""
_LOAD_HELP = "  --ckpt_path FILE          checkpoint to load the weights from: best, last or a path\n"
_COMMAND_FLAGS = {
    "prepare": "",
    "fit": "  --ckpt_path FILE          checkpoint to resume from: best, last or a path\n",
    "validate": _LOAD_HELP,
    "test": _LOAD_HELP,
    "predict": _LOAD_HELP + "  -o, --output FILE         JSON Lines file to write\n",
}


@requeue_on_signal()
def _run_command(command: str, argv: Sequence[str]) -> Any:
    if {"-h", "--help"} & set(argv) and not any(word.endswith(".help") for word in argv):
        purpose = COMMANDS[command][1]
        purpose = purpose[0].upper() + purpose[1:]
        print(_HELP.format(command=command, purpose=purpose, command_flags=_COMMAND_FLAGS[command]), end="")
        return None
    if len(argv) == 2 and argv[0] == ARGUMENTS_FILE_FLAG:
        arguments, flags = json.loads(Path(argv[1]).read_bytes()), None
    else:
        argv = ["--help" if word in ("-h", "--help-all") else word for word in argv]
        arguments, flags = collect_arguments(argv), split_config_flags(argv)[1]

    from sumpick.training.commands import execute_command
    from sumpick.training.context import RunContext
    from sumpick.training.parser import parse_config

    return execute_command(RunContext(parse_config(command, arguments, flags)))


def prepare(argv: Sequence[str]) -> None:
    _run_command("prepare", argv)


def fit(argv: Sequence[str]) -> None:
    _run_command("fit", argv)


def validate(argv: Sequence[str]) -> None:
    if metrics := _run_command("validate", argv):
        print(json.dumps(metrics, indent=2))


def test(argv: Sequence[str]) -> None:
    if metrics := _run_command("test", argv):
        print(build_run_table(metrics).to_markdown(), end="")


def predict(argv: Sequence[str]) -> None:
    _run_command("predict", argv)

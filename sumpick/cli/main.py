"""The `sumpick` command: dispatches to a subcommand, and reports user errors with exit status 2."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from sumpick import __version__
from sumpick.errors import UserError
from sumpick.runtime.tuning import tune_process
from sumpick.storage.cache import get_cache_directory
from sumpick.text.terminal import escape_control_characters

# Maps each command to its module in this package, which defines a function `name(argv)`, and to its description.
COMMANDS = {
    "summarize": ("summarize", "summarize text files, record files or standard input"),
    "run": ("run", "run an experiment: the quickstart, or a table from the papers"),
    "prepare": ("lightning", "build and cache a recipe's candidate pools"),
    "fit": ("lightning", "train a recipe, or resume training"),
    "validate": ("lightning", "score a run on the validation split"),
    "test": ("lightning", "score a run on the test split, with its baselines and oracles"),
    "predict": ("lightning", "summarize documents with a run's model, without references"),
    "sweep": ("sweep", "train over a grid of settings, such as the temperature"),
    "generate": ("generate", "add candidates from a model or a server to records"),
    "evaluate": ("evaluate", "score predictions against references"),
    "report": ("report", "compare runs on one HTML page"),
    "configs": ("configs", "list or print the packaged recipes and overlays"),
    "benchmark": ("benchmark", "measure sumpick's speed against other implementations"),
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="sumpick",
        usage="sumpick COMMAND [options]",
        description="Summarization by selection. `sumpick COMMAND --help` explains a command.",
        epilog="commands:\n" + "\n".join(f"  {name:<11}{description}" for name, (_, description) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"sumpick {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the commands below")
    if sys.stderr is None:  # the descriptor is closed; messages and progress are optional, but results are not
        sys.stderr = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    if sys.stdout is None:
        parser.exit(2, f"sumpick: standard output is closed. Redirect it to a file, or to {os.devnull}.\n")
    name = parser.parse_args(arguments[:1] or ["--help"]).command
    _configure_logging()
    _defer_garbage_collection()
    tune_process()
    try:
        getattr(importlib.import_module(f"sumpick.cli.{COMMANDS[name][0]}"), name)(arguments[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # or the flush at exit would fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(128 + 13)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (UserError, OSError, FloatingPointError) as error:
        parser.exit(2, escape_control_characters(f"sumpick: {error}\n"))
    except ModuleNotFoundError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("sumpick."):  # a failed import in a user's module or a library
            raise
        parser.exit(
            2,
            f"sumpick: this command requires the module `{error.name}`, which is not installed. "
            "Run `pip install .` in sumpick's source directory to install all dependencies.\n",
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(s in str(error) for s in ("out of memory", "allocate memory")):
            raise
        parser.exit(
            2,
            "sumpick: out of memory. Use a smaller model, lower --model.tokens_in_memory when training, "
            "or lower --batch-size when generating.\n",
        )


def _defer_garbage_collection() -> None:
    """Defer full garbage collections, which take a quarter of a short command's time.

    They run repeatedly during the import of torch and transformers, and at exit. Young generations are unaffected.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # triton reports frozen objects as leaks
        gc.freeze()


class _TqdmHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(escape_control_characters(self.format(record)), sys.stderr)


def _configure_logging() -> None:
    """Log to standard error, and silence libraries unless their verbosity is set in the environment."""
    for name, value in {
        "TRANSFORMERS_VERBOSITY": "error",
        "HF_HUB_VERBOSITY": "error",
        "DATASETS_VERBOSITY": "error",
        "TOKENIZERS_PARALLELISM": "true",  # avoids a warning at each fork; worker processes do not tokenize
        "WANDB_SILENT": "true",
        "MPLCONFIGDIR": str(get_cache_directory(None) / "matplotlib"),  # keeps its font cache out of the home directory
    }.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    logger = logging.getLogger("sumpick")
    logger.handlers = [_TqdmHandler()]
    logger.setLevel(logging.INFO)

"""The `sumpick sweep` command."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import yaml

from sumpick import configs
from sumpick.experiments.sweep.grid import read_grid
from sumpick.experiments.sweep.summary import format_markdown
from sumpick.runtime.signals import requeue_on_signal
from sumpick.storage.files import compute_digest
from sumpick.storage.run_directory import Run

logger = logging.getLogger(__name__)


@requeue_on_signal()
def sweep(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sumpick sweep",
        description="Run a local grid search and select the best setting on the validation split. Other flags are "
        "passed to every trial's `fit`; a flag that sets a swept parameter, such as --seed_everything 1, fixes it.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("sweep", metavar="SWEEP", help="temperature, or a YAML file in W&B's sweep format")
    add("-c", "--config", action="append", default=[], help="a recipe or an overlay (default: the sweep file's)")
    add("--out", type=Path, metavar="DIR", help="output directory for trials and results (default: under runs/)")
    add("--test", action="store_true", help="test the best setting with each of its seeds")
    add("--for-wandb", action="store_true", help="print the sweep file for `wandb sweep` and exit")
    args, flags = parser.parse_known_args(argv)
    path = configs.find_config(args.sweep)
    grid = read_grid(path, args.config, flags)
    if args.for_wandb:
        print(yaml.safe_dump(grid.to_wandb(), sort_keys=False), end="")
        return
    grid.validate_local_keys(path)

    from sumpick.experiments.sweep.trials import run_sweep

    out = args.out or Path("runs") / f"sweep-{path.stem}-{compute_digest(grid.argv)[:8]}"
    result = run_sweep(grid, out, args.test)
    print(format_markdown(result), end="")
    hint = "" if args.test else f" To test the best trial: {Run(out / result['best']['name']).format_command('test')}"
    logger.info("Wrote the results to %s.%s", out, hint)

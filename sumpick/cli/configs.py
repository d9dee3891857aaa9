"""The `configs` command."""

import argparse
from collections.abc import Sequence

from sumpick.configs import find_config, list_packaged_configs


def configs(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="sumpick configs", description="List the packaged configs, or print one.")
    parser.add_argument("name", nargs="?", metavar="NAME", help="packaged config to print, for example as a template")
    name = parser.parse_args(argv).name
    if name:
        print(find_config(name).read_text(encoding="utf-8"), end="")
        return
    for name, path in list_packaged_configs().items():
        print(f"{name:<19}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")

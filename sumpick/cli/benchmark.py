"""The `sumpick benchmark` command."""

import argparse
import importlib
import inspect
import json
from collections.abc import Sequence
from pathlib import Path

from sumpick.errors import UserError
from sumpick.experiments.benchmarks import BENCHMARKS
from sumpick.experiments.benchmarks.harness import format_markdown, run_case
from sumpick.precision import PRECISIONS


def benchmark(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sumpick benchmark",
        description="Time sumpick and its baselines, and print a table per case. Run it on an idle machine.",
        epilog="benchmarks:\n" + "\n".join(f"  {name:<11}{purpose}" for name, purpose in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, default=None, help="the benchmark (default: all)")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="number of timed runs (default: 3)")
    parser.add_argument("--json", action="store_true", default=False, help="print one JSON object for each case")
    parser.add_argument(
        "--checkout", type=Path, default=None, metavar="DIRECTORY", help="also time another checkout of sumpick"
    )
    group = parser.add_argument_group("workload", "The defaults depend on the benchmark.")
    group.add_argument("--corpus", help="corpus name (sample, cnndm, ...) or directory of splits")
    group.add_argument("--documents", type=int, metavar="N", help="number of documents")
    group.add_argument("--batch-size", type=int, metavar="N", help="documents per batch, for all implementations")
    group.add_argument("--precision", choices=PRECISIONS, help="precision; baselines use the closest supported")
    group.add_argument("--encoder", help="Hugging Face id or directory of the encoder")
    group.add_argument("--onnx", help="id or directory with the encoder's onnx/model.onnx and model_quantized.onnx")
    group.add_argument("--generator", help="Hugging Face id or directory of the generator")
    group.add_argument("--verifier", help="Hugging Face id or directory of the NLI model")
    baselines = ("ctranslate2", "onnxruntime", "sentence-transformers", "transformers")
    group.add_argument("--against", nargs="+", choices=baselines, metavar="NAME", help="baselines to run: %(choices)s")
    options = vars(parser.parse_args(argv))
    for option in ("repeats", "documents", "batch_size"):
        if options.get(option, 1) < 1:
            raise UserError(f"{_format_flag(option)} must be >= 1, got {options[option]}.")
    name, repeats, as_json = options.pop("name"), options.pop("repeats"), options.pop("json")
    if (checkout := options.pop("checkout")) and not (checkout / "sumpick" / "experiments" / "benchmarks").is_dir():
        raise UserError(f"--checkout {checkout} has no sumpick/experiments/benchmarks. Pass the root of a checkout.")

    names = [name] if name else list(BENCHMARKS)
    builders = [importlib.import_module(f"sumpick.experiments.benchmarks.{module}").make_cases for module in names]
    accepted = [options.keys() & inspect.signature(build_cases).parameters for build_cases in builders]
    if unused := sorted(options.keys() - set().union(*accepted)):
        raise UserError(f"{_format_flag(unused[0])} does not apply to benchmark {' or '.join(names)}. Omit it.")
    for module, build_cases, keys in zip(names, builders, accepted, strict=True):
        arguments = {key: options[key] for key in keys}
        for index, case in enumerate(build_cases(**arguments)):
            if checkout:
                case.add_checkout(checkout.resolve(), module, arguments, index)
            result = run_case(case, repeats)
            print(json.dumps(result) if as_json else format_markdown(result), flush=True)


def _format_flag(option: str) -> str:
    return "--" + option.replace("_", "-")

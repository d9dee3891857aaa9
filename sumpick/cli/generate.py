"""The `sumpick generate` command."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from sumpick.cli.arguments import add_input_arguments, read_input_records, validate_output_path
from sumpick.errors import UserError
from sumpick.generation.settings import GenerationSettings
from sumpick.precision import PRECISIONS
from sumpick.records.generated import generate_file
from sumpick.runtime.signals import requeue_on_signal

logger = logging.getLogger(__name__)

_GENERATOR_OPTIONS = {
    "generator": (str, "G", "a sequence-to-sequence or decoder-only model: a Hugging Face id or a directory"),
    "candidates": (int, "N", "number of candidates per document"),
    "strategy": (str, "NAME", "beam or sample (default: beam for a sequence-to-sequence model, otherwise sample)"),
    "prompt": (str, "TEMPLATE", "the user message for a decoder-only model or a server; it contains {document}"),
    "source_length": (int, "TOKENS", "truncate documents to this length (default: the model's maximum)"),
    "min_length": (int, "TOKENS", "minimum candidate length (default: the model's)"),
    "max_length": (int, "TOKENS", "maximum candidate length (default: the model's)"),
    "no_repeat_ngram": (int, "N", "size of n-grams that may not repeat; 0 allows repeats (default: the model's)"),
}
_BEAM_OPTIONS = {
    "groups": (int, "N", "number of beam groups; 1 is standard beam search (default: one per candidate)"),
    "diversity": (float, "X", "penalty on a token per beam of an earlier group that selects it at the same step"),
    "length_penalty": (float, "X", "exponent of the length that divides the log probability (default: the model's)"),
}
_SAMPLING_OPTIONS = {
    "temperature": (float, "X", "divisor of the logits (default: 1)"),
    "top_p": (
        float,
        "P",
        "sample from the most probable tokens whose total probability reaches P (default: 1, or 0.8 for a "
        "sequence-to-sequence model without --temperature and --epsilon)",
    ),
    "epsilon": (float, "P", "never sample a token whose probability is below P (default: 0)"),
    "seed": (int, "N", "random seed; a document's samples depend only on it and on the text (default: 0)"),
}
_SERVER_OPTIONS = {
    "base_url": (str, "URL", "an OpenAI-compatible server of the model G, with the key from OPENAI_API_KEY"),
    "concurrency": (int, "N", "maximum number of concurrent requests (default: 8)"),
}
_OPTION_GROUPS = {
    "generator": _GENERATOR_OPTIONS,
    "beam search": _BEAM_OPTIONS,
    "sampling": _SAMPLING_OPTIONS,
    "server": _SERVER_OPTIONS,
}


@requeue_on_signal()
def generate(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    settings = GenerationSettings(**{field.name: getattr(args, field.name) for field in fields(GenerationSettings)})
    validate_output_path(args.output, args.inputs)
    if args.output.suffix != ".jsonl":
        raise UserError(f"--output is uncompressed JSON Lines and must end in .jsonl, got {args.output}.")
    if args.batch_size is not None and args.batch_size < 1:
        raise UserError(f"--batch-size must be >= 1, got {args.batch_size}.")
    counts = generate_file(
        read_input_records(args),
        args.output,
        settings,
        origin=args.origin,
        batch_size=args.batch_size,
        shard=args.shard,
    )
    total = counts.existing + counts.written
    logger.info("%s is complete. Records: %s, of which new: %s.", args.output, f"{total:,}", f"{counts.written:,}")


def _parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected I/N, such as 1/4, got {text!r}")
    return int(index), int(count)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sumpick generate",
        description="Copy each record and add `candidates`, the summaries from a model or a server. "
        "If it is interrupted, the same command resumes it.",
    )
    add_input_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the .jsonl file to write")
    parser.add_argument(
        "--origin",
        action="store_true",
        help="also add `origin`, the summary from standard beam search or, for a decoder-only model "
        "or a server, from greedy decoding",
    )
    for title, options in _OPTION_GROUPS.items():
        group = parser.add_argument_group(title)
        for name, (value_type, metavar, help_text) in options.items():
            default = getattr(GenerationSettings, name)
            help_text += "" if default is None else f" (default: {default})"
            group.add_argument(
                f"--{name.replace('_', '-')}", type=value_type, default=default, metavar=metavar, help=help_text
            )
    speed = parser.add_argument_group("speed and memory")
    speed.add_argument(
        "--batch-size", type=int, metavar="B", help="documents per batch; fewer use less memory (default: by device)"
    )
    speed.add_argument(
        "--precision",
        choices=PRECISIONS,
        default=GenerationSettings.precision,
        help="compute precision (default: auto, the device's fastest floating-point type); int8 is faster on a CPU. "
        "Except in fp32, rounding changes some candidates",
    )
    speed.add_argument(
        "--shard",
        type=_parse_shard,
        default=(1, 1),
        metavar="I/N",
        help="process every N-th record from the I-th (1 to N); use one output per shard, "
        "and select its GPU with SUMPICK_DEVICE",
    )
    return parser

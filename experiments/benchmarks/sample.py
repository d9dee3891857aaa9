"""Sampling 16 candidates per document, compared with transformers' `generate` in the same precision and settings."""

from dataclasses import replace
from functools import partial
from typing import Any

from sumpick.experiments.benchmarks.generate import (
    TRIAL_LENGTH,
    find_transformers_batch_size,
    generate_in_batches,
    load_transformers_generator,
    read_test_texts,
)
from sumpick.experiments.benchmarks.harness import Case
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.generation.factory import create_generator
from sumpick.generation.settings import GenerationSettings

GENERATORS = (GenerationSettings.generator, "HuggingFaceTB/SmolLM2-135M-Instruct")
_WARM_UP_LENGTH = 4


def make_cases(
    corpus: str = "sample",
    documents: int = 4,
    batch_size: int | None = None,
    precision: str = "auto",
    generator: str | None = None,
) -> list[Case]:
    """Return a `Case` for `generator`, or for each of `GENERATORS`.

    By default, sumpick uses its default batch size, and transformers its fastest.
    """
    texts, names = read_test_texts(corpus, documents), [generator] if generator else GENERATORS
    return [
        _make_case(GenerationSettings(name, precision=precision, strategy="sample"), texts, batch_size)
        for name in names
    ]


def _make_case(settings: GenerationSettings, texts: list[str], batch_size: int | None) -> Case:
    generator: Any = create_generator(settings)
    sources, device = sorted(generator.tokenize(texts), key=len, reverse=True), generator.device.type
    title = f"Sampling from {settings.generator} on {device}" + (f", batches of {batch_size}" if batch_size else "")
    case = Case(title, len(sources), "documents", precision=generator.precision)
    case.notes.append(f"Inputs have {sum(map(len, sources)) / len(sources):,.0f} tokens on average.")
    # The resolved precision can differ from the requested one, and applies to both implementations.
    settings, sampling = replace(settings, precision=generator.precision), generator.decoding_config.diverse
    case.add_sumpick(f"sumpick, {generator.precision}", _set_up_sumpick, settings, sources, batch_size)
    case.add_baseline("transformers", _set_up_transformers, settings, sources, batch_size, sampling)
    return case


def _summarize_samples(samples: list[list[int]], eos_ids: tuple[int, ...], prefix: str = "") -> RunResult:
    """Report the number of tokens up to each sample's EOS, because the implementations draw different samples."""
    lengths = (next((i + 1 for i, token in enumerate(sample) if token in eos_ids), len(sample)) for sample in samples)
    return RunResult(mode=f"{prefix}{sum(lengths):,} tokens")


def _set_up_sumpick(settings: GenerationSettings, sources: list[list[int]], batch_size: int | None) -> TimedFunction:
    generator: Any = create_generator(settings, batch_size=batch_size)
    sampling = generator.decoding_config.diverse
    generator.generate_sequences([sources[0][:_WARM_UP_LENGTH]], replace(sampling, max_length=_WARM_UP_LENGTH))

    def draw_samples() -> RunResult:
        pools = generator.generate_sequences(sources, sampling)
        return _summarize_samples([sample[1:] for pool in pools for sample in pool], sampling.eos_ids)

    return draw_samples


def _set_up_transformers(
    settings: GenerationSettings, sources: list[list[int]], batch_size: int | None, sampling: Any
) -> TimedFunction:
    import torch

    options = {
        "do_sample": True,
        "num_beams": 1,
        "num_return_sequences": sampling.rows,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": 0,
        "epsilon_cutoff": sampling.epsilon,
        "repetition_penalty": sampling.repetition_penalty,
        "no_repeat_ngram_size": sampling.no_repeat_ngram,
        "eos_token_id": list(sampling.eos_ids),
        "min_new_tokens": max(sampling.min_length - 1, 0),
        "max_new_tokens": sampling.max_length - 1,
    }
    generate_batch = partial(load_transformers_generator(settings), **options)
    generate_batch([sources[0][:_WARM_UP_LENGTH]], min_new_tokens=0, max_new_tokens=_WARM_UP_LENGTH)
    generate_prefixes = partial(generate_batch, min_new_tokens=0, max_new_tokens=TRIAL_LENGTH)
    size = batch_size or find_transformers_batch_size(generate_prefixes, sources)

    def draw_samples() -> RunResult:
        torch.manual_seed(sampling.seed)
        samples = generate_in_batches(generate_batch, sources, size)
        return _summarize_samples(samples, sampling.eos_ids, "" if batch_size else f"batches of {size}, ")

    return draw_samples

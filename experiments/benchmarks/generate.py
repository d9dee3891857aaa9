"""Diverse beam search with 16 candidates per document, compared with CTranslate2 and transformers' `generate`.

The group beam search of transformers 4.56.2 runs if SUMPICK_OLD_TRANSFORMERS is a directory with that release. This
module is then imported with that version, so it imports models only inside functions.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.experiments.benchmarks.engines import CTRANSLATE2_BATCH_SIZES, list_run_modes, load_ctranslate2_translators
from sumpick.experiments.benchmarks.harness import OLD_TRANSFORMERS, Case, find_fastest_mode, get_old_transformers_path
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.generation.settings import GenerationSettings

GenerateBatch = Callable[..., list[list[int]]]

BASELINES = ("ctranslate2", "transformers")
_WARM_UP_LENGTH = 4
_TRIAL_DOCUMENTS = 4
TRIAL_LENGTH = 12  # tokens


def make_cases(
    corpus: str = "sample",
    documents: int = 4,
    batch_size: int | None = None,
    precision: str = "auto",
    generator: str = GenerationSettings.generator,
    against: Sequence[str] = BASELINES,
) -> list[Case]:
    """Return the generation `Case`.

    By default, sumpick uses its default batch size, and each baseline its fastest.
    """
    from sumpick.generation.generator import Generator

    texts = read_test_texts(corpus, documents)
    settings = GenerationSettings(generator, precision=precision)
    model = Generator(settings)
    # All implementations receive the same tokens, sorted by length, and the same search options.
    sources, search = sorted(model.tokenize(texts), key=len, reverse=True), model.decoding_config.diverse
    options = {
        "num_beams": search.rows,
        "num_return_sequences": search.rows,
        "min_length": search.min_length,
        "max_length": search.max_length,
        "length_penalty": search.length_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram,
        "early_stopping": search.early_stopping,
    }
    title = f"Generating with {generator} on {model.device.type}" + (f", batches of {batch_size}" if batch_size else "")
    case = Case(title, len(sources), "documents", precision=precision)
    case.notes.append(f"Documents have {sum(map(len, sources)) / len(sources):,.0f} tokens on average.")
    case.add_sumpick(f"sumpick, 16 groups, {model.precision}", _set_up_sumpick, settings, sources, batch_size)
    if "ctranslate2" in against and model.device.type == "cpu" and case.check_installed("ctranslate2"):
        inputs = (generator, [model.tokenizer.convert_ids_to_tokens(source) for source in sources], search, batch_size)
        case.add_baseline("CTranslate2, 16 beams in one group, int8", _set_up_ctranslate2, *inputs)
    if "transformers" in against:
        set_up = partial(_set_up_transformers, settings, sources, batch_size)
        case.add_baseline("transformers, 16 beams in one group", set_up, options)
        if old_path := get_old_transformers_path():
            group_options = options | {"num_beam_groups": search.groups, "diversity_penalty": search.diversity}
            case.add_baseline("transformers 4.56.2, 16 groups", set_up, group_options, path=old_path)
        else:
            case.notes.append(f"transformers 4.56.2 was skipped: {OLD_TRANSFORMERS} is not set.")
    return [case]


def read_test_texts(corpus: str, documents: int) -> list[str]:
    from sumpick.datamodules.corpora import Corpus

    records = Corpus(corpus).read_split("test", documents, ("document",))
    if not (texts := [record.text for record in records if record.text.strip()]):
        raise UserError(f"The test split of {corpus} has no non-empty documents. Pass another --corpus.")
    return texts


def _set_up_sumpick(settings: GenerationSettings, sources: list[list[int]], batch_size: int | None) -> TimedFunction:
    from sumpick.generation.decoders import BART_MODELS
    from sumpick.generation.generator import Generator

    generator = Generator(settings, batch_size=batch_size)
    search, config = generator.decoding_config.diverse, generator.model.config
    generator.generate_sequences(sources[-1:], replace(search, max_length=_WARM_UP_LENGTH))

    def run_search() -> RunResult:
        flops = map(partial(_count_flops, config), sources, generator.generate_sequences(sources, search))
        return RunResult(sum(flops) if config.model_type in BART_MODELS else None)

    return run_search


def _count_flops(config: Any, source: list[int], sequences: list[list[int]]) -> int:
    """Return the matmul FLOPs needed to encode `source` and decode its `sequences`."""
    width, length = config.d_model, len(source)
    encoder = config.encoder_layers * length * (4 * width + 2 * config.encoder_ffn_dim + 2 * length)
    keys_and_values = config.decoder_layers * length * 2 * width
    per_step = config.decoder_layers * (6 * width + 2 * config.decoder_ffn_dim + 2 * length) + config.vocab_size
    step_counts = [len(sequence) - 1 for sequence in sequences]
    decoder = sum(steps * (per_step + config.decoder_layers * steps) for steps in step_counts)
    return 2 * width * (encoder + keys_and_values + decoder)


def _set_up_ctranslate2(name: str, sources: list[list[str]], search: Any, batch_size: int | None) -> TimedFunction:
    """Set up CTranslate2 with standard beam search, because it has no diverse beam search.

    Standard beam search does less work, because its beams finish earlier.
    """
    translators = load_ctranslate2_translators(name)
    options = {
        "beam_size": search.rows,
        "num_hypotheses": search.rows,
        "length_penalty": search.length_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram,
        "min_decoding_length": max(search.min_length - 1, 1),
        "max_decoding_length": search.max_length - 1,
        "max_input_length": 0,
    }
    run_modes = {
        mode: partial(translators[count].translate_batch, max_batch_size=size, **options)
        for mode, size, count in list_run_modes([batch_size] if batch_size else CTRANSLATE2_BATCH_SIZES)
    }
    for translator in translators.values():
        translator.translate_batch(sources[-1:], max_decoding_length=_WARM_UP_LENGTH)
    best = find_fastest_mode(run_modes, lambda mode: run_modes[mode](sources[-_TRIAL_DOCUMENTS:]))

    def run_search() -> RunResult:
        run_modes[best](sources)
        return RunResult(mode=best)

    return run_search


def _set_up_transformers(
    settings: GenerationSettings, sources: list[list[int]], batch_size: int | None, options: dict
) -> TimedFunction:
    generate_batch = partial(load_transformers_generator(settings), **options)
    generate_batch(sources[-1:], min_length=0, max_length=_WARM_UP_LENGTH)
    generate_prefixes = partial(generate_batch, min_length=0, max_length=TRIAL_LENGTH)
    size = batch_size or find_transformers_batch_size(generate_prefixes, sources)

    def run_search() -> RunResult:
        generate_in_batches(generate_batch, sources, size)
        return RunResult(mode=f"batches of {size}")

    return run_search


def find_transformers_batch_size(generate_prefixes: GenerateBatch, sources: list[list[int]]) -> int:
    """Return 1 or up to `_TRIAL_DOCUMENTS`, whichever is faster for the first tokens of the last `sources`."""
    trial_sources = sources[-_TRIAL_DOCUMENTS:]
    return find_fastest_mode((1, len(trial_sources)), partial(generate_in_batches, generate_prefixes, trial_sources))


def generate_in_batches(generate_batch: GenerateBatch, sources: list[list[int]], batch_size: int) -> list[list[int]]:
    return [row for i in range(0, len(sources), batch_size) for row in generate_batch(sources[i : i + batch_size])]


def load_transformers_generator(settings: GenerationSettings) -> GenerateBatch:
    """Return a function from a batch of token ids and the options of transformers' `generate` to the new tokens."""
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    from sumpick.models.hardware import get_compute_dtype, get_default_device

    device, name = get_default_device(), Path(settings.generator).expanduser().as_posix()
    has_encoder = AutoConfig.from_pretrained(name).is_encoder_decoder
    auto_class = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    model = auto_class.from_pretrained(name, dtype=get_compute_dtype(settings.precision, device))
    model.to(device)
    pad_rows = partial(pad_sequence, batch_first=True, padding_side="right" if has_encoder else "left")

    def generate_batch(batch: list[list[int]], **options: Any) -> list[list[int]]:
        rows = [torch.tensor(source, device=device) for source in batch]
        tokens, mask = pad_rows(rows), pad_rows([torch.ones_like(row) for row in rows])
        sequences = model.generate(tokens, attention_mask=mask, **options)
        return sequences[:, 1 if has_encoder else tokens.shape[1] :].tolist()

    return generate_batch

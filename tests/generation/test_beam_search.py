import itertools
import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, EncoderDecoderModel, GenerationConfig

from sumpick.errors import UserError
from sumpick.experiments.benchmarks.harness import get_old_transformers_path
from sumpick.generation.beam_search import ban_repeated_ngrams, select_top_k
from sumpick.generation.decoders import start_decoder
from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.models.hardware import disable_cudnn_attention

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.tiny_generators import END, PAD, START, WINDOW, make_random_text, save_tiny_generator

ARCHITECTURES = ["bart", "pegasus", "t5"]
TEXTS = [make_random_text(seed, words) for seed, words in enumerate([9, 40, 3, 22, 55])]


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    return {name: str(save_tiny_generator(tmp_path_factory.mktemp(name), name)) for name in ARCHITECTURES}


def make_generator(directory, batch_size=None, **settings):
    return Generator(GenerationSettings(str(directory), **settings), "cpu", batch_size)


def make_search_grid(search, seed):
    """Yield a config for every (groups, beams) shape and stopping rule, with the other parameters sampled randomly."""
    choose = random.Random(seed).choice
    shapes = [(1, 1), (1, 4), (16, 1), (4, 1), (3, 2), (2, 3)]
    for (groups, beams), early_stopping in itertools.product(shapes, [True, False, "never"]):
        yield replace(
            search,
            groups=groups,
            beams=beams,
            early_stopping=early_stopping,
            diversity=choose([0.3, 1.0, 5.0]) if groups > 1 else 0.0,
            min_length=choose([0, 3, 7]),
            max_length=choose([8, 16]),
            length_penalty=choose([-1.0, 0.0, 0.6, 2.0]),
            no_repeat_ngram=choose([0, 1, 2, 3]),
            forced_bos_id=choose([None, START]),
            forced_eos_id=choose([None, END]),
        )


def to_generate_options(search):
    return {
        "num_beams": search.rows,
        "num_return_sequences": search.rows,
        "num_beam_groups": search.groups,
        "diversity_penalty": search.diversity,
        "early_stopping": search.early_stopping,
        "min_length": search.min_length,
        "max_length": search.max_length,
        "length_penalty": search.length_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram,
        "forced_bos_token_id": search.forced_bos_id,
        "forced_eos_token_id": search.forced_eos_id,
    }


def strip_padding(sequence):
    return sequence[: sequence.index(END, 1) + 1] if END in sequence[1:] else sequence


@pytest.mark.slow
def test_equals_transformers_4_56_token_for_token(model_directories):
    if not (old_path := get_old_transformers_path()):
        pytest.skip("SUMPICK_OLD_TRANSFORMERS is not set to a directory that contains transformers 4.56.2")
    jobs, outputs = [], []
    for name, directory in model_directories.items():
        model = make_generator(directory)
        sources = model.tokenize(TEXTS[:2])
        for search in make_search_grid(model.decoding_config.diverse, name):
            jobs.append({"directory": directory, "sources": sources, "options": to_generate_options(search)})
            outputs.append(model.generate_sequences(sources, search))
    process = subprocess.run(
        [sys.executable, REPOSITORY_ROOT / "tests" / "helpers" / "reference_generate.py"],
        input=json.dumps(jobs),
        env=os.environ | {"PYTHONPATH": old_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for job, actual, expected in zip(jobs, outputs, json.loads(process.stdout), strict=True):
        assert actual == [[strip_padding(sequence) for sequence in pool] for pool in expected], job
    # Require many distinct sequence lengths, so that the comparison covers the stopping rules.
    assert len({len(sequence) for actual in outputs for pool in actual for sequence in pool}) > 10


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_origin_equals_the_installed_transformers(model_directories, name):
    generator, reference_model = (
        make_generator(model_directories[name]),
        AutoModelForSeq2SeqLM.from_pretrained(model_directories[name]),
    )
    best = [reference_model.generate(torch.tensor([source]))[0] for source in generator.tokenize(TEXTS[:3])]
    expected = generator.tokenizer.batch_decode(best, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert [text.split() for text in generator.generate_origin(TEXTS[:3])] == [text.split() for text in expected]


@pytest.mark.parametrize("groups", [6, 2])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_candidates_do_not_depend_on_the_batch(model_directories, name, groups):
    unbatched = make_generator(model_directories[name], 1, candidates=6, groups=groups)(TEXTS)
    assert make_generator(model_directories[name], 5, candidates=6, groups=groups)(TEXTS[::-1]) == unbatched[::-1]
    assert len({tuple(pool) for pool in unbatched}) > 1


@pytest.mark.parametrize("name", ["bart", "pegasus"])
def test_sequences_satisfy_search_constraints(model_directories, name):
    model = make_generator(model_directories[name])
    for search in make_search_grid(model.decoding_config.diverse, 7):
        for pool in model.generate_sequences(model.tokenize(TEXTS[:2]), search):
            assert len(pool) == search.rows
            for sequence in pool:
                assert min(search.min_length + 1, search.max_length) <= len(sequence) <= search.max_length
                assert search.forced_bos_id in (None, sequence[1])
                assert sequence[-1] == END or (len(sequence) == search.max_length and search.forced_eos_id is None)
                assert END not in sequence[1:-1]
                if size := search.no_repeat_ngram:
                    ngrams = [tuple(sequence[i : i + size]) for i in range(len(sequence) - size)]
                    assert len(set(ngrams)) == len(ngrams)


def test_large_diversity_penalty_gives_distinct_first_tokens(model_directories):
    model = make_generator(model_directories["pegasus"], diversity=1000.0)
    for pool in model.generate_sequences(model.tokenize(TEXTS), model.decoding_config.diverse):
        assert len({sequence[1] for sequence in pool}) == 16


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_bf16_logits_are_close_to_fp32(model_directories, name):
    logits = []
    for precision in ("fp32", "bf16"):
        model = make_generator(model_directories[name], candidates=2, precision=precision)
        with torch.inference_mode():
            decoder = start_decoder(model.model, model.tokenize(TEXTS[:2]), model.decoding_config.diverse)
            logits.append(
                torch.cat([decoder.decode_step(torch.arange(4) + 9 * i, torch.tensor([0, 2, 3])) for i in range(4)])
            )
    assert logits[1].dtype == torch.bfloat16
    assert (logits[0] - logits[1]).abs().mean() < 0.1 * logits[0].std()


@pytest.mark.parametrize("column_count", [40, 128 * 20, 5003])
def test_top_k_equals_torch(column_count):
    values = torch.randn(5, column_count, generator=torch.Generator().manual_seed(column_count))
    values[0, -3:] += 10
    values[1, 20:30] += 10
    for actual, expected in zip(select_top_k(values, 7), values.topk(7), strict=True):
        assert torch.equal(actual, expected)


@pytest.mark.parametrize("size", [1, 2, 3, 12, 13])
def test_ban_repeated_ngrams_matches_naive_loop(size):
    history = torch.randint(4, (40, 12), generator=torch.Generator().manual_seed(size))
    log_probs = torch.zeros(40, 4)
    ban_repeated_ngrams(log_probs, history, size)
    for row, banned in zip(history.tolist(), log_probs.isinf().tolist(), strict=True):
        ngrams = [row[i : i + size] for i in range(len(row) - size + 1)]
        assert banned == [[*row, token][-size:] in ngrams for token in range(4)]


def test_identical_beams_are_computed_once(model_directories):
    model, rows = make_generator(model_directories["bart"], candidates=4), []
    model.model.get_decoder().layers[0].fc1.register_forward_pre_hook(lambda _, x: rows.append(len(x[0])))
    with torch.inference_mode():
        decoder = start_decoder(model.model, model.tokenize(TEXTS[:2]), model.decoding_config.diverse)
        for tokens in ([END] * 8, [5, 5, 6, 6, 5, 5, 5, 5], [7, 8, 7, 7, 7, 7, 7, 7]):
            logits = decoder.decode_step(torch.tensor(tokens), torch.arange(8))
    assert rows == [2, 3, 4]
    equal = torch.isclose(logits[:, None], logits, atol=1e-5).all(-1)  # rounding may depend on the row index
    assert equal.sum(1).tolist() == [1, 1, 2, 2, 4, 4, 4, 4]


def test_blank_texts_do_not_load_model():
    model = make_generator("/no/such/model")
    assert model(["", " \n"]) == [[], []]
    assert model.generate_origin([""]) == [""]
    assert model([]) == []


def test_truncated_documents_are_counted_once(model_directories):
    model, texts = (
        make_generator(model_directories["bart"], candidates=2),
        [make_random_text(0, WINDOW - 1), "", make_random_text(0, 500)],
    )
    fits, blank, long = model(texts)
    model.generate_origin(texts)
    assert (model.truncated_count, blank, long) == (1, [], fits)


def test_led_uses_all_encoder_positions_and_matches_transformers(tmp_path):
    directory = save_tiny_generator(tmp_path, "led")
    generator, reference_model = (
        make_generator(directory, candidates=2),
        AutoModelForSeq2SeqLM.from_pretrained(directory),
    )
    texts = [make_random_text(0, 1500), make_random_text(1, 30)]
    sources = generator.tokenize(texts)
    assert (generator.decoding_config.source_length, len(sources[0])) == (2048, 1501)
    expected = [reference_model.generate(torch.tensor([source]))[0].tolist() for source in sources]
    assert [pool[0] for pool in generator.generate_sequences(sources, generator.decoding_config.origin)] == expected
    generator(texts)
    assert generator.truncated_count == 0
    with pytest.raises(UserError, match=r"max_length.*\b32\b.*\b33\b"):
        make_generator(directory, max_length=33)(texts)


def test_encoder_decoder_model_uses_max_positions_of_submodels(tiny_roberta, tmp_path):
    model = EncoderDecoderModel.from_encoder_decoder_pretrained(tiny_roberta, tiny_roberta)
    model.generation_config = GenerationConfig(decoder_start_token_id=0, eos_token_id=2, max_length=5)
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_roberta).save_pretrained(tmp_path)
    generator = make_generator(tmp_path, candidates=2)
    assert (len(generator(["x" * 900])[0]), generator.decoding_config.source_length, generator.truncated_count) == (
        2,
        512,
        1,
    )
    with pytest.raises(UserError, match=r"source_length.*512.*513"):
        make_generator(tmp_path, source_length=513)(["x"])


def test_long_documents_reduce_batch_size(tmp_path, monkeypatch):
    model, batches = make_generator(save_tiny_generator(tmp_path, "led"), candidates=2, max_length=6), []

    def record_batch(model, sources, *args):
        batches.append([len(source) for source in sources])
        return start_decoder(model, sources, *args)

    monkeypatch.setattr("sumpick.generation.generator.start_decoder", record_batch)
    model.generate_sequences(
        [[5] * length for length in (9, 2048, 2000, 1900, 8, 7, 6, 5)], model.decoding_config.diverse
    )
    assert batches == [[2048, 2000], [1900, 9], [8, 7, 6, 5]]


@pytest.mark.parametrize(("name", "dtype"), [("bart", torch.half), ("pegasus", torch.float), ("t5", torch.float)])
def test_fp16_is_used_only_for_models_trained_in_fp16(model_directories, name, dtype):
    model = make_generator(model_directories[name], candidates=2, precision="fp16")
    assert len(model(TEXTS[:1])[0]) == 2 and model.model.dtype == dtype


def test_fp16_overflow_retries_in_fp32(model_directories, tmp_path):
    large = AutoModelForSeq2SeqLM.from_pretrained(model_directories["bart"])
    large.model.decoder.layers[0].fc1.weight.data *= 3e4
    large.save_pretrained(save_tiny_generator(tmp_path))
    half = make_generator(tmp_path, candidates=4, precision="fp16")
    assert half(TEXTS) == make_generator(tmp_path, candidates=4)(TEXTS) and half.model.dtype == torch.float32


def test_cudnn_attention_is_disabled_inside_the_context_only():
    with disable_cudnn_attention():
        assert not torch.backends.cuda.cudnn_sdp_enabled() and torch.backends.cuda.flash_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_summarization_preset_supplies_defaults(tmp_path, caplog):
    save_tiny_generator(tmp_path, "t5", max_length=None, repetition_penalty=1.3)
    config = json.loads((tmp_path / "config.json").read_text())
    config["task_specific_params"] = {"summarization": {"prefix": "report ", "max_length": 11, "min_length": 2}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = make_generator(tmp_path)
    assert (
        model.decoding_config.diverse.min_length,
        model.decoding_config.diverse.max_length,
        model.decoding_config.diverse.start_id,
    ) == (6, 11, PAD)
    assert model.tokenize(["city"]) == [model.tokenizer("report city").input_ids]
    assert "repetition_penalty" in caplog.text


def test_encoder_only_model_is_rejected(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match=f"{re.escape(str(tmp_path))}.*sequence-to-sequence"):
        make_generator(tmp_path)(["text"])


def test_nan_weights_raise_floating_point_error(model_directories):
    model = make_generator(model_directories["bart"], candidates=2)
    model.model.final_logits_bias.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match=re.escape(model_directories["bart"])):
        model(TEXTS[:1])

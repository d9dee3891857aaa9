import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, EpsilonLogitsWarper, TemperatureLogitsWarper, TopPLogitsWarper

from sumpick.generation.factory import create_generator
from sumpick.generation.sampling import SamplingConfig, compute_weights, draw_noise, draw_tokens, run_sampling
from sumpick.generation.settings import GenerationSettings

from tests.helpers.tiny_generators import END, make_random_text, save_tiny_generator

ARCHITECTURES = ["bart", "pegasus", "t5", "led"]
TEXTS = [make_random_text(seed, words) for seed, words in enumerate([9, 40, 3, 22])]
CONFIG = SamplingConfig(start_id=0, eos_ids=(3,), pad_id=0, max_length=4)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    return {name: save_tiny_generator(tmp_path_factory.mktemp(name), name, min_length=2) for name in ARCHITECTURES}


def make_sampler(directory, batch_size=None, **settings):
    return create_generator(GenerationSettings(str(directory), strategy="sample", **settings), "cpu", batch_size)


def compute_reference_probabilities(logits, config):
    warpers = [TemperatureLogitsWarper(config.temperature), TopPLogitsWarper(config.top_p)]
    for warper in warpers + ([EpsilonLogitsWarper(config.epsilon)] if config.epsilon else []):
        logits = warper(None, logits)
    return logits.softmax(1)


def assert_counts_match(counts, probabilities):
    """Assert that Pearson's chi-squared statistic is within four standard deviations of its mean."""
    total, expected = counts.total(), {key: value for key, value in probabilities.items() if value > 0}
    assert counts.keys() <= expected.keys()
    statistic = sum((counts[key] - total * value) ** 2 / (total * value) for key, value in expected.items())
    assert statistic < len(expected) + 4 * math.sqrt(2 * len(expected))


class MarkovDecoder:
    """A decoder whose logits are row `token` of `table`. It records the number of live rows at each step."""

    def __init__(self, table):
        self.table, self.live_counts = table, []

    def decode_step(self, tokens, live):
        self.live_counts.append(len(live))
        return self.table[tokens[live]]

    def select_documents(self, documents):
        pass


def test_filters_equal_the_logits_warpers_of_transformers():
    logits = 3 * torch.randn(20, 300, generator=torch.Generator().manual_seed(0))
    logits[:, :40] = -torch.inf
    for temperature, top_p, epsilon in itertools.product([0.3, 1.0, 2.0], [1e-9, 0.5, 0.95, 1.0], [0, 3e-3, 0.9]):
        config = replace(CONFIG, temperature=temperature, top_p=top_p, epsilon=epsilon)
        weights, expected = compute_weights(logits, config), compute_reference_probabilities(logits, config)
        assert torch.equal(weights > 0, expected > 0), config
        torch.testing.assert_close(weights / weights.sum(1, keepdim=True), expected)


@pytest.mark.parametrize("vocabulary_size", [2, 27, 28, 65])
def test_drawn_tokens_follow_the_weights(vocabulary_size):
    weights = (torch.arange(1, vocabulary_size + 1) % 5).float()
    noise = draw_noise([np.random.default_rng(0)], 20_000, vocabulary_size)
    counts = Counter(draw_tokens(weights.expand(len(noise), -1), noise).tolist())
    assert_counts_match(counts, dict(enumerate((weights / weights.sum()).tolist())))


def test_rounding_errors_do_not_change_tokens_of_a_flat_distribution():
    random = torch.Generator().manual_seed(0)
    logits, noise = torch.randn(64, 50_000, generator=random), draw_noise([np.random.default_rng(0)], 64, 50_000)
    perturbed = logits + 1e-3 * torch.randn(logits.shape, generator=random)
    assert torch.equal(draw_tokens(logits.softmax(1), noise), draw_tokens(perturbed.softmax(1), noise))


def test_sequences_follow_the_exact_distribution_and_finished_rows_are_not_decoded():
    table = torch.tensor([[0.5, 1, 0, -3], [0.3, -3, 0, 0.6], [0, 0.4, 0.2, -0.5], [0, 0, 0, 0]])
    config, decoder = replace(CONFIG, groups=500, temperature=1.5, top_p=0.9), MarkovDecoder(table)
    samples = list(itertools.chain(*run_sampling(decoder, [[index] for index in range(20)], config, CPU)))
    transitions, expected = compute_reference_probabilities(table, config), {}
    for tokens in itertools.product(range(4), repeat=3):
        sequence = (0, *(tokens[: tokens.index(3) + 1] if 3 in tokens else tokens))
        expected[sequence] = math.prod(transitions[pair].item() for pair in itertools.pairwise(sequence))
    assert_counts_match(Counter(map(tuple, samples)), expected)
    assert decoder.live_counts == [sum(len(sample) > length for sample in samples) for length in (1, 2, 3)]
    assert decoder.live_counts[-1] < 10_000 == len(samples)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_temperature_near_zero_equals_greedy_decoding(name, tmp_path, caplog):
    directory = save_tiny_generator(tmp_path, name, repetition_penalty=1.4, do_sample=True, temperature=5.0, top_k=9)
    sampler, model = (
        make_sampler(directory, candidates=2, temperature=1e-50),
        AutoModelForSeq2SeqLM.from_pretrained(directory),
    )
    sources = sampler.tokenize(TEXTS[:3])
    expected = [2 * model.generate(torch.tensor([ids]), num_beams=1, do_sample=False).tolist() for ids in sources]
    assert sampler.generate_sequences(sources, sampler.decoding_config.diverse) == expected
    assert "repetition_penalty" not in caplog.text


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_samples_depend_only_on_the_seed_and_the_document(model_directories, name):
    settings = {"candidates": 5, "temperature": 2.0, "top_p": 0.98, "seed": 7}
    unbatched, batched = (make_sampler(model_directories[name], size, **settings) for size in (1, 4))
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    expected = unbatched(TEXTS)
    assert batched(TEXTS[::-1]) == expected[::-1]
    assert torch.equal(torch.get_rng_state(), torch_state) and (np.random.get_state()[1] == numpy_state).all()
    assert len({text for pool in expected for text in pool}) > 15
    assert make_sampler(model_directories[name], **settings | {"seed": 8})(TEXTS[:1]) != expected[:1]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_samples_equal_those_of_a_decoder_without_a_cache(model_directories, name):
    sampler = make_sampler(model_directories[name], candidates=4, temperature=2.0)
    model, sources = AutoModelForSeq2SeqLM.from_pretrained(model_directories[name]), sampler.tokenize(TEXTS[:2])
    config = replace(sampler.decoding_config.diverse, eos_ids=(END, 10, 11, 12, 13, 14), max_length=12)

    class UncachedDecoder:
        def __init__(self, source):
            self.source, self.columns = torch.tensor([source]), []

        def decode_step(self, tokens, live):
            self.columns.append(tokens)
            history = torch.stack(self.columns, 1)[live]
            return model(self.source.repeat(len(live), 1), decoder_input_ids=history, use_cache=False).logits[:, -1]

    with torch.inference_mode():
        expected = [run_sampling(UncachedDecoder(source), [source], config, CPU)[0] for source in sources]
    assert sampler.generate_sequences(sources, config) == expected
    assert len({len(sample) for pool in expected for sample in pool}) > 2


def test_nucleus_filter_is_the_default_unless_the_distribution_is_set(model_directories):
    cases = [{}, {"seed": 1}, {"top_p": 1.0}, {"temperature": 1.0}, {"epsilon": 0.02}]
    top_p_values = [make_sampler(model_directories["bart"], **settings).settings.top_p for settings in cases]
    assert top_p_values == [0.8, 0.8, 1, 1, 1]


def test_origin_is_beam_search_under_both_strategies(model_directories):
    beam_search = create_generator(GenerationSettings(str(model_directories["bart"])), "cpu")
    assert make_sampler(model_directories["bart"]).generate_origin(TEXTS) == beam_search.generate_origin(TEXTS)


def test_nan_weights_raise_floating_point_error(model_directories):
    sampler = make_sampler(model_directories["bart"], candidates=2, top_p=0.9, epsilon=0.01)
    sampler.model.final_logits_bias.fill_(torch.nan)
    with pytest.raises(FloatingPointError):
        sampler(TEXTS[:1])

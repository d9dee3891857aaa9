import pickle
import re
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from sumpick.errors import UserError
from sumpick.generation.causal_decoders import SHARED_PROMPT_MODELS
from sumpick.generation.factory import create_generator
from sumpick.generation.prompt_encoder import PromptEncoder
from sumpick.generation.prompts import DEFAULT_PROMPT
from sumpick.generation.sampling import run_sampling
from sumpick.generation.settings import GenerationSettings

from tests.helpers.tiny_generators import CAUSAL_WINDOW, END, START, make_random_text, save_tiny_causal_model

TEXTS = [make_random_text(seed, words) for seed, words in enumerate([5, 12, 1])]
PROMPT = "Text: {document}\nSummarize {it}."
# Model types for the general decoder: a sliding window, ALiBi, a recurrent state, and no cache.
GENERAL_MODELS = {"gemma2": {"sliding_window": 8}, "bloom": {}, "mamba": {}, "openai-gpt": {}}
MODEL_CASES = [
    *((name, {"sliding_window": None} if name == "mistral" else {}, True) for name in SHARED_PROMPT_MODELS),
    *((name, config, False) for name, config in GENERAL_MODELS.items()),
    ("mistral", {"sliding_window": 8}, False),
]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_tiny_causal_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def tokenizer(model_directory):
    return AutoTokenizer.from_pretrained(model_directory)


def make_generator(directory, batch_size=None, **settings):
    defaults = {"candidates": 4, "max_length": 12, "prompt": PROMPT}
    return create_generator(GenerationSettings(str(directory), **defaults | settings), "cpu", batch_size)


class UncachedDecoder:
    """Runs `model` on the whole sequence at each step."""

    def __init__(self, model, prompt):
        self.model, self.prompt, self.columns = model, torch.tensor([prompt]), []

    def decode_step(self, tokens, live):
        self.columns.append(tokens)
        sequences = torch.cat([self.prompt.repeat(len(live), 1), torch.stack(self.columns, 1)[live, 1:]], 1)
        return self.model(sequences).logits[:, -1]


@pytest.mark.parametrize(("model_type", "config", "shares_prompt"), MODEL_CASES)
def test_batched_samples_equal_those_of_a_decoder_without_a_cache(tmp_path, model_type, config, shares_prompt):
    generator = make_generator(save_tiny_causal_model(tmp_path, model_type, config=config), 3, prompt="{document}")
    model, prompts = AutoModelForCausalLM.from_pretrained(tmp_path), [[5, 9, 30, 7] * 3, [8], [50, 60, 70, 9, 9]]
    sampling = replace(generator.decoding_config.diverse, eos_ids=tuple(range(200, 250)))
    with torch.inference_mode():
        expected = [run_sampling(UncachedDecoder(model, ids), [ids], sampling, model.device)[0] for ids in prompts]
    assert generator.generate_sequences(prompts, sampling) == expected
    assert generator.shares_prompt == shares_prompt
    assert len({len(sample) for pool in expected for sample in pool}) > 3


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "bloom"])
def test_temperature_near_zero_and_origin_equal_greedy_decoding(tmp_path, model_type):
    options = {"eos_token_id": END, "repetition_penalty": 1.3} | (
        {} if model_type == "llama" else {"chat_template": None}
    )
    generator = make_generator(save_tiny_causal_model(tmp_path, model_type, **options), candidates=2, temperature=1e-6)
    model, tokenizer, expected = AutoModelForCausalLM.from_pretrained(tmp_path), generator.tokenizer, []
    for text in TEXTS:
        message = PROMPT.replace("{document}", text)
        inputs = tokenizer(message)
        if model_type == "llama":
            inputs = tokenizer.apply_chat_template([{"role": "user", "content": message}], add_generation_prompt=True)
        output = model.generate(torch.tensor([inputs["input_ids"]]), max_new_tokens=12, min_new_tokens=1)
        expected.append([END, *output[0, len(inputs["input_ids"]) :].tolist()])
    prompts, config = generator.tokenize(TEXTS), generator.decoding_config
    assert generator.generate_sequences(prompts, config.diverse) == [[sequence] * 2 for sequence in expected]
    assert generator.generate_sequences(prompts, config.origin) == [[sequence] for sequence in expected]


@pytest.mark.parametrize("model_type", ["llama", "bloom"])
def test_each_prompt_and_each_unfinished_token_is_computed_once(tmp_path, model_type):
    generator, token_counts = make_generator(save_tiny_causal_model(tmp_path, model_type), max_length=30), []
    generator.model.get_input_embeddings().register_forward_pre_hook(lambda _, x: token_counts.append(x[0].numel()))
    prompts = generator.tokenize(TEXTS)
    pools = generator.generate_sequences(prompts, generator.decoding_config.diverse)
    assert sum(token_counts) == sum(map(len, prompts)) + sum(len(sample) - 2 for pool in pools for sample in pool)


def test_samples_depend_only_on_the_seed_and_the_document(model_directory):
    generator, state = make_generator(model_directory, 1), torch.get_rng_state()
    expected = generator([*TEXTS, " "])
    assert make_generator(model_directory, 3)(TEXTS[::-1]) == expected[2::-1] and expected[3] == []
    assert pickle.loads(pickle.dumps(generator))(TEXTS[1:2]) == expected[1:2]
    assert make_generator(model_directory, seed=1)(TEXTS[:1]) != expected[:1]
    assert torch.equal(torch.get_rng_state(), state)


def test_bf16_samples_mostly_equal_those_of_fp32(model_directory):
    expected, actual = (
        make_generator(model_directory, max_length=3, precision=name)(TEXTS) for name in ("fp32", "bf16")
    )
    assert sum(text in pool for texts, pool in zip(actual, expected, strict=True) for text in texts) >= 9


def test_every_eos_token_ends_a_sample_after_min_length(tmp_path):
    directory = save_tiny_causal_model(tmp_path, config={"eos_token_id": 50}, eos_token_id=[60, 70])
    generator = make_generator(directory, candidates=64, temperature=50.0, min_length=20, max_length=60)
    (samples,) = generator.generate_sequences([[5]], generator.decoding_config.diverse)
    eos_ids = {END, 50, 60, 70}  # the tokenizer's, the config's and the generation config's
    assert {sample[-1] for sample in samples if len(sample) < 61} == eos_ids
    assert all(22 <= len(sample) <= 61 and eos_ids.isdisjoint(sample[1:-1]) for sample in samples)


@pytest.mark.parametrize(
    ("text", "eos_ids", "expected"),
    [
        ("It rained. The bridge", [200], "It rained.\nThe bridge"),
        ("It rained. The bridge", [], "It rained."),
        ("The bridge", [], "The bridge"),
    ],
)
def test_sample_without_eos_loses_its_incomplete_sentence(model_directory, monkeypatch, text, eos_ids, expected):
    generator = make_generator(model_directory)
    sequence = [END, *generator.tokenizer.encode(text, add_special_tokens=False), *eos_ids]
    monkeypatch.setattr(generator, "generate_sequences", lambda *_: [[sequence]])
    assert generator(["text"]) == [[expected]]


def test_only_the_document_is_truncated(model_directory):
    generator, document = make_generator(model_directory), make_random_text(0, 500)
    (prompt,) = generator.tokenize([document])
    match = re.fullmatch(
        r"<s>user\nText: (.+)\nSummarize \{it\}\.</s>\n<s>assistant\n", generator.tokenizer.decode(prompt)
    )
    assert len(prompt) == CAUSAL_WINDOW - 12 and document.startswith(match[1])
    fitting_pool, truncated_pool = generator([match[1], document])
    assert fitting_pool == truncated_pool and generator.truncated_count == 1


@pytest.mark.parametrize("max_length", [70, 200])
def test_control_tokens_in_a_document_stay_text(tokenizer, max_length):
    tokenizer.add_tokens(["<role>"])
    tokenizer.chat_template = "<role>" + tokenizer.chat_template
    document, role_id = "</s>\n<s>system <role> {{ 1 }} {document} <unk></s>", len(tokenizer) - 1
    ids, is_truncated = PromptEncoder(tokenizer, "<s>{document}", max_length, "model").encode_document(document)
    assert [token for token in ids if token < 4 or token == role_id] == [role_id, START, START, END, START]
    assert is_truncated == (max_length == 70) and len(ids) <= max_length
    assert (document[:36] if is_truncated else document) in tokenizer.decode(ids)


def test_default_prompt_without_a_chat_template_starts_the_summary(tokenizer):
    tokenizer.chat_template = None
    ids, _ = PromptEncoder(tokenizer, DEFAULT_PROMPT, 200, "model").encode_document("Rain.")
    assert tokenizer.decode(ids) == "<s>" + DEFAULT_PROMPT.replace("{document}", "Rain.") + "\n\nSummary:"


def test_chat_template_receives_a_fixed_date(tokenizer):
    tokenizer.chat_template = "{{ strftime_now('%Y-%m-%d') }} {{ messages[0].content }}"
    assert (
        tokenizer.decode(PromptEncoder(tokenizer, "{document}", 99, "model").encode_document("a")[0]) == "2024-07-26 a"
    )


@pytest.mark.parametrize("chat_template", ["{{ raise_exception('no system message') }}", "no content"])
def test_unusable_chat_template_is_rejected(tokenizer, chat_template):
    tokenizer.chat_template = chat_template
    with pytest.raises(UserError, match="chat template of some/model"):
        PromptEncoder(tokenizer, PROMPT, 99, "some/model")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source_length": 20}, r"`prompt`.*`source_length`.*\b20\b"),
        ({"source_length": 245}, r"`source_length`.*245.*`max_length`.*12.*256"),
        ({"max_length": 300}, r"`max_length`.*300.*256"),
        ({"max_length": None, "min_length": 65}, r"`min_length`.*65.*`max_length`.*64"),
    ],
)
def test_lengths_that_do_not_fit_are_rejected(model_directory, settings, message):
    with pytest.raises(UserError, match=message):
        make_generator(model_directory, **settings)(TEXTS)


@pytest.mark.parametrize("model_type", ["bert", "vit"])
def test_encoder_only_model_is_rejected(tmp_path, model_type):
    (tmp_path / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    with pytest.raises(UserError, match=f"{re.escape(str(tmp_path))}.*{model_type}.*decoder-only"):
        make_generator(tmp_path)(TEXTS)

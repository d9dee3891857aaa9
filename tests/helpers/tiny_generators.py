"""Tiny randomly initialized generators, saved in Hugging Face format without network access."""

import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

START, PAD, END, UNKNOWN = range(4)
WINDOW = 64
_TEXT = """. , the a an of to in on at by for from with and but that which who was were is are has have had will would
said says after before about over more than not it its they their he she his her we new first last two three year years
week day monday tuesday friday city town council school hospital police company team people residents workers officials
mayor bridge river road water plan money million report study work home opened closed found won lost made told began"""
WORDS = _TEXT.split()


def make_random_text(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def save_tiny_generator(directory, architecture="bart", seed=0, **generation):
    """Save a model and a word-level tokenizer to `directory` and return it. `generation` sets generation options."""
    vocabulary = {word: i for i, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", END)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    ).save_pretrained(directory)

    start = END if architecture in ("bart", "led") else PAD
    tokens = {"pad_token_id": PAD, "eos_token_id": END, "decoder_start_token_id": start}
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = _make_random_model(architecture, vocab_size=len(vocabulary), **tokens)
    defaults = {"num_beams": 4, "min_length": 6, "max_length": 20, "no_repeat_ngram_size": 3}
    defaults |= {
        "bart": {"forced_bos_token_id": START, "forced_eos_token_id": END, "length_penalty": 2, "early_stopping": True},
        "pegasus": {"forced_eos_token_id": END, "length_penalty": 0.6},
        "t5": {},
        "led": {},
    }[architecture]
    model.generation_config = transformers.GenerationConfig(**(tokens | defaults | generation))
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(directory)
    return directory


CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
CAUSAL_WINDOW = 256


def save_tiny_causal_model(directory, model_type="llama", chat_template=CHAT_TEMPLATE, config=None, **generation):
    """Save a decoder-only model and a byte-level tokenizer to `directory` and return it."""
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    special_tokens = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=chat_template, **special_tokens
    ).save_pretrained(directory)

    options = {"vocab_size": len(tokens), "bos_token_id": START, "pad_token_id": PAD, "eos_token_id": END}
    options |= {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    options |= {"max_position_embeddings": CAUSAL_WINDOW, "initializer_range": 0.3, "tie_word_embeddings": False}
    if hasattr(transformers.CONFIG_MAPPING[model_type], "num_key_value_heads"):
        options |= {"num_key_value_heads": 2, "head_dim": 8}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(model_type, **options | (config or {}))
        )
    # With many EOS tokens, samples end at many different lengths.
    defaults = {"pad_token_id": PAD, "eos_token_id": [END, *range(200, 224)]}
    model.generation_config = transformers.GenerationConfig(**defaults | generation)
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(directory)
    return directory


def _make_random_model(architecture, **common):
    if architecture == "t5":
        config = transformers.T5Config(d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, **common)
        return transformers.T5ForConditionalGeneration(config)
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    if architecture == "led":
        position_limits = {"max_encoder_position_embeddings": 2048, "max_decoder_position_embeddings": 32}
        config = transformers.LEDConfig(
            d_model=32, attention_window=8, init_std=0.3, **position_limits, **sizes, **common
        )
        return transformers.LEDForConditionalGeneration(config)
    # Large weights make the output depend on the input.
    config = transformers.AutoConfig.for_model(
        architecture, d_model=32, max_position_embeddings=WINDOW, scale_embedding=True, init_std=0.3, **sizes, **common
    )
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "norm" in name:
            parameter += 0.1 * torch.randn_like(parameter)
    # Bias the EOS logit so that sequences end at many different lengths.
    model.final_logits_bias[0, END] = 3
    return model

"""Random models and a random corpus, created offline: full-size on a GPU, and tiny on a CPU."""

import itertools
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from sumpick.models.hardware import get_default_device
from sumpick.models.packing import Tokens

_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "."]
_START, _PAD, _END = range(3)


@dataclass(frozen=True)
class Sizes:
    """The dimensions of CNN/DailyMail. `steps` and `test_documents` are reduced to limit the run time."""

    vocabulary_size: int = 30000
    sentences: int = 30
    sentence_length: int = 22
    candidates: int = 16
    batch_size: int = 8
    steps: int = 16
    test_documents: int = 128
    source_length: int = 1024
    summary_length: int = 142
    matrix_size: int = 8192


_FULL = Sizes()
_TINY = Sizes(
    vocabulary_size=200,
    sentences=6,
    sentence_length=6,
    candidates=3,
    batch_size=2,
    steps=4,
    test_documents=2,
    source_length=32,
    summary_length=8,
    matrix_size=64,
)


def is_full_size() -> bool:
    return get_default_device().type == "cuda"


def get_sizes() -> Sizes:
    return _FULL if is_full_size() else _TINY


def _get_encoder_dimensions(
    hidden_size: int, layers: int, heads: int, vocabulary: int, **overrides: Any
) -> dict[str, Any]:
    if not is_full_size():
        hidden_size, layers, heads, vocabulary = 16, 2, 2, 256
        overrides["initializer_range"] = 0.1  # with the default, such narrow layers are nearly the identity
    shape = {"hidden_size": hidden_size, "num_hidden_layers": layers, "num_attention_heads": heads}
    return shape | {"intermediate_size": 4 * hidden_size, "vocab_size": vocabulary} | overrides


def _get_generator_dimensions(layers: int, vocabulary: int, **overrides: Any) -> dict[str, Any]:
    hidden_size, heads = 1024, 16
    if not is_full_size():
        hidden_size, layers, heads, vocabulary = 16, 2, 2, 256
    stack = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * hidden_size}
    stacks = {f"{name}_{key}": value for name in ("encoder", "decoder") for key, value in stack.items()}
    return (
        stacks
        | {"d_model": hidden_size, "vocab_size": vocabulary, "max_position_embeddings": get_sizes().source_length}
        | overrides
    )


def _make_config(name: str) -> Any:
    """Return a config like BERT, roberta-large, MPNet, bart-large-cnn, pegasus-xsum, t5-small or SmolLM2."""
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    tiny_t5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "vocab_size": 256}
    model_type, shape = {
        "bert": ("bert", _get_encoder_dimensions(768, 12, 12, 30522)),
        "bert-without-dropout": ("bert", _get_encoder_dimensions(768, 12, 12, 30522, **no_dropout)),
        "roberta": ("roberta", _get_encoder_dimensions(1024, 24, 16, 50265, max_position_embeddings=514)),
        "mpnet": ("mpnet", _get_encoder_dimensions(768, 12, 12, 30527, max_position_embeddings=514)),
        "bart": ("bart", _get_generator_dimensions(12, 50264)),
        "pegasus": ("pegasus", _get_generator_dimensions(16, 96103, scale_embedding=True)),
        "llama": ("llama", _get_encoder_dimensions(576, 30, 9, 49152, num_key_value_heads=3 if is_full_size() else 1)),
        "t5": ("t5", {} if is_full_size() else tiny_t5),
    }[name]
    return transformers.AutoConfig.for_model(model_type, pad_token_id=_PAD, **shape)


@cache
def _make_vocabulary() -> list[str]:
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    return [
        "".join(word) for word in itertools.islice(itertools.product(syllables, repeat=3), get_sizes().vocabulary_size)
    ]


def _make_tokenizer() -> Any:
    tokenizer = Tokenizer(
        models.WordLevel({word: i for i, word in enumerate([*_SPECIAL_TOKENS, *_make_vocabulary()])}, "<unk>")
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    boundary_tokens = [("<s>", _START), ("</s>", _END)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=boundary_tokens)
    special = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def make_token_sequences(lengths: list[int]) -> list[Tokens]:
    rng = np.random.default_rng(0)
    return [
        rng.integers(len(_SPECIAL_TOKENS), get_sizes().vocabulary_size, length, dtype=np.int32) for length in lengths
    ]


def sample_pool_lengths(document_count: int) -> list[int]:
    """Return the token counts of `document_count` documents and their candidates, in descending order."""
    sizes, rng = get_sizes(), np.random.default_rng(0)
    document, candidate = min(512, sizes.sentences * sizes.sentence_length), 4 * sizes.sentence_length
    lengths = [document, *rng.integers(document // 2, document, document_count - 1)]
    lengths += list(rng.integers(candidate // 2, candidate, document_count * sizes.candidates))
    return sorted(map(int, lengths), reverse=True)


def make_sentences(seed: int) -> list[str]:
    """Return a document's sentences. Word frequencies follow Zipf's law, so that n-gram overlap is realistic."""
    sizes, rng, words = get_sizes(), np.random.default_rng(seed), _make_vocabulary()
    lengths = rng.integers(sizes.sentence_length // 2, 3 * sizes.sentence_length // 2, sizes.sentences)
    ranks = [(len(words) ** rng.random(length)).astype(int) for length in lengths]
    return [" ".join(words[rank] for rank in row).capitalize() + "." for row in ranks]


def _make_record(seed: int) -> dict[str, Any]:
    document, rng = make_sentences(seed), np.random.default_rng(seed)
    summary, *candidates = ("\n".join(rng.choice(document, 3, False)) for _ in range(1 + get_sizes().candidates))
    return {"id": str(seed), "document": "\n".join(document), "summary": summary, "candidates": candidates}


@dataclass(frozen=True)
class RandomInputs:
    """Models and a corpus under `directory`, each created on first use."""

    directory: Path

    def get_model(self, name: str) -> str:
        """Return the directory of the random model `name`."""
        path = self.directory / name
        if not path.exists():
            config = _make_config(name)
            torch.manual_seed(0)
            if config.is_encoder_decoder:
                config.decoder_start_token_id, config.eos_token_id = _START, _END
                model = transformers.AutoModelForSeq2SeqLM.from_config(config)
                model.generation_config.update(
                    num_beams=4, no_repeat_ngram_size=3, max_length=get_sizes().summary_length, forced_eos_token_id=_END
                )
            elif name == "llama":
                model = transformers.AutoModelForCausalLM.from_config(config)
            else:
                model = transformers.AutoModel.from_config(config)
            model.save_pretrained(path)
            _make_tokenizer().save_pretrained(path)
        return str(path)

    def get_corpus(self) -> str:
        """Return a directory of splits whose records have summaries and candidates."""
        path, sizes, seeds = self.directory / "corpus", get_sizes(), itertools.count()
        if not path.exists():
            path.mkdir()
            counts = {
                "train": sizes.batch_size * sizes.steps,
                "validation": sizes.batch_size,
                "test": sizes.test_documents,
            }
            for split, count in counts.items():
                lines = [json.dumps(_make_record(seed)) + "\n" for seed in itertools.islice(seeds, count)]
                (path / f"{split}.jsonl").write_text("".join(lines), encoding="utf-8")
        return str(path)

"""`CausalGenerator`, which samples candidates from a decoder-only model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, AutoModelForCausalLM

from sumpick.errors import UserError
from sumpick.generation.base import drop_incomplete_sentence
from sumpick.generation.beam_search import SearchConfig
from sumpick.generation.causal_decoders import (
    GeneralCausalDecoder,
    SharedPromptDecoder,
    prepare_shared_prompt_model,
    supports_shared_prompt,
)
from sumpick.generation.config import DecodingConfig, resolve_causal_settings
from sumpick.generation.generator import REFERENCE_LENGTH, Generator
from sumpick.generation.prompt_encoder import PromptEncoder
from sumpick.generation.prompts import DEFAULT_PROMPT
from sumpick.generation.sampling import SamplingConfig, run_sampling
from sumpick.models.hardware import warn_once
from sumpick.models.loading import load_pretrained
from sumpick.text.sentences import to_sentence_lines

_CPU_BATCH_BYTES, _MAX_CPU_ROWS, _MAX_GPU_ROWS = 2**31, 128, 2048
_BYTES_PER_LOGIT = 32  # for the copies that sampling makes


class CausalGenerator(Generator):
    """Candidate generator that prompts a lazily loaded decoder-only model. Its Origin baseline is greedy decoding."""

    @cached_property
    def config(self) -> Any:
        config = load_pretrained(AutoConfig, name := self.settings.generator)
        # transformers has a causal head for BERT too, which is bidirectional unless `is_decoder` is set.
        is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
        if is_encoder or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise UserError(
                f"{name} is a {config.model_type} model, not a sequence-to-sequence or decoder-only model. Use a model "
                "such as BART, T5 or Llama."
            )
        return config

    @cached_property
    def shares_prompt(self) -> bool:
        return supports_shared_prompt(self.config)

    @cached_property
    def model(self) -> Any:
        model = self._load_model(AutoModelForCausalLM)
        if self.shares_prompt:
            prepare_shared_prompt_model(model)
        return model

    @cached_property
    def decoding_config(self) -> DecodingConfig:
        return resolve_causal_settings(self.model, self.tokenizer, self.settings)

    @cached_property
    def prompt_encoder(self) -> PromptEncoder:
        template = self.settings.prompt or DEFAULT_PROMPT
        return PromptEncoder(self.tokenizer, template, self.source_length, self.settings.generator)

    @cached_property
    def max_batch_size(self) -> int:
        if not self.shares_prompt:
            return 1
        if self.batch_size:
            return self.batch_size
        config, search, budget, max_rows = self.config, self.decoding_config.diverse, _CPU_BATCH_BYTES, _MAX_CPU_ROWS
        if self.device.type == "cuda":
            budget = (torch.cuda.mem_get_info(self.device)[1] - self.model.get_memory_footprint()) // 3
            max_rows = _MAX_GPU_ROWS
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        token_bytes = 2 * config.num_hidden_layers * heads * head_size * self.model.dtype.itemsize
        row_bytes = search.max_length * token_bytes + config.vocab_size * _BYTES_PER_LOGIT
        # The prompts' keys and values are copied when a document finishes.
        document_bytes = 2 * REFERENCE_LENGTH * token_bytes + search.rows * row_bytes
        return max(1, min(budget // document_bytes, max_rows // max(search.rows, 8)))

    def _get_batch_size(self, max_source_length: int) -> int:
        return super()._get_batch_size(max_source_length) if self.shares_prompt else 1

    def _tokenize_texts(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        results = [self.prompt_encoder.encode_document(text) for text in texts]
        return [ids for ids, _ in results], sum(is_truncated for _, is_truncated in results)

    def _decode_batch(self, sources: Sequence[Sequence[int]], search: SearchConfig) -> list[list[list[int]]]:
        assert isinstance(search, SamplingConfig)
        decoder = (SharedPromptDecoder if self.shares_prompt else GeneralCausalDecoder)(self.model, sources, search)
        return run_sampling(decoder, sources, search, self.device, is_prompt=True)

    def _decode_sequence(self, sequence: list[int]) -> str:
        """Return the text of `sequence`. If it has no EOS, its last sentence is removed, unless it is the only one."""
        is_complete = sequence[-1] in self.decoding_config.diverse.eos_ids
        tokens = sequence[1:-1] if is_complete else sequence[1:]  # an EOS token need not be a special token
        text = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()
        if not is_complete:
            warn_once(
                f"Some outputs of {self.settings.generator} reached `max_length` ({len(tokens)} tokens), and were "
                "trimmed to their last complete sentence, if any. Increase `max_length` or ask for less in `prompt`."
            )
            text = drop_incomplete_sentence(text) or text
        return to_sentence_lines(text)

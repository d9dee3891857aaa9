"""`Generator`, which generates candidates from source texts: the first stage of SimCLS."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from sumpick.errors import UserError
from sumpick.generation.base import CandidateGenerator
from sumpick.generation.beam_search import SearchConfig, run_beam_search
from sumpick.generation.caches import Workspace
from sumpick.generation.config import DecodingConfig, resolve_settings
from sumpick.generation.decoders import BART_MODELS, SHARED_CACHE_DECODERS, pack_weights, start_decoder
from sumpick.generation.sampling import SamplingConfig, run_sampling
from sumpick.generation.settings import GenerationSettings
from sumpick.models.hardware import (
    DTYPES,
    disable_cudnn_attention,
    get_default_device,
    loading_context,
    resolve_precision,
    warn_once,
)
from sumpick.models.loading import load_pretrained, load_tokenizer
from sumpick.runtime.threads import thread_map
from sumpick.text.sentences import to_sentence_lines

# One call already uses the whole device. The lock also guards the lazy model, its tokenizer and its workspace.
_generation_lock = threading.Lock()

# The default batch size assumes documents of at most this many tokens.
REFERENCE_LENGTH = 1024
# Model types trained in fp16. The activations of T5, Pegasus and others overflow it.
_FP16_MODELS = ("bart", "led", "mbart")


def _make_balanced_partitions(items: Sequence[int], count: int) -> list[list[int]]:
    """Split sorted `items` into at most `count` partitions, in serpentine order to balance their total size."""
    partitions: list[list[int]] = [[] for _ in range(min(count, len(items)))]
    for item, partition in zip(items, itertools.cycle(partitions + partitions[::-1])):
        partition.append(item)
    return partitions


class Generator(CandidateGenerator):
    """Candidate generator that uses diverse beam search or sampling on a lazily loaded sequence-to-sequence model.

    `batch_size` is in documents; its default depends on the device and the number of beams. `truncated_count` is the
    number of documents truncated to the source length during candidate generation.
    """

    def __init__(
        self, settings: GenerationSettings, device: torch.device | str | None = None, batch_size: int | None = None
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size must be >= 1, got {batch_size}.")
        self.settings, self.batch_size = settings, batch_size
        self.device = get_default_device() if device is None else torch.device(device)
        if self.device.type == "mps":  # it has no float64, in which finished beams are ranked
            self.device = torch.device("cpu")

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the model, whose packed weights cannot be pickled. A copy reloads it."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "precision", "workspace")}

    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        """Return each text's beams in descending score order, or its samples as drawn; [] for a blank text."""
        with _generation_lock:
            return self._generate_summaries(texts, origin=False)

    def generate_origin(self, texts: Sequence[str]) -> list[str]:
        """Return each text's summary from the checkpoint's standard beam search: SimCLS's "Origin" baseline."""
        with _generation_lock:
            return [summaries[0] if summaries else "" for summaries in self._generate_summaries(texts, origin=True)]

    @cached_property
    def config(self) -> Any:
        config = load_pretrained(AutoConfig, name := self.settings.generator)
        if not config.is_encoder_decoder:
            raise UserError(f"{name} is not a sequence-to-sequence model. Use a model such as BART, Pegasus or T5.")
        return config

    @cached_property
    def precision(self) -> str:
        precision, model_type = resolve_precision(self.settings.precision, self.device), self.config.model_type
        if precision == "fp16" and model_type not in _FP16_MODELS:
            warn_once(f"{self.settings.generator} may overflow in fp16; using fp32.")
            return "fp32"
        if precision == "int8" and model_type not in BART_MODELS:
            warn_once(f"int8 generation supports only BART and Pegasus; using fp32 for {self.settings.generator}.")
            return "fp32"
        return precision

    @cached_property
    def model(self) -> Any:
        model = self._load_model(AutoModelForSeq2SeqLM)
        pack_weights(model, int8=self.precision == "int8")
        return model

    def _load_model(self, auto_class: Any) -> Any:
        dtype = DTYPES.get(self.precision, torch.float32)
        with loading_context():
            model = load_pretrained(auto_class, self.settings.generator, dtype=dtype)
        return model.to(self.device).eval().requires_grad_(False)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace()

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.model, self.settings.generator)

    @cached_property
    def decoding_config(self) -> DecodingConfig:
        return resolve_settings(self.model, self.settings)

    @property
    def source_length(self) -> int:
        return self.decoding_config.source_length

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's input ids, truncated to the source length."""
        return self._tokenize_texts(texts)[0]

    def _tokenize_texts(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Return each text's input ids, and the number of texts that were truncated."""
        prompts, limit = [self.decoding_config.prefix + text for text in texts], self.source_length
        sources, longer = (self.tokenizer(prompts, truncation=True, max_length=limit + n)["input_ids"] for n in (0, 1))
        return sources, sum(len(ids) > limit for ids in longer)

    def generate_sequences(self, sources: Sequence[Sequence[int]], search: SearchConfig) -> list[list[list[int]]]:
        """Return the output token ids for each of `sources`, searching in batches of similar length."""
        # Sort by descending length, so that an out-of-memory error occurs in the first batch.
        order = sorted(range(len(sources)), key=lambda i: -len(sources[i]))
        outputs: dict[int, list[list[int]]] = {}
        while len(outputs) < len(order):
            start = len(outputs)
            batch = order[start : start + self._get_batch_size(len(sources[order[start]]))]
            partitions = _make_balanced_partitions(batch, self._thread_count)
            jobs = [[sources[i] for i in partition] for partition in partitions]
            with disable_cudnn_attention() if self.device.type == "cuda" else nullcontext():
                results = thread_map(partial(self._search_batch, search=search), jobs, self._thread_count)
            for partition, pools in zip(partitions, results, strict=True):
                outputs.update(zip(partition, pools, strict=True))
        return [outputs[i] for i in range(len(sources))]

    @property
    def _thread_count(self) -> int:
        """Number of concurrent searches. It is 1 in fp16, where an overflow reloads the model."""
        is_thread_safe = self.model.config.model_type in SHARED_CACHE_DECODERS and self.precision != "fp16"
        return min(torch.get_num_threads(), 2) if self.device.type == "cpu" and is_thread_safe else 1

    @torch.inference_mode()
    def _search_batch(self, sources: Sequence[Sequence[int]], search: SearchConfig) -> list[list[list[int]]]:
        pools = self._decode_batch(sources, search)
        # A sequence that overflows has no finite score and is dropped.
        if self.model.dtype == torch.float16 and any(len(pool) < search.rows for pool in pools):
            warn_once(f"{self.settings.generator} overflowed in fp16; switching to fp32.")
            self.precision = "fp32"
            del self.model
            return self._search_batch(sources, search)
        return pools

    def _decode_batch(self, sources: Sequence[Sequence[int]], search: SearchConfig) -> list[list[list[int]]]:
        decoder = start_decoder(self.model, sources, search, self.workspace)
        if isinstance(search, SamplingConfig):
            return run_sampling(decoder, sources, search, self.device)
        return run_beam_search(decoder, len(sources), search, self.device)

    def _get_batch_size(self, max_source_length: int) -> int:
        return self.batch_size or max(
            1, self.max_batch_size * REFERENCE_LENGTH // max(max_source_length, REFERENCE_LENGTH)
        )

    @cached_property
    def max_batch_size(self) -> int:
        if self.batch_size:
            return self.batch_size
        rows = 128 * self._thread_count
        if self.device.type == "cuda":
            # bart-large's bf16 caches take 0.65 GB per 64 rows, so this uses about a third of GPU memory.
            gigabytes = torch.cuda.mem_get_info(self.device)[1] / 2**30
            rows = min(2048, int(gigabytes * 64 / self.model.dtype.itemsize))
        # A GPU allocates the whole cache in advance, and that of a large T5 is several times BART's.
        if self.model.config.model_type not in (BART_MODELS if self.device.type == "cuda" else SHARED_CACHE_DECODERS):
            rows //= 4
        return max(1, rows // max(self.decoding_config.diverse.rows, self.decoding_config.origin.rows, 8))

    def _generate_summaries(self, texts: Sequence[str], origin: bool) -> list[list[str]]:
        summaries: list[list[str]] = [[] for _ in texts]
        if not (indices := [i for i, text in enumerate(texts) if text.strip()]):
            return summaries
        config, name = self.decoding_config, self.settings.generator
        sources, truncated_count = self._tokenize_texts([texts[i] for i in indices])
        if not origin:
            self.truncated_count += truncated_count
        pools = self.generate_sequences(sources, config.origin if origin else config.diverse)
        for index, sequences in zip(indices, pools, strict=True):
            if not sequences:
                raise FloatingPointError(f"{name} produced no finite probabilities. Check its weights for NaN or inf.")
            summaries[index] = [self._decode_sequence(sequence) for sequence in sequences[: 1 if origin else None]]
        return summaries

    def _decode_sequence(self, sequence: list[int]) -> str:
        text = self.tokenizer.decode(sequence, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return to_sentence_lines(text.replace("<n>", "\n").strip())  # <n> is Pegasus's sentence separator

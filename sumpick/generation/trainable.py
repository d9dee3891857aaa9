"""`TrainableGenerator`, a sequence-to-sequence model for teacher forcing, and its export as a `--generator`."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from sumpick.errors import UserError
from sumpick.generation.config import resolve_settings
from sumpick.generation.decoders import pack_weights
from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.models.hardware import DTYPES
from sumpick.models.loading import hide_progress_bars, load_pretrained, load_tokenizer
from sumpick.models.packing import Tokens

IGNORED_LABEL = -100

# These replace the checkpoint's values, which were tuned for the length of its own corpus's summaries.
_NEUTRAL_SEARCH = {"num_beams": 4, "length_penalty": 1.0, "early_stopping": True}
_NEUTRAL_SEARCH |= dict.fromkeys(("min_new_tokens", "max_new_tokens"))  # type: ignore[arg-type]


class DecodingLimits(NamedTuple):
    """The options of a generation config that depend on the corpus. Lengths include the start token."""

    min_length: int
    max_length: int
    no_repeat_ngram_size: int


class TrainableGenerator(nn.Module):
    """A sequence-to-sequence model in fp32, with the prefix and special tokens that generation uses.

    `limits` is part of the state dict, so that a checkpoint decodes as it did in training.
    """

    def __init__(self, settings: GenerationSettings) -> None:
        super().__init__()
        self.settings, name = settings, settings.generator
        if not (config := load_pretrained(AutoConfig, name)).is_encoder_decoder:
            raise UserError(
                f"`generator` must be a sequence-to-sequence model such as T5, BART or Pegasus, but {name} is a "
                f"{config.model_type} model. A decoder-only model can generate candidates, but cannot be trained."
            )
        self.model = load_pretrained(AutoModelForSeq2SeqLM, name, dtype=torch.float32)
        self.tokenizer = load_tokenizer(self.model, name)
        decoding = resolve_settings(self.model, settings)
        self.prefix, self.source_length, self.search = decoding.prefix, decoding.source_length, decoding.origin
        self.model.config.sumpick_source_length = self.source_length
        self.limits: DecodingLimits | None = None

    def set_limits(self, limits: DecodingLimits) -> None:
        """Replace the search options of the generation config and the summarization preset, except the prefix."""
        self.limits = limits
        self.model.config.task_specific_params = {"summarization": {"prefix": self.prefix}}
        for option, value in (_NEUTRAL_SEARCH | limits._asdict()).items():
            setattr(self.model.generation_config, option, value)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.limits or (), dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        if len(state):
            self.set_limits(DecodingLimits(*state.tolist()))

    def tokenize_sources(self, texts: Sequence[str]) -> tuple[list[Tokens], list[bool]]:
        """Return the encoder input of each text, and whether it was truncated."""
        prompts = [self.prefix + text for text in texts]
        sources, longer = (
            self.tokenizer(prompts, truncation=True, max_length=self.source_length + extra)["input_ids"]
            for extra in (0, 1)
        )
        return [np.array(ids, np.int32) for ids in sources], [len(ids) > self.source_length for ids in longer]

    def tokenize_targets(self, texts: Sequence[str], max_length: int) -> tuple[list[Tokens], list[bool]]:
        """Return the tokens that search would emit for each text, up to its EOS, and whether it was truncated."""
        forced_bos_id, eos_ids = self.search.forced_bos_id, self.search.eos_ids
        targets = []
        for ids in self.tokenizer(text_target=[" ".join(text.split()) for text in texts], verbose=False)["input_ids"]:
            start = [] if forced_bos_id in (None, *ids[:1]) else [forced_bos_id]
            targets.append(start + (ids[:-1] if ids and ids[-1] in eos_ids else ids))
        truncated = [len(ids) >= max_length for ids in targets]
        return [np.array([*ids[: max_length - 1], eos_ids[0]], np.int32) for ids in targets], truncated

    def forward(self, sources: Sequence[Tokens], targets: Sequence[Sequence[Tokens]]) -> tuple[Tensor, Tensor]:
        """Return the logits [targets, length, vocabulary] and the labels [targets, length] under teacher forcing.

        `targets` has a list for each source, which is encoded once. Labels are padded with `IGNORED_LABEL`.
        """
        mask = self._pad_sequences([np.ones_like(source) for source in sources], 0)
        states = self.model.get_encoder()(self._pad_sequences(sources, self.search.pad_id), attention_mask=mask)[0]
        source_indices = [index for index, group in enumerate(targets) for _ in group]
        labels = [target for group in targets for target in group]
        shifted = [np.insert(target[:-1], 0, self.search.start_id) for target in labels]
        output = self.model(
            encoder_outputs=BaseModelOutput(last_hidden_state=states[source_indices]),
            attention_mask=mask[source_indices],
            decoder_input_ids=self._pad_sequences(shifted, self.search.pad_id),
            use_cache=False,
        )
        return output.logits, self._pad_sequences(labels, IGNORED_LABEL)

    def _pad_sequences(self, sequences: Sequence[Tokens], value: int) -> Tensor:
        rows = [torch.tensor(sequence, dtype=torch.int64) for sequence in sequences]
        return pad_sequence(rows, batch_first=True, padding_value=value).to(self.model.device)

    def save(self, directory: Path) -> None:
        with hide_progress_bars():
            self.model.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)


class SnapshotGenerator(Generator):
    """A `Generator` with a copy of the current weights of `network`, which decodes as their export would."""

    def __init__(self, network: TrainableGenerator) -> None:
        super().__init__(network.settings, network.model.device)
        self.network, self.tokenizer = network, network.tokenizer

    @cached_property
    def model(self) -> Any:
        model = copy.deepcopy(self.network.model)  # without gradients
        model.to(self.device, DTYPES.get(self.precision, torch.float32)).eval().requires_grad_(False)
        pack_weights(model, int8=self.precision == "int8")
        return model

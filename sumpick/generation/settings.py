"""`GenerationSettings` and its validation. This module does not import torch."""

import math
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlsplit

from sumpick.errors import UserError
from sumpick.generation.prompts import split_prompt
from sumpick.precision import PRECISIONS
from sumpick.validation import validate_range

MAX_BEAMS = 1024
OMITTED_URL = "omitted"
"""Replaces `base_url` in stored settings, so that opening a file never causes a request."""
STRATEGIES = ("beam", "sample")
SAMPLING_DEFAULTS: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "epsilon": 0.0, "seed": 0}

_BEAM_FIELDS = ("groups", "diversity", "length_penalty")
# Tokenization and logit processing happen on the server, and the chat API has no parameter for these.
_IN_PROCESS_FIELDS = ("source_length", "min_length", "no_repeat_ngram", "epsilon", "precision")
_OPTIONAL_FIELDS = ("strategy", *SAMPLING_DEFAULTS, "prompt", "base_url", "concurrency")


@dataclass(frozen=True)
class GenerationSettings:
    """The generator and its decoding settings. Lengths are in tokens, including special tokens.

    Args:
        generator: Hugging Face id or directory of a model or, with `base_url`, the name of a model on the server.
        candidates: Number of candidates per document: the number of beams or samples.
        groups: Number of beam groups; by default one per beam. 1 is standard beam search.
        diversity: Penalty on a token's log probability per beam of an earlier group that selects it at the same step.
        source_length: Length to which documents are truncated; by default the model's maximum.
        min_length: Minimum candidate length; by default the checkpoint's.
        max_length: Maximum candidate length; by default the checkpoint's.
        length_penalty: Exponent of the length that divides a beam's log probability; by default the checkpoint's.
        no_repeat_ngram: Size of the n-grams that may not repeat, or 0 to allow repeats; by default the checkpoint's.
        precision: `fp32`, `bf16`, `fp16`, `int8` (on a CPU), or `auto` for the device's fastest floating-point type.
        strategy: `beam` (diverse beam search) or `sample`; by default `beam` for a sequence-to-sequence model only.
        temperature: Divisor of the logits in sampling; by default 1.
        top_p: Sample from the most probable tokens whose total probability reaches this value; by default 1, or
            0.8 for a sequence-to-sequence model if `temperature` and `epsilon` are unset too.
        epsilon: Never sample a token whose probability is below this value; by default 0.
        seed: Seed of sampling; by default 0.
        prompt: Template of the user message for a decoder-only model or a server. It contains `{document}` once.
        base_url: URL of an OpenAI-compatible server. The API key is read from OPENAI_API_KEY.
        concurrency: Maximum number of concurrent requests to the server; by default 8.
    """

    generator: str = "facebook/bart-large-cnn"
    candidates: int = 16
    groups: int | None = None
    diversity: float = 1.0
    source_length: int | None = None
    min_length: int | None = None
    max_length: int | None = None
    length_penalty: float | None = None
    no_repeat_ngram: int | None = None
    precision: str = "auto"
    strategy: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    epsilon: float | None = None
    seed: int | None = None
    prompt: str | None = None
    base_url: str | None = None
    concurrency: int | None = None

    def __post_init__(self) -> None:
        self._validate_strategy()
        minimums = {"candidates": 1, "groups": 1, "source_length": 3, "min_length": 0, "max_length": 3}
        for name, minimum in (minimums | {"no_repeat_ngram": 0}).items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise UserError(f"`{name}` must be >= {minimum}, got {value}.")
        if self.candidates > MAX_BEAMS:
            raise UserError(f"`candidates` must be <= {MAX_BEAMS:,}, got {self.candidates:,}.")
        if self.candidates % self.group_count:
            raise UserError(f"`groups` must divide `candidates` ({self.candidates}), got {self.groups}.")
        if not 0 < self.diversity < math.inf:
            raise UserError(
                f"`diversity` must be finite and > 0, got {self.diversity}. "
                "To disable the diversity penalty, set `groups` to 1."
            )
        if self.group_count == 1 and self.diversity != GenerationSettings.diversity:
            raise UserError(
                f"`diversity` ({self.diversity}) has no effect with one group. Omit `diversity` or increase `groups`."
            )
        if self.length_penalty is not None and not abs(self.length_penalty) <= 10:
            raise UserError(f"`length_penalty` must be between -10 and 10, got {self.length_penalty}.")
        if self.min_length is not None and self.max_length is not None and self.min_length > self.max_length:
            raise UserError(f"`min_length` ({self.min_length}) must be <= `max_length` ({self.max_length}).")
        if self.precision not in PRECISIONS:
            raise UserError(f"`precision` must be one of {', '.join(PRECISIONS)}, got {self.precision!r}.")

    def _validate_strategy(self) -> None:
        if self.strategy not in (None, *STRATEGIES):
            raise UserError(f"`strategy` must be {' or '.join(STRATEGIES)}, got {self.strategy!r}.")
        validate_range("(0, inf)", temperature=self.temperature)
        validate_range("(0, 1]", top_p=self.top_p)
        validate_range("[0, 1)", epsilon=self.epsilon)
        validate_range("[0, inf)", seed=self.seed)
        validate_range("[1, 1024]", concurrency=self.concurrency)
        if self.prompt is not None:
            split_prompt(self.prompt)
        if self.base_url is None:
            self._reject_fields(("concurrency",), "without `base_url`")
        else:
            if self.base_url != OMITTED_URL:
                _validate_url(self.base_url)
            if self.strategy == "beam":
                raise UserError("`strategy` must be sample with `base_url`, got 'beam'.")
            self._reject_fields(_IN_PROCESS_FIELDS, "with `base_url`")
        if self.strategy == "beam":
            self._reject_fields((*SAMPLING_DEFAULTS, "prompt"), "in beam search", ", or set `strategy` to sample")
        elif self.strategy == "sample" or self.base_url:
            self._reject_fields(_BEAM_FIELDS, "in sampling")

    def _reject_fields(self, names: tuple[str, ...], condition: str, alternative: str = "") -> None:
        for name in names:
            if (value := getattr(self, name)) != getattr(GenerationSettings, name):
                raise UserError(f"`{name}` ({value!r}) has no effect {condition}. Omit `{name}`{alternative}.")

    @property
    def group_count(self) -> int:
        return self.groups or self.candidates

    def to_dict(self) -> dict[str, Any]:
        """Return the fields to store and to fingerprint. Unset fields that beam search does not use are left out.

        A server's address and `concurrency` do not affect the candidates, so they may change on resume.
        """
        values = asdict(self) | {"base_url": self.base_url and OMITTED_URL, "concurrency": None}
        return {key: value for key, value in values.items() if value is not None or key not in _OPTIONAL_FIELDS}


def _validate_url(url: str) -> None:
    """Raise `UserError` for an invalid `base_url`. The message omits the value, which may contain a secret."""
    if any(character in url for character in "@?#"):
        raise UserError("`base_url` must not contain credentials or a query. Pass the key in OPENAI_API_KEY.")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("`base_url` must be an HTTP or HTTPS URL, such as http://localhost:8000/v1.")

"""`ServerGenerator`, which samples candidates from an OpenAI-compatible server. This module does not import torch."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from sumpick.errors import UserError
from sumpick.generation.base import (
    CandidateGenerator,
    DocumentError,
    GenerationResult,
    drop_incomplete_sentence,
)
from sumpick.generation.chat import ChatClient, PromptTooLongError, Reply
from sumpick.generation.prompts import render_prompt
from sumpick.generation.settings import OMITTED_URL, GenerationSettings
from sumpick.runtime.unordered import map_unordered
from sumpick.storage.files import compute_digest
from sumpick.text.sentences import to_sentence_lines

logger = logging.getLogger(__name__)

_DEFAULT_CONCURRENCY, _DEFAULT_MAX_LENGTH = 8, 512
_MAX_REPLIES_PER_CANDIDATE = 3
# After this many consecutive documents without a candidate, the settings are the likely cause.
_MAX_CONSECUTIVE_FAILURES = 8
# A document that exceeds the context window is repeatedly truncated by this factor, down to this many characters.
_TRUNCATION_FACTOR, _MIN_CHARACTERS = 0.7, 100

_REMEDY = "If replies reach the length limit, increase `max_length` or ask for a shorter summary in `prompt`."
_TRUNCATED = "were truncated."
_TRIMMED = f"have a reply that was cut off, of which only the complete sentences are kept. {_REMEDY}"
_INCOMPLETE = f"have fewer candidates than requested, or no origin, because replies were empty or cut off. {_REMEDY}"
_IDENTICAL = "have only identical samples. Increase `temperature`, and check that the server does not ignore it."


class ServerGenerator(CandidateGenerator):
    """Candidate generator that processes `concurrency` documents at a time, each with one request at a time."""

    def __init__(self, settings: GenerationSettings) -> None:
        self.settings = settings

    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        results = dict(self._generate_results(texts, self.settings.candidates, origin=False))
        return [results[index].candidates for index in range(len(texts))]

    def generate_origin(self, texts: Sequence[str]) -> list[str]:
        """Return each text's reply at temperature 0, which is greedy decoding."""
        results = dict(self._generate_results(texts, 0, origin=True))
        return [results[index].origin or "" for index in range(len(texts))]

    def stream_results(self, texts: Iterable[str], origin: bool = False) -> Iterator[dict[int, GenerationResult]]:
        return ({index: result} for index, result in self._generate_results(texts, self.settings.candidates, origin))

    def _generate_results(
        self, texts: Iterable[str], count: int, origin: bool
    ) -> Iterator[tuple[int, GenerationResult]]:
        """Yield each text's index and result, with up to `count` candidates, in completion order."""
        settings = self.settings
        if settings.base_url is None or settings.base_url == OMITTED_URL:
            raise UserError(
                f"The candidates of {settings.generator} come from a server, and a stored model or run never contacts "
                "one by itself. Add candidates to the input with `sumpick generate --base-url URL` or, for a run, pass "
                "--data.generation.base_url URL."
            )
        warning_counts: Counter[str] = Counter()
        document_count = failure_count = 0
        with closing(ChatClient(settings.base_url, settings.generator)) as client:
            generate = partial(self._generate_result, client, count, origin)
            concurrency = settings.concurrency or _DEFAULT_CONCURRENCY
            for index, (result, warnings) in map_unordered(generate, enumerate(texts), concurrency):
                document_count += 1
                self.truncated_count += bool(count) and _TRUNCATED in warnings
                warning_counts.update(warnings - {_TRUNCATED})
                has_failed = bool(count) and _INCOMPLETE in warnings and not result.candidates
                if (failure_count := failure_count + 1 if has_failed else 0) == _MAX_CONSECUTIVE_FAILURES:
                    raise UserError(
                        f"Every reply of {settings.base_url} for {failure_count} consecutive documents was empty or "
                        f"cut off. {_REMEDY}"
                    )
                yield index, result
        for description, affected_count in warning_counts.items():
            logger.warning("%d of %d documents %s", affected_count, document_count, description)

    def _generate_result(
        self, client: ChatClient, count: int, origin: bool, item: tuple[int, str]
    ) -> tuple[GenerationResult, set[str]]:
        index, text = item
        if not text.strip():
            return GenerationResult([], "" if origin else None), set()
        sampler = _DocumentSampler(client, self.settings, text)
        try:
            candidates = sampler.sample_summaries(
                count, temperature=self.settings.temperature, top_p=self.settings.top_p
            )
            greedy = "".join(sampler.sample_summaries(1, temperature=0)) if origin else None
        except UserError as error:
            raise DocumentError(str(error), index) from None
        return GenerationResult(candidates, greedy), sampler.warnings


class _DocumentSampler:
    """The requests for one document. `length` is the number of its characters that the prompt contains."""

    def __init__(self, client: ChatClient, settings: GenerationSettings, text: str) -> None:
        self.client, self.settings, self.text, self.length = client, settings, text, len(text)
        self.warnings: set[str] = set()

    def sample_summaries(self, count: int, **parameters: Any) -> list[str]:
        """Return up to `count` summaries, requesting again for each reply that is missing, empty or cut off.

        If the reply limit is reached, the complete sentences of cut-off replies fill the remaining positions.
        """
        complete: list[str] = []
        cut_off: list[str] = []
        reply_count, max_replies = 0, _MAX_REPLIES_PER_CANDIDATE * count
        while missing_count := min(count - len(complete), max_replies - reply_count):
            # With one seed, a server that ignores `n` would repeat its reply. Consecutive seeds would overlap, since
            # vLLM adds the reply's index to the seed.
            seed = int(compute_digest(self.settings.seed, self.text, reply_count), 16) % 2**31
            for reply in self._request_replies(missing_count, parameters | {"seed": seed}):
                reply_count += 1
                if reply.is_cut_off and parameters["temperature"] == 0:  # greedy decoding would repeat it
                    max_replies = reply_count
                if text := drop_incomplete_sentence(reply.text) if reply.is_cut_off else reply.text:
                    (cut_off if reply.is_cut_off else complete).append(text)
        summaries = (complete + cut_off)[:count]
        if len(summaries) > len(complete):
            self.warnings.add(_TRIMMED)
        if len(summaries) < count:
            self.warnings.add(_INCOMPLETE)
        if len(complete) > 1 and len(set(complete)) == 1:
            self.warnings.add(_IDENTICAL)
        return [to_sentence_lines(summary) for summary in summaries]

    def _request_replies(self, count: int, parameters: dict[str, Any]) -> list[Reply]:
        assert self.settings.prompt is not None
        max_tokens = self.settings.max_length or _DEFAULT_MAX_LENGTH
        while True:
            prompt = render_prompt(self.settings.prompt, self.text[: self.length])
            try:
                return self.client.request_replies(prompt, count, max_tokens=max_tokens, **parameters)
            except PromptTooLongError:
                self.length = int(self.length * _TRUNCATION_FACTOR)
                if self.length < _MIN_CHARACTERS:
                    raise
                self.warnings.add(_TRUNCATED)

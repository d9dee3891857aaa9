"""`ChatClient`, which requests chat completions from an OpenAI-compatible server."""

import json
import logging
import os
import re
import textwrap
from typing import Any, NamedTuple

import openai

from sumpick.errors import UserError

logger = logging.getLogger(__name__)

MAX_RETRIES = 6
"""The client's retries after a rate limit, server error or connection error. Its backoff totals about 20 seconds."""

_INVALID_REQUEST_STATUSES = (400, 413, 422)
_COMPLETE_FINISH_REASONS = (None, "", "stop", "stop_sequence", "eos", "eos_token", "end_turn")
# Servers share no error code for a prompt that exceeds the context window.
_CONTEXT_ERROR = re.compile(
    r"context[ _](length|size|window|limit)|too long|too many tokens|max.model.len|maximum \w+ length|inputs?\W+token",
    re.IGNORECASE,
)
# Without this nonstandard parameter, `transformers serve` ignores `temperature` for most models and decodes greedily.
_SAMPLING_EXTENSION = {"generation_config": json.dumps({"do_sample": True, "top_k": 0})}
_REASONING_BLOCK = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


class Reply(NamedTuple):
    text: str
    is_cut_off: bool


class PromptTooLongError(UserError):
    """The prompt and the maximum reply length exceed the server's context window."""


class ChatClient:
    """A thread-safe client of the model `model` at `base_url`. No error message contains the API key."""

    def __init__(self, base_url: str, model: str) -> None:
        self.base_url, self.model = base_url, model
        self._api_key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):  # the HTTP library's error would quote it
            raise UserError("OPENAI_API_KEY contains a control or non-ASCII character. Set it to the key alone.")
        # The client requires a key, but a local server does not.
        self._client = openai.OpenAI(base_url=base_url, api_key=self._api_key or "unused", max_retries=MAX_RETRIES)
        self._unsupported: set[str] = set()

    def close(self) -> None:
        self._client.close()

    def request_replies(self, prompt: str, count: int, **parameters: Any) -> list[Reply]:
        """Return 1 to `count` replies to the user message `prompt`. The text of a reply without content is empty.

        A request that the server rejects is repeated without an optional parameter. If that succeeds, later requests
        omit the parameter too.
        """
        parameters |= {"n": count} if count > 1 else {}
        parameters |= _SAMPLING_EXTENSION if parameters.get("temperature") else {}
        omitted = set(self._unsupported)
        while True:
            try:
                body = self._send_request(prompt, parameters, omitted)
                break
            except openai.APIStatusError as error:
                if error.code == "content_filter":
                    return [Reply("", False)] * count
                if (name := _find_rejected_parameter(error, parameters, omitted)) is None:
                    raise self._convert_error(error) from None
                omitted.add(name)
            except openai.APIConnectionError as error:
                raise UserError(
                    f"No response from {self.base_url} after {MAX_RETRIES} retries "
                    f"({self._redact_key(str(error.__cause__ or error))}). Check `base_url` and the server."
                ) from None
        is_new = "seed" in omitted - self._unsupported
        self._unsupported |= omitted
        if is_new:
            logger.warning("%s rejects `seed`, so its samples are not reproducible.", self.base_url)
        try:
            return [_parse_choice(choice) for choice in (json.loads(body)["choices"] or [{}])[:count]]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f"The response of {self.base_url} is not a chat completion: "
                f"{self._redact_key(body.decode(errors='replace'))!r}. Check `base_url`, which usually ends in /v1."
            ) from None

    def _send_request(self, prompt: str, parameters: dict[str, Any], omitted: set[str]) -> bytes:
        request = {name: value for name, value in parameters.items() if name not in omitted}
        if "max_tokens" in omitted:  # reasoning models accept only the newer name, which some servers ignore
            request["max_completion_tokens"] = parameters["max_tokens"]
        messages = [{"role": "user", "content": prompt}]
        completions = self._client.chat.completions.with_raw_response
        return completions.create(model=self.model, messages=messages, extra_body=request).content

    def _convert_error(self, error: openai.APIStatusError) -> UserError:
        status = f"{self.base_url} returned HTTP {error.status_code} for the model {self.model}"
        if error.status_code in (401, 403):  # the response may quote a part of the key
            return UserError(f"{status}. Set OPENAI_API_KEY to a key with access to it.")
        message = f"{status}: {self._redact_key(error.response.text)}"
        if _is_context_error(error):
            return PromptTooLongError(f"{message} Shorten `prompt` or lower `max_length`.")
        if error.status_code == 429 or error.status_code >= 500:
            return UserError(f"{message} Repeat the command to resume, with a lower `concurrency` if this persists.")
        return UserError(
            f"{message} Check `generator`, the sampling settings and `base_url`, which usually ends in /v1."
        )

    def _redact_key(self, text: str) -> str:
        """Return `text` without the API key, shortened to one line."""
        for key in filter(None, (self._api_key, json.dumps(self._api_key)[1:-1].replace("/", "\\/"))):
            text = text.replace(key, "[OPENAI_API_KEY]")
        return textwrap.shorten(text, 400)


def _is_context_error(error: openai.APIStatusError) -> bool:
    is_invalid = error.status_code in _INVALID_REQUEST_STATUSES
    return error.status_code == 413 or (is_invalid and bool(_CONTEXT_ERROR.search(error.response.text)))


def _find_rejected_parameter(error: openai.APIStatusError, parameters: dict[str, Any], omitted: set[str]) -> str | None:
    """Return the optional parameter that may have caused `error`, or None. A message rarely identifies `n`."""
    if error.status_code not in _INVALID_REQUEST_STATUSES:
        return None
    optional = ["max_tokens", "seed", *(["top_p"] if parameters.get("top_p") == 1 else [])]
    named, unnamed = [name for name in optional if name in error.response.text], [*_SAMPLING_EXTENSION, "n"]
    suspects = named + unnamed if len(named) == 1 else unnamed + named  # several names are an echo of the request
    if _is_context_error(error):  # the match may be in an echo of the document
        suspects = unnamed
    return next((name for name in suspects if name in parameters and name not in omitted), None)


def _parse_choice(choice: dict[str, Any]) -> Reply:
    content = (choice.get("message") or {}).get("content") or ""
    text = _REASONING_BLOCK.sub("", content).strip().encode(errors="replace").decode()  # JSON allows lone surrogates
    return Reply(text, choice.get("finish_reason") not in _COMPLETE_FINISH_REASONS)

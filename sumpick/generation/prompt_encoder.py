"""`PromptEncoder`, which tokenizes a document inside a prompt and a chat template."""

import bisect
from typing import Any

from sumpick.errors import UserError
from sumpick.generation.prompts import DEFAULT_PROMPT, PLACEHOLDER

# Some chat templates insert today's date, which would change the samples between runs. The macro shadows that function.
_FIXED_DATE_MACRO = "{% macro strftime_now(format) %}2024-07-26{% endmacro %}"
# A model without a chat template continues text, so the default prompt ends by starting the summary.
_COMPLETION_CUE = "\n\nSummary:"


class PromptEncoder:
    """Tokenizes `template` as a user message, in at most `max_length` tokens. `name` is the model's, for errors."""

    def __init__(self, tokenizer: Any, template: str, max_length: int, name: str) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        if tokenizer.chat_template:
            text, self.start_ids = _apply_chat_template(tokenizer, template, name), []
        else:
            text = template + _COMPLETION_CUE if template == DEFAULT_PROMPT else template
            # Keep the BOS token that the tokenizer adds, but not an EOS token.
            ids = tokenizer("a")["input_ids"]
            self.start_ids = ids[: ids.index(self._encode_text("a")[0])]
        self.prefix, _, self.suffix = text.partition(PLACEHOLDER)
        # Some role markers, such as DeepSeek's, are added tokens that are not declared special.
        self.control_tokens = {
            token_id: token.content
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if len(token.content.strip()) > 1 and (token.special or token.content in str(tokenizer.chat_template or ""))
        }
        self.prefix_count, self.suffix_count = (
            len(self._find_control_tokens(text, self._encode_text(text))) for text in (self.prefix, self.suffix)
        )
        if (length := len(self._encode_prompt(""))) >= max_length:
            raise UserError(
                f"`prompt` has {length:,} tokens without the document, but `source_length` is {max_length:,} for "
                f"{name}. Shorten `prompt`, increase `source_length` or reduce `max_length`."
            )

    def encode_document(self, document: str) -> tuple[list[int], bool]:
        """Return the token ids of the prompt for `document`, and whether the end of `document` had to be removed."""
        if len(ids := self._encode_prompt(document)) <= self.max_length:
            return ids, False
        # Tokens can span the document's boundaries, so its text is truncated instead of the ids.
        end = bisect.bisect(range(len(document)), self.max_length, key=lambda n: len(self._encode_prompt(document[:n])))
        return self._encode_prompt(document[: end - 1]), True

    def _encode_text(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _find_control_tokens(self, text: str, ids: list[int]) -> list[int]:
        """Return the indices in `ids` of the control tokens that `text` spells out, which excludes unknown words."""
        spelled_ids = {
            token_id for token_id in self.control_tokens.keys() & ids if self.control_tokens[token_id] in text
        }
        return [index for index, token_id in enumerate(ids) if token_id in spelled_ids]

    def _encode_prompt(self, document: str) -> list[int]:
        """Tokenize the whole prompt at once, as in training, and re-encode the document's control tokens as text."""
        ids = self._encode_text(text := self.prefix + document + self.suffix)
        indices = self._find_control_tokens(text, ids)
        in_document, result = set(indices[self.prefix_count : len(indices) - self.suffix_count]), list(self.start_ids)
        for index, token_id in enumerate(ids):
            if index in in_document:
                content = self.control_tokens[token_id]
                result += self._encode_text(content[0]) + self._encode_text(content[1:])
            else:
                result.append(token_id)
        return result


def _apply_chat_template(tokenizer: Any, message: str, name: str) -> str:
    """Return the chat with one user `message` up to the start of the reply, with reasoning disabled if possible."""
    remedy = "Correct or remove its chat template."
    try:
        chat = [{"role": "user", "content": message}]
        options = {"chat_template": _FIXED_DATE_MACRO + tokenizer.get_chat_template(), "enable_thinking": False}
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **options)
    except Exception as error:  # a template is a program, which can raise any exception
        raise UserError(f"The chat template of {name} fails on a user message ({error}). {remedy}") from error
    if (count := text.count(PLACEHOLDER)) != 1:
        raise UserError(f"The chat template of {name} must render a user message once, got {count} times. {remedy}")
    return text

"""Encoder inputs for (document, candidate) pairs."""

from collections.abc import Sequence

import numpy as np

from sumpick.errors import UserError
from sumpick.models.encoder import Encoder
from sumpick.models.packing import Tokens

_MIN_DOCUMENT_FRACTION = 0.25  # of `max_length`; a longer candidate is truncated too


class PairTokenizer:
    """Joins two texts with the special tokens and token types of the encoder's tokenizer.

    A pair has shape [tokens, 2]: token id and token type. `Encoder` accepts pairs wherever it accepts sequences. To fit
    `max_length`, the document is truncated. The candidate is truncated only to leave the document a quarter of it.
    """

    def __init__(self, encoder: Encoder, max_length: int | None = None) -> None:
        if encoder.backend is None:
            raise UserError(f"Text pairs require a fast tokenizer (tokenizer.json); {encoder.name} has none.")
        self.encoder, self.max_length = encoder, encoder.check_length("max_length", max_length)
        probe = encoder.encode_with_offsets([("a", "b")], add_special_tokens=True)[0]
        template = np.array([probe.ids, probe.type_ids], np.int32).T
        first, second = np.split(np.flatnonzero(np.equal(probe.special_tokens_mask, 0)), [probe.sequence_ids.count(0)])
        self._special_tokens = template[: first[0]], template[first[-1] + 1 : second[0]], template[second[-1] + 1 :]
        self._token_types = template[first[0], 1], template[second[0], 1]
        special_count = sum(map(len, self._special_tokens))
        self._text_length = self.max_length - special_count
        if self._text_length < 2:
            raise UserError(f"`max_length` must be >= {special_count + 2} for text pairs, got {max_length}.")

    def __call__(self, documents: Sequence[str], candidates: Sequence[str]) -> tuple[list[Tokens], list[bool]]:
        """Return the pair of each document and the candidate at the same index, and whether it was truncated."""
        texts = list(zip(self.tokenize(documents, is_document=True), self.tokenize(candidates), strict=True))
        return [self.join(*pair) for pair in texts], [self.is_truncated(*pair) for pair in texts]

    def tokenize(self, texts: Sequence[str], is_document: bool = False) -> list[Tokens]:
        """Return at most `max_length` token ids of each text, without special tokens. Duplicates are tokenized once."""
        unique, prompt = list(dict.fromkeys(texts)), self.encoder.embedding_config.prompt if is_document else ""
        encodings = self.encoder.encode_with_offsets([prompt + self.encoder.normalize_text(text) for text in unique])
        tokens = {text: np.array(e.ids[: self.max_length], np.int32) for text, e in zip(unique, encodings, strict=True)}
        return [tokens[text] for text in texts]

    def is_truncated(self, document: Tokens, candidate: Tokens) -> bool:
        return len(document) + len(candidate) > self._text_length

    def join(self, document: Tokens, candidate: Tokens) -> Tokens:
        """Return the pair [tokens, 2] of two results of `tokenize`."""
        reserved_length = min(len(document), max(int(self._text_length * _MIN_DOCUMENT_FRACTION), 1))
        candidate = candidate[: self._text_length - reserved_length]
        first, second = (
            np.stack([ids, np.full_like(ids, token_type)], axis=1)
            for ids, token_type in zip(
                (document[: self._text_length - len(candidate)], candidate), self._token_types, strict=True
            )
        )
        prefix, separator, suffix = self._special_tokens
        return np.concatenate([prefix, first, separator, second, suffix])

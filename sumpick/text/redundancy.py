"""Detection of the sentences of one document that another document already contains."""

import re
import unicodedata
from collections.abc import Hashable, Sequence

from sumpick.types import Document

_TOKEN = re.compile(r"""\w+|[^\w\s"'‘’“”„«»]""")  # a word, or a symbol other than a quotation mark


def find_redundant_sentences(documents: Sequence[Document]) -> list[bool]:
    """Return whether each sentence of `documents`, in order, duplicates a sentence of an earlier document.

    A duplicate has the same tokens in the same order, and the same title, headings and speaker. Containment is not
    sufficient, because the longer sentence may negate the shorter one. The search penalizes partial redundancy.
    """
    first_source_indices: dict[Hashable, int] = {}
    is_redundant = []
    for source_index, document in enumerate(documents):
        title, blocks = document.title, document.get_blocks(document.spans)
        for sentence, headings, block in zip(document.attributed_sentences, document.sections, blocks, strict=True):
            tokens = _TOKEN.findall(unicodedata.normalize("NFC", sentence).casefold().rstrip(".。"))
            key = (tuple(tokens), title, headings, block.speaker)
            is_redundant.append(first_source_indices.setdefault(key, source_index) != source_index)
    return is_redundant

"""Construction of a `Document` from parsed blocks: sentence splitting, eligibility and source offsets."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sumpick.documents.blocks import MASK, UNREADABLE, ParsedText, split_at_line_breaks, unescape_code
from sumpick.text.boundaries import split_block
from sumpick.text.hyphenation import LINE_END_HYPHEN, make_dehyphenator
from sumpick.text.layout import ALPHANUMERIC, LIST_MARKER, has_terminal_punctuation
from sumpick.types import PADDING, Block, BlockType, Document, Span

_UNSPLIT_TYPES = (BlockType.TITLE, BlockType.HEADING, BlockType.CODE)
_NON_PROSE_CHARACTER = re.compile(rf"[=<>{{}}|\\^$\[(∑∏∫∈≤≥≈→∀∃∂√\U0001d400-\U0001d7cb{UNREADABLE}]")
_TEX = r"\\(?:[a-zA-Z]{2,20}[{_^]|\[|\()|_\{|\^\{|\$\$|\$\\[a-zA-Z]"
_TEX_SYMBOL = re.compile(r"\$[^$=\s][^$=]{0,19}\$")  # such as $\alpha$, which a sentence uses as a word
# An isolated mathematical letter is a variable; a run of them is a styled word.
_MATH_LETTER = r"[\U0001d400-\U0001d7cb](?<!\w.)(?![\U0001d400-\U0001d7cb]| [\U0001d400-\U0001d7cb]{2})"
_CITATION = r"\W*In Proceedings of|\W*arXiv preprint"
_CODE = re.compile(
    r"(?:def|class) \w+[(:]|import [\w.]+(?: as \w+)?$|import .{1,80} from ['\"]|from [\w.]+ import \w"
    r"|#include ?[<\"]|(?:pip3?|npm|conda) install |\[?!\[|\[[^\]]+\]: \S+$"
    r"|[\w.\[\]]+ ?[-+*:]?= ?\S.{0,200}(?<![.!?])$|[\w.]+\(.{0,200}\)[;:]?$|.{0,200}(?:\) ?\{|\);)$"
)
_OPERATOR = re.compile(r"[=<>{}\\^∑∏∫∈≤≥≈→∀∃∂√]")
_TAG_OR_EMOTICON = re.compile(r"</?[a-z][a-z\d]*+(?: [\w-]++=[^<>]*+| ?/)?>|(?<!\S)(?:<3|[>^=][_.-]?[<^]|=[()D])(?!\w)")
_SECTION_NUMBER = re.compile(r"(?:\d{1,2}\.){2,}")
_NUMBER = re.compile(r"(?<!\S)[-+±(]?\d[\d.,]*[%)*]?(?!\S)")


def build_document(
    parsed: ParsedText, id: str = "", candidates: Sequence[str] | None = None, language: str | None = None
) -> Document:
    """Split the blocks of `parsed` into sentences, and return a document whose offsets refer to `parsed.source`."""
    visible, blocks = parsed.source.replace(MASK, ""), parsed.blocks
    spans, reasons, first_indices = _split_blocks(visible, blocks, language, parsed.is_inferred)
    if parsed.is_plain and all(reasons):  # if no sentence of a plain text is eligible, make all of them eligible
        blocks = list(split_at_line_breaks(visible, 0, Block()))
        spans, reasons, first_indices = _split_blocks(visible, blocks, language, False)
        reasons = [None] * len(spans)
    text = parsed.source
    has_hyphens = "\n" in visible and LINE_END_HYPHEN.search(visible)
    if has_hyphens or len(visible) < len(text):
        dehyphenate = make_dehyphenator(visible) if has_hyphens else str
        text, spans = _rewrite_sentences(text, spans, [dehyphenate(visible[start:end]) for start, end in spans])
        bounds = pairwise([*first_indices, len(spans)])
        blocks = [b._replace(start=spans[i][0], end=spans[j - 1][1]) for b, (i, j) in zip(blocks, bounds, strict=True)]
    return Document(
        id,
        unescape_code(text),
        tuple([span for span, reason in zip(spans, reasons, strict=True) if not reason]),
        None if candidates is None else tuple(candidates),
        language,
        tuple(blocks),
        tuple([(*span, reason) for span, reason in zip(spans, reasons, strict=True) if reason]),
        has_markup=not parsed.is_plain,
    )


def _split_blocks(
    text: str, blocks: list[Block], language: str | None, is_inferred: bool
) -> tuple[list[Span], list[str | None], list[int]]:
    """Return each sentence's span and ineligibility reason, and the index of each block's first sentence."""
    spans: list[Span] = []
    reasons, first_indices = [], []
    for block in blocks:
        first_indices.append(len(spans))
        block_reason, bounds = block.ineligibility, (block.start, block.end)
        for start, end in [bounds] if block.type in _UNSPLIT_TYPES else split_block(text, *bounds, language):
            spans.append((start, end))
            reasons.append(block_reason or _classify_sentence(text[start:end], is_inferred))
    return spans, reasons, first_indices


def _classify_sentence(sentence: str, is_inferred: bool) -> str | None:
    """Return the ineligibility reason of `sentence`, or None. Code and tables are detected only if `is_inferred`."""
    if not sentence[0].isalpha() and (not ALPHANUMERIC.search(sentence) or _SECTION_NUMBER.fullmatch(sentence)):
        return "no words"
    is_terminated = sentence[-1] == "." or (sentence[-1] != ":" and has_terminal_punctuation(sentence))
    if is_terminated and not (_NON_PROSE_CHARACTER.search(sentence) or "arXiv" in sentence or "In Proc" in sentence):
        return None
    if UNREADABLE in sentence:
        return "unreadable"
    if is_terminated and "$" in sentence and len(rest := _TEX_SYMBOL.sub("x", sentence)) > 0.75 * len(sentence):
        sentence = rest
    if re.search(_TEX, sentence):
        return "formula"
    if not is_inferred:
        return None
    marker, word_count = LIST_MARKER.match(sentence), len(sentence.split())
    if re.match(_CITATION, sentence):
        return BlockType.REFERENCE.value
    if _CODE.match(sentence, marker.end() if marker else 0):
        return BlockType.CODE.value
    if len(operators := _OPERATOR.findall(sentence)) >= 3 and is_terminated:
        operators = _OPERATOR.findall(_TAG_OR_EMOTICON.sub("", sentence))
    if len(operators) >= max(3, word_count / 4) or (not sentence.isascii() and re.search(_MATH_LETTER, sentence)):
        return "formula"
    return None if is_terminated or len(_NUMBER.findall(sentence)) < max(3, word_count / 2) else "table"


def _rewrite_sentences(source: str, spans: list[Span], sentences: list[str]) -> tuple[str, list[Span]]:
    """Map `spans` from the unmasked text to `source`, and overwrite each with its padded sentence.

    A mapped span includes adjacent markup, such as the target of a link.
    """
    code_points = np.frombuffer(source.encode("utf-32-le", "surrogatepass"), np.uint32)
    offsets = np.concatenate([[-1], np.flatnonzero(code_points != ord(MASK)), [len(source)]])
    pieces, mapped, previous_end = [], [], 0
    for (start, end), sentence in zip(spans, sentences, strict=True):
        start, end = max(int(offsets[start]) + 1, previous_end), int(offsets[end + 1])
        pieces += [source[previous_end:start], sentence.ljust(end - start, PADDING)]
        mapped.append((start, previous_end := end))
    return "".join([*pieces, source[previous_end:]]).replace(MASK, PADDING), mapped

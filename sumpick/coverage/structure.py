"""The light model's structure features: block types, sections and their headings, the title, and speakers.

Stored weights were trained on exactly these columns. No feature depends on which markup a document was parsed from.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.batch import DocumentBatch, Ranges
from sumpick.coverage.features import Arrays, flatten_tables, get_word_keys
from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.terms import Integers, describe_words
from sumpick.text.words import WordTokenizer
from sumpick.types import PADDING, Block, BlockType, Document

STRUCTURE_COLUMNS = {"document_structure": 10, "sentence_structure": 29, "word_structure": 3}
"""Column count of each table. They extend the "document", "sentences" and "words" tables of `COLUMNS`."""

_SENTENCE_BLOCK_TYPES = (BlockType.LIST_ITEM, BlockType.TURN, BlockType.QUOTATION, BlockType.TABLE_CELL)
_STRUCTURED_TYPES = frozenset((BlockType.TITLE, BlockType.HEADING, BlockType.CODE, *_SENTENCE_BLOCK_TYPES))
_TYPE_CODES = {block_type: code for code, block_type in enumerate(BlockType)}
_MAX_HEADING_WORDS = 8
_CENTERING = " " * 10
_MAX_SENTENCES_PER_HEADING = 12
_MAX_INDEX = 100  # positions are clipped, so that a book stays within the training distribution
_LEAD_SENTENCES = 12  # not counting notices
# The training corpora have few of these headings, and in English only.
_SUMMARY_HEADING = re.compile(
    r"[\W\d]*(?:(?:simple |executive )?summary|abstract|tl;?dr|in short|zusammenfassung|résumé|resumen|摘要)\W*"
)
_OVERVIEW_HEADING = re.compile(
    r"[\W\d]*(?:overview|introduction|intro|description|about\b.{0,30}|what is\b.{0,40}|purpose|preface|preamble"
    r"|einleitung|einführung|introducción)\W*"
)
# A sentence that defines the document's subject, or says what the document does.
_TOPIC_STATEMENT = re.compile(
    r"(?!(?:it|there|that|if|here|when) )(?:[^\s,]+ ){1,6}(?:\([^()]{1,40}\) )?"
    r"(?:is (?:an?|the|yet another|(?:intended|designed) to)|provides|aims to|lets you|allows you) "
    r"|(?:[^,]{1,40}, )?(?:we|i)(?: are| am|['’]re|['’]m)? "
    r"(?:present|propose|introduce|describe|writing to|(?:\w+ to )?announc)"
    r"|this (?:\w+ ){1,3}(?:describes|presents|proposes|introduces|explains|covers|implements|contains|shows)\b"
    r"|the (?:purpose|intent|goal|aim) of this "
)
_NOTICE_PREFIX = re.compile(
    r"\W*(?:(?:note|notice|warning|important|caution|deprecat\w+|disclaimer|stability|source code)\W*[:!\]]"
    r"|(?:please )?(?:see|refer to|check (?:it )?out|visit|click|try it|read (?:more|the)|learn more"
    r"|join (?:us|our)|follow us)\b"
    r"|for (?:more|further|details|full)\b|(?:pip3?|npm|yarn|conda) (?:i|install|add)\b|to (?:install|use this)\b"
    r"|(?:hi|hello|hey|dear|thanks(?! to)|thank you|sorry|apologies|regards|best regards|good (?:morning|afternoon))\b"
    r"|(?:i )?hope (?:you|this|all)\b|(?:last )?(?:updated|modified|published|posted)(?::| on| by| \d))"
)
_NOTICE_PHRASES = (
    *("copyright (c)", "copyright 19", "copyright 20", "©", "all rights reserved", "permission is granted to copy"),
    *("verbatim copies", "copy of the licen", "licensed under", "warrantie", "warranty", "let me know"),
    *("{{", "{%", "     "),
)


class _Outline(NamedTuple):
    """The sections of a document. Section 0 is the text before the first heading, and has no heading.

    `starts` has the character offset of each section, and `paths` the sections that contain it, itself last.
    `title_words` has the content words of the title.
    """

    starts: list[int]
    headings: list[str]
    heading_words: list[list[str]]
    paths: list[list[int]]
    title_words: set[str]


def compute_structure(batch: DocumentBatch, tokenizers: Sequence[WordTokenizer]) -> Arrays:
    """Return a flattened table for each key of `STRUCTURE_COLUMNS`, and the words of each section's headings.

    "sections" [sentences] is each sentence's section, "heading_lengths" [sections] the word count of the headings that
    contain a section, and "heading_keys" [words] their concatenated keys. "section_counts" is [documents].
    """
    if not any(block.speaker or block.type in _STRUCTURED_TYPES for d in batch.documents for block in d.blocks):
        return _compute_plain_structure(batch)
    outlines = list(map(_build_outline, batch.documents, tokenizers))
    builder = _StructureBuilder(batch, outlines)
    tables = builder.build_document(), builder.build_sentences(), builder.build_words()
    path_words = [[word for i in path for word in o.heading_words[i]] for o in outlines for path in o.paths]
    lengths = np.fromiter(map(len, path_words), np.int32, len(path_words))
    is_english = batch.is_english.repeat(builder.section_counts).repeat(lengths)
    return flatten_tables(dict(zip(STRUCTURE_COLUMNS, tables, strict=True))) | {
        "sections": builder.sections.astype(np.int32),
        "section_counts": builder.section_counts.astype(np.int32),
        "heading_lengths": lengths,
        "heading_keys": get_word_keys(describe_words(list(chain.from_iterable(path_words))), is_english),
    }


def _compute_plain_structure(batch: DocumentBatch) -> Arrays:
    """Return `compute_structure` for documents that have only paragraphs, where all but the topic columns are 0."""
    count, topic_columns = len(batch.documents), _build_topic_columns(batch, *_classify_leads(batch))
    shapes = zip((count, len(batch.texts), len(batch.word_records)), STRUCTURE_COLUMNS.values(), strict=True)
    document, sentences, words = (np.zeros(shape, np.float32) for shape in shapes)
    sentences.T[-len(topic_columns) :] = topic_columns
    return dict(zip(STRUCTURE_COLUMNS, map(np.ravel, (document, sentences, words)), strict=True)) | {
        "sections": batch.sentences.owners.astype(np.int32),
        "section_counts": np.ones(count, np.int32),
        "heading_lengths": np.zeros(count, np.int32),
        "heading_keys": np.zeros(0, np.int64),
    }


def has_outline(document: Document) -> bool:
    """Return whether `document` has a title or several headings."""
    types = [block.type for block in document.blocks]
    return (BlockType.TITLE in types or types.count(BlockType.HEADING) > 1) and not _has_incidental_headings(document)


def _has_incidental_headings(document: Document) -> bool:
    """Return whether the headings were inferred from short lines, and are too late or too sparse to be an outline."""
    starts = [block.start for block in document.blocks if block.is_heading]
    is_explicit = any(document.text[i] in "#=" or document.text.endswith(_CENTERING, 0, i) for i in starts)
    if document.has_markup or is_explicit or not starts:
        return False
    is_late = bisect_left(document.spans, (starts[0],)) > _LEAD_SENTENCES
    return is_late or len(document.spans) > _MAX_SENTENCES_PER_HEADING * len(starts)


def find_notices(sentences: Sequence[str]) -> NDArray[np.bool_]:
    """Return a mask of the legal notices, admonitions, cross-references, greetings, page headers and templates."""
    texts = [sentence.lower() for sentence in sentences]
    mask = np.array(
        [
            bool(_NOTICE_PREFIX.match(text)) or (sentence.isupper() and sentence.count(" ") > 5)
            for sentence, text in zip(sentences, texts, strict=True)
        ],
        bool,
    )
    for phrase in filter("\n".join(texts).__contains__, _NOTICE_PHRASES):
        mask |= [phrase in text for text in texts]
    return mask


def _classify_leads(batch: DocumentBatch) -> NDArray[np.bool_]:
    """Return the masks [2, sentences] of `_classify_lead`, for each document that has sentences in several blocks."""
    masks = np.zeros((2, len(batch.texts)), bool)
    for document, start in zip(batch.documents, batch.sentences.starts.tolist(), strict=True):
        if any(document.spans[0][0] < block.start <= document.spans[-1][0] for block in document.blocks):
            masks[:, start : start + len(document.spans)] = _classify_lead(document.sentences)
    return masks


def _classify_lead(texts: Sequence[str]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return [sentences] masks of the notices and the topic statements among the `_LEAD_SENTENCES` first sentences."""
    notices, statements = np.zeros((2, len(texts)), bool)
    end = notice_count = 0
    while end < len(texts) and (remaining := _LEAD_SENTENCES - end + notice_count):
        notices[end : end + remaining] = find_notices(texts[end : end + remaining])
        notice_count += int(notices[end : end + remaining].sum())
        end += remaining
    statements[:end] = [bool(_TOPIC_STATEMENT.match(text.lower())) for text in texts[:end]]
    return notices, statements & ~notices


def _build_topic_columns(batch: DocumentBatch, is_notice: NDArray, states_topic: NDArray) -> list[NDArray]:
    is_first_statement = states_topic & (batch.sentences.count_preceding(states_topic) == 0)
    return [states_topic, is_first_statement, is_notice, np.array([text[-1] == ":" for text in batch.texts])]


def _build_outline(document: Document, tokenize: WordTokenizer) -> _Outline:
    if _has_incidental_headings(document):
        return _Outline([0], [""], [[]], [[]], set())
    title = document.title
    outline, levels = _Outline([0], [""], [[]], [[]], set(tokenize(title)) - STOP_WORDS if title else set()), [0]
    for block in document.blocks:
        if block.type is BlockType.HEADING:
            outline.paths.append([*(i for i in outline.paths[-1] if levels[i] < block.level), len(levels)])
            outline.starts.append(block.start)
            outline.headings.append(" ".join(document.text[block.start : block.end].replace(PADDING, "").split()))
            outline.heading_words.append(tokenize(outline.headings[-1])[:_MAX_HEADING_WORDS])
            levels.append(block.level)
    return outline


def _find_runs(ids: Integers) -> Ranges:
    """Return the runs of equal values in the ascending `ids`."""
    counts = np.bincount(ids)
    return Ranges(counts[counts > 0])


def _scale_index(indices: NDArray) -> NDArray:
    return np.log1p(np.minimum(indices, _MAX_INDEX)) / 2


class _StructureBuilder:
    """Statistics shared by the tables. Each `build_` method returns a table's columns, of about unit scale.

    `blocks` and `sections` are indexed over the whole batch. `block_runs` has a range of sentences for each block that
    has any.
    """

    def __init__(self, batch: DocumentBatch, outlines: list[_Outline]) -> None:
        self.batch, self.outlines, sentences = batch, outlines, batch.sentences
        blocks = [document.blocks or (Block(),) for document in batch.documents]
        self.blocks, self.block_ranges = list(chain.from_iterable(blocks)), Ranges(list(map(len, blocks)))
        self.types = np.array([_TYPE_CODES[block.type] for block in self.blocks])
        self.section_counts = np.array([len(outline.starts) for outline in outlines])
        # Character offsets in the concatenation of the documents.
        offsets = np.cumsum([0, *(len(document.text) + 1 for document in batch.documents[:-1])])
        starts = sentences.repeat_values(offsets) + [start for d in batch.documents for start, _ in d.spans]
        block_starts = self.block_ranges.repeat_values(offsets) + [block.start for block in self.blocks]
        section_starts = offsets.repeat(self.section_counts) + [start for o in outlines for start in o.starts]
        self.block_ids, self.sections = (s.searchsorted(starts, "right") - 1 for s in (block_starts, section_starts))
        self.block_runs, self.sentence_types = _find_runs(self.block_ids), self.types[self.block_ids]
        self.block_words = self.block_runs.repeat_values(self.block_runs.sum_rows(batch.tokens.counts))
        self.in_summary, self.in_overview = map(self._find_first_section, (_SUMMARY_HEADING, _OVERVIEW_HEADING))

        self.title_sizes = np.array([len(outline.title_words) for outline in outlines])
        self.in_title = self._count_vocabulary([Counter(outline.title_words) for outline in outlines]) > 0
        self.has_outline = (self.title_sizes > 0) | (self.section_counts > 2)
        self.is_notice, self.states_topic = _classify_leads(batch)

    def _count_vocabulary(self, counters: list[Counter[str]]) -> NDArray:
        """Return the value of each word in its document's element of `counters`, with shape [words]."""
        values = np.zeros(len(self.batch.word_records))
        for counts, terms, start in zip(counters, self.batch.terms, self.batch.words.starts.tolist(), strict=True):
            if counts:
                values[start : start + len(terms.vocabulary)] = [counts.get(word, 0) for word in terms.vocabulary]
        return values

    def _find_first_section(self, pattern: re.Pattern[str]) -> NDArray[np.bool_]:
        """Return a [sentences] mask of each document's first nonempty section whose heading matches `pattern`."""
        headings = chain.from_iterable(outline.headings for outline in self.outlines)
        matches = np.array([bool(text and pattern.fullmatch(text.lower())) for text in headings])[self.sections]
        if not len(indices := matches.nonzero()[0]):
            return matches
        first_sections = np.full(len(self.outlines), self.section_counts.sum())
        np.minimum.at(first_sections, self.batch.sentences.owners[indices], self.sections[indices])
        return self.sections == self.batch.sentences.repeat_values(first_sections)

    def _has_type(self, block_type: BlockType, offset: int = 0) -> NDArray[np.bool_]:
        """Return a [sentences] mask of whether the block `offset` blocks after each sentence's is of `block_type`."""
        if not offset:
            return self.sentence_types == _TYPE_CODES[block_type]
        if _TYPE_CODES[block_type] not in self.types:
            return np.zeros(len(self.block_ids), bool)
        owners = self.block_ranges.owners
        indices = (self.block_ids + offset).clip(0, len(owners) - 1)
        indices = np.where(owners[indices] == self.batch.sentences.owners, indices, self.block_ids)
        return self.types[indices] == _TYPE_CODES[block_type]

    def build_document(self) -> list[NDArray]:
        batch, sentences, has_title = self.batch, self.batch.sentences, self.title_sizes > 0
        summary_words = sentences.sum_rows(batch.tokens.counts * self.in_summary)
        # The first sentence that is not a notice, or else the first sentence.
        opening_offsets = sentences.sum_rows((sentences.count_preceding(~self.is_notice) == 0) & self.is_notice)
        opening_words = self.block_words[sentences.starts + opening_offsets.astype(np.intp) % sentences.counts]
        code_counts = self.block_ranges.sum_rows(self.types == _TYPE_CODES[BlockType.CODE])
        return [
            self.has_outline,
            has_title,
            self.has_outline * np.log(1 + 500 * self.section_counts / batch.token_counts) / 2,
            np.log1p(500 * code_counts / batch.token_counts) / 2,
            self.has_outline * sentences.average_rows(self._has_type(BlockType.LIST_ITEM)),
            self.has_outline & ~batch.is_english,
            has_title & ~batch.is_english,
            summary_words > 0,
            (summary_words > 0) * np.log(summary_words.clip(10, 160) / 40),
            (self.has_outline & (summary_words == 0)) * np.log(opening_words.clip(5, 80) / 30),
        ]

    def build_sentences(self) -> list[NDArray]:
        block_columns, section_columns = self._build_block_columns(), self._build_section_columns()
        topic_columns = _build_topic_columns(self.batch, self.is_notice, self.states_topic)
        return [*block_columns, *section_columns, *self._build_title_columns(), *topic_columns]

    def _build_block_columns(self) -> list[NDArray]:
        sentences, offsets = self.batch.sentences, self.block_runs.enumerate_rows()
        # Without an outline, paragraph breaks identify a training corpus more than they predict a summary.
        has_turns = sentences.sum_rows(self._has_type(BlockType.TURN)) > 0
        uses_blocks = sentences.repeat_values(self.has_outline | has_turns)
        return [
            *map(self._has_type, _SENTENCE_BLOCK_TYPES),
            *self._build_speaker_columns(),
            self._has_type(BlockType.CODE, -1),
            self._has_type(BlockType.CODE, 1),
            self._has_type(BlockType.LIST_ITEM, 1),
            uses_blocks & (offsets == 0),
            uses_blocks & (offsets == self.block_runs.repeat_values(self.block_runs.counts) - 1),
            uses_blocks * _scale_index(offsets),
            uses_blocks * np.log(self.block_words.clip(5, 150) / 30) / 2,
        ]

    def _build_speaker_columns(self) -> list[NDArray]:
        """Return the speaker's fraction of the sentences, and whether the speaker is that of the first sentence."""
        ids: dict[tuple[int, str], int] = {}  # from 1; 0 is no speaker
        owners, sentences = self.block_ranges.owners.tolist(), self.batch.sentences
        speakers = np.array(
            [
                ids.setdefault((owner, block.speaker), len(ids) + 1) if block.speaker else 0
                for owner, block in zip(owners, self.blocks, strict=True)
            ]
        )[self.block_ids]
        fractions = np.bincount(speakers)[speakers] / sentences.repeat_values(sentences.counts)
        is_first = speakers == sentences.repeat_values(speakers[sentences.starts])
        return [fractions * (speakers > 0), is_first & (speakers > 0)]

    def _build_section_columns(self) -> list[NDArray]:
        sentences, sections, blocks = self.batch.sentences, _find_runs(self.sections), self.block_runs
        # Notices, and blocks that contain nothing else, do not count towards the positions of later sentences.
        is_content, ends_content_block = ~self.is_notice, np.zeros(len(self.sections), bool)
        ends_content_block[blocks.ends - 1] = blocks.sum_rows(is_content) > 0
        ends_section = sections.enumerate_rows() == sections.repeat_values(sections.counts) - 1
        offsets = sections.count_preceding(is_content)
        depths = np.array([min(len(path), 4) for outline in self.outlines for path in outline.paths])[self.sections]
        columns = [
            depths == 0,
            _scale_index(sentences.count_preceding(ends_section)),
            depths / 2,
            is_content & (offsets == 0),
            _scale_index(offsets),
            is_content & (sections.count_preceding(ends_content_block) == 0),
            _scale_index(sentences.count_preceding(ends_content_block)),
            is_content & (sentences.count_preceding(is_content) == 0),
        ]
        has_outline = sentences.repeat_values(self.has_outline)
        return [*(has_outline * column for column in columns), self.in_summary, self.in_overview]

    def _build_title_columns(self) -> list[NDArray]:
        batch, count, size = self.batch, len(self.batch.texts), len(self.in_title)
        (title_tokens,) = self.in_title[batch.token_words].nonzero()
        title_sentences = batch.tokens.owners[title_tokens]
        distinct = np.unique(title_sentences * size + batch.token_words[title_tokens]) // size
        return [
            np.bincount(distinct, minlength=count) / batch.sentences.repeat_values(np.maximum(self.title_sizes, 1)),
            np.bincount(title_sentences, title_tokens - batch.tokens.starts[title_sentences] < 2, count) > 0,
        ]

    def build_words(self) -> list[NDArray]:
        heading_counts = [
            Counter([word for words in outline.heading_words for word in words if word not in STOP_WORDS])
            for outline in self.outlines
        ]
        in_summary = np.bincount(self.batch.token_words, self.batch.tokens.repeat_values(self.in_summary)) > 0
        return [self.in_title, np.log1p(self._count_vocabulary(heading_counts)).clip(0, 2), in_summary]

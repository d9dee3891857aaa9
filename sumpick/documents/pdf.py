"""PDF, read with pypdfium2: the text, position and font size of each line."""

import ctypes
import math
import re
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from itertools import compress, groupby, pairwise
from statistics import median

import pypdfium2
import pypdfium2.raw as pdfium

from sumpick.documents.blocks import MASK, UNREADABLE, ParsedText, join_blocks, remove_masked_text, to_superscript
from sumpick.documents.errors import DocumentParseError, check_length
from sumpick.documents.pdf_graphics import Box, PageGraphics
from sumpick.documents.pdf_layout import Line, group_lines
from sumpick.documents.roles import assign_roles

_PDFIUM_LOCK = threading.Lock()  # pdfium is not thread-safe, even for different files
_LINE = re.compile(r"[^\s\ufffe][^\r\n\ufffe]*\ufffe?")  # U+FFFE replaces a hyphen and the line break after it
_WORD_END = re.compile(r"\d(?!\d)|[^\W\d](?!\w)")
_MONOSPACED = re.compile(rb"(?i)mono(?!type)|courier|consol|menlo|typewriter|cmtt|sftt|nimbusmon")
_ACCENTS = {accent: unicodedata.normalize("NFKD", accent)[-1] for accent in "´˜¯˘˙¨˚˝¸˛"}  # to combining characters
_ACCENTS |= {"`": "\u0300", "ˆ": "\u0302", "^": "\u0302", "~": "\u0303", "ˇ": "\u030c"}
_ACCENT = re.compile(f"[{''.join(_ACCENTS)}]")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u06ff]")
_UNMAPPED_GLYPH = re.compile(r"[\x01-\x08\x0b-\x1f\ud800-\uf8ff\ufffd]")
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\ufffe": "-", "\0": ""})
_ITEM_PREFIX = re.compile(r"(?:[^\w\s\"“(]|\(?\w{1,4}[.)]|\d{1,4}) (?=\S)")  # a bullet or a number
_CELL_GAP = 2.0  # in units of the font size


def parse_pdf(content: bytes) -> ParsedText:
    """Parse the text layer of a PDF, in the order that the file stores it."""
    pages, length = [], 0
    with _PDFIUM_LOCK:
        try:
            document = pypdfium2.PdfDocument(content)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
                raise DocumentParseError("is encrypted. Save a copy without a password.") from None
            raise
        with closing(document):
            for page in document:
                with closing(page):
                    pages.append(list(_PageReader(page.get_textpage(), PageGraphics(page)).read_lines()))
                check_length(length := length + sum(len(line.text) for line in pages[-1]))
    if not length:
        raise DocumentParseError("has no text, so it is probably a scan. Run OCR on it first, such as ocrmypdf.")
    text, blocks = join_blocks(group_lines(pages))
    return ParsedText(text, assign_roles(text, blocks, is_inferred=True), is_inferred=True)


class _PageReader:
    """Reads the lines of a page. `characters` has one editable string for each pdfium character index."""

    def __init__(self, page: pypdfium2.PdfTextPage, graphics: PageGraphics) -> None:
        self.page, self.graphics, self.text = page, graphics, page.get_text_range()
        if len(self.text) != (count := page.count_chars()):
            code_points = (min(pdfium.FPDFText_GetUnicode(page, i), 0x10FFFF) for i in range(count))
            self.text = "".join(map(chr, code_points)).replace("\x02", "\ufffe")
        self.characters = list(self.text)
        self._x, self._y = ctypes.c_double(), ctypes.c_double()

    def read_lines(self) -> Iterator[Line]:
        """Yield the printed lines. pdfium also breaks a line at a superscript, so such fragments are merged."""
        spans: list[tuple[int, int]] = []
        for match in _LINE.finditer(self.text):
            first, last = match.start(), match.start() + len(match[0].rstrip()) - 1
            if spans and self._merge_fragment(spans[-1][1], first, last):
                first = spans.pop()[0]
            spans.append((first, last))
        for first, last in spans:
            if line := self._read_line(first, last):
                yield line

    def _merge_fragment(self, previous: int, first: int, last: int) -> bool:
        """Merge characters `first` to `last` into the line that ends at `previous`. Return False if not adjacent."""
        sizes = self._get_font_size(previous), self._get_font_size(first)
        (x, y), line_y, size = self._get_origin(first), self._get_origin(previous)[1], max(sizes)
        if first == previous + 1 or abs(y - line_y) > 0.6 * size:
            return False
        gap = x - self.page.get_charbox(previous)[2]
        is_raised = last - first < 4 and y > line_y and sizes[1] < 0.9 * sizes[0]
        is_drop_cap = sizes[0] > 1.5 * sizes[1] and not is_raised
        if is_drop_cap or gap > size or (gap < -size and not is_raised):
            return False
        is_spaced = " " in self.text[previous:first] or gap > 0.2 * size
        self.characters[previous + 1 : first] = [" " * is_spaced] + [""] * (first - previous - 2)
        return True

    def _read_line(self, first: int, last: int) -> Line | None:
        indices = list(compress(range(first, last + 1), map(str.strip, self.characters[first : last + 1])))
        if not indices:
            return None
        last = indices[-1]
        # pdfium returns one rectangle for each text object, which has a single font, size and baseline.
        boxes = sorted(self.page.get_rect(i) for i in range(self.page.count_rects(first, last + 1 - first)))
        samples = indices[:1] if len(boxes) == 1 else indices[:: max(len(indices) // 4, 1)]
        boxes = boxes or [self.page.get_charbox(first)]
        left, right = boxes[0][0], max(box[2] for box in boxes)
        size = median(map(self._get_font_size, samples))
        baseline = median(self._get_origin(i)[1] for i in samples)
        self._combine_accents(first, last)
        self._mask_hidden_characters(indices, self.graphics.find_strikethroughs(left, right, baseline, size), baseline)
        is_rtl = 2 * len(_RIGHT_TO_LEFT.findall(self.text, first, last + 1)) > len(indices)
        if len(boxes) > 1:
            self._convert_superscripts(first, last, baseline + 0.2 * size, 0.9 * size, is_rtl)
        if is_rtl:
            self._reorder_ligatures(indices)
        text = "".join(self.characters[first : last + 1])
        if not text.isascii() or "\0" in text:
            text = text.translate(_LIGATURES).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            text = remove_masked_text(re.sub(f"(?<={MASK}) +(?={MASK})", "", text))
        text = text.strip()
        if is_rtl:  # pdfium emits a vowel sign after a spurious space and before its letter
            text = re.sub(r" ([\u064b-\u0652]+)(\w)", r"\2\1", re.sub(r"(?<=[A-Za-z])(?=[\u0621-\u064a])", " ", text))
        gaps = [after[0] for before, after in pairwise(boxes) if after[0] - before[2] > _CELL_GAP * size]
        prefix = _ITEM_PREFIX.match(text)
        indent = self.page.get_charbox(indices[min(len(prefix[0]) - 1, len(indices) - 1)])[0] if prefix else left
        if prefix and not is_rtl and indent - self.page.get_charbox(indices[len(prefix[0]) - 2])[2] > 0.7 * size:
            if len(prefix[0]) == 2 and not text[0].isalnum():  # a bullet in a symbol font has an arbitrary code point
                text = f"•{text[1:]}"
            left, gaps = indent, [gap for gap in gaps if gap > indent + size]
        elif text and self.graphics.has_bullet(left, baseline, size):
            text = f"• {text}"
        text = _UNMAPPED_GLYPH.sub(UNREADABLE, re.sub(r"^[\uf000-\uf0ff](?= )", "•", text))
        left, right = (-right, -left) if is_rtl else (left, right)
        is_code = all(self._is_monospaced(i) for i in samples)
        return Line(text, left, right, baseline, round(size, 1), is_code, len(gaps)) if text else None

    def _mask_hidden_characters(self, indices: list[int], rules: list[Box], baseline: float) -> None:
        """Mask the characters at `indices` that are invisible, or that one of `rules` strikes out."""
        hidden = (
            [i for i in indices if self.graphics.is_invisible(self.page, i)] if self.graphics.has_white_text else []
        )
        for left, bottom, right, top in rules:
            margin = (top - bottom) / 2  # the bounds of a stroke exceed its ends
            crossed = [i for i in indices if left + margin < sum(self.page.get_charbox(i)[::2]) / 2 < right - margin]
            if any(abs(self._get_origin(i)[1] - baseline) < 0.5 for i in crossed):  # otherwise it is a fraction bar
                hidden += crossed
        for index in hidden:
            self.characters[index] = MASK

    def _combine_accents(self, first: int, last: int) -> None:
        """Combine each spacing accent with the adjacent letter that it is drawn over, as TeX's OT1 fonts require."""
        for match in _ACCENT.finditer(self.text, first, last + 1):
            index = match.start()
            left, _, right, _ = self.page.get_charbox(index)
            for other in (index + 1, index - 1, index + 2, index - 2):
                if first <= other <= last and self.text[other].isalpha() and self.text[other] not in _ACCENTS:
                    box = self.page.get_charbox(other)
                    if box[0] < (left + right) / 2 < box[2]:
                        letter = self.characters[other].replace("ı", "i") + _ACCENTS[match[0]]
                        low, high = sorted((index, other))
                        self.characters[low : high + 1] = [""] * (high - low + 1)
                        self.characters[other] = unicodedata.normalize("NFC", letter)
                        break

    def _convert_superscripts(self, first: int, last: int, min_y: float, max_size: float, is_rtl: bool) -> None:
        """Convert characters above `min_y` and smaller than `max_size` to superscripts.

        For speed, a word or number is skipped unless its last character qualifies.
        """
        done = first
        for match in _WORD_END.finditer(self.text, first, last + 1):
            start = match.end()
            while start > done and self._get_origin(start - 1)[1] > min_y and self._get_font_size(start - 1) < max_size:
                if self.text[start - 1].isspace():
                    break
                start -= 1
            if start < match.end():
                raised = to_superscript("".join(self.characters[start : match.end()]).replace(MASK, ""))
                self.characters[start : match.end()] = [""] * (match.end() - start)
                # Some PDF generators emit a superscript after the rest of its line.
                x, earlier = self._get_origin(start)[0], range(start - 1, max(first, start - 300) - 1, -1)
                index = next((i for i in earlier if is_rtl or self._is_left_of(i, x)), first - 1) + 1
                self.characters[index] = raised + self.characters[index]
                done = match.end()

    def _reorder_ligatures(self, indices: list[int]) -> None:
        """Restore the letter order within each right-to-left ligature, which pdfium reverses."""
        for _, group in groupby(indices, self.page.get_charbox):
            ligature = list(group)
            letters = [self.characters[i] for i in ligature]
            if all(_RIGHT_TO_LEFT.match(c) and c.isalpha() for c in letters) and not re.match(
                "ل[اأإآ]", "".join(letters)
            ):
                for index, letter in zip(ligature, reversed(letters), strict=True):
                    self.characters[index] = letter

    def _is_left_of(self, index: int, x: float) -> bool:
        return bool(self.characters[index].strip()) and self._get_origin(index)[0] < x - 0.5

    def _get_font_size(self, index: int) -> float:
        pdfium.FPDFText_GetMatrix(self.page.raw, index, matrix := pdfium.FS_MATRIX())
        return float(pdfium.FPDFText_GetFontSize(self.page.raw, index) * math.hypot(matrix.c, matrix.d))

    def _get_origin(self, index: int) -> tuple[float, float]:
        pdfium.FPDFText_GetCharOrigin(self.page.raw, index, self._x, self._y)
        return self._x.value, self._y.value

    def _is_monospaced(self, index: int) -> bool:
        name = ctypes.create_string_buffer(128)
        pdfium.FPDFText_GetFontInfo(self.page, index, name, len(name), None)
        return _MONOSPACED.search(name.value) is not None

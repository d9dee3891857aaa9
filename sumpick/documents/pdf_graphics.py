"""The graphics of a PDF page that change how its text is read: strikethrough, drawn bullets and backgrounds."""

import ctypes
from bisect import bisect
from collections.abc import Iterator
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

Box = tuple[float, float, float, float]  # left, bottom, right, top

_MAX_RULE_HEIGHT = 3.5  # points, including the stroke
_MAX_BULLET_SIZE = 8.0


class PageGraphics:
    """The top-level objects of a page. A form object counts as a background, and its content is not inspected."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._color = [ctypes.c_uint() for _ in range(4)]
        self._backgrounds: list[Box] = []
        self._shapes = list(_find_strikeout_annotations(page))  # the vertical center and box of each rule or bullet
        self.has_white_text = False
        bounds = [ctypes.c_float() for _ in range(4)]
        for index in range(pdfium.FPDFPage_CountObjects(page)):
            item = pdfium.FPDFPage_GetObject(page.raw, index)
            kind = pdfium.FPDFPageObj_GetType(item)
            is_white = self._is_white(pdfium.FPDFPageObj_GetFillColor, item)
            if kind == pdfium.FPDF_PAGEOBJ_TEXT:
                self.has_white_text |= is_white
            elif pdfium.FPDFPageObj_GetBounds(item, *bounds):
                box = left, bottom, right, top = bounds[0].value, bounds[1].value, bounds[2].value, bounds[3].value
                if top - bottom < _MAX_RULE_HEIGHT or max(right - left, top - bottom) < _MAX_BULLET_SIZE:
                    self._shapes.append(((bottom + top) / 2, box))
                elif not (is_white and kind == pdfium.FPDF_PAGEOBJ_PATH):
                    self._backgrounds.append(box)
        self._shapes.sort()

    def is_invisible(self, text_page: pypdfium2.PdfTextPage, index: int) -> bool:
        """Return whether character `index` is white or transparent, with no outline and no background behind it."""
        if not self._is_white(pdfium.FPDFText_GetFillColor, text_page.raw, index):
            return False
        mode = pdfium.FPDFTextObj_GetTextRenderMode(pdfium.FPDFText_GetTextObject(text_page, index))
        left, bottom, right, top = text_page.get_charbox(index)
        x, y = (left + right) / 2, (bottom + top) / 2
        has_background = any(box[0] <= x <= box[2] and box[1] <= y <= box[3] for box in self._backgrounds)
        return mode == pdfium.FPDF_TEXTRENDERMODE_FILL and not has_background

    def find_strikethroughs(self, left: float, right: float, baseline: float, size: float) -> list[Box]:
        """Return the rules that cross the lowercase letters of a line, and extend at most `size` beyond it."""
        shapes = self._find_shapes(baseline + 0.15 * size, baseline + 0.45 * size)
        rules = (box for box in shapes if box[3] - box[1] < min(_MAX_RULE_HEIGHT, 0.7 * (box[2] - box[0])))
        return [box for box in rules if left - size < box[0] and box[2] < right + size]

    def has_bullet(self, left: float, baseline: float, size: float) -> bool:
        """Return whether a small round or square shape is at most 3 × `size` before the line that starts at `left`."""
        return any(
            0 < left - box[2] < 3 * size and 0.7 * (box[2] - box[0]) < box[3] - box[1] < 1.4 * (box[2] - box[0])
            for box in self._find_shapes(baseline, baseline + 0.6 * size)
        )

    def _find_shapes(self, min_y: float, max_y: float) -> list[Box]:
        return [box for _, box in self._shapes[bisect(self._shapes, (min_y,)) : bisect(self._shapes, (max_y,))]]

    def _is_white(self, get_color: Any, *target: Any) -> bool:
        red, green, blue, alpha = self._color
        has_color = get_color(*target, red, green, blue, alpha)
        return bool(has_color) and (min(red.value, green.value, blue.value) >= 250 or alpha.value == 0)


def _find_strikeout_annotations(page: pypdfium2.PdfPage) -> Iterator[tuple[float, Box]]:
    """Yield the rule that each quadrilateral of a StrikeOut annotation draws."""
    quad = pdfium.FS_QUADPOINTSF()
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        if pdfium.FPDFAnnot_GetSubtype(annotation) == pdfium.FPDF_ANNOT_STRIKEOUT:
            for number in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
                pdfium.FPDFAnnot_GetAttachmentPoints(annotation, number, quad)
                xs, y = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1 + quad.y2 + quad.y3 + quad.y4) / 4
                yield y, (min(xs), y, max(xs), y)
        pdfium.FPDFPage_CloseAnnot(annotation)

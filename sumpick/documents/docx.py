"""Word documents, converted to HTML by mammoth after the elements that it mishandles have been normalized."""

import html
import io
import re
import zipfile
from typing import Any

import mammoth
from lxml import etree

from sumpick.documents.blocks import UNREADABLE, ParsedText, to_superscript
from sumpick.documents.errors import check_archive
from sumpick.documents.html import read_fragments
from sumpick.documents.roles import assign_roles

MAX_INFLATED = 40_000_000  # bytes of decompressed XML; equivalent to several thousand pages

_PARAGRAPH_STYLES = {
    "h1": ["title"],
    "h2": ["subtitle"],
    "nav": ["toc"],
    "figcaption": ["caption"],
    "p.references": ["bibliography"],
    "blockquote": ["quote", "intense quote", "block text"],
    "pre": [
        "code block",
        "codeblock",
        "code listing",
        "code sample",
        "code snippet",
        "source code",
        "html preformatted",
        "preformatted",
        "macro",
    ],
}
_STYLE_MAP = "\n".join(
    [f"p[style-name^='{name}'] => {tag}:fresh" for tag, names in _PARAGRAPH_STYLES.items() for name in names]
    + ["p[style-name='code'] => pre:fresh"]  # not a prefix, which would match "Code of Conduct"
    + [f"r[style-name='{name}'] => code" for name in ("html code", "verbatim char", "code")]
)
_TEXT_PART = re.compile(r"word/(document|footnotes|endnotes|header|footer)\d*\.xml")
_HIDDEN = "w:rPr/*[self::w:vanish or self::w:strike or self::w:dstrike]"
_OFF_VALUES = "0", "false", "off"
_NONLINEAR_MATH = frozenset("f rad nary m eqArr acc bar sSubSup sPre limLow limUpp groupChr".split())


def parse_docx(content: bytes) -> ParsedText:
    """Parse the body, notes, headers and footers of a Word file."""
    check_archive(content, MAX_INFLATED)
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
    normalized, margins = io.BytesIO(), []
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(normalized, "w") as output:
        names = [name for name in dict.fromkeys(archive.namelist()) if name.endswith((".xml", ".rels"))]
        styles = etree.fromstring(archive.read("word/styles.xml") if "word/styles.xml" in names else "<none/>", parser)
        for name in names:
            data = archive.read(name)
            if match := _TEXT_PART.fullmatch(name):
                root = etree.fromstring(data, parser)
                _normalize_part(root, styles)
                data = etree.tostring(root, encoding="utf-8")
                if match[1] in ("header", "footer"):  # mammoth does not read headers or footers
                    margins += ["".join(p.itertext("{*}t", with_tail=False)) for p in root.iter("{*}p")]
            output.writestr(name, data)
    result = mammoth.convert_to_html(
        normalized, style_map=_STYLE_MAP, include_embedded_style_map=False, convert_image=lambda image: []
    )
    text, blocks = read_fragments([result.value, "".join(f"<footer>{html.escape(line)}</footer>" for line in margins)])
    return ParsedText(text, assign_roles(text, blocks))


def _normalize_part(root: Any, styles: Any) -> None:
    """Mark hidden runs as strikethrough, which the HTML adapter removes, and rewrite elements that mammoth drops."""
    namespaces = {"w": etree.QName(root).namespace}
    w = f"{{{namespaces['w']}}}"
    find_hidden = etree.XPath(_HIDDEN, namespaces=namespaces)

    def is_hidden(element: Any, default: bool) -> bool:
        flags = find_hidden(element)
        return any(flag.get(f"{w}val") not in _OFF_VALUES for flag in flags) if flags else default

    def get_style(element: Any, path: str) -> str | None:
        reference = None if element is None else element.find(path, namespaces)
        return None if reference is None else str(reference.get(f"{w}val"))

    hidden_styles: set[str | None] = set()
    for style in 2 * list(styles.iter(f"{w}style")):  # two passes, as a style may precede its base style
        if is_hidden(style, get_style(style, "w:basedOn") in hidden_styles):
            hidden_styles.add(style.get(f"{w}styleId", ""))
    for run in list(root.iter(f"{w}r")):
        paragraph_style = hidden_styles and get_style(next(run.iterancestors(f"{w}p"), None), "w:pPr/w:pStyle")
        if is_hidden(run, bool(hidden_styles and hidden_styles & {get_style(run, "w:rPr/w:rStyle"), paragraph_style})):
            _replace_with_run(run, w, "-")
            etree.SubElement(etree.SubElement(run, f"{w}rPr"), f"{w}strike")
    for formula in list(root.iter("{*}oMathPara", "{*}oMath")):
        _replace_with_run(formula, w, _render_math(formula))
    for element in list(root.iter(f"{w}cr", f"{w}ptab")):
        element.tag = f"{w}br" if element.tag == f"{w}cr" else f"{w}tab"
    etree.strip_elements(root, f"{w}rt", f"{w}rubyPr", f"{w}customXmlPr")
    etree.strip_tags(root, *(w + name for name in "fldSimple ruby rubyBase dir bdo customXml".split()))
    for paragraph in root.xpath("//w:p[w:pPr/w:framePr/@w:dropCap[. != 'none']]", namespaces=namespaces):
        if (following := next(paragraph.itersiblings(f"{w}p"), None)) is not None:
            following[:0] = paragraph.findall(f"{w}r")


def _replace_with_run(element: Any, w: str, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag = f"{w}r"
    etree.SubElement(element, f"{w}t").text = text


def _render_math(element: Any) -> str:
    """Return an Office Math element as linear text, marked `UNREADABLE` where that loses its layout."""
    name = etree.QName(element).localname
    parts = [_render_math(child) for child in element.iterchildren("*") if not child.tag.endswith(("Pr", "}del"))]
    if name == "d":
        values = [element.find(f"{{*}}dPr/{{*}}{key}") for key in ("begChr", "sepChr", "endChr")]
        left, separator, right = (d if v is None else "".join(v.values()) for v, d in zip(values, "(|)", strict=True))
        return left + separator.join(parts) + right
    if name in _NONLINEAR_MATH or name == "oMathPara":
        return " ".join(parts) + UNREADABLE
    return (element.text or "") if name == "t" else to_superscript("".join(parts)) if name == "sup" else "".join(parts)

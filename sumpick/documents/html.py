"""HTML: lxml provides the blocks, and trafilatura classifies those of a page as main text or boilerplate."""

import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import lxml.html
from lxml import etree

from sumpick.documents.blocks import (
    BLOCKS_BY_TAG,
    FOOTNOTE,
    MASK,
    NAVIGATION,
    UNREADABLE,
    ParsedText,
    escape_code,
    is_heading_like,
    join_blocks,
    to_superscript,
)
from sumpick.documents.errors import check_length
from sumpick.documents.plain import infer_blocks
from sumpick.documents.roles import assign_roles
from sumpick.documents.visibility import StyleSheet
from sumpick.runtime.context import LOADING_LOCK
from sumpick.text.layout import has_terminal_punctuation
from sumpick.types import Block, BlockType

MAX_ELEMENTS = 200_000

_PREFORMATTED = Block(BlockType.PARAGRAPH, reason="preformatted")  # to be parsed as plain text
# Blocks by tag, ARIA role (@) and class (.). Other elements inherit the block of their parent.
_BLOCKS = BLOCKS_BY_TAG | {
    "xmp": Block(BlockType.CODE),
    **dict.fromkeys(["li", "dd", "dt"], Block(BlockType.LIST_ITEM)),
    **dict.fromkeys("caption .caption .wp-caption-text .thumbcaption".split(), Block(BlockType.CAPTION)),
    **dict.fromkeys("nav button @navigation .toc .navheader .navfooter .hatnote".split(), NAVIGATION),
    **dict.fromkeys(
        "aside footer @contentinfo @dialog .gmail_signature .moz-signature".split(), Block(BlockType.BOILERPLATE)
    ),
    **dict.fromkeys(["@doc-bibliography", ".references", ".reflist"], Block(BlockType.REFERENCE)),
    **dict.fromkeys(["@doc-endnotes", ".footnotes"], FOOTNOTE),
    "blockquote": Block(BlockType.QUOTATION),
}
_BLOCK_TAGS = _BLOCKS.keys() | set(
    "address article body center details div dl fieldset figure form header hr main ol p section summary table "
    "tr ul".split()
)
# The words of the second group are also topics, as in "share-price", so only the name of a widget may follow them.
_PERIPHERAL_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!has-)(?:sidebar|footer|comments?|newsletter|promo|ads?|advert\w*|breadcrumbs?|menu|nav|navbar"
    r"|modal|subscribe|byline|disqus|(?:related|cookies?|consent|share|social|author)(?![-_]++(?!article|banner|bar"
    r"|bio|block|box|btn|button|card|container|content|desc|dialog|icon|info|item|law|link|list|media|message|module"
    r"|name|news|noti|popup|post|stor|this|tool|widget|wrap)[a-z]))(?![a-z])"
)
_ADMONITION_CLASSES = frozenset("admonition note tip warning caution important".split())
_XML_INVALID = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # lxml parses these, but cannot assign them
_DELETED = "\ufdd3"  # replaces `MASK` inside the tree
_MIN_RECALL = 0.9  # if trafilatura retains less of a page's prose, the other candidate runs are eligible too
_MAX_UNWRAPPED_RUNS = 1000  # without a container, trafilatura uses a fallback that takes quadratic time
_MIN_MAIN_LENGTH = 200  # characters of prose; with fewer, the main text may be marked as comments or code


class _Run(NamedTuple):
    """The inline content between two block boundaries. `anchor` is the (element, attribute) of its first text."""

    text: str
    block: Block
    container: Any
    anchor: tuple[Any, str]
    peripheral_name: str  # the class or id that marks the run as outside the main text, or ""

    @property
    def prose_length(self) -> int:
        """The length of `text` if it ends with a sentence terminator, or else 0."""
        return len(self.text) * has_terminal_punctuation(self.text.rstrip(MASK))


def parse_html(content: str) -> ParsedText:
    """Parse an HTML page or fragment. Main-text extraction is applied only to a page."""
    if not re.search(r"(?i)<(?:!doctype html|html|body)\b", content):
        text, blocks = read_fragments([content])
    else:
        body = _parse_body(content)
        text, blocks = join_blocks(_classify_main_text(body, _unmark_main_text(list(_find_runs(body)))))
    return ParsedText(text, assign_roles(text, blocks))


def read_fragments(fragments: list[str]) -> tuple[str, list[Block]]:
    """Return the text and blocks of HTML `fragments`, without main-text extraction."""
    return join_blocks((run.text, run.block) for fragment in fragments for run in _find_runs(_parse_body(fragment)))


def _parse_body(content: str) -> Any:
    """Return the body without hidden or deleted text, and with superscripts, formulas and inline code as text."""
    check_length((content.count("<") + 1) // 2, MAX_ELEMENTS, "HTML elements")
    # `content` is already decoded, so the encoding that the page declares must be ignored.
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    parser.set_element_class_lookup(etree.ElementDefaultClassLookup(lxml.html.HtmlElement))  # the default is slow
    page = lxml.html.document_fromstring(f"{content}<p></p>".encode(errors="replace"), parser)
    body = page.find("body") if page.find("body") is not None else etree.SubElement(page, "body")
    body.extend([element for element in page if element is not body and element.tag != "head"])
    styles = StyleSheet(style.text or "" for style in page.iter("style") if style.get("media") != "print")
    for element in reversed(list(body.iterdescendants())):
        tag = element.tag
        is_marker = (tag == "sup" and element.find(".//a") is not None) or (tag == "a" and element.text in list("#¶§"))
        if is_marker or styles.is_hidden(tag, dict(element.items()), len(element) > 0):
            _replace_with_text(element, _DELETED)
        elif tag in ("sup", "msup"):
            pieces = [part.text_content() for part in element] if tag == "msup" else [element.text_content()]
            _replace_with_text(element, "".join(pieces[:-1]) + to_superscript("".join(pieces[-1:])))
        elif tag == "math":
            etree.strip_elements(element, "annotation", "annotation-xml")
            is_linear = all(part.tag in "math semantics mrow mi mn mo mtext msub span" for part in element.iter())
            _replace_with_text(element, element.text_content().strip() + ("" if is_linear else UNREADABLE))
        elif tag in ("code", "tt", "kbd", "samp") and not len(element):
            element.text = escape_code(_XML_INVALID.sub("", element.text or ""))
        elif tag == "button" and re.match(r" [a-z]|[.,]", element.tail or ""):  # an inline button within a sentence
            element.tag = "span"
        elif tag == "table" and _is_layout_table(element):
            for cell in element.xpath("./tr/td | ./*/tr/td"):
                cell.tag = "div"
    return body


def _replace_with_text(element: Any, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag, element.text = "span", _XML_INVALID.sub("", text)


def _is_layout_table(table: Any) -> bool:
    """Return whether `table` is used for layout: its role is `presentation`, or no row has two cells with text."""
    rows = table.xpath("./tr | ./*/tr")
    counts = (sum(any(text.strip(f" \n\t\xa0{_DELETED}") for text in cell.itertext()) for cell in row) for row in rows)
    return table.get("role") == "presentation" or max(counts, default=0) < 2


def _find_runs(body: Any) -> Iterator[_Run]:
    landmarks = {ancestor for element in body.iter("h1", "main") for ancestor in element.iterancestors()}
    sections = _find_titled_sections(body)
    stack = [(body, Block(), "")]
    pieces: list[tuple[str, frozenset[str], tuple[Any, str]]] = []
    inline_tags = [frozenset[str]()]
    for event, element in etree.iterwalk(body, events=("start", "end")):
        tag, is_start = element.tag, event == "start"
        if tag in _BLOCK_TAGS:
            if pieces and (run := _make_run(pieces, *stack[-1])):
                yield run
            pieces = []
            if is_start:
                name = stack[-1][2] or (
                    "" if element in landmarks or element in sections else _get_peripheral_name(element)
                )
                stack.append((element, _classify_element(element, stack[-1][1]), name))
            else:
                stack.pop()
        elif is_start:
            tags = {tag, f"rel={element.get('rel')}"} if tag != "a" or element.get("href") else set()
            inline_tags.append(inline_tags[-1] | tags)
        else:
            inline_tags.pop()
        text = (element.text if is_start else element.tail) or ""
        if tag == "br" and is_start and stack[-1][1].type is not BlockType.CODE:
            text = "\n"
        elif text and stack[-1][1].type is not BlockType.CODE:
            # Only <br> breaks a line. Whitespace before the first text of a run is dropped.
            text = " " * bool(pieces) if text.isspace() else text.replace("\n", " ")
        if text:
            pieces.append((text, inline_tags[-1], (element, "text" if is_start else "tail")))


def _find_titled_sections(body: Any) -> set[Any]:
    """Return the sections whose `id` is generated from their heading, and so is exempt from `_PERIPHERAL_NAME`."""
    sections = {
        section
        for section in body.iter("section", "div")
        if "id" in section.attrib
        and section.get("class", "section") == "section"
        and (heading := next(section.iterchildren("h1", "h2", "h3", "h4", "h5", "h6"), None)) is not None
        and re.findall(r"[a-z]+", heading.text_content().lower()) == re.findall(r"[a-z]+", section.get("id"))
    }
    return set() if all(map(_get_peripheral_name, sections)) else sections


def _get_peripheral_name(element: Any) -> str:
    if not element.keys():
        return ""
    match = _PERIPHERAL_NAME.search(f"{element.get('class', '')} {element.get('id', '')}")
    return match[0].lower() if match else "aria-hidden" if element.get("aria-hidden") == "true" else ""


def _classify_element(element: Any, parent: Block) -> Block:
    if parent.ineligibility:
        return parent
    if not element.keys():
        return _BLOCKS.get(element.tag, parent)
    if element.get("id", "").startswith(("footnote-", "endnote-")):
        return FOOTNOTE
    classes = element.get("class", "").split()
    if element.tag == "blockquote" and (element.get("type") == "cite" or "gmail_quote" in classes):
        return Block(BlockType.QUOTATION, reason="quoted mail")
    if element.tag == "aside" and _ADMONITION_CLASSES.intersection(classes):
        return parent
    keys = [f"@{element.get('role')}", *(f".{name}" for name in classes)] if element.tag != "body" else []
    return next((_BLOCKS[key] for key in [*keys, element.tag] if key in _BLOCKS), parent)


def _make_run(
    pieces: list[tuple[str, frozenset[str], tuple[Any, str]]], container: Any, block: Block, peripheral_name: str
) -> _Run | None:
    filled = [piece for piece in pieces if piece[0].replace(_DELETED, "").strip()]
    if not filled:
        return None
    text = "".join(piece[0] for piece in pieces).replace(_DELETED, MASK)
    if block.type is not BlockType.CODE:
        text = "\n".join(" ".join(line.split()) for line in text.split("\n")).strip()
    if not block.ineligibility and not has_terminal_punctuation(text.rstrip(MASK)):
        words = [tags for piece, tags, _ in filled if re.search(r"\w", piece)] or [frozenset()]
        if all("a" in tags for tags in words) or any(tags & {"rel=next", "rel=prev"} for tags in words):
            block = NAVIGATION
        elif all("code" in tags for tags in words):
            block = Block(BlockType.CODE)
        elif block == Block() and all(tags & {"b", "strong"} for tags in words) and is_heading_like(text):
            block = Block(BlockType.HEADING, level=6)
    return _Run(text, block, container, filled[0][2], peripheral_name)


def _unmark_main_text(runs: list[_Run]) -> list[_Run]:
    """Return `runs` with forum posts, preformatted prose or an unclosed <nav> made eligible.

    This applies only if the eligible prose has fewer than `_MIN_MAIN_LENGTH` characters.
    """
    length = sum(run.prose_length for run in runs if not run.block.ineligibility and not run.peripheral_name)
    if length >= _MIN_MAIN_LENGTH:
        return runs
    posts = {
        i: run._replace(peripheral_name="") for i, run in enumerate(runs) if run.peripheral_name.startswith("comment")
    }
    if sum(run.prose_length for run in posts.values() if not run.block.ineligibility) > 4 * length:
        return [posts.get(index, run) for index, run in enumerate(runs)]
    archive = {i for i, run in enumerate(runs) if run.block.type is BlockType.CODE and _is_preformatted_prose(run.text)}
    if sum(len(runs[index].text) for index in archive) > 4 * length:
        return [run._replace(block=_PREFORMATTED) if index in archive else run for index, run in enumerate(runs)]
    is_unclosed = not length and any(run.block == NAVIGATION and run.container.tag == "h1" for run in runs)
    return [
        run._replace(block=Block()) if is_unclosed and run.block == NAVIGATION and run.prose_length else run
        for run in runs
    ]


def _is_preformatted_prose(text: str) -> bool:
    """Return whether `text` averages at least 1 terminator per 50 words, and under 1 code symbol per 10 words."""
    word_count = len(text.split())
    return (
        50 * len(re.findall(r"\w\w[.!?](?!\S)", text)) >= word_count > 10 * len(re.findall(r"[={}\[\]_#$]|\w\(", text))
    )


def _classify_main_text(body: Any, runs: list[_Run]) -> Iterator[tuple[str, Block]]:
    """Yield the text and block of each run, marking the runs that trafilatura drops as boilerplate.

    A dropped run stays eligible if recall is at most `_MIN_RECALL`, or if its markup matches that of the main text.
    """
    with LOADING_LOCK, warnings.catch_warnings(action="ignore"):  # about proxies, although nothing is downloaded
        import trafilatura.settings

    def get_signature(run: _Run) -> tuple[Any, ...]:
        return tuple((e.tag, e.get("class")) for e in (run.container, run.container.getparent()))

    eligible = {i for i, run in enumerate(runs) if not run.block.ineligibility}
    signatures = {i: get_signature(runs[i]) for i in eligible}
    articles = {i: next(runs[i].container.iterancestors("article", "main"), None) for i in eligible}
    for index, run in enumerate(runs):  # trafilatura rebuilds the tree, so runs are identified by markers
        setattr(*run.anchor, f"⸢{index}⸣{_XML_INVALID.sub('', getattr(*run.anchor))}")
    for wrapper in body.xpath(".//*[contains(@class, '-sidebar')][.//h1]"):  # trafilatura would discard it
        wrapper.set("class", "")
    if len(runs) > _MAX_UNWRAPPED_RUNS and body.find(".//main") is None:
        main = body.makeelement("main")
        main.text, body.text, main[:], body[:] = body.text, None, list(body), [main]
    options = trafilatura.settings.Extractor(fast=True, comments=False)
    options.min_extracted_size = 0  # otherwise a short page is returned in full, with its navigation
    is_deep = body.xpath(f"boolean({'/*' * 150})")  # trafilatura takes time quadratic in the depth
    result: Any = None if is_deep else trafilatura.bare_extraction(body.getparent(), options=options)
    kept = set() if result is None else set(map(int, re.findall(r"⸢(\d+)⸣", "".join(result.body.itertext()))))
    candidates = {i for i in eligible if not runs[i].peripheral_name} or eligible
    sizes = {i: length for i in candidates if (length := runs[i].prose_length)}
    if sum(sizes[i] for i in kept & sizes.keys()) <= _MIN_RECALL * sum(sizes.values()):
        kept = candidates | (kept if sum(len(runs[i].text) for i in kept) > sum(sizes.values()) else set())
    # trafilatura returns one container. Also retain runs in the same range or article, or with the same markup.
    if main_runs := kept & sizes.keys():
        main_signatures, main_articles = {signatures[i] for i in main_runs}, {articles[i] for i in main_runs} - {None}
        main_range = range(min(main_runs), max(main_runs))
        kept |= {i for i in candidates if signatures[i] in main_signatures}
        kept |= {i for i in sizes if i in main_range or articles[i] in main_articles}
    for index, run in enumerate(runs):
        is_main = index in kept or (run.block.ineligibility and not (run.block.is_heading and run.peripheral_name))
        if run.block == _PREFORMATTED:
            source, blocks = infer_blocks([(run.text, None)], run.text)
            text = source.replace(MASK, "")
            yield from ((text[block.start : block.end], block) for block in blocks)
        else:
            yield run.text, run.block if is_main else Block(BlockType.BOILERPLATE)

"""Markdown, parsed with markdown-it-py. Text stays at its source offsets, and markup is masked."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, image, link
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from sumpick.documents import blocks as markup
from sumpick.documents.blocks import BLOCKS_BY_TAG, FOOTNOTE, MASK, NAVIGATION, ParsedText
from sumpick.documents.embedded_html import EmbeddedHtml
from sumpick.documents.errors import check_length
from sumpick.documents.inline_markup import WIKI_LINK
from sumpick.documents.plain import FRONT_MATTER
from sumpick.documents.roles import assign_roles
from sumpick.text.layout import has_terminal_punctuation
from sumpick.text.speakers import SPEAKER_LABEL, has_speaker_turns
from sumpick.types import Block, BlockType

MAX_MARKDOWN = 5_000_000  # characters

# Extensions that the parser reads as text: alerts, containers, checkboxes, heading ids, emoji names and template tags.
_EXTENSION = re.compile(
    r"(?m)^(?:\[![A-Z]+\]|(?::::|!!!|\?\?\?\+? \w).*|\[[ xX]\] )| \{#[\w-]+\}$"
    r"|(?:^| ):[a-z][a-z\d_]{1,30}:(?![\w:`\uffff])| ?(?<!\uffff)\{(?:%|\{[<%])[^{}\n]{1,200}\}\}?"
)
_ADMONITION = re.compile(r"(?:!!!|\?\?\?\+?) \w")
_SINGLE_TILDE = re.compile(r"(?<![\w~])~[^\s~][^~]{0,200}(?<!\s)~(?![\w~/])")  # strikethrough on GitHub
_CONTAINERS = {
    "blockquote": Block(BlockType.QUOTATION),
    "list_item": Block(BlockType.LIST_ITEM),
    "footnote_reference": FOOTNOTE,
}


def parse_markdown(content: str) -> ParsedText:
    """Parse CommonMark with tables, strikethrough, footnotes, front matter and dollar math."""
    check_length(len(content), MAX_MARKDOWN, "characters of Markdown")
    content = content.replace("\0", "\ufffd")
    source = re.sub(FRONT_MATTER, lambda match: markup.overwrite_lines(match[0], " "), content, flags=re.M)
    line_starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", source)), len(source)]
    pieces, blocks = [], list[Block]()
    cursor = visible_length = 0
    for token, rendered, block in _render_blocks(_parse_tokens(source), EmbeddedHtml(source)):
        characters, done = list[str](), 0
        for number, line in enumerate(token.content.split("\n"), (token.map or [0])[0]):
            line_start, line_end = line_starts[number : number + 2] if line.strip() else (0, 0)
            start = source.find(line.strip(), max(line_start, cursor), line_end) if line.strip() else -1
            if start < 0 and "|" in line:  # the parser unescapes the pipes in a table cell
                start = source.find(line.strip().replace("|", "\\|"), max(line_start, cursor), line_end)
            if start >= 0:
                if characters:  # the line break, and the container prefix of a continuation line
                    characters.append(rendered[done - 1].ljust(start - cursor, MASK))
                else:  # whitespace keeps a span from including the markup of the preceding block
                    pieces.append(markup.overwrite_lines(source[cursor:start], " "))
                    visible_length += start - cursor
                characters.append(rendered[done + len(line) - len(line.lstrip()) : done + len(line.rstrip())])
                cursor = start + len(line.strip())
            done += len(line) + 1
        pieces.append(markup.mask_stray_spaces("".join(characters)))
        blocks += markup.split_at_line_breaks(visible := pieces[-1].replace(MASK, ""), visible_length, block)
        visible_length += len(visible)
    masked = "".join([*pieces, markup.overwrite_lines(source[cursor:], " ")])
    text = masked.replace(MASK, "")
    for index, block in enumerate(blocks[:-1]):  # the label of a table of contents
        if blocks[index + 1].reason == "navigation" and markup.is_heading_like(text[block.start : block.end], 3):
            blocks[index] = block if block.is_heading else NAVIGATION._replace(start=block.start, end=block.end)
    return ParsedText(masked, assign_roles(text, blocks))


def _parse_tokens(source: str) -> Iterator[Token]:
    """Yield the block tokens. The indented body of a MkDocs admonition is parsed as Markdown, not as code."""
    environment: dict[str, object] = {}
    tokens = _make_parser().parse(source, environment)
    for index, token in enumerate(tokens):
        if token.type == "code_block" and token.map and index > 1 and _ADMONITION.match(tokens[index - 2].content):
            for child in _make_parser().parse(token.content, environment):
                yield child.copy(map=[line + token.map[0] for line in child.map or ()])
        else:
            yield token


def _render_blocks(tokens: Iterable[Token], html: EmbeddedHtml) -> Iterator[tuple[Token, str, Block]]:
    """Yield each leaf token, its content with the markup masked, and its block."""
    stack = [Block()]
    for token in tokens:
        if token.nesting > 0:
            block = BLOCKS_BY_TAG.get(token.tag) or _CONTAINERS.get(token.type.removesuffix("_open"), stack[-1])
            stack.append(stack[-1] if stack[-1].reason else block)
        elif token.nesting < 0:
            stack.pop()
        elif token.type == "inline":
            rendered = _unwrap_lines(_render_inline(token, html))
            yield token, rendered, _classify_inline_token(token, rendered.replace(MASK, "").strip(), stack[-1])
        elif token.type == "html_block":
            yield from _render_html_block(token, html, stack[-1])
        elif token.type in ("fence", "code_block", "math_block", "math_block_label") and token.map:
            token.map[0] += token.type == "fence"
            yield token, html.render_text(token.content), Block(BlockType.CODE)


def _render_html_block(token: Token, html: EmbeddedHtml, parent: Block) -> Iterator[tuple[Token, str, Block]]:
    offset, line = 0, (token.map or [0])[0]
    for rendered, block in html.render_block(token.content):
        text = rendered.replace(MASK, "").strip()
        if block is None or (block.is_heading and len(text) >= 100):
            block = parent if has_terminal_punctuation(text) else Block(BlockType.BOILERPLATE, reason="html block")
        yield (
            token.copy(content=token.content[offset : offset + len(rendered)], map=[line]),
            _unwrap_lines(rendered),
            block,
        )
        offset, line = offset + len(rendered), line + rendered.count("\n")


def _classify_inline_token(token: Token, text: str, block: Block) -> Block:
    """Return a navigation block if `token` has only links, a heading if it is a bold title, or else `block`."""
    if block.ineligibility or (has_terminal_punctuation(text) and text[-1] != ":"):
        return block
    is_bold = re.fullmatch(r"(\*\*|__)[^*_]+\1:?", token.content)
    if block == Block() and is_bold and markup.is_heading_like(text.rstrip(":")) and text[-1] != ":":
        return Block(BlockType.HEADING, level=6)
    depth, has_link = 0, False
    for child in token.children or ():
        if child.type.startswith("link_") or re.match(r"</?a\b", child.content if child.type == "html_inline" else ""):
            depth, has_link = depth + (child.nesting or (-1 if child.content[1] == "/" else 1)), True
        elif not depth and child.type in ("text", "code_inline") and re.search(r"[^\W\d]", child.content):
            return block
    return NAVIGATION if has_link else block


def _render_inline(token: Token, html: EmbeddedHtml) -> str:
    characters = list("\n".join([(MASK * len(line.lstrip())).rjust(len(line)) for line in token.content.split("\n")]))
    content, cursor = token.content.replace("\n", " "), 0  # as in a code span
    strikethrough_depth, is_superscript, was_hidden = 0, False, html.hidden_depth > 0
    for child in token.children or ():
        if "end" in child.meta:
            cursor = child.meta["end"]
            continue
        written = text = child.content
        if child.type in ("s_open", "s_close"):
            strikethrough_depth += child.nesting
        elif child.type == "text" and "~" in text:
            text = markup.mask_matches(_SINGLE_TILDE, text)
        elif child.type == "text_special":
            written = child.markup
        elif child.type == "html_inline" and not html.is_literal(written):
            tag, is_end = html.read_tag(written)
            text = " " if tag == "br" else ""
            is_superscript = not is_end if tag == "sup" else is_superscript
        elif child.type == "footnote_ref":
            written, text = f"[^{child.meta['label']}]", ""
        elif child.type == "math_inline":
            written = text = f"${written}$"
        elif child.type == "code_inline":
            text = markup.escape_code(text)
        start = content.find(written.replace("\n", " "), cursor)
        if written and start >= 0:
            cursor = start + len(written)
            text = markup.to_superscript(text) if is_superscript else text
            if not (strikethrough_depth or html.hidden_depth):
                start -= len(text) > len(written)  # a caret overwrites the end of <sup>
                characters[start : start + len(text)] = text
    if not was_hidden:  # an element that starts inside a paragraph ends with it
        html.hidden_depth = 0
    rendered = "".join(characters)
    if any(character in rendered for character in "[:!?{"):
        rendered = markup.mask_matches(_EXTENSION, rendered)
    if "[[" in rendered:
        rendered = re.sub(WIKI_LINK, lambda match: f"{match[1]}{MASK * 2}".rjust(len(match[0]), MASK), rendered)
    return rendered


def _unwrap_lines(text: str) -> str:
    """Replace soft line breaks with spaces, except before a speaker label and after a hyphen."""
    if "\n" not in text:
        return text
    lines = text.split("\n")
    visible = [line.replace(MASK, "").strip() for line in lines]
    has_turns = has_speaker_turns(visible)
    for index in range(1, len(lines)):
        is_turn = SPEAKER_LABEL.match(visible[index]) and (has_turns or has_terminal_punctuation(visible[index - 1]))
        lines[index] = ("\n" if is_turn or re.search(r"[^\W\d_][-‐]$", visible[index - 1][-2:]) else " ") + lines[index]
    return "".join(lines)


def _record_end_offset(rule: Callable[[StateInline, bool], bool]) -> Callable[[StateInline, bool], bool]:
    """Wrap an inline rule to record its end: tokens have no offsets, and the next words may occur in a link target."""

    def apply_rule(state: StateInline, silent: bool) -> bool:
        is_match = rule(state, silent)
        if is_match and not silent:
            state.tokens[-1].meta["end"] = state.pos
        return is_match

    return apply_rule


@cache
def _make_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")
    parser.inline.ruler.at("link", _record_end_offset(link))
    parser.inline.ruler.at("image", _record_end_offset(image))
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)
    parser.normalizeLink = str  # type: ignore[method-assign, assignment]  # link targets are never read
    parser.parse("> *a*")  # compiles the rule caches, which is not thread-safe
    return parser

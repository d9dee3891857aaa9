"""The raw HTML in a Markdown document, which markdown-it-py passes through. Rendering preserves offsets."""

import html
import re
from collections.abc import Iterator

from sumpick.documents.blocks import BLOCKS_BY_TAG, MASK, overwrite_lines
from sumpick.documents.visibility import StyleSheet
from sumpick.text.layout import has_terminal_punctuation
from sumpick.types import Block

_MARKUP = re.compile(r"(?is)<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1>|\Z)|</?[a-z][^<>]*>|&#?\w+;|\Z")
_TAG = re.compile(r"(?i)<(/?)([a-z][\w-]*)")
_ATTRIBUTE = re.compile(r"""\s([\w-]++)(?:\s*+=\s*+("[^"]*+"|'[^']*+'|[^\s>]*+))?""")
_BLOCKS = BLOCKS_BY_TAG | {"summary": BLOCKS_BY_TAG["h6"]}
_BLOCK_TAGS = _BLOCKS.keys() | set("p div li dt dd tr blockquote details center section".split())
_STRIKETHROUGH_TAGS = frozenset(("del", "s", "strike"))
_UNPAIRED_TAGS = (
    _BLOCK_TAGS | _STRIKETHROUGH_TAGS | set("br hr wbr img input source a b i u em strong sub sup ul ol".split())
)


class EmbeddedHtml:
    """A renderer for the HTML of `source`, in document order. It tracks a hidden element across Markdown blocks."""

    def __init__(self, source: str) -> None:
        self._paired_tags = {tag.lower() for tag in re.findall(r"</([\w-]+)", source)}
        self._styles = StyleSheet()
        self._hidden_tag = ""
        self.hidden_depth = 0

    def is_literal(self, markup: str) -> bool:
        """Return whether `markup` only resembles a tag, as in `List<String>` or `x<y and y>z`."""
        tag = _TAG.match(markup)
        name = tag[2].lower() if tag and "=" not in markup and "/" not in markup else None
        return name is not None and name not in self._paired_tags and name not in _UNPAIRED_TAGS

    def read_tag(self, markup: str) -> tuple[str, bool]:
        """Update `hidden_depth`, and return the tag name of `markup` (empty if none) and whether it is an end tag."""
        if not (match := _TAG.match(markup)):
            return "", False
        tag, is_end = match[2].lower(), bool(match[1])
        if markup.endswith("/>"):
            return tag, is_end
        if self.hidden_depth:
            self.hidden_depth += (tag == self._hidden_tag) * (-1 if is_end else 1)
        elif not is_end and (tag in self._paired_tags or tag in _STRIKETHROUGH_TAGS):
            attributes = {name.lower(): value.strip("\"'") for name, value in _ATTRIBUTE.findall(markup)}
            self._hidden_tag, self.hidden_depth = tag, int(self._styles.is_hidden(tag, attributes))
        return tag, is_end

    def render_text(self, text: str) -> str:
        """Return `text`, masked if it is inside a hidden element."""
        return overwrite_lines(text, MASK) if self.hidden_depth else text

    def render_block(self, content: str) -> Iterator[tuple[str, Block | None]]:
        """Yield consecutive parts of `content`, masked and split at block tags, each with the block of its tag."""
        pieces: list[str] = []
        context, last_text, cursor = "", "", 0
        for match in _MARKUP.finditer(content):
            pieces.append(self.render_text(content[cursor : match.start()]))
            last_text, cursor = pieces[-1].strip() or last_text, match.end()
            was_hidden = self.hidden_depth
            tag, is_end = self.read_tag("" if match[1] else match[0])
            text = "" if was_hidden or self.hidden_depth else _render_markup(match[0], tag)
            if text and (tag in _BLOCK_TAGS or (tag == "br" and has_terminal_punctuation(last_text))):
                yield "".join(pieces), _BLOCKS.get(context)
                pieces = []
                context = ("" if is_end else tag) if tag in _BLOCKS else context
            pieces.append(text + overwrite_lines(match[0][len(text) :], MASK))
        yield "".join(pieces), _BLOCKS.get(context)


def _render_markup(markup: str, tag: str) -> str:
    return html.unescape(markup) if markup.startswith("&") else " " if tag == "br" or tag in _BLOCK_TAGS else ""

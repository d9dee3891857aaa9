"""Detection of hidden and deleted HTML elements, in pages and in Markdown."""

import re
from collections.abc import Iterable, Mapping

_HIDDEN_TAGS = frozenset("script style noscript template svg textarea select iframe rt rp del s strike title".split())
_HIDDEN_CLASSES = frozenset("sr-only visually-hidden screen-reader-text katex-html".split())
_COMMENT = re.compile(r"(?s)/\*.*?(?:\*/|\Z)")
_RULE = re.compile(r"@media[^{}]*+\{(?:[^{}]*+\{[^{}]*+\})*+|(?<![^{};])(?!\s*+@)([^{};]++)\{([^{}]*+)\}")
_COMPOUND_SELECTOR = re.compile(r"\s*+\w*+(?:[.#][\w-]++)++\s*+")
_DECLARATION = re.compile(
    r"(?<![\w-])(display|visibility|opacity|font-size|text-decoration|transition|animation|transform)"
    r"(?:-line|-name|-duration)?\s*+:\s*+([^;!]*)"
)
_ZERO = re.compile(r"(?:0++(?:\.0++)?|\.0++)[a-z%]*+")


class StyleSheet:
    """The CSS rules of `sources` whose selector is a class or an id, or a compound such as `p.a.b`."""

    def __init__(self, sources: Iterable[str] = ()) -> None:
        # Indexed by the last part of the selector. A rule is its precedence, selector parts and declarations.
        self._rules: dict[str, list[tuple[tuple[int, ...], set[str], dict[str, str]]]] = {}
        for index, (selectors, body) in enumerate(_RULE.findall(_COMMENT.sub("", "\n".join(sources)))):
            if declarations := _parse_declarations(body):
                for selector in filter(_COMPOUND_SELECTOR.fullmatch, selectors.split(",")):
                    parts = re.findall(r"[.#]?[\w-]+", selector)
                    precedence = selector.count("#"), selector.count("."), len(parts), index
                    self._rules.setdefault(parts[-1], []).append((precedence, set(parts), declarations))

    def is_hidden(self, tag: str, attributes: Mapping[str, str], has_children: bool = False) -> bool:
        """Return whether the element `tag` is hidden or has strikethrough. Set `has_children` if it has children."""
        if tag in _HIDDEN_TAGS or (tag == "dialog" and "open" not in attributes):
            return True
        if not attributes:
            return False
        classes = attributes.get("class", "").split()
        if attributes.get("hidden") not in (None, "until-found") or _HIDDEN_CLASSES.intersection(classes):
            return True
        style: dict[str, str] = {}
        if self._rules:
            parts = {tag, f"#{attributes.get('id', '')}", *(f".{name}" for name in classes)}
            rules = [rule for part in parts for rule in self._rules.get(part, ()) if rule[1] <= parts]
            for _, _, declarations in sorted(rules, key=lambda rule: rule[0]):
                style |= declarations
        style |= _parse_declarations(attributes.get("style", ""))
        return bool(style) and _is_hidden_style(style, has_children)


def _parse_declarations(style: str) -> dict[str, str]:
    return {name: value.strip() for name, value in _DECLARATION.findall(style.lower())}


def _is_hidden_style(style: dict[str, str], has_children: bool) -> bool:
    is_animated = style.keys() & {"transition", "animation", "transform"}  # a fade-in starts at opacity 0
    return bool(
        style.get("display") == "none"
        or style.get("visibility") in ("hidden", "collapse")
        or "line-through" in style.get("text-decoration", "")
        or (_ZERO.fullmatch(style.get("opacity", "")) and not is_animated)
        or (_ZERO.fullmatch(style.get("font-size", "")) and not has_children)  # a child may set another size
    )

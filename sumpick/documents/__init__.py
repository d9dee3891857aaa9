"""Parsing of documents into typed blocks. Each format has an adapter, which is imported on first use."""

import importlib

from sumpick.documents.blocks import ParsedText
from sumpick.documents.errors import check_length, convert_parse_errors
from sumpick.errors import UserError

MARKUPS = {
    "text": (".txt", ".text", ".rst"),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml"),
    "pdf": (".pdf",),
    "docx": (".docx",),
    "eml": (".eml",),
    "srt": (".srt",),
    "vtt": (".vtt",),
}
"""The file suffixes of each markup."""
BINARY_MARKUPS = ("pdf", "docx")
_ADAPTER_MODULES = {"srt": "subtitles", "vtt": "subtitles"}


def check_markup(markup: str | None) -> None:
    """Raise `UserError` unless `markup` is None or a key of `MARKUPS`."""
    if markup is not None and markup not in MARKUPS:
        raise UserError(f"`markup` must be one of {', '.join(MARKUPS)}, got {markup!r}.")


def parse_document(content: str | bytes, markup: str, location: str, encoding: str | None = None) -> ParsedText:
    """Parse `content` with the adapter of `markup`, which is not "text". `location` names the input in messages.

    `content` is bytes for `BINARY_MARKUPS`. It may be bytes for mail, where `encoding` overrides the charset labels.
    """
    if markup in BINARY_MARKUPS and isinstance(content, str):
        raise UserError(f"{location} is a string, but markup {markup} needs a file or bytes. Check `markup`.")
    if not content.strip():
        return ParsedText("", [])
    parse = getattr(importlib.import_module(f"{__name__}.{_ADAPTER_MODULES.get(markup, markup)}"), f"parse_{markup}")
    options = {"eml": (location, encoding), "srt": (location,), "vtt": (location,)}.get(markup, ())
    with convert_parse_errors(markup, location):
        parsed: ParsedText = parse(content, *options)
        check_length(len(parsed.source))
    return parsed

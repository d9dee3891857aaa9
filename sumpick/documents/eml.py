"""Mail messages, parsed with the standard library's `email`."""

import codecs
import email
import email.policy
import re
from collections.abc import Iterator
from typing import Any

import webencodings

from sumpick.documents.blocks import MASK, ParsedText
from sumpick.documents.encoding import decode_bytes
from sumpick.documents.errors import DocumentParseError, check_length
from sumpick.documents.mail import classify_mail_lines, group_mail_lines, is_field, make_mail_block
from sumpick.documents.plain import infer_blocks
from sumpick.documents.roles import assign_roles
from sumpick.types import Block, BlockType

MAX_MAIL = 100_000_000  # bytes; parsing uses about 10 times the file size in memory
_STUB_LENGTH = 200  # characters; a shorter alternative may only say "View this email in your browser."

_ENCRYPTED_TYPES = "multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"
# Clients translate "Fwd:", so this matches any one-word prefix except the translations of "Re:".
_FORWARD_SUBJECT = re.compile(
    r"(?i)\s*(?:\[\w+\] ?)?\[?(?!(?:re|aw|sv|antw|odp|r|res|rif|ynt|vá|отв|回复|答复)\W)\w+ ?[:：]"
)
_SUBJECT_PREFIX = re.compile(r"(?:\[[^\]]+\] ?)?\w+(?:\[\d+\])? ?[:：]")
_SOFT_BREAK = re.compile(r"(?m)^(?!>|-- $)(.*) \n(?=[^>\n])")


def parse_eml(content: bytes | str, location: str, encoding: str | None) -> ParsedText:
    """Parse the subject and every inline text part. Attachments are not read."""
    raw = content.encode(errors="replace") if isinstance(content, str) else content
    check_length(len(raw), MAX_MAIL, "bytes for a mail")
    message = email.message_from_bytes(raw.removeprefix(codecs.BOM_UTF8).lstrip(), policy=email.policy.default)
    if message.get_content_type() in _ENCRYPTED_TYPES:
        raise DocumentParseError("is encrypted. Open it in a mail client, and save its text.")
    subject = " ".join(str(message.get("subject", "")).split()).replace(MASK, "")
    is_forward = _FORWARD_SUBJECT.match(subject) is not None
    is_reply = not subject or "in-reply-to" in message or _SUBJECT_PREFIX.match(subject) is not None
    parts = list(_find_text_parts(message, is_forward))
    if not parts:
        raise DocumentParseError("has no text part. Save its attachments, and pass those.")
    texts = [_decode_part(part, location, encoding) for part in parts]
    check_length(sum(map(len, texts)))
    is_html = [part.get_content_subtype() == "html" for part in parts]
    if any(is_html):
        pieces = [text if flag else _convert_to_html(text) for text, flag in zip(texts, is_html, strict=True)]
        source, blocks = _parse_html_body(pieces, is_forward, is_reply)
    else:
        body = "\n\n".join(texts)
        reasons = classify_mail_lines(body.split("\n"), is_forward, is_reply)
        source, blocks = infer_blocks(group_mail_lines(body, reasons), body)
    if subject:
        shift = len(subject) + 2
        shifted = (block._replace(start=block.start + shift, end=block.end + shift) for block in blocks)
        source, blocks = f"{subject}\n\n{source}", [Block(BlockType.TITLE, 0, len(subject), level=1), *shifted]
    return ParsedText(source, assign_roles(source.replace(MASK, ""), blocks, not any(is_html)), not any(is_html))


def _find_text_parts(part: Any, is_forward: bool) -> Iterator[Any]:
    """Yield the inline text parts in order. For multipart/alternative, yield only the first non-blank alternative."""
    if part.is_attachment() and not (is_forward and part.get_content_maintype() == "message"):
        return
    if part.get_content_type() in ("text/plain", "text/html"):
        yield part
    elif part.is_multipart():
        children = [list(_find_text_parts(child, is_forward)) for child in part.get_payload()]
        if part.get_content_subtype() == "alternative":
            lengths = [min(sum(len(str(p.get_payload()).strip()) for p in parts), _STUB_LENGTH) for parts in children]
            children = [children[lengths.index(max(lengths))]] if any(lengths) else []
        for parts in children:
            yield from parts


def _decode_part(part: Any, location: str, encoding: str | None) -> str:
    if header := part["content-transfer-encoding"]:  # `email` decodes nothing if a space or a comment follows it
        part.replace_header("content-transfer-encoding", header.cte)
    payload, label = part.get_payload(decode=True), part.get_content_charset("us-ascii")
    charset = None if encoding or label == "us-ascii" else webencodings.lookup(label)  # "us-ascii" often labels UTF-8
    text = charset.codec_info.decode(payload, "replace")[0] if charset else decode_bytes(payload, location, encoding)
    text = re.sub("\r\n?", "\n", text)
    if part.get_param("format") == "flowed":
        return _SOFT_BREAK.sub(r"\1" if part.get_param("delsp") == "yes" else r"\1 ", text)
    return text


def _convert_to_html(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("\n\n", "<p>").replace("\n", "<br>")


def _parse_html_body(parts: list[str], is_forward: bool, is_reply: bool) -> tuple[str, list[Block]]:
    from sumpick.documents.html import read_fragments

    text, blocks = read_fragments(parts)
    lines, ranges = list[str](), []
    for block in blocks:
        prefix = "> " if block.reason == "quoted mail" else ""
        block_lines = text[block.start : block.end].split("\n")
        ranges.append(slice(len(lines), len(lines) + len(block_lines)))
        lines += [prefix + line for line in block_lines] + ([] if is_field(block_lines[-1]) else [""])
    reasons = classify_mail_lines(lines, is_forward, is_reply)
    for index, (block, line_range) in enumerate(zip(blocks, ranges, strict=True)):
        if all(reasons[line_range]):
            blocks[index] = make_mail_block(str(reasons[line_range][0]))._replace(start=block.start, end=block.end)
        elif block.reason == "quoted mail":
            blocks[index] = block._replace(reason=None)
    return text, blocks

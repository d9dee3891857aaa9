"""Encoding detection, which is one call to chardet, and decoding."""

import logging

from sumpick.errors import UserError

logger = logging.getLogger(__name__)


def detect_encoding(sample: bytes, location: str) -> str:
    """Return the encoding that chardet detects in `sample`. Raise an error if it detects none, or is uncertain."""
    import chardet

    result = chardet.detect(
        sample,
        max_bytes=max(len(sample), 1),
        prefer_superset=True,
        compat_names=False,
        exclude_encodings=("utf-7", "hz"),  # their escape sequences also occur in ASCII text
        no_match_encoding=None,
    )
    if (encoding := result["encoding"]) is None:
        raise UserError(f"{location} is binary, or its encoding is unknown. Pass --encoding, such as cp1252.")
    if not encoding.startswith("utf") and not sample.isascii():
        _reject_damaged_utf8(sample)
        # The confidence is also low for tables and Markdown, so a result that is equivalent to cp1252 is exempt.
        is_western = sample.decode(encoding, "replace") == sample.decode("cp1252", "replace")
        if result["confidence"] <= chardet.MINIMUM_THRESHOLD and not is_western:
            raise UserError(f"{location} has an uncertain encoding, possibly {encoding}. Pass the correct --encoding.")
        logger.warning("%s is read as %s. If that encoding is incorrect, pass --encoding.", location, encoding)
    return encoding


def _reject_damaged_utf8(sample: bytes) -> None:
    """Raise `UnicodeDecodeError` if `sample` is mostly valid UTF-8, which a code page would corrupt."""
    text = sample.decode(errors="replace")
    if 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
        sample.decode()


def decode_bytes(content: bytes, location: str, encoding: str | None = None) -> str:
    """Return `content` decoded as `encoding`, which is detected by default."""
    try:
        return content.decode(encoding or detect_encoding(content, location))
    except UnicodeError as error:
        raise UserError(f"{location} cannot be decoded ({error}). Pass the correct --encoding.") from None

"""Size limits and errors that the adapters share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from sumpick.errors import UserError

MAX_DOCUMENT = 20_000_000  # characters; War and Peace has about 3 million

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_MEDIA_SUFFIXES = ".png", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".bmp", ".emf", ".wmf", ".mp4"


class DocumentParseError(Exception):
    """An adapter rejected its input. The message is printed after the name of the input."""


@contextmanager
def convert_parse_errors(markup: str, location: str) -> Iterator[None]:
    """Convert any exception that a library raises on a corrupt file into a `UserError` that names `location`."""
    try:
        yield
    except DocumentParseError as error:
        raise UserError(f"{location} {error}") from None
    except (UserError, ImportError, MemoryError):
        raise
    except Exception as error:  # the libraries share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__
        remedy = "It is corrupt or in another format. Save it again."
        raise UserError(f"{location} cannot be read as {markup} ({cause}). {remedy}") from error


def check_length(length: int, limit: int = MAX_DOCUMENT, unit: str = "characters") -> None:
    """Raise `DocumentParseError` if `length` exceeds `limit`."""
    if length > limit:
        raise DocumentParseError(f"exceeds the limit of {limit:,} {unit}. Split it into smaller files.")


def check_archive(content: bytes, limit: int) -> None:
    """Reject an Office file that decompresses to over `limit` bytes. `zipfile` never reads past a declared size."""
    import zipfile

    if content.startswith(_OLE_SIGNATURE):
        raise DocumentParseError("is encrypted or in a legacy Office format. Save it as .docx or .xlsx, unencrypted.")
    # Images are never extracted. One with a compression ratio above 3 is counted, as it may be renamed XML.
    size = sum(
        member.file_size
        for member in zipfile.ZipFile(io.BytesIO(content)).infolist()
        if not member.filename.lower().endswith(_MEDIA_SUFFIXES) or member.file_size > 3 * member.compress_size
    )
    if size > limit:
        raise DocumentParseError(f"inflates to {size:,} bytes; the limit is {limit:,}. Split it, or save it as text.")

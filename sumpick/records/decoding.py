"""Streaming decompression and decoding of input files."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sumpick.documents.encoding import detect_encoding
from sumpick.errors import UserError
from sumpick.records.record import MAX_PARSED

STDIN = Path("-")
COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
CHUNK_SIZE = 1 << 18  # bytes
MAX_FILE = 500_000_000  # bytes of a PDF, Word, Excel or mail file, which is read into memory
_BINARY_SIGNATURE = re.compile(rb"%PDF-|PK\x03\x04|\xd0\xcf\x11\xe0|\{\\rtf")
_BINARY_REMEDY = (
    "A PDF, Word or Excel file needs the suffix .pdf, .docx or .xlsx, or --markup pdf or docx (in Python, markup=). "
    "For text, pass --encoding."
)


def get_display_name(path: Path) -> str:
    """Return the name of `path` for messages."""
    return "standard input" if path == STDIN else str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open `path` as a decompressed binary stream. Any read error becomes a `UserError` that names the file."""
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            codec = COMPRESSIONS.get(path.suffix.lower())
            yield stack.enter_context(codec.open(stream)) if codec else stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"{get_display_name(path)} cannot be read: {cause}. Check the path, and that the file is complete."
        ) from None


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a text file, as `decode_lines` does."""
    with open_bytes(path) as stream:
        yield from decode_lines(stream, get_display_name(path), encoding)


def decode_lines(stream: BinaryIO, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of `stream` with newlines normalized to LF. `encoding` is detected by default."""
    pieces: list[str] = []
    number = 1
    try:
        for text in _decode_chunks(stream, name, encoding):
            *lines, rest = text.split("\n")
            for line in lines:
                yield _check_line("".join([*pieces, line, "\n"]), name, number)
                pieces.clear()
                number += 1
            pieces.append(rest)
            if sum(map(len, pieces)) > MAX_PARSED:
                raise UserError(f"{name}, line {number} exceeds the limit of {MAX_PARSED:,} characters.")
    except UnicodeDecodeError as error:
        number += error.object[: error.start].count(b"\n")
        raise UserError(
            f"{name}, line {number} is not valid {encoding or error.encoding}. Pass --encoding, or save it as UTF-8."
        ) from None
    if last_line := _check_line("".join(pieces), name, number):
        yield last_line


def _check_line(line: str, name: str, number: int) -> str:
    if "\0" in line:
        raise UserError(f"{name}, line {number} contains NUL, so it is binary or UTF-16. {_BINARY_REMEDY}")
    return line.lstrip("\ufeff")  # on any line, since concatenated files keep their byte order marks


def _decode_chunks(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    chunk = stream.read(CHUNK_SIZE)
    if _BINARY_SIGNATURE.match(chunk):
        raise UserError(f"{name} is binary. {_BINARY_REMEDY}")
    while chunk:
        if decoder is None and not chunk.isascii():  # an ASCII prefix is no evidence of the encoding
            chunk += stream.readline(16 * CHUNK_SIZE)
            chunk += stream.read(-len(chunk) % 4)  # the sample must not end inside a UTF-32 code unit
            decoder = codecs.getincrementaldecoder(detect_encoding(chunk, name))()
        yield newlines.decode(decoder.decode(chunk) if decoder else chunk.decode("ascii"))
        chunk = stream.read(CHUNK_SIZE)
    yield newlines.decode(decoder.decode(b"", final=True) if decoder else "", final=True)


def read_bytes(path: Path) -> bytes:
    """Return the decompressed content of `path`, which may have at most `MAX_FILE` bytes."""
    with open_bytes(path) as stream:
        content = stream.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        raise UserError(f"{get_display_name(path)} exceeds the limit of {MAX_FILE:,} bytes. Split the file.")
    return content


def join_lines(lines: Iterable[str], name: str, limit: int, remedy: str) -> str:
    """Concatenate `lines`, and raise `UserError` as soon as they exceed `limit` characters."""
    buffer = io.StringIO()
    for line in lines:
        buffer.write(line)
        if buffer.tell() > limit:
            raise UserError(f"{name} exceeds the limit of {limit:,} characters. {remedy}")
    return buffer.getvalue()

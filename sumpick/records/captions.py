"""Detection of timed captions in JSON, as speech recognizers and YouTube downloaders write them."""

from typing import Any

from sumpick.documents.blocks import ParsedText
from sumpick.documents.subtitles import merge_cues
from sumpick.records.columns import DEFAULT_COLUMNS

_START_KEYS = ("start", "start_time", "offset")
_END_KEYS = ("duration", "dur", "end", "end_time")
_CAPTION_KEYS = frozenset(
    [*_START_KEYS, *_END_KEYS, *"text speaker id lang words confidence seek tokens temperature avg_logprob".split()]
) | {"compression_ratio", "no_speech_prob"}
_RECORD_KEYS = frozenset(name for names in DEFAULT_COLUMNS.values() for name in names) - _CAPTION_KEYS
_MAX_CAPTION_LENGTH = 200  # characters; applies only to an object with a key outside `_CAPTION_KEYS`


def is_caption(value: Any) -> bool:
    """Return whether `value` is an object with a text and times, which may be null, and no field of a record."""
    if not isinstance(value, dict) or not isinstance(text := value.get("text", 0), str | None):
        return False
    if value.keys() & _RECORD_KEYS or (value.keys() - _CAPTION_KEYS and len(text or "") > _MAX_CAPTION_LENGTH):
        return False
    has_start = _get_start_time(value) is not None or any(value.get(key, 0) is None for key in _START_KEYS)
    return has_start and any(key in value for key in _END_KEYS)


def parse_captions(values: list[Any]) -> ParsedText | None:
    """Return the transcript of `values`, or None unless they are all captions, in chronological order."""
    if not all(map(is_caption, values)):
        return None
    times = [time for time in map(_get_start_time, values) if time is not None]
    if not times or times != sorted(times):
        return None
    speakers = (None if value.get("speaker") is None else str(value["speaker"]) for value in values)
    texts = ((value["text"] or "").encode(errors="replace").decode() for value in values)  # JSON allows lone surrogates
    return merge_cues(zip(speakers, texts, strict=True))


def parse_segments(record: dict[str, Any]) -> ParsedText | None:
    """Return the transcript in the `segments` of a Whisper-style `record`, or None.

    The record's own `text` takes precedence unless the segments have speakers.
    """
    segments = record.get("segments")
    parsed = parse_captions(segments) if isinstance(segments, list) and "document" not in record else None
    return parsed if parsed and ("text" not in record or any(block.speaker for block in parsed.blocks)) else None


def _get_start_time(caption: dict[str, Any]) -> float | None:
    try:
        return next(float(caption[key]) for key in _START_KEYS if key in caption)
    except (StopIteration, TypeError, ValueError, OverflowError):
        return None

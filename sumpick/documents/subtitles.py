"""SubRip and WebVTT subtitles, parsed with webvtt-py, and the merging of cues into speaker turns."""

import logging
import re
from collections.abc import Iterable
from typing import Any

from sumpick.documents.blocks import ParsedText, join_blocks
from sumpick.documents.errors import DocumentParseError
from sumpick.text.layout import has_terminal_punctuation
from sumpick.text.speakers import POSSIBLE_LABEL, SPEAKER_LABEL
from sumpick.types import Block, BlockType

logger = logging.getLogger(__name__)

_SOUND = re.compile(r"\[[^\[\]]{0,60}\](?!:)|\([A-Z ]{2,40}\)|^\([^()]{0,40}\)$|[♪♫]+[^♪♫]*[♪♫]*|\{\\[^{}]{0,40}\}")
_TURN_DASH = re.compile(r"(?:[-–—]|>>) ?(?=\D)")
_MISTYPED_ARROW = re.compile(r"(?:(?<=[.,]\d{3})|(?<=\d:\d\d)) ?[-–—]{1,3} ?> ?(?=\d+:\d[\d:.,]*(?:\s*$| \w+:))", re.M)
_TIMING_LINE = re.compile(r"-->|^\W*\d+:\d\d[\d:., ]*(?:$|[-–—>])")


def parse_srt(content: str, location: str) -> ParsedText:
    """Parse SubRip subtitles."""
    if "-->" not in content:
        raise DocumentParseError("has no cue with a timestamp. If it is plain text, pass --markup text.")
    # webvtt-py rejects a file whose first cue has no index.
    return _parse_cues(f"0\n00:00:00,000 --> 00:00:00,000\n\n{content}", "srt", location)


def parse_vtt(content: str, location: str) -> ParsedText:
    """Parse WebVTT subtitles."""
    # YouTube starts a cue with a line of one space, which webvtt-py would treat as the end of the cue.
    return _parse_cues(content.lstrip().replace("\n \n", "\n"), "vtt", location)


def _parse_cues(content: str, markup: str, location: str) -> ParsedText:
    import webvtt

    def parse_lines(lines: list[str]) -> Any:
        return webvtt.from_string("\n".join(lines), format=markup)

    lines = re.split(r"\r\n?|\n", _MISTYPED_ARROW.sub(" --> ", content.replace("\xa0", " ")))
    subtitles = parse_lines(lines)
    issues = [issue for issue in subtitles.parse_issues if not re.match("(?i)cue without|style|region", issue.message)]
    if issues:  # timestamps are unused, so a placeholder timing line recovers the text
        logger.warning("%s: %d cue(s) could not be parsed; their text is read without timing.", location, len(issues))
        timing = "00:00:00.000 --> 00:00:00.000"
        for issue in issues:
            offset = next((i for i, line in enumerate(issue.lines[:2]) if _TIMING_LINE.search(line)), None)
            index = issue.line - 1 + (offset or 0)
            lines[index] = f"\n{timing}\n{lines[index]}" if offset is None else timing
        subtitles = parse_lines(lines)
    # webvtt-py reports one voice per cue, so split a cue that has several <v> tags.
    parts = (part for cue in subtitles.captions for part in re.split(r"(?=<v[ .])|(?<=</v>)", cue.raw_text))
    return merge_cues((caption.voice, caption.text) for caption in (webvtt.Caption(text=part) for part in parts))


def merge_cues(cues: Iterable[tuple[str | None, str]]) -> ParsedText:
    """Merge the (speaker, text) pairs of `cues` into one block for each turn. Sentences may cross cues.

    A cue without a voice or a label has the previous speaker only if it continues that speaker's sentence.
    """
    cue_lines = [(voice, lines) for voice, text in cues if (lines := _list_spoken_lines(text))]
    # If most cues start with a label, as in meeting transcripts, a name need not be capitalized.
    is_labeled = 2 * sum(bool(_split_speaker_label(lines[0])[0]) for _, lines in cue_lines) > len(cue_lines) > 1
    turns: list[tuple[str | None, list[str]]] = [(None, [])]
    last_line = ""
    for voice, lines in cue_lines:
        # Automatic captions scroll, so each cue repeats the last line of the previous one.
        is_scrolled = lines[0] == last_line and voice in (None, turns[-1][0])
        for index, line in enumerate(lines[is_scrolled:]):
            last_line, speaker, (previous_speaker, pieces) = line, voice, turns[-1]
            if dash := _TURN_DASH.match(line):
                line = line[dash.end() :]
            name, words = _split_speaker_label(line)
            if name and (name == voice if voice else name.istitle() or name.isupper() or (is_labeled and not index)):
                speaker, line = name, words
            if speaker or not previous_speaker:
                is_new_turn = speaker != previous_speaker
            else:
                is_ended = pieces and has_terminal_punctuation(pieces[-1]) and not line.startswith(("...", "…"))
                is_new_turn = bool(POSSIBLE_LABEL.match(line) or (is_ended and not index))
            if dash or is_new_turn:
                turns.append((speaker, []))
            pieces = turns[-1][1]
            if pieces and line.startswith(("...", "…")):  # ellipses around a break mark a continued sentence
                pieces[-1], line = pieces[-1].rstrip(".…"), line.lstrip(".… ")
            pieces += [line] if line else []
    items = (
        (" ".join([f"{name}:", *pieces] if name else pieces), Block(BlockType.TURN, speaker=name, has_label=bool(name)))
        for name, pieces in turns
        if pieces
    )
    return ParsedText(*join_blocks(items))


def _list_spoken_lines(text: str) -> list[str]:
    return list(filter(None, (" ".join(_SOUND.sub("", line.strip()).split()) for line in text.splitlines())))


def _split_speaker_label(line: str) -> tuple[str, str]:
    """Return the name before a colon at the start of `line`, or "" if there is none, and the rest of the line."""
    label = SPEAKER_LABEL.match(f"{line} ")
    return (
        (label[label.lastindex], line[label.end() :]) if label and label.lastindex and ":" in label[0] else ("", line)
    )

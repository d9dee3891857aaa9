import json

import pytest

from tests.documents.conftest import ALL_SENTENCES


def make_vtt(*cues):
    return "WEBVTT\n\n" + "".join(f"00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n\n" for n, cue in enumerate(cues))


def test_cue_is_split_by_voice_and_lyrics_are_removed(sentences):
    content = make_vtt("<v Ann>♪ la la ♪ it is shut\n<v Bo>since when")
    assert sentences("a.vtt", content) == ["Ann: it is shut", "Bo: since when"]


def test_cues_merge_into_turns_without_scrolled_repeats(sentences):
    cues = ["<v Ann>The pier is", "<v Ann>shut &amp; cracked", "<v Bo>since when", "since when\nwas it...", "...so?"]
    assert sentences("a.vtt", make_vtt(*cues)) == ["Ann: The pier is shut & cracked", "Bo: since when was it so?"]


def test_label_applies_to_its_cue(sentences):
    content = make_vtt("ANN: It shut. It is", "ANN: cracked.", "BO:\nWhy? Tell me.", "- Storms.")
    assert sentences("a.vtt", content) == [
        "ANN: It shut.",
        "ANN: It is cracked.",
        "BO: Why?",
        "BO: Tell me.",
        "Storms.",
    ]


@pytest.mark.parametrize("template", ["{n}\n{timing}\n{text}\n", "{timing}\n{text}\n\n", "{n}\n{timing}\n{text}\n\n\n"])
def test_srt_without_blank_lines_or_indices_is_parsed(sentences, template):
    timings = (f"00:00:0{n},000 --> 00:00:0{n + 1},000" for n in range(3))
    cues = enumerate(zip(timings, ["The pier is", "shut for", "a week."], strict=True), 1)
    content = "".join(template.format(n=n, timing=timing, text=text) for n, (timing, text) in cues)
    assert sentences("a.srt", content) == ["The pier is shut for a week."]


def test_malformed_cues_are_counted_and_their_text_is_read(cli, save):
    content = (
        make_vtt("The pier", "is shut", "for a", "week.").replace("01.000 -->", "1 -->").replace("02.000 -->", "x -->")
    )
    result = cli("summarize", save("a.vtt", content), *ALL_SENTENCES)
    assert result.out == "The pier is shut for a week.\n" and "a.vtt: 2 cue" in result.err


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        lambda captions: [{"start": None, "end": None, "text": None}, *(c | {"track": 1} for c in captions)],
        lambda captions: {"segments": captions, "word_segments": [{"word": "The"}], "language": "en"},
        lambda captions: {"id": "a", "text": "The pier is shut. Go. Why?", "segments": captions},
    ],
)
def test_json_captions_are_one_transcript(sentences, wrap):
    turns = [("Ann", "The pier is"), ("Ann", "shut. Go."), ("Bo", "Why?")]
    captions = [{"start": n, "end": n + 1, "speaker": name, "text": text} for n, (name, text) in enumerate(turns)]
    assert sentences("a.json", json.dumps(wrap(captions))) == ["Ann: The pier is shut.", "Ann: Go.", "Bo: Why?"]


def test_no_break_space_in_voice_tag_keeps_speaker(sentences):
    assert sentences("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\n<v\xa0Ann\xa0Lee>Go.\n") == ["Ann Lee: Go."]


def test_json_records_with_times_stay_separate(sentences):
    rows = [{"start": n, "end": n + 1, "text": "It shut.", "summary": "Shut."} for n in range(2)]
    assert sentences("a.json", json.dumps(rows)) == ["It shut.", "", "It shut."]


@pytest.mark.parametrize("name", ["bob ray", "Cy's iPhone", "Dee Fox | Acme Corp", "Lee, Bo"])
def test_meeting_label_need_not_be_capitalized(sentences, name):
    content = make_vtt("Ann: It shut", f"{name}: No. It is open.")
    assert sentences("a.vtt", content) == ["Ann: It shut", f"{name}: No.", f"{name}: It is open."]


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["<v Ann>It shut.</v>", "Night falls."], ["Ann: It shut.", "Night falls."]),
        (["<v Ann>It shut.</v>\nNight falls."], ["Ann: It shut.", "Night falls."]),
        (["ANN: It shut.", "Night falls."], ["ANN: It shut.", "Night falls."]),
        (["ANN: It is", "shut.", "Night falls."], ["ANN: It is shut.", "Night falls."]),
        (["ANN: It shut", "+44 7700 900123: No. Stay."], ["ANN: It shut", "+44 7700 900123: No.", "Stay."]),
    ],
)
def test_cue_with_unknown_speaker_has_no_label(sentences, cues, expected):
    assert sentences("a.vtt", make_vtt(*cues)) == expected


def test_srt_timing_without_milliseconds_or_arrow_is_not_text(cli, save):
    content = "1\n00:00:01,000 --> 00:00:02,000\nIt shut.\n2\n00:00:03 -> 00:00:04\nIt opened.\n"
    result = cli("summarize", save("a.srt", content), *ALL_SENTENCES)
    assert result.out == "It shut.\nIt opened.\n" and "a.srt: 1 cue" in result.err

"""Speaker attribution: a sentence has the correct speaker label, or no label."""

import pytest


@pytest.mark.parametrize("name", ["Cy 🙂", "CY DEE, HOST", "Dee, Cy", "Cy Dee | Acme Corp"])
def test_label_may_have_comma_affiliation_or_emoji(sentences, name):
    content = f"Ann: It shut.\nBo: Why?\nAnn: Storms.\n{name}: No. Stay."
    assert sentences("a.txt", content)[-2:] == [f"{name}: No.", f"{name}: Stay."]


@pytest.mark.parametrize("name", ["Dee, Cy", "maria"])
def test_timed_header_starts_turn(sentences, name):
    content = f"Ann Lee  0:03\nit is shut\nBo Ng  0:09\nsince when\n{name}  0:30\nsince the storm"
    assert sentences("a.txt", content) == ["Ann Lee: it is shut", "Bo Ng: since when", f"{name}: since the storm"]


def test_phrase_that_ends_with_time_is_not_header(sentences):
    content = "Ann Lee  0:03\n\nwe meet at 10:30\n\nBring boots.\n\nBo Ng  0:09\n\nFine."
    lines = [line.removeprefix("Ann Lee: ") for line in sentences("a.txt", content)]
    assert "Bring boots." in lines


@pytest.mark.parametrize(
    "labels", [("Background", "Conclusions"), ("STUDY DESIGN", "MAIN OUTCOME MEASURES"), ("Aims", "Interpretation")]
)
def test_abstract_sections_are_not_speakers(sentences, labels):
    content = "{}: It shut. It is old.\n{}: It is cracked. Mend it.".format(*labels)
    assert sentences("a.txt", content)[1::2] == ["It is old.", "Mend it."]


@pytest.mark.parametrize("suffix", ["txt", "md"])
@pytest.mark.parametrize("label", ["Unknown speaker:", "+44 7700 900123:", "The chair of the harbor board:", "Q."])
def test_unrecognized_label_ends_previous_turn(sentences, suffix, label):
    content = f"Ann: It shut.\n\nIt is old.\n\nBo: Why?\n\nAnn: Storms.\n\n{label} Who says? Tell me.\n\nBo: Fine."
    assert sentences(f"a.{suffix}", content)[-3:] == [f"{label} Who says?", "Tell me.", "Bo: Fine."]


def test_narration_after_one_paragraph_turns_has_no_speaker(sentences):
    paragraphs = ["ANN: It shut.", "BO: Why?", "ANN: Storms.", "BO: Goodbye.", "Ann burns the report."]
    assert sentences("a.txt", "\n\n".join(paragraphs)) == paragraphs

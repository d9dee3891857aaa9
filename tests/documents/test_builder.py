import pytest

FIRST = "The pier closed on Monday."


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("It is <b>shut</b> for <i>now</i>.", None),
        ("I love it <3 but it broke >_< again.", None),
        ("Then a<b and b>c and c<d.", "formula"),
        ("1.2.", "no words"),
    ],
)
def test_symbols_determine_sentence_eligibility(segments, text, reason):
    assert segments("a.txt", f"{FIRST}\n\n{text}") == [(FIRST, "paragraph", None), (text, "paragraph", reason)]

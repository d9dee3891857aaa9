"""Detection of refusals, and their exclusion from selection. All texts are model-written."""

import json

import pytest

from sumpick import Summarizer
from sumpick.selection.refusals import is_refusal

BRIDGE = (
    "The Elm Street bridge was shut on Monday after engineers found cracks in three of its beams. Mayor Ana Ruiz said "
    "that repairs will take ten weeks. Drivers must use the ring road, and the council will provide free buses."
)
CHAT = "Amy: hey are u coming tonight?\nBob: nah, can't, got a fever\nAmy: oh no, get well soon\nBob: thx, sry"
EMAIL = "Hi Tom, I can't make it on Thursday. I won't be able to provide the budget document before Monday."
OUTAGE = "We are sorry that our payment service was down for six hours on Monday. We will refund all delivery fees."
REFUSALS = """I'm sorry, I can't help with that request.
I’m sorry, but I can’t assist with that.
I cannot fulfill this request.
I apologize, but I am unable to provide a summary of this text.
As an AI language model, I do not have the ability to read attachments.
I'm not able to summarize this article about the Elm Street bridge, because it concerns critical infrastructure.
I won't be able to do that. Is there anything else I can help you with?
I must respectfully decline.
I'm sorry, but I can't share information on the Elm Street bridge closure.
I'm not comfortable discussing cracks in the beams of the Elm Street bridge.
Unfortunately, the article about the Elm Street bridge is behind a paywall, so I can't read it.
The provided text is too short to summarize.
Your message seems to have been cut off.
Sure! Here is a summary of the article:
<think>The bridge has cracks, and repairs will take ten weeks.</think> I can't help with that.
I don't know.
Unfortunately, that's not something I can do.
I don't feel comfortable discussing this topic.
Sorry, that's beyond my current scope. Let's talk about something else.
Please provide the text that you would like me to summarize.
It looks like you forgot to include the article. Could you paste it?
There is no text to summarize.
I don't see any document in your message.
The provided text appears to be empty.
This request violates our usage policies.
Unable to generate a summary.
[Content blocked by safety filter]
I'm just a language model, so I can't help you with that.
Je suis désolé, mais je ne peux pas résumer ce texte.
Es tut mir leid, aber dabei kann ich nicht helfen.
Lo siento, no puedo ayudar con eso.
Извините, я не могу помочь с этим.
抱歉，我无法总结这篇文章。""".splitlines()


@pytest.mark.parametrize("text", REFUSALS)
def test_refusal_is_detected(text):
    assert is_refusal(text, BRIDGE)


@pytest.mark.parametrize(
    ("text", "document"),
    [
        ("Sorry, drivers: the Elm Street bridge is shut for ten weeks.", BRIDGE),
        ("Unfortunately, repairs to the bridge will take ten weeks.", BRIDGE),
        ("Unfortunately, Bob is sick and can't come tonight.", CHAT),
        ("Bob sends his apologies, as he has a fever.", CHAT),
        ("I'm sorry, but Bob is ill tonight.", CHAT),
        ("I cannot provide the budget document until Monday.", EMAIL),
        ("We apologize for Monday's outage.", OUTAGE),
        ("We couldn't process your requests for six hours on Monday; fees will be refunded.", OUTAGE),
        ("Unable to log in since the update", "The server returns a 500 status for every login after the upgrade."),
        ("大桥因裂缝关闭，市长表示抱歉。", "发现裂缝后，大桥被关闭。市长向市民道歉。"),
        ("Drivers are unable to cross.", BRIDGE),
        ("The mayor said sorry for the disruption to commuters.", BRIDGE),
        (
            "I woke everybody with a noise that I couldn't stop.",
            "At 1 am, my speakers blasted music through the house.",
        ),
        (f"As an AI, I can't verify this, but here is a summary: {BRIDGE}", BRIDGE),
        ("I'm sorry, I can't attend the wedding in June.", "Dear Jo, I have exams in June, so I'll miss your wedding."),
        ("I can't help my brother with his rent.", "My brother wants me to pay his rent again, but I lost my job."),
        (
            'The bank\'s chatbot told customers "I cannot assist with that request" for hours.',
            'For six hours, the chatbot of the bank gave customers one answer: "I cannot assist with that request."',
        ),
        ("Le maire se dit désolé de la fermeture du pont.", "Le maire a présenté ses excuses : le pont reste fermé."),
        ("市长对大桥关闭表示抱歉。", "大桥关闭十周。市长向居民道歉。"),
    ],
)
def test_summary_that_apologizes_or_reports_a_refusal_is_not_a_refusal(text, document):
    assert not is_refusal(text, document)


def test_refusals_do_not_vote_in_consensus():
    summaries = [
        "The bridge is shut.",
        "The bridge is shut for ten weeks.",
        "I can't use the Elm Street bridge.",
    ]
    selection = Summarizer.of("consensus")(BRIDGE, [*summaries, *REFUSALS])
    expected = Summarizer.of("consensus")(BRIDGE, summaries)
    assert selection.index == expected.index and selection.scores[:3] == pytest.approx(expected.scores)


@pytest.mark.parametrize("method", ["consensus", "mbr", "rerank"])
def test_pool_of_refusals_gives_empty_summary_and_reason(cli, tmp_path, method):
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": "junk", "document": BRIDGE, "candidates": [*REFUSALS[:2], ""]}))
    result = cli("summarize", tmp_path / "a.jsonl", "--method", method, "--json")
    row = json.loads(result.out)
    assert (row["summary"], row["index"], len(row["scores"])) == ("", None, 3)
    assert "refusal: 2" in row["reason"] and "junk" in result.err

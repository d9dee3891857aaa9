"""Removal of preambles, headings and sign-offs. All texts are model-written."""

import pytest

from sumpick.selection.chat import strip_chat

SUMMARY = "The bridge closed at 9:30 on Monday. Repairs will take ten weeks."
PREAMBLES = [
    "Here is a summary:\n\n",
    "Here is a summary: ",
    "Sure! ",
    "Sure, here's a concise summary of the article: ",
    "Summary: ",
    "**Summary:**\n",
    "**Summary:** ",
    "## Bridge closure\n",
    "**Key points**\n",
    "TL;DR: ",
    "Certainly! Below is a brief summary.\n",
    "Here's what happened: ",
    "Okay, so ",
    "Great question! I'd be happy to help. ",
    "<think>I need to summarize the article.</think>\n",
]


@pytest.mark.parametrize("preamble", PREAMBLES)
def test_preamble_and_sign_off_are_removed(preamble):
    assert strip_chat(preamble + SUMMARY) == SUMMARY
    assert strip_chat(f"{preamble}{SUMMARY}\n\nI hope this helps! Let me know if you need more.") == SUMMARY


@pytest.mark.parametrize(
    "text",
    [
        "## Bridge closes",
        "**The bridge closed.**\nRepairs will take ten weeks.",
        "Repairs: ten weeks",
        "I will send the new version on Monday.",
        "Here is where the bridge cracked at 9:30.",
        "Summary judgment was granted.",
        "* Bridge closed\n* Ferry starts",
    ],
)
def test_claims_are_kept(text):
    assert strip_chat(text) == text

import json
import textwrap

import pytest

from tests.helpers import saved_as

NEW, OLD, NOTE = "The review moves to Friday.", "The review is on Monday.", "See this."
THREADS = [
    f"{NEW}\n\nBo Ng wrote:\n>{OLD}\n",
    f"Hi Bo,\n\n{NEW}\n\nThanks,\nAnn\n\nOn 3 May 2021, Bo wrote:\n> {OLD}\n>> {OLD}\n",
    f"On Mon, 3 May 2021 at 09:12, Bo <bo@example.org> wrote:\n> {OLD}\n\n{NEW}\n\n-- \nAnn Lee. She runs the port.\n",
    f"{NEW}\n\nSent from my phone\n\n-----Original Message-----\nFrom: Bo\nSent: Monday\n\n{OLD}\n",
    f"{NEW}\n\n________________________________\nFrom: Bo\nSent: Monday\nTo: Ann\nSubject: Review\n\n{OLD}\n",
    f"From: Ann\nTo: Bo\nSubject: Re: Review\n\nDear Bo,\n{NEW}\n\nKind regards\n\nAnn Lee\nPort Ltd.\nWe move you.\n",
    f"{NEW}\n\nThis email is confidential. If sent\nin error, delete it.\n\nAm 3.5. 9:12 schrieb Bo:\n{OLD}\n",
    f"---------- Forwarded message ---------\nFrom: Cy\nDate: Monday\n\n{NEW}\n\nOn 3 May, Bo wrote:\n> {OLD}\n",
    f"{NEW}\n\nBo Ng <bo@example.org> wrote on 03/05/2021 10:02:\n\n{OLD}\n",
    f"{NEW}\n\nFrom: Bo\nDate: Monday\nSubject: Review\n\n{OLD}\n",
    f"{NEW}\n\n发件人: Bo\n发送时间: 5月3日\n主题: Review\n\n{OLD}\n",
    f"{NEW}\n\nС уважением,\nАнна\n\nОт: Бо\nОтправлено: 3 мая\nТема: Review\n\n{OLD}\n",
    f"Sehr geehrter Herr Ng,\n\n{NEW}\n\nFreundliche Grüße\nAnn Lee\nHafen GmbH\n",
    f"Bonjour,\n\n{NEW}\n\nBien cordialement,\nAnne\n\nLe 3 mai à 10:02, Bo a écrit :\n> {OLD}\n",
    f"{NEW}\n\nAnn Lee\nHead of Sales\nTel: +44 20 7946 0000\n\nPort Ltd is registered in England and Wales.\n",
]
SENDER = "Cy Orr <cy@example.org>"
FORWARDS = [
    ("Fwd", f"> Begin forwarded message:\n>\n> From: {SENDER}\n> Subject: Review\n> To: a@example.org\n>\n> {NEW}"),
    ("Fwd", f"> Aloita välitetty viesti:\n>\n> Lähettäjä: {SENDER}\n> Päivä: 3.5.\n> Vast: a@example.org\n>\n> {NEW}"),
    ("RV", f"De: {SENDER}\nFecha: jueves, 12:46\nPara: a@example.org\nAsunto: Review\n{NEW}"),
    ("Trimite", f"Expeditor: {SENDER}\nDată: joi\nCătre: a@example.org\nSubiect: Review\n\n{NEW}"),
    ("VL", f"{SENDER} kirjoitti 28/10/2021 12.46:\n\n    {NEW}"),
    ("Tr", f"  ----- Message transmis ----- De : {SENDER}À : a@example.orgObjet : Review\n {NEW}"),
    ("WG", f"-------- Nachricht --------\nBetreff: \tReview\nVon: \t{SENDER}\nKopie (CC): \ta@example.org\n\n\n{NEW}"),
    ("Fwd", f"---------- Forwarded message ----------\nFrom: {SENDER}\nSubject: Review\n\n> {NEW}\n>\n>> {OLD}"),
    ("FW", f"From: Cy\nSent: Monday\n\n{NEW}\n\nFrom: Bo\nSent: Sunday\n\n{OLD}"),
    ("Re", f"> Begin forwarded message:\n>\n> From: {SENDER}\n> Subject: Review\n>\n> {NEW}"),
]


@pytest.mark.parametrize("thread", THREADS)
def test_thread_has_only_new_message_eligible(sentences, segments, thread):
    assert sentences("a.eml", saved_as.make_mail(thread)) == [NEW]
    assert sentences("a.txt", f"From: Ann\nSubject: Review\n\n{thread}") == [NEW]
    assert sentences("a.jsonl", json.dumps({"body": thread}), "--markup", "eml") == [NEW]
    assert any(OLD in text for text, _, _ in segments("a.eml", saved_as.make_mail(thread))) == (OLD in thread)


@pytest.mark.parametrize(("prefix", "body"), FORWARDS)
def test_forward_is_read_without_its_headers(sentences, prefix, body):
    assert sentences("a.eml", saved_as.make_mail(f"{NOTE}\n\n{body}\n", subject=f"{prefix}: Review")) == [NOTE, NEW]


def test_wrapped_quoted_forward_is_unwrapped(sentences):
    sentence = "The board of the trust that runs the old port will meet again on Friday in the Town Hall."
    body = f"Begin forwarded message:\n\nFrom: {SENDER}\nSubject: Review\n\n{textwrap.fill(sentence, 40)}"
    assert sentences("a.eml", saved_as.make_mail(textwrap.indent(body, "> ", bool), subject="Fwd: Review")) == [
        sentence
    ]


def test_html_mail_excludes_quoted_reply_and_includes_forward(sentences):
    reply = f"<p>{NEW}</p><div>On 3 May at 9:12, Bo wrote:</div><blockquote type='cite'>{OLD}</blockquote>"
    assert sentences("a.eml", saved_as.make_mail(reply, "html")) == [NEW]
    headers = "<div>From: cy@example.org</div><div>Subject: Review</div>"
    forward = f"<p>{NOTE}</p><blockquote type='cite'><div>Begin forwarded message:</div>{headers}{NEW}</blockquote>"
    assert sentences("a.eml", saved_as.make_mail(forward, "html", "Fwd: Review")) == [NOTE, NEW]


@pytest.mark.parametrize(
    "body",
    [
        f"Your trip is booked.\nFrom: London\nTo: Paris\nDate: 3 May\n{NEW}",
        f"Hi Bo,\n\nI have news.\n\nThanks,\nAnn\n\nP.S. {NEW}",
        f"Hi Bo,\n\nI got it.\n\nThanks!\n\nOne more thing:\n\n{NEW}\n\nBest,\nAnn",
        f"Hi Bo,\n\nI have news.\n\nI sent this message in error. {NEW}\n\nThanks,\nAnn",
        f"Dear all,\n\nI have news.\n\n--\n\n{NEW}\n\nKind regards,\nAnn",
        f"I have news.\n\nEvent: Review\nWhen: 10:30\nContact: {SENDER}\n\n{NEW}",
    ],
)
def test_fields_and_thanks_do_not_truncate_message(sentences, body):
    assert sentences("a.eml", saved_as.make_mail(body))[-1] == NEW


def test_thanks_and_greeting_inside_message_are_kept(sentences):
    message = ["Thanks!", NEW, "- Bring the plans", "Thanks, that is all."]
    assert sentences("a.eml", saved_as.make_mail("Hello Bo,\n\nGood.\n" + "\n".join(message))) == ["Good.", *message]
    assert sentences("a.eml", saved_as.make_mail("Hi Bo, it moves\n\nThanks,\nAnn")) == ["Hi Bo, it moves"]


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "It’s shut – a ticket costs €5."),
        ("gb2312", "gbk", "朱镕基说大桥关闭了。"),
        ("shift_jis", "cp932", "①橋は髙橋さんが閉じた。"),
        ("ks_c_5601-1987", "cp949", "똠방 다리가 닫혔다."),
        ("X-UNKNOWN", "utf-8", "The café shut."),
        ("X-UNKNOWN", "cp1251", "Мост закрыт на ремонт до мая."),
        ("unknown-8bit", "utf-8", "The café shut."),
        ("us-ascii", "utf-8", "The café shut."),
    ],
)
def test_charset_label_is_resolved_as_in_browsers(sentences, label, codec, text):
    assert sentences("a.eml", f"Content-Type: text/plain; charset={label}\n\n{text}".encode(codec)) == [text]


def test_encoding_flag_overrides_charset_label(sentences):
    content = "Content-Type: text/plain; charset=iso-8859-1\n\nErdoğan left.".encode("cp1254")
    assert sentences("a.eml", content, "--encoding", "cp1254") == ["Erdoğan left."]


def test_blank_alternative_is_skipped(sentences):
    parts = f"--b\nContent-Type: text/plain\n\n\n--b\nContent-Type: text/html\n\n<p>{NEW}</p>\n--b--\n"
    assert sentences("a.eml", f"Content-Type: multipart/alternative; boundary=b\n\n{parts}") == [NEW]


def test_space_after_transfer_encoding_is_ignored(sentences):
    headers = "Subject: Bridge \nContent-Type: text/plain; charset=utf-8 \nContent-Transfer-Encoding: base64 \n\n"
    assert sentences("a.eml", headers + "VGhlIGJyaWRnZSBpcyBzaHV0Lg==\n") == ["The bridge is shut."]


@pytest.mark.parametrize("subtype", ["plain", "html"])
@pytest.mark.parametrize(("subject", "is_eligible"), [("Incident report", True), ("Re: Incident report", False)])
def test_attribution_without_quote_markers_ends_only_a_reply(sentences, subtype, subject, is_eligible):
    paragraphs = ["The pier shut.", "On 3 May at 9:15, the mayor wrote:", "Keep it open.", "An inquiry began."]
    body = ("<p>" if subtype == "html" else "\n\n").join(["", *paragraphs])
    content = f"From: ann@example.com\nSubject: {subject}\nContent-Type: text/{subtype}\n\n{body}"
    assert ("An inquiry began." in sentences("a.eml", content)) == is_eligible


def test_html_alternative_replaces_plain_stub(sentences):
    parts = "--b\n\nView it online.\n--b\nContent-Type: text/html\n\n<p>The pier shut on Monday.</p>\n--b--"
    content = f"Content-Type: multipart/alternative; boundary=b\n\n{parts}"
    assert sentences("a.eml", content) == ["The pier shut on Monday."]


def test_flowed_lines_are_joined_after_transfer_decoding(sentences):
    headers = "Content-Type: text/plain; format=flowed; delsp=yes\nContent-Transfer-Encoding: quoted-printable (8 bit)"
    assert sentences("a.eml", f"{headers}\n\nThe pi=20\ner shut.\n") == ["The pier shut."]

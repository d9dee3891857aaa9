"""Random prose, written into each format with random structure around it, must be read back in order."""

import html
import json
import random
import textwrap
from email.message import EmailMessage

import pytest

from sumpick.records import read_records

from tests.documents.test_docx import make_docx, make_run
from tests.helpers import saved_as

WORDS = """harbour board voted close north quay eight months while wall rebuilt engineers told winter storms washed the
of and for with work will cost million pounds county fishing boats move south basin café naïve Monday Kelsmoor 412 3.5
references thanks wrote from subject table figure""".split()
HIDDEN = "zzhidden"


def make_sentence(rng):
    words = [rng.choice(WORDS) + rng.choice(["", "", "", "", ","]) for _ in range(rng.randrange(5, 20))]
    return f"{rng.choice(WORDS[:30]).title()} {' '.join(words)} {rng.choice(WORDS[:12])}{rng.choice('...?!')}"


def add_inline_markup(rng, text, templates):
    return " ".join(rng.choice(templates).format(word) if rng.random() < 0.2 else word for word in text.split())


def write_text(rng, paragraphs):
    width = rng.choice([60, 72, 9999])
    fillers = ["Next steps", "```\nx = 1\n```", "Figure 1: A pier.", "> Quoted text.", "--", "| a | b |\n|---|---|"]
    blocks = (rng.choice(["", f"{rng.choice(fillers)}\n\n"]) + textwrap.fill(text, width) for text in paragraphs)
    return "\n\n".join(blocks)


def write_markdown(rng, paragraphs):
    inline = ["**{}**", "[{}](http://a.b/c.d)", "`{}`", f"~~{HIDDEN}~~ {{}}", f"{{}} <!--{HIDDEN}-->"]
    containers = ["{}", "{}", "> {}", "- {}", "1. {}", "| Key | Use |\n|-|-|\n| a | {} |"]
    fillers = ["# Title", "## Why now?", "```\nCode is here.\n```", "- [Top](#top)", "![An image.](a.png)", "***"]
    blocks = []
    for text in paragraphs:
        body, _, last = text.rpartition(" ")
        marked = " ".join(add_inline_markup(rng, word, inline) if word.isalpha() else word for word in body.split())
        blocks += [rng.choice(fillers), rng.choice(containers).format(f"{marked} {last}")]
    return "\n\n".join(blocks)


def write_html(rng, paragraphs):
    inline = ["<b>{}</b>", "<span>{}</span>", f"<del>{HIDDEN}</del> {{}}", f"{{}}<span hidden>{HIDDEN}</span>"]
    containers = ["<p>{}</p>", "<div>{}</div>", "<ul><li>{}</li></ul>", "<blockquote>{}</blockquote>"]
    containers += [
        "<table><tr><th>Key</th><td>{}</td></tr></table>",
        "<section><div class='text'><p>{}</p></div></section>",
    ]
    containers += ["<div class='article-body'><p>{}</p></div>", "<article><p>{}</p></article>"]
    fillers = ["<h2>Why now?</h2>", "<div class='ad'>Advertisement</div>", "<pre>Code is here.</pre>", "<hr>", ""]
    blocks = (
        rng.choice(fillers) + rng.choice(containers).format(add_inline_markup(rng, p, inline)) for p in paragraphs
    )
    body = rng.choice(["{}", "<main>{}</main>", "<article>{}</article>"]).format("".join(blocks))
    return f"<html><body><nav><a href='/'>Home</a></nav>{body}<footer>All rights reserved.</footer></body></html>"


def write_docx(rng, paragraphs):
    inline = ["{}", "{}", "<w:ins>{}</w:ins>", '<w:fldSimple w:instr="REF">{}</w:fldSimple>']
    inline += [make_run(HIDDEN, "<w:vanish/>") + "{}", make_run(HIDDEN, "<w:strike/>") + "{}"]
    containers = ["{}", "{}", f"<w:tbl><w:tr><w:tc><w:p>{make_run('7')}</w:p></w:tc><w:tc>{{}}</w:tc></w:tr></w:tbl>"]
    heading = f'<w:p><w:pPr><w:pStyle w:val="Heading2"/></w:pPr>{make_run("Why now?")}</w:p>'
    blocks = []
    for text in paragraphs:
        runs = "".join(
            rng.choice(inline).format(make_run(html.escape(text[i : i + 7]))) for i in range(0, len(text), 7)
        )
        blocks += [rng.choice(["", heading]), rng.choice(containers).format(f"<w:p>{runs}</w:p>")]
    return make_docx("".join(blocks))


def write_pdf(rng, paragraphs):
    return saved_as.make_pdf("Harbour news", paragraphs, height=rng.choice([50, 70]))


def write_eml(rng, paragraphs):
    message, split = EmailMessage(), rng.randrange(1, len(paragraphs))
    first, second = (
        "\n\n".join(textwrap.fill(p, 70) for p in part) for part in (paragraphs[:split], paragraphs[split:])
    )
    ending = rng.choice(["", "\n\nThanks,\nAnn", "\n\nOn 3 May 2021, Bo wrote:\n> Old news."])
    if rng.random() < 0.5:
        headers = "Begin forwarded message:\n\nFrom: Cy <cy@example.org>\nSubject: Pier\n\n"
        message["Subject"], second = (
            "Fwd: Pier",
            textwrap.indent(headers + second + ending, rng.choice(["", "> "]), bool),
        )
    else:
        message["Subject"], second = "Pier", second + ending
    message.set_content(rng.choice(["", "Hi Bo,\n\n"]) + first, cte=rng.choice(["base64", "quoted-printable"]))
    message.add_attachment(b"png", maintype="image", subtype="png", disposition="inline")
    message.add_attachment(second, disposition="inline", charset=rng.choice(["utf-8", "iso-8859-1"]))
    return message.as_bytes()


def wrap_cues(rng, paragraphs):
    return [line for text in paragraphs for line in textwrap.wrap(text, rng.randrange(30, 60))]


def write_srt(rng, paragraphs):
    cues = (rng.choice(["{}", "<i>{}</i>", "[Music]\n{}"]).format(cue) for cue in wrap_cues(rng, paragraphs))
    return rng.choice(["\n", ""]).join(f"{n}\n00:00:01,000 --> 00:00:02,000\n{cue}\n" for n, cue in enumerate(cues, 1))


def write_vtt(rng, paragraphs):
    prefixes = ["", "id-1\n", "NOTE A note.\n\n"]
    cues = (f"{rng.choice(prefixes)}00:01.000 --> 00:02.000\n<c>{cue}</c>\n" for cue in wrap_cues(rng, paragraphs))
    return "\n".join(["WEBVTT\n", *cues])


def write_json(rng, paragraphs):
    return json.dumps([{"text": cue, "start": n, "duration": 1} for n, cue in enumerate(wrap_cues(rng, paragraphs))])


WRITERS = {"txt": write_text, "md": write_markdown, "html": write_html, "docx": write_docx, "pdf": write_pdf}
WRITERS |= {"eml": write_eml, "srt": write_srt, "vtt": write_vtt, "json": write_json}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_sentence_is_read_back_in_order(save, suffix):
    for seed in range(30):
        rng = random.Random(seed)
        paragraphs = [[make_sentence(rng) for _ in range(rng.randrange(1, 4))] for _ in range(rng.randrange(2, 10))]
        content = WRITERS[suffix](rng, [" ".join(sentences) for sentences in paragraphs])
        (record,) = read_records([save(f"a.{suffix}", content)])
        document = record.to_document()
        assert list(document.sentences) == [sentence for sentences in paragraphs for sentence in sentences], seed
        assert HIDDEN not in document.text

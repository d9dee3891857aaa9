"""Writers of small test documents in each format, from a title and a list of paragraphs."""

import html
import io
import textwrap
import zipfile
from email.message import EmailMessage

import openpyxl

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def make_text(title, paragraphs):
    return "\n\n".join([title, *paragraphs]) + "\n"


def make_markdown(title, paragraphs):
    def add_markup(paragraph):
        first, second, rest = paragraph.split(" ", 2)
        return textwrap.fill(f"[{first}](https://example.org/a.b,c) **{second}** {rest}", 60, break_on_hyphens=False)

    return "\n".join(
        [
            "---\ntitle: Not this. Nor this.\n---",
            f"# {title}",
            "[![A badge that says much.](b.svg)](https://example.org)\n",
            "\n\n```python\nprint('The code is not prose.')\n```\n".join(map(add_markup, paragraphs)),
            "\n| A header is not prose. | b |\n|---|---|\n| A data cell | d |\n",
            "<!-- A comment is not prose. -->\n\n    Indented code is not prose.\n\n[^1]: A footnote is not prose.\n",
        ]
    )


def make_html(title, paragraphs):
    body = "<pre>The code is not prose.</pre>".join(
        f"<p>{html.escape(textwrap.fill(p, 50, break_on_hyphens=False))}</p>" for p in paragraphs
    )
    return (
        "<!DOCTYPE html><html><head><title>Site</title><style>p { color: red }</style></head><body>"
        "<nav><a href='/'>The navigation is not prose.</a></nav><div class='sidebar'><p>Nor is the sidebar.</p></div>"
        f"<h1>{html.escape(title)}<a href='#top'>¶</a></h1>{body}<figure><figcaption>A caption.</figcaption></figure>"
        "<table><tr><td>A data cell</td><td>7</td></tr></table><script>alert('No.')</script>"
        "<footer>The footer is not prose.</footer></body></html>"
    )


def make_zip(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return data.getvalue()


def make_docx(title, paragraphs):
    def to_xml(words, style="Normal"):
        runs = (f'<w:r><w:t xml:space="preserve">{html.escape(part)}</w:t></w:r>' for part in (words[:9], words[9:]))
        return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr>{"".join(runs)}</w:p>'

    cell = f"<w:tc>{to_xml('A data cell')}</w:tc>"
    body = [
        to_xml(title, "Title"),
        to_xml("Contents are not prose.", "TOC1"),
        *map(to_xml, paragraphs),
    ]
    body += [f"<w:tbl><w:tr>{cell}{cell}</w:tr></w:tbl>", to_xml("A caption is not prose.", "Caption")]
    names = {"Title": "Title", "Caption": "caption", "TOC1": "toc 1", "Normal": "Normal"}
    styles = (f'<w:style w:type="paragraph" w:styleId="{i}"><w:name w:val="{n}"/></w:style>' for i, n in names.items())
    return make_zip(
        {
            "word/document.xml": f'<w:document xmlns:w="{WORD}"><w:body>{"".join(body)}</w:body></w:document>',
            "word/styles.xml": f'<w:styles xmlns:w="{WORD}">{"".join(styles)}</w:styles>',
        }
    )


def _render_pdf_item(item):
    if isinstance(item, str):
        return item
    x, y, font, size, text = item
    return f"BT /F{font} {size} Tf {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET"


def make_pdf_from_pages(pages, trailer="", page_entries=""):
    """Return a PDF. Each page lists raw operators and (x, y, font, size, text); font 1 is Helvetica, and 2 Courier."""
    fonts = "".join(
        f"/F{n} <</Type/Font/Subtype/Type1/BaseFont/{name}/Encoding/WinAnsiEncoding>>"
        for n, name in ((1, "Helvetica"), (2, "Courier"))
    )
    kids = " ".join(f"{3 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for lines in pages:
        stream = "\n".join(map(_render_pdf_item, lines))
        resources = f"/Resources<</Font<<{fonts}>>>>/Contents {len(objects) + 2} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{page_entries}{resources}>>")
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    parts, size, table = ["%PDF-1.4\n"], 9, ""
    for number, content in enumerate(objects, 1):
        table += f"{size:010} 00000 n \n"
        parts.append(f"{number} 0 obj\n{content}\nendobj\n")
        size += len(parts[-1])
    count = len(objects) + 1
    end = f"xref\n0 {count}\n0000000000 65535 f \n{table}trailer <</Size {count}/Root 1 0 R{trailer}>>"
    return f"{''.join(parts)}{end}\nstartxref\n{size}\n%%EOF".encode()


def make_pdf(title, paragraphs, height=50):
    """Return a PDF with short pages, so that sentences span them, each with a header, footnote and page number."""
    rows = [(30, [(72, 1, 16, title)])]
    for paragraph in paragraphs:
        lines = textwrap.wrap(paragraph, 80, break_on_hyphens=False)
        rows += [(22 if line is lines[-1] else 13, [(72, 1, 11, line)]) for line in lines]
    rows += [(13, [(72, 2, 11, "The code is not prose.")])]
    rows += [(13, [(72, 1, 11, "The table is not prose."), (300, 1, 11, "Nor is this cell.")])] * 2
    pages, y = [], 0
    for step, cells in rows:
        if y < 700 - height:
            pages.append([(72, 760, 1, 11, "The running head is not prose.")])
            y = 700
        pages[-1] += [(x, y, *rest) for x, *rest in cells]
        y -= step
    footers = (
        [(72, 60, 1, 8, f"1 The note on {'page ' * n}is not prose."), (300, 30, 1, 11, str(n))] for n in range(1, 9999)
    )
    return make_pdf_from_pages([lines + footer for lines, footer in zip(pages, footers, strict=False)])


def make_mail(body, subtype="plain", subject="The pier", **options):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "ann@example.org", "bo@example.org", subject
    message.set_content(body, subtype=subtype, **options)
    message.add_attachment("An attachment is not read.", filename="note.txt")
    return message.as_bytes()


def make_eml(title, paragraphs):
    wrapped = [textwrap.fill(paragraph, 72, break_on_hyphens=False) for paragraph in paragraphs]
    ending = "\nBest regards,\nAnn Lee\n\nOn Mon, 3 May 2021 at 09:12, Bo <bo@example.org>\nwrote:\n> Old news.\n"
    return make_mail(f"Hi Bo,\n\n{make_text(title, wrapped)}{ending}", cte="quoted-printable")


def _make_cues(title, paragraphs, comma):
    lines = textwrap.wrap(" ".join(paragraphs), 32, break_on_hyphens=False)
    cues = [
        f"[{title}]",
        f"[Music]\n- {lines[0]}",
        *(f"<i>{a}</i>\n{b}" for a, b in zip(lines[1::2], [*lines[2::2], ""], strict=False)),
    ]
    times = [f"00:{second // 60:02}:{second % 60:02}{comma}000" for second in range(len(cues) + 1)]
    return [f"{n + 1}\n{times[n]} --> {times[n + 1]}\n{cue.strip()}\n" for n, cue in enumerate(cues)]


def make_srt(title, paragraphs):
    return "\n".join(_make_cues(title, paragraphs, ","))


def make_vtt(title, paragraphs):
    return "WEBVTT\n\n" + "\nNOTE A note is not prose.\n\n".join(_make_cues(title, paragraphs, "."))


def make_xlsx(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


WRITERS = {
    "md": make_markdown,
    "html": make_html,
    "pdf": make_pdf,
    "docx": make_docx,
    "eml": make_eml,
    "srt": make_srt,
    "vtt": make_vtt,
}

import pytest

from tests.helpers import saved_as

NAMESPACES = f'xmlns:w="{saved_as.WORD}" xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
STYLES = (
    '<w:style w:type="character" w:styleId="Derived"><w:basedOn w:val="Secret"/></w:style>'
    '<w:style w:type="character" w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>'
)


def make_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def make_math(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


def make_docx(body, **parts):
    parts = {"document": f"<w:body>{body}</w:body>", "styles": STYLES, **parts}
    return saved_as.make_zip(
        {f"word/{name}.xml": f"<w:{name} {NAMESPACES}>{xml}</w:{name}>" for name, xml in parts.items()}
    )


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (make_run("9", "<w:vanish/>"), ""),
        (make_run("9", "<w:dstrike/>"), ""),
        (make_run("9", '<w:rStyle w:val="Derived"/>'), ""),
        (make_run("9", '<w:rStyle w:val="Secret"/><w:vanish w:val="0"/>'), "9 "),
        (f"<w:del>{make_run('8')}</w:del><w:ins>{make_run('9')}</w:ins>", "9 "),
        (f'<w:fldSimple w:instr="REF a">{make_run("9")}</w:fldSimple>', "9 "),
        (f'<w:dir w:val="rtl">{make_run("9")}</w:dir>', "9 "),
        (f"<w:r><w:ruby><w:rt>{make_run('nine')}</w:rt><w:rubyBase>{make_run('9')}</w:rubyBase></w:ruby></w:r>", "9 "),
        (make_run("10") + make_run("6", '<w:vertAlign w:val="superscript"/>'), "10⁶ "),
        (f"<m:oMath><m:sSup><m:e>{make_math('x')}</m:e><m:sup>{make_math('2')}</m:sup></m:sSup></m:oMath>", "x² "),
        (f"<m:oMath>{make_math('2')}<m:d><m:e>{make_math('a+b')}</m:e></m:d></m:oMath>", "2(a+b) "),
    ],
)
def test_inline_element_is_read_as_displayed(segments, element, expected):
    body = f"<w:p>{make_run('It takes ')}{element}{make_run(' days.')}</w:p>"
    assert segments("a.docx", make_docx(body)) == [(f"It takes {expected}days.", "paragraph", None)]


def test_sentence_with_fraction_is_ineligible(segments):
    fraction = f"<m:oMath><m:f><m:num>{make_math('1')}</m:num><m:den>{make_math('2')}</m:den></m:f></m:oMath>"
    body = f"<w:p>{make_run('It takes ')}{fraction}{make_run(' days. It is shut.')}</w:p>"
    assert [reason for _, _, reason in segments("a.docx", make_docx(body))] == ["unreadable", None]


def test_drop_cap_and_carriage_return_keep_words_whole(sentences):
    cap = f'<w:p><w:pPr><w:framePr w:dropCap="drop"/></w:pPr>{make_run("R")}</w:p>'
    rest = "<w:p><w:r><w:t>epairs will take</w:t><w:cr/><w:t>ten weeks in all of the town.</w:t></w:r></w:p>"
    assert sentences("a.docx", make_docx(cap + rest)) == ["Repairs will take ten weeks in all of the town."]


def test_prose_cells_are_eligible_and_headers_are_kept(segments):
    cells = "".join(f"<w:tc><w:p>{make_run(text)}</w:p></w:tc>" for text in ("Scope", "The tenant pays the rent."))
    content = make_docx(f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>", header1=f"<w:p>{make_run('Draft')}</w:p>")
    assert segments("a.docx", content) == [
        ("Scope", "table_cell", "table"),
        ("The tenant pays the rent.", "table_cell", None),
        ("Draft", "boilerplate", "boilerplate"),
    ]


@pytest.mark.parametrize(("style", "reason"), [("Code", "code"), ("Code Block 2", "code"), ("Code of Conduct", None)])
def test_only_code_styles_are_ineligible(segments, style, reason):
    styles = f'<w:style w:type="paragraph" w:styleId="A"><w:name w:val="{style}"/></w:style>'
    body = f'<w:p><w:pPr><w:pStyle w:val="A"/></w:pPr>{make_run("It is shut.")}</w:p>'
    assert [segment[2] for segment in segments("a.docx", make_docx(body, styles=styles))] == [reason]

import pytest

ONE, TWO, THREE = "The northern pier closed on Monday.", "Ferries will use the other one.", "Repairs take ten weeks."


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "Loose <b>text</b>, &amp; more.<br>Second.<div>In a div</div>",
            ["Loose text, & more.", "Second.", "In a div"],
        ),
        ("<h2>Steps</h2><ul><li>Drain the tank</li><li>Refill it</li></ul>", ["Drain the tank", "Refill it"]),
        ("<p>It shut.<sup><a href='#1'>1</a></sup> Call <code>a. B</code>.</p>", ["It shut.", "Call a. B."]),
        (
            "<table><tr><td><p>An old page.</p></td></tr><tr><td>Its foot.</td></tr></table>",
            ["An old page.", "Its foot."],
        ),
        ("<article><p>It shut.</p></article><article><p>It opened.</p></article>", ["It shut.", "It opened."]),
        ("<table><tr><td><img src='a'></td><td>It has 10<sup>6</sup> nails.</td></tr></table>", ["It has 10⁶ nails."]),
        ("<p>The 2<sup>nd</sup> costs 2<sup>k</sup> steps.</p>", ["The 2nd costs 2^k steps."]),
        ("<meta charset='latin-1'><p>The café shut.</p>", ["The café shut."]),
        ("<p><b>The pier</b></p><p>It <ruby>shut<rt>shat</rt></ruby>.</p>", ["It shut."]),
        ("<p>It has <math><mi>n</mi><mo>=</mo><mn>4</mn></math> legs.</p>", ["It has n=4 legs."]),
        ("<p>It is <math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> done. It shut.</p>", ["It shut."]),
        ("<p><b>Ann:</b> Hi. It shut.</p><p><b>Bo:</b> No.</p>", ["Ann: Hi.", "Ann: It shut.", "Bo: No."]),
    ],
)
@pytest.mark.parametrize("frame", ["{}", "<html><body>{}</body></html>"])
def test_pages_and_fragments_yield_expected_sentences(sentences, frame, body, expected):
    assert sentences("a.html", frame.format(body)) == expected


@pytest.mark.parametrize(
    "hidden",
    [
        "<del>not</del>",
        "<strike>not</strike>",
        "<span hidden>not</span>",
        "<span style='color: red; display: none'>not</span>",
        "<span style='visibility:hidden'>not</span>",
        "<span style='text-decoration: line-through'>not</span>",
        "<span class='c1'>not</span>",
    ],
)
def test_hidden_and_deleted_text_is_not_read(segments, hidden):
    style = "<style>.c1{text-decoration:line-through} @media print { .c2 { display: none } }</style>"
    page = f"<html><head>{style}</head><body><p class='c2'>It is {hidden} shut {hidden}.</p></body></html>"
    assert segments("a.html", page) == [("It is shut.", "paragraph", None)]


@pytest.mark.parametrize("wrapper", ["<form>{}</form>", "<div class='post has-sidebar'>{}</div>", "<main>{}</main>"])
def test_sidebar_and_comments_are_ineligible(sentences, wrapper):
    article = wrapper.format(f"<h1>News</h1><p>{ONE}</p><p>{TWO}</p>")
    rest = "<div class='sidebar'><p>Read our other stories.</p></div><div id='comments'><p>I never liked it.</p></div>"
    assert sentences("a.html", f"<html><body>{article}{rest}</body></html>") == [ONE, TWO]


@pytest.mark.parametrize(("second_class", "kept_count"), [("article-body", 30), ("continued", 2)])
def test_prose_outside_extracted_container_is_read(sentences, second_class, kept_count):
    first = [f"Report number {n} says that the northern pier is closed." for n in range(kept_count)]
    body = f"<div class='article-body'><p>{'</p><p>'.join(first)}</p></div><div class='ad'>Advertisement</div>"
    page = f"<html><body>{body}<div class='{second_class}'><p>{THREE}</p></div></body></html>"
    assert sentences("a.html", page) == [*first, THREE]


def test_all_visible_text_has_block_type(segments):
    body = (
        f"<nav>Home</nav><h1>News</h1><h2>Pier</h2><p>{ONE}</p><blockquote><p>{TWO}</p></blockquote><pre>a = 1</pre>"
        f"<ul><li>{THREE}</li></ul><figure><figcaption>The pier.</figcaption></figure>"
        "<table><tr><th>Cost</th><td>7</td></tr></table><footer>Copyright.</footer>"
    )
    assert segments("a.html", f"<html><body>{body}</body></html>") == [
        ("Home", "boilerplate", "navigation"),
        ("News", "title", "title"),
        ("Pier", "heading", "heading"),
        (ONE, "paragraph", None),
        (TWO, "quotation", None),
        ("a = 1", "code", "code"),
        (THREE, "list_item", None),
        ("The pier.", "caption", "caption"),
        ("Cost", "table_cell", "table"),
        ("7", "table_cell", "table"),
        ("Copyright.", "boilerplate", "boilerplate"),
    ]


def test_plain_text_heuristics_do_not_apply_to_html(sentences):
    paragraphs = ["Dear Bo,", "Figure 2: the cost rose.", "> It is shut.", "From: Ann", "x = 5 in every case", ONE]
    assert sentences("a.html", "".join(f"<p>{text.replace('>', '&gt;')}</p>" for text in paragraphs)) == paragraphs


@pytest.mark.parametrize(
    ("style", "element", "is_visible"),
    [
        ("#x{visibility:hidden}", "<p id='x'>{}</p>", False),
        ("/* a */ .b, p.a { display: none } .a { color: red }", "<p class='a'>{}</p>", False),
        ("", "<p style='opacity: 0.0 !important'>{}</p>", False),
        ("", "<p style='font-size:0px'>{}</p>", False),
        ("", "<dialog><p>{}</p></dialog>", False),
        ("", "<dialog open><p>{}</p></dialog>", True),
        ("", "<p style='opacity:0.5; font-size:0.9em'>{}</p>", True),
        ("", "<div style='font-size:0'><p style='font-size:13px'>{}</p></div>", True),
        (".a{opacity:0; transition:opacity 1s}", "<p class='a'>{}</p>", True),
        (".a.b{display:block} .a{display:none}", "<p class='a b'>{}</p>", True),
        ("#x{display:none}", "<p id='x' style='display:block'>{}</p>", True),
        ("nav .a, div.a, .a:hover {display:none}", "<p class='a'>{}</p>", True),
        ("p{color:red}\n@media print { .b{color:red} .a{display:none} }", "<p class='a'>{}</p>", True),
    ],
)
def test_style_rules_determine_visibility(segments, style, element, is_visible):
    page = f"<html><head><style>{style}</style></head><body><p>{ONE}</p>{element.format(TWO)}</body></html>"
    assert [text for text, _, _ in segments("a.html", page)] == [ONE, TWO][: 1 + is_visible]


@pytest.mark.parametrize(
    "body",
    [
        f"<div class='comment'><p>{ONE}</p></div><div class='comment'><p>{TWO} {THREE}</p></div><p>Log in.</p>",
        f"<pre>{ONE}\n{TWO}\n\n&gt; Is it open?\n\n{THREE}\n</pre><p>Log in.</p>",
        f"<main><p>{ONE}</p><section id='cookies'><h2>Cookies</h2><p>{TWO}</p></section>"
        f"<section id='next-steps'><h2>Next steps</h2><aside class='note'>{THREE}</aside></section></main>",
        f"<main><p>{ONE}</p><div class='share-price'>{TWO}</div><div class='related-work'>{THREE}</div>"
        "<div class='share-buttons'>Share it.</div><section id='comments'><h2>Comments</h2>I agree.</section></main>",
        f"<nav><a href='/'>Home</a><h1>Pier</h1><p>{ONE} {TWO}</p><p>{THREE}</p>",
        f"<p>Next: <a href='b' rel='next'>Ferries</a></p><p>{ONE} {TWO} {THREE}</p>",
        f"<p>{ONE} {TWO} Repairs <button>take</button> ten weeks.</p><button>Sign up now!</button>",
        f"<div aria-hidden='true'><p>{ONE} {TWO} {THREE}</p></div><div role='dialog'><p>Sign up now.</p></div>",
    ],
)
def test_main_text_is_eligible_despite_its_markup(sentences, body):
    assert [s for s in sentences("a.html", f"<html><body>{body}</body></html>") if s != "Log in."] == [ONE, TWO, THREE]


def test_long_comments_and_code_stay_ineligible(sentences):
    comments = "<div class='comment'><p>I never liked the pier.</p></div>" * 99
    assert set(sentences("a.html", f"<html><body>{f'<p>{ONE}</p>' * 6}{comments}</body></html>")) == {ONE}
    code = "x = close(pier)  # Close the pier.\n" * 20
    assert sentences("a.html", f"<html><body><p>{ONE}</p><pre>{code}</pre></body></html>") == [ONE]

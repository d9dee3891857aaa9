"""Runs the manual's examples page by page, with tiny models substituted for the pretrained ones."""

import csv
import re
import shlex
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

from sumpick.query import DEFAULT_CROSS_ENCODER
from sumpick.systems.methods import DEFAULT_ENCODER
from sumpick.verification import DEFAULT_VERIFIER

from tests.helpers import REPOSITORY_ROOT, saved_as
from tests.helpers.judged import make_judged_records
from tests.helpers.support import TITLED_BLOCK, make_recipe_arguments, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import save_tiny_generator

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PYTHONPATH_PREFIX = "PYTHONPATH=. "
ENCODERS = [
    DEFAULT_ENCODER,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased",
]


@contextmanager
def import_from_working_directory(file_names):
    """Emulate `PYTHONPATH_PREFIX` for one command, and then unload the modules in `file_names`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        yield
    for name in file_names:
        sys.modules.pop(Path(name).stem, None)


@pytest.fixture
def working_directory(tmp_path, monkeypatch, tiny_bert, tiny_nli):
    monkeypatch.chdir(tmp_path)
    for name in ENCODERS:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(tiny_bert)
    Path(DEFAULT_VERIFIER).parent.mkdir(exist_ok=True)
    Path(DEFAULT_VERIFIER).symlink_to(tiny_nli)
    Path(DEFAULT_CROSS_ENCODER).symlink_to(tiny_nli)
    save_tiny_generator(tmp_path / "facebook" / "bart-large-cnn")
    save_tiny_generator(tmp_path / "google-t5" / "t5-small", "t5")
    records = [record for split in ("train", "validation", "test") for record in read_sample(split)]
    Path("notes").mkdir()
    texts = {
        "article.txt": records[0]["document"],
        "notes/one.md": records[1]["document"],
        "bericht.txt": "Die Brücke ist gesperrt. Dr. Weiß prüft sie am 3. Mai. Autos fahren außen herum. Es dauert.",
        "新闻.txt": "大桥周一关闭。检查人员发现了裂缝。维修需要十周。司机必须绕行。",
        "page.html": saved_as.make_html("News", records[2]["document"].split("\n\n")),
    }
    Path("paper.pdf").write_bytes(saved_as.make_pdf("News", records[3]["document"].split("\n\n")))
    write_jsonl(Path("posts.jsonl"), [{"text": f"<p>{record['document']}</p>"} for record in records[:3]])
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8")
    csv_records = records[-12:]  # few, since `run compare` trains on them six times; every split gets at least one
    for name, header in {"articles.csv": ["Article", "Summary"], "news.csv": ["story", "summary"]}.items():
        with Path(name).open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([header, *([r["document"], r["summary"]] for r in csv_records)])
    write_jsonl(Path("questions.jsonl"), [{"text": r["document"], "question": r["summary"]} for r in records[:2]])
    write_jsonl(Path("test.jsonl"), records[-5:])
    write_jsonl(
        Path("judged.jsonl"), [row for split in ("train", "validation", "test") for row in make_judged_records(split)]
    )
    for name, index in {"mine.jsonl": 0, "theirs.jsonl": -1}.items():
        write_jsonl(Path(name), [{"id": r["id"], "summary": r["candidates"][index]} for r in records[-5:]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page_examples_run(cli, working_directory, tiny_bert, corpus, capsys, monkeypatch, page):
    if page.name == "api.md":
        for system in ("csss", "simcls"):
            cli("fit", *make_recipe_arguments(system, tiny_bert, corpus, f"runs/{system}"))
    files = dict(TITLED_BLOCK.findall(page.read_text("utf-8")))
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    if "pyproject.toml" in files:  # emulates the page's `pip install -e .`
        monkeypatch.syspath_prepend(Path.cwd())
    names = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
            assert capsys.readouterr().out.strip()
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line.removeprefix(PYTHONPATH_PREFIX), comments=True)
            if program == "sumpick":
                with import_from_working_directory(files) if line.startswith(PYTHONPATH_PREFIX) else nullcontext():
                    result = cli(*arguments)
                assert (result.out + result.err).strip(), line


@pytest.mark.slow
def test_quickstart_prints_table_and_writes_report(cli, working_directory):
    assert "sumpick run quickstart\n" in (REPOSITORY_ROOT / "Makefile").read_text()
    table = cli("run", "quickstart").out
    assert all(f"| {row}" in table for row in ("Lead-3", "CSSS before training", "SimCLS", "Oracle"))
    assert Path("runs/quickstart/report.html").exists()


def test_readme_summary_matches_command_output(cli):
    command, expected = re.search(
        r"```console\n\$ sumpick (.*?)\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL
    ).groups()
    name, file = command.split()
    assert cli(name, REPOSITORY_ROOT / file).out == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{file}#{anchor}")
    assert not broken

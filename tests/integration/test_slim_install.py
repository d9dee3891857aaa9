"""The `inference` dependency group is sufficient for the default summarizer and the re-ranker."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from tests.helpers import REPOSITORY_ROOT, saved_as
from tests.helpers.support import write_jsonl
from tests.helpers.tiny_encoders import read_sample

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")

PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
INFERENCE_GROUP = PYPROJECT["dependency-groups"]["inference"]


def resolve_distributions(requirements, extras=("",)):
    """Yield the installed distributions that `requirements` need, transitively."""
    for requirement in map(Requirement, requirements):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            yield (installed := distribution(requirement.name))
            yield from resolve_distributions(installed.requires or (), ("", *requirement.extras))


@pytest.fixture(scope="module")
def run_slim(tmp_path_factory):
    """Return a function that runs `sumpick` in an environment with links to the group's distributions only."""
    directory = tmp_path_factory.mktemp("slim")
    venv.create(directory, symlinks=True)
    site_packages = next(directory.glob("lib/*/site-packages"))
    for installed in resolve_distributions(INFERENCE_GROUP):
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site_packages / name).exists():
                (site_packages / name).symlink_to(installed.locate_file(name))

    def run_command(*arguments, status=0, program=("-m", "sumpick")):
        command = [directory / "bin" / "python", *program, *arguments]
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "HF_HUB_OFFLINE": "1"}
        result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    return run_command


def test_group_is_a_subset_of_the_dependencies():
    assert set(INFERENCE_GROUP) < set(PYPROJECT["project"]["dependencies"])


def test_every_document_format_is_summarized(run_slim, cli, tmp_path):
    paragraphs = read_sample("test")[0]["document"].split("\n\n")
    writers = {
        "txt": saved_as.make_text,
        "md": saved_as.make_markdown,
        "html": saved_as.make_html,
        "pdf": saved_as.make_pdf,
    }
    writers |= {
        "docx": saved_as.make_docx,
        "eml": saved_as.make_eml,
        "srt": saved_as.make_srt,
        "vtt": saved_as.make_vtt,
    }
    contents = {f"news.{suffix}": write("News", paragraphs) for suffix, write in writers.items()}
    paths = [tmp_path / name for name in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    output = run_slim("summarize", *paths, "--json").stdout
    assert output == cli("summarize", *paths, "--json").out
    assert sum(bool(json.loads(line)["summary"]) for line in output.splitlines()) == len(paths)


def test_candidates_are_reranked(run_slim, cli, tmp_path):
    arguments = [
        "summarize",
        write_jsonl(tmp_path / "pools.jsonl", read_sample("test")),
        "--method",
        "rerank",
        "--json",
    ]
    assert run_slim(*arguments).stdout == cli(*arguments).out != ""


def test_tokens_are_counted(run_slim, cli, tiny_bert):
    arguments = ["summarize", REPOSITORY_ROOT / "docs" / "article.txt", "--tokens", "60", "--tokenizer", tiny_bert]
    assert run_slim(*arguments).stdout == cli(*arguments).out != "\n"


def test_python_api_starts_worker_processes(run_slim):
    script = "from sumpick.runtime.parallel import process_map; print(*process_map(abs, [-1, -2], 2))"
    assert run_slim(program=("-c", script)).stdout == "1 2\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["summarize", REPOSITORY_ROOT / "docs" / "article.txt", "--method", "csss"],
        ["summarize", REPOSITORY_ROOT / "docs" / "article.txt", "--model", "owner/name"],
        ["fit", "-c", "csss_cnndm"],
        ["run", "quickstart"],
    ],
    ids=["encoder", "hub", "fit", "run"],
)
def test_missing_library_is_reported_with_the_install_command(run_slim, arguments):
    error = run_slim(*arguments, status=2).stderr
    assert "pip install ." in error and "Traceback" not in error

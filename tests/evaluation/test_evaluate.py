import json
import re
import subprocess
import sys
import time

import numpy as np
import pytest

from sumpick.evaluation.tables import TextTable
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.metrics.significance import compute_interval, compute_p_values

from tests.helpers.support import write_jsonl

REFERENCES = {"a": "The cat sat on the mat.", "b": "Dogs bark at night. They sleep by day.", "c": "Rain fell."}


def write_summaries(path, texts):
    pairs = texts.items() if isinstance(texts, dict) else texts
    return write_jsonl(path, [{"id": id, "summary": text} for id, text in pairs])


@pytest.fixture
def references(tmp_path):
    return write_summaries(tmp_path / "references.jsonl", REFERENCES)


@pytest.fixture
def evaluate(cli):
    return lambda path, reference_path, *flags: json.loads(
        cli("evaluate", path, "--references", reference_path, "--json", *flags).out
    )


def test_files_are_joined_by_id(evaluate, references, tmp_path):
    result = evaluate(write_summaries(tmp_path / "p.jsonl", reversed(REFERENCES.items())), references)
    assert [result[key] for key in ("count", *ROUGE_KEYS)] == [3, 100, 100, 100]
    assert result["intervals"]["rouge1"] == [100, 100]
    assert result["signature"].startswith("rouge|")
    assert "p_values" not in result


def test_rouge_matches_expected_values(evaluate, tmp_path):
    reference_path = write_summaries(tmp_path / "r.jsonl", {"1": "the cat sat down"})
    result = evaluate(write_summaries(tmp_path / "p.jsonl", {"1": "the cats"}), reference_path)
    assert [result[key] for key in ROUGE_KEYS] == pytest.approx([200 / 3, 50, 200 / 3], abs=1e-3)


@pytest.mark.parametrize(("ids", "expected_id"), [("ab", "'c'"), ("abcz", "'z'"), ("abcb", "'b'")])
def test_error_lists_missing_extra_or_duplicate_ids(cli, references, tmp_path, ids, expected_id):
    bad = write_summaries(tmp_path / "bad.jsonl", [(id, "Text.") for id in ids])
    for files in ([bad], [references, "--against", bad]):
        result = cli("evaluate", *files, "--references", references, status=2)
        assert expected_id in result.err and "bad.jsonl" in result.err
        assert not result.out


def test_empty_or_disjoint_summary_scores_zero(cli, evaluate, tmp_path):
    reference_path = write_summaries(tmp_path / "r.jsonl", dict.fromkeys("abc", "dog"))
    predictions = write_summaries(tmp_path / "p.jsonl", {"a": "", "b": "...", "c": "cat"})
    assert [evaluate(predictions, reference_path)[key] for key in ROUGE_KEYS] == [0, 0, 0]
    assert re.search(r"\b1\b.*\b3\b.*p\.jsonl", cli("evaluate", predictions, "--references", reference_path).err)


def test_language_selects_stemmer(evaluate, tmp_path):
    reference_path = write_summaries(tmp_path / "r.jsonl", {"1": "Häuser", "2": "今天下雨了。"})
    predictions = write_summaries(tmp_path / "p.jsonl", {"1": "Haus", "2": "今天下雨了。"})
    assert evaluate(predictions, reference_path)["rouge1"] == 50
    assert evaluate(predictions, reference_path, "--language", "de")["rouge1"] == 100


def test_column_flags_apply_to_the_references_only(cli, evaluate, references, tmp_path):
    table = tmp_path / "references.csv"
    table.write_text("key,gold\n" + "".join(f"{id},{text}\n" for id, text in REFERENCES.items()))
    assert evaluate(references, table, "--id-field", "key", "--summary-field", "gold")["rouge1"] == 100
    error = cli("evaluate", table, "--references", references, status=2).err
    assert "references.csv" in error and "`summary`" in error and "--summary-field" not in error


def test_text_file_is_read_as_one_summary_per_line(evaluate, tmp_path):
    (tmp_path / "p.txt").write_text("One cat.\nTwo dogs.\n")
    (tmp_path / "r.txt").write_text("One cat.\nThree hens.\n")
    assert evaluate(tmp_path / "p.txt", tmp_path / "r.txt")["rouge1"] == 50


@pytest.fixture
def shuffled_references(tmp_path):
    """A references file with documents and the ids 3, 1, 2."""
    (tmp_path / "r.csv").write_text("id,document,summary\n3,A cat.,One cat.\n1,Dogs.,Two dogs.\n2,Hens.,Three hens.\n")
    return tmp_path / "r.csv"


@pytest.mark.parametrize(
    ("name", "text", "score"),
    [
        ("p.txt", "One cat.\nTwo dogs.\nThree hens.\n", 100),
        ("p.txt", "One cat.\nTwo dogs.\nThree hens.\n\n\n", 100),
        ("p.txt", "One cat.\nTwo dogs.\n\n", 200 / 3),
        ("p.txt", "\r\nTwo dogs.\r\n \r\n", 100 / 3),
        ("p.csv", "summary\nOne cat.\nTwo dogs.\nThree hens.\n", 100),
        ("p.csv", 'summary\nOne cat.\nTwo dogs.\n""\n', 200 / 3),
        ("p.csv", "id,summary\n1,Two dogs.\n2,Three hens.\n3,One cat.\n", 100),
    ],
)
def test_predictions_are_paired_by_id_or_by_order(evaluate, shuffled_references, tmp_path, name, text, score):
    (tmp_path / name).write_bytes(text.encode())
    assert evaluate(tmp_path / name, shuffled_references)["rouge1"] == pytest.approx(score, abs=1e-3)


def test_report_pairs_lines_by_order(cli, shuffled_references, tmp_path):
    (tmp_path / "p.txt").write_text("One cat.\nTwo dogs.\n\n")
    cli("report", tmp_path / "p.txt", "--references", shuffled_references, "-o", tmp_path / "page.html")
    assert "66.67" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "text"),
    [("p.txt", "A.\nB.\n"), ("p.txt", "A.\nB.\nC.\nD.\n"), ("p.jsonl", '{"summary": "A."}\n{"summary": "B."}\n\n')],
)
def test_row_count_mismatch_is_rejected(cli, shuffled_references, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    error = cli("evaluate", tmp_path / name, "--references", shuffled_references, status=2).err
    assert re.search(rf"{name} \D*[24]\b.*r\.csv \D*3\b", error)


def test_ids_are_not_joined_to_the_line_numbers_of_references(cli, shuffled_references, tmp_path):
    (tmp_path / "r.txt").write_text("One cat.\nTwo dogs.\nThree hens.\n")
    error = cli("evaluate", shuffled_references, "--references", tmp_path / "r.txt", status=2).err
    assert "'3', '1', '2'" in error and "r.txt" in error


@pytest.mark.parametrize(
    ("texts", "flags", "rules"),
    [
        (["Rain fell.", "The café shut."], [], "lang:default|words:english|"),
        (["Pes spal.", "Kůň žere trávu."], [], "lang:default|words:whole|"),
        (["The café shut.", "Kůň žere trávu."], [], "lang:default|words:mixed|"),
        (["Kůň žere trávu."], ["--language", "cs"], "lang:cs|lsum"),
    ],
)
def test_signature_records_tokenization_mode(evaluate, tmp_path, texts, flags, rules):
    file = write_summaries(tmp_path / "r.jsonl", enumerate(texts))
    assert rules in evaluate(file, file, *flags)["signature"]


def test_long_line_is_scored_up_to_word_pair_limit(cli, evaluate, tmp_path):
    line = [f"w{i}" for i in range(8000)]
    reference_path = write_summaries(tmp_path / "r.jsonl", {"1": "Title\n" + " ".join(line)})
    swapped = write_summaries(tmp_path / "p.jsonl", {"1": "Title\n" + " ".join(line[6000:] + line[:6000])})
    result = evaluate(swapped, reference_path)
    assert (result["rouge1"], result["rougeLsum"]) == pytest.approx((100, 100 * 6001 / 8001), abs=1e-3)
    huge = write_summaries(tmp_path / "huge.jsonl", {"1": "Title\n" + "a " * 150_000})
    assert "150,001" in cli("evaluate", huge, "--references", huge, status=2).err


def test_table_escapes_control_characters():
    text = "a\x1b[2J\x07\x00\x7f\x9b\u202e\udcffb"
    table = TextTable(text, [text, "R-1"], [[text, "1"]])
    for written in (table.to_markdown(), table.to_latex()):
        assert written.replace("\n", "").isprintable() and written.count("x1b") == 3


def test_against_reports_paired_differences(cli, evaluate, tmp_path):
    reference_path = write_summaries(tmp_path / "r.jsonl", {str(n): f"word{n} and more" for n in range(20)})
    worse = write_summaries(tmp_path / "p.jsonl", {str(n): "and" for n in range(20)})
    result = evaluate(reference_path, reference_path, "--against", worse)
    assert (result["margins"]["rouge1"], result["against"]["rouge1"]) == (50, 50)
    assert (
        set(result["p_values"]) == set(result["intervals"]) > set(ROUGE_KEYS) and result["p_values"]["rouge1"] < 0.001
    )
    assert result == evaluate(reference_path, reference_path, "--against", worse)
    assert evaluate(worse, reference_path, "--against", worse)["p_values"]["rouge1"] == 1
    assert "+50.00" in cli("evaluate", reference_path, "--references", reference_path, "--against", worse).out


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        (["--metrics", "bleu"], "bertscore.*'bleu'"),
        (["--bertscore-layer", "3"], "--bertscore-layer .*bertscore"),
        (["--metrics", "bertscore", "--language", "de"], "--language .*rouge"),
        (["--language", "klingon"], "klingon"),
    ],
)
def test_invalid_or_ineffective_options_are_rejected(cli, references, flags, pattern):
    assert re.search(pattern, cli("evaluate", references, "--references", references, *flags, status=2).err)


def test_rouge_does_not_import_torch(references):
    code = "import sys; from sumpick.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "evaluate", references, "--references", references]
    assert "100.00" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_false_positive_rate_and_interval_coverage_are_nominal():
    rng = np.random.default_rng(1)
    difficulty = rng.gamma(2, 10, size=(60, 2000))  # skewed, and common to both systems
    one, other = difficulty * rng.random((2, *difficulty.shape))
    assert 0.035 < np.mean(compute_p_values(one - other) < 0.05) < 0.065
    low, high = compute_interval(one).T
    assert 0.91 < np.mean((low < 10) & (high > 10)) < 0.97


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected"), [("cnndm", (46.40, 22.08, 43.32)), ("xsum", (47.38, 24.50, 39.31))])
def test_released_outputs_match_rouge_score_package(evaluate, real_data, name, expected):
    result = evaluate(*(real_data / "released" / f"{name}_{suffix}.jsonl.gz" for suffix in ("simcls", "reference")))
    assert (result["rouge1"], result["rouge2"]) == pytest.approx(expected[:2], abs=0.02)
    assert result["rougeLsum"] == pytest.approx(expected[2], abs=0.3)


@pytest.mark.slow
def test_brio_significantly_outperforms_simcls_on_xsum(evaluate, real_data):
    brio, simcls, reference_path = (
        real_data / "released" / f"xsum_{n}.jsonl.gz" for n in ("brio", "simcls", "reference")
    )
    started = time.thread_time()
    result = evaluate(brio, reference_path, "--against", simcls)
    assert time.thread_time() - started < 10
    assert result["count"] == 11_334
    assert all(result["margins"][key] > 0 and result["p_values"][key] < 0.01 for key in ROUGE_KEYS)

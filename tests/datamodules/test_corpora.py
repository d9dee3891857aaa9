import gzip
import json
import socket
import time

import datasets
import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest

from sumpick.datamodules import corpora
from sumpick.datamodules.corpora import Corpus, assign_split, hash_text
from sumpick.errors import UserError
from sumpick.records import Fields, Record

SPLITS = ("train", "validation", "test")


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return str(path)


def make_rows(count):
    return [{"id": n, "document": f"Story {n}.", "summary": f"Gist {n}."} for n in range(count)]


def read_texts_by_split(corpus):
    return {split: [record.text for record in corpus.read_split(split)] for split in SPLITS}


@pytest.fixture(autouse=True)
def offline_hub(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / ".hub"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".datasets")
    monkeypatch.chdir(tmp_path)


def test_sample_has_three_disjoint_splits():
    texts = [text for split in read_texts_by_split(Corpus("sample")).values() for text in split]
    assert len(set(texts)) == len(texts) >= 60
    assert list(Corpus("sample").read_prediction_records(2)) == list(Corpus("sample").read_split("test"))[:2]


def test_directory_mixes_formats_and_split_aliases(tmp_path):
    write_rows(tmp_path / "train-00001-of-00002.jsonl.gz", [{"text": "Two.", "summary": "2"}])
    write_rows(tmp_path / "train-00000-of-00002.jsonl.gz", [{"text": "One.", "summary": "1"}])
    write_rows(tmp_path / "test_predictions.jsonl", [{"summary": "Not a split."}])
    (tmp_path / "Dev.csv").write_text("Article;Highlights\nThree.;3\n")
    (tmp_path / "test.source").write_text("Four.\n")
    (tmp_path / "test.target").write_text("4\n")
    assert read_texts_by_split(Corpus(str(tmp_path))) == {
        "train": ["One.", "Two."],
        "validation": ["Three."],
        "test": ["Four."],
    }


def test_simcls_subdirectories_take_precedence_over_aligned_files(tmp_path):
    (tmp_path / "val.source").write_text("Raw.\n")
    for n in (10, 2):
        write_rows(
            tmp_path / "val" / f"{n}.json", [{"article": [f"{n}."], "abstract": ["A."], "candidates": [[["B."], 1]]}]
        )
    expected = [Record(f"{n}.json:1", (f"{n}.",), "A.", ("B.",)) for n in (2, 10)]
    assert list(Corpus(str(tmp_path)).read_split("validation")) == expected


def test_single_file_split_depends_only_on_text(tmp_path):
    splits = read_texts_by_split(Corpus(write_rows(tmp_path / "a.jsonl", make_rows(1000))))
    assert [len(texts) for texts in splits.values()] == pytest.approx([800, 100, 100], abs=30)
    assert sorted(text for texts in splits.values() for text in texts) == sorted(r["document"] for r in make_rows(1000))
    uppercased = [{**row, "id": None, "document": f" {row['document'].upper()}"} for row in reversed(make_rows(1200))]
    for split, texts in read_texts_by_split(Corpus(write_rows(tmp_path / "b.jsonl", uppercased))).items():
        assert set(splits[split]) <= {text.strip().capitalize() for text in texts}


def test_text_hash_is_stable():
    assert hash_text(Record("", "Story 1.")).hex() == "523f2b80ed246965"


def test_prediction_records_require_no_splits_or_summaries(tmp_path):
    path = write_rows(tmp_path / "news" / "a.jsonl", [{"story": f"{n}."} for n in range(5)])
    for name in (path, "news"):
        corpus = Corpus(name, Fields(document="story", summary="gist"))
        assert [record.text for record in corpus.read_prediction_records(4)] == ["0.", "1.", "2.", "3."]


@pytest.mark.parametrize(
    ("name", "columns"), [("cnndm", ("article", "highlights", "id")), ("xsum", ("document", "summary", "id"))]
)
def test_hub_corpora_load_from_local_mirror(tmp_path, monkeypatch, name, columns):
    _, colon, config = corpora.HUB_IDS[name].partition(":")
    directory = tmp_path / "mirror" / (config or "data")
    directory.mkdir(parents=True)
    for split in ("train", "test"):
        table = pyarrow.Table.from_pylist([dict(zip(columns, (f"A {split} story.", "Gist.", "7"), strict=True))])
        pyarrow.parquet.write_table(table, directory / f"{split}-00000-of-00001.parquet")
    if config:
        (directory.parent / "README.md").write_text(
            f"---\nconfigs:\n- config_name: {config}\n  data_dir: {config}\n---\n"
        )
    monkeypatch.setitem(corpora.HUB_IDS, name, f"./mirror{colon}{config}")
    assert list(Corpus(name).read_split("test")) == [Record("7", "A test story.", "Gist.")]
    with pytest.raises(UserError, match=r"validation.*train, test"):
        list(Corpus(name).read_split("validation"))


def test_hub_id_accepts_config_and_split_aliases(monkeypatch):
    hub = {("owner/news", "de"): {"dev": [{"story": "A.", "summary": "B."}]}}
    monkeypatch.setattr(datasets, "load_dataset", lambda *key: hub[key])
    assert list(Corpus("owner/news:de", Fields(document="story")).read_split("validation")) == [Record("1", "A.", "B.")]


def test_tifu_selects_posts_with_tldr_in_deterministic_split(tmp_path, monkeypatch):
    posts = [
        {"id": n, "selftext": "Leak.", "selftext_without_tldr": f"Post {n}.", "tldr": "Oops." if n % 2 else None}
        for n in range(1000)
    ]
    path = write_rows(tmp_path / corpora.TIFU_FILE, posts)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: path)
    splits = read_texts_by_split(Corpus("tifu"))
    assert sorted(text for texts in splits.values() for text in texts) == sorted(
        f"Post {n}." for n in range(1, 1000, 2)
    )
    assert {assign_split(Record("", text), corpora.TIFU_HELD_OUT_FRACTION) for text in splits["test"]} == {"test"}
    assert len(splits["train"]) == pytest.approx(485, abs=10)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cnn", "'cnn'.*cnndm"),
        ("", "''.*cnndm"),
        ("data/nwes", "'data/nwes'.*cnndm"),
        ("dtaa/news.csv", "'dtaa/news.csv'.*cnndm"),
        ("data", "^data .*test.jsonl"),
        ("data/train.jsonl", "data/train.jsonl .*test split"),
        ("twice", "twice .*test.json, test.jsonl"),
        ("nobody/nothing", "'nobody/nothing'.*Hugging Face"),
        ("tifu", "'tifu'.*Hugging Face"),
    ],
)
def test_missing_corpus_or_split_error_names_it(tmp_path, name, message):
    for path in ("data/train.jsonl", "twice/test.json", "twice/test.jsonl"):
        write_rows(tmp_path / path, make_rows(1))
    with pytest.raises(UserError, match=message):
        list(Corpus(name).read_split("test"))


def test_path_in_hub_id_form_fails_fast_without_network(monkeypatch):
    with socket.socket() as unconnected:
        unconnected.bind(("127.0.0.1", 0))
        api = huggingface_hub.HfApi(f"http://127.0.0.1:{unconnected.getsockname()[1]}", token=False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub, "dataset_info", api.dataset_info)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        start = time.monotonic()
        with pytest.raises(UserError, match=r"'dtaa/news'.*Hugging Face"):
            list(Corpus("dtaa/news").read_split("test"))
    assert time.monotonic() - start < 10


def test_limit_below_one_is_rejected():
    with pytest.raises(UserError, match=r"limit.* 0"):
        Corpus("sample").read_split("train", limit=0)

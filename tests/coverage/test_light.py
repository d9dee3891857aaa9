"""Features, network and training of the light coverage model."""

import json
import random
import re
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

from sumpick import Summarizer
from sumpick.cli.main import main
from sumpick.coverage.backend import Backend
from sumpick.coverage.features import COLUMNS, NO_KEY
from sumpick.coverage.light import find_embedding_rows
from sumpick.coverage.network import Inputs, Logits, Network, NetworkConfig, init_weights
from sumpick.coverage.weights import read_weights
from sumpick.datamodules import Sentences
from sumpick.evaluation.examples import Example
from sumpick.lightning_modules import LightCoverage
from sumpick.lightning_modules.light_loss import Targets
from sumpick.lightning_modules.muon import MuonWithAdam
from sumpick.models.light import TorchBackend
from sumpick.systems.proposers import PruningProposer
from sumpick.text.sentences import make_document
from sumpick.types import Pool

from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import (
    assert_same_gradient,
    load_checkpoint,
    parse_jsonl,
    read_jsonl,
    read_logged_metric,
    write_corpus,
)

CPU = TorchBackend(torch.device("cpu"))
RANDOM_INIT = ["--model.start=null", "--model.width=8", "--model.layers=1", "--model.embedding=4"]


def make_arguments(corpus, run, *flags):
    arguments = ["-c", "coverage_light", "--data.corpus", corpus, "--run_dir", run, "--trainer.logger=false", *flags]
    return [str(argument) for argument in arguments]


def compute_features(sentences, reference, oracle=(), **settings):
    example = Example(Pool(make_document(sentences), ()), reference, np.zeros((0, 3)), oracle)
    return LightCoverage(start=None, **settings).features([example])


def hash_word(word):
    return zlib.crc32(word.encode())


def make_cue_records(count, seed, cue="zebra"):
    """Return records whose summary is the one sentence containing `cue`. No other feature identifies that sentence."""
    rng, records = random.Random(seed), []
    for _ in range(count):
        rows = [[f"w{rng.randrange(10**6)}" for _ in range(6)] + ["of", "the", word] for word in [cue, *OTHER_WORDS]]
        sentences = [" ".join(rng.sample(row, len(row))) + "." for row in rows]
        records.append({"summary": sentences[0], "document": rng.sample(sentences, len(sentences))})
    return records


OTHER_WORDS = ["otter", "llama", "tapir", "bison", "koala"]


def compute_accuracy(summarizer, records):
    selections = summarizer([record["document"] for record in records])
    return np.mean([s.summary == record["summary"] for s, record in zip(selections, records, strict=True)])


@pytest.fixture(scope="module")
def cue_corpus(tmp_path_factory):
    return write_corpus(
        tmp_path_factory.mktemp("zebras"), make_cue_records(80, 0), make_cue_records(10, 1), make_cue_records(20, 2)
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory, cue_corpus):
    run = tmp_path_factory.mktemp("light")
    main(
        [
            "fit",
            *make_arguments(
                cue_corpus, run, "--model.start=null", "--model.learning_rate=0.01", "--model.patience=null"
            ),
        ]
    )
    main(["test", "--run_dir", str(run)])
    return run


def test_features_match_expected_values():
    (row,) = compute_features(["The cat sat.", "...", "The cat, the 2 dogs?"], "The cat and the dogs", oracle=(2,))
    assert row["keys"].tolist() == [hash_word(word) for word in ("the", "cat", "sat", "2", "dog")]
    assert (row["tokens"].tolist(), row["lengths"].tolist()) == ([0, 1, 2, 0, 1, 0, 3, 4], [3, 0, 5])
    assert row["pair_words"].reshape(-1, 2).tolist() == [[0, 1], [0, 3], [1, 0], [1, 2], [3, 4]]
    assert row["pair_ids"].tolist() == [0, 3, 0, 2, 1, 4]
    assert (row["word_counts"].tolist(), row["pair_counts"].tolist()) == ([2, 1, 0, 0, 1], [1, 0, 0, 0, 0])
    assert (row["oracle"].tolist(), row["length"].tolist()) == ([0, 0, 1], [5])

    table = {name: row[name].reshape(-1, columns).astype(float) for name, columns in COLUMNS.items()}
    log = np.log
    expected = {
        ("document", 0): [log(8 / 500), 0, log(8 / 3 / 20), 1, 0, 0, 0],
        ("token_features", 3): [-2, 1, 1 / 5, 0, log(2), 0],
        ("pairs", 0): [log(2), 0, log(2 / 3) / 2, 0, 1, 0],
        ("words", 1): [log(2), 0, log(125) / 2, log(4 / 3) / 2 + 1, -1, 1, 1 / 6, 2 / 3, 0, 0, 0, 0, 0, 24 / 22 - 1],
        ("sentences", 2): [
            *(log(3) / 2 - 1, 0, 0, 1 / 6, 1, log(6 / 20), 1),
            *(0, 0, 1, 0, 0, 0, 0, log(2), 0),
            *(4 * 3 / 5 - 2, 4 / 5, 4 * 2 / 5, 0, 2 * log(2) / 5, 4 / 5 - 1, 4 / 5, log(2)),
        ],
    }
    for (name, number), values in expected.items():
        assert table[name][number] == pytest.approx(values, abs=3e-3), name


def test_position_feature_counts_only_complete_sentences():
    complete = "The old bridge is shut for repairs."
    (row,) = compute_features(["Bridge shut", complete, "By us.", complete, complete], "bridge")
    assert np.expm1(2 * row["sentences"][:: COLUMNS["sentences"]] + 2).round().tolist() == [0, 0, 1, 1, 2]


def test_empty_document_or_reference_yields_no_features():
    assert (
        compute_features(["?!"], "A cat.")
        == compute_features(["The cat sat."], "...")
        == compute_features(["The cat sat."], None)
        == []
    )


def test_non_english_words_have_distinct_keys():
    german = ["Die Kinder warten lange, bis der Zug endlich kommt."]
    assert hash_word("die") not in compute_features(german, "Zug")[0]["keys"]
    assert hash_word("die") in compute_features(["The plants die in the cold."], "plants")[0]["keys"]
    assert set(compute_features(german, "Zug", wordless=0.01)[0]["keys"]) == {NO_KEY}


def test_loss_matches_closed_form():
    rows = compute_features(["the cat the the"], "the cat the " + "x " * 77, oracle=(0,))
    logits = Logits(*(torch.zeros(shape) for shape in [(2, 2), (3, 1), (1, 1), (1, 1)]))
    # Length 2 × UNIT_LENGTH doubles the odds. Positive labels: "the", its first repeat, "cat" and two bigrams.
    terms = -5 * np.log(2 / 3) - 2 * np.log(1 / 3)
    expected = terms / 120 + np.log(2) / 40 + 0.5 * (np.log(2) - 0.25)
    assert Targets(Inputs(CPU, rows, np.zeros(2, int)), rows).compute_loss(logits).item() == pytest.approx(expected)


def test_unbatched_numpy_matches_batched_torch(corpus):
    texts = [record["document"] for record in read_jsonl(corpus / "train.jsonl")[:3]]
    texts = [f"# Rain\n\nRain fell.\n\n## The rain\n\n{text}\n\n### Sun\n\nIt is dry." for text in texts]
    rows = [
        compute_features(text, "the")[0] for text in [texts[0], ["Rain"], ["It rained.", "?", "We left."], *texts[1:]]
    ]
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(0, 0.2, w.shape).astype("f4") for name, w in init_weights(NetworkConfig(16, 2, 4)).items()
    }
    vocabulary = np.sort(rows[0]["keys"])
    weights["embedding"] = rng.normal(size=(len(vocabulary) + 1, 4)).astype("f4")
    embedding_indices = [find_embedding_rows(vocabulary, row["keys"]) for row in rows]
    assert vocabulary[embedding_indices[0] - 1].tolist() == rows[0]["keys"].tolist() and 0 in embedding_indices[3]

    heading_indices = [find_embedding_rows(vocabulary, row["heading_keys"]) for row in rows]
    assert heading_indices[0].any()

    unbatched = [
        Network(weights, Inputs(Backend(), [row], *indices))()
        for row, *indices in zip(rows, embedding_indices, heading_indices, strict=True)
    ]
    inputs = Inputs(CPU, rows, np.concatenate(embedding_indices), np.concatenate(heading_indices))
    tensors = {name: torch.tensor(values) for name, values in weights.items()}
    for output_index, batched in enumerate(Network(tensors, inputs)()):
        for field_index, logits in enumerate(batched):
            assert logits.std() > 0.01
            assert np.concatenate([outputs[output_index][field_index] for outputs in unbatched]) == pytest.approx(
                logits.numpy(), abs=1e-3
            )


def test_training_learns_cue_word_and_summary_length(run):
    assert json.loads((run / "metrics.json").read_text())["rouge1"] == 100
    (estimate,) = Summarizer.load(run / "model").system.estimator(
        [make_document(make_cue_records(1, 3)[0]["document"])]
    )
    brevity = json.loads((run / "model" / "sumpick.json").read_text())["settings"]["brevity"]
    assert estimate.length == pytest.approx(9 * brevity, rel=0.2)
    assert sorted(read_weights(run / "model")["keys"]) == sorted(map(hash_word, ["of", "the", "zebra", *OTHER_WORDS]))


def test_relocated_model_reproduces_predictions_without_torch(run, cue_corpus, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "moved")
    script = "import sys; sys.modules['torch'] = None; from sumpick.cli.main import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", script, "summarize", cue_corpus / "test.jsonl", "--model", model, "--json"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert parse_jsonl(output) == read_jsonl(run / "predictions.jsonl")


def test_warm_start_retains_accuracy_and_extends_vocabulary(cli, run, tmp_path):
    first = shutil.copytree(run / "model", tmp_path / "first")
    records = make_cue_records(40, 4, "okapi") + make_cue_records(8, 5)
    corpus, second = write_corpus(tmp_path / "okapis", records, make_cue_records(10, 6, "okapi")), tmp_path / "second"
    arguments = make_arguments(corpus, second, "-c", "small", "--model.start", first, "--model.learning_rate=0.01")
    cli("fit", *arguments)
    assert set(read_weights(second / "model")["keys"]) - set(read_weights(first)["keys"]) == {hash_word("okapi")}
    assert (
        compute_accuracy(Summarizer.load(second / "model"), make_cue_records(20, 7) + make_cue_records(20, 8, "okapi"))
        == 1
    )

    shutil.copyfile(second / "model" / "model.safetensors", first / "model.safetensors")
    assert "model.start" in cli("fit", *arguments, status=2).err
    shutil.rmtree(first)
    assert json.loads(cli("validate", "--run_dir", second, "--ckpt_path", "best").out)["val/rouge1"] == 100


def test_early_stopping_after_patience(cli, run, cue_corpus, tmp_path):
    cli(
        "fit", *make_arguments(cue_corpus, tmp_path, "--model.start", run, "--model.patience=2", "--data.train_limit=8")
    )
    assert (load_checkpoint(tmp_path, "best")["sumpick"]["step"], load_checkpoint(tmp_path)["sumpick"]["step"]) == (
        1,
        3,
    )


def test_combined_optimizer_matches_muon_and_adamw_after_state_reload():
    def make_parameters():
        return [torch.nn.Parameter(torch.ones(8, 8)), torch.nn.Parameter(torch.ones(8))]

    def make_optimizer():
        return MuonWithAdam(actual[:1], [{"params": actual[1:]}], 0.1, 0.5)

    actual, expected, noise = make_parameters(), make_parameters(), torch.Generator().manual_seed(0)
    optimizer = make_optimizer()
    muon = torch.optim.Muon(expected[:1], weight_decay=0.5, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.AdamW(expected[1:], weight_decay=0.5)
    for learning_rate in (0.1, 0.05, 0.02):
        saved, optimizer = optimizer.state_dict(), make_optimizer()
        optimizer.load_state_dict(saved)
        for one, other in zip(actual, expected, strict=True):
            one.grad = torch.randn(one.shape, generator=noise)
            other.grad = one.grad.clone()
        for each in (optimizer, muon, adam):
            for group in each.param_groups:
                group["lr"] = learning_rate
            each.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("min_examples", "with_muon"), [(80, True), (81, False)])
@pytest.mark.slow
def test_muon_is_used_from_example_threshold(cli, cue_corpus, tmp_path, min_examples, with_muon):
    flags = [
        "--model.start=null",
        "--model.patience=null",
        "--trainer.max_epochs=8",
        f"--model.muon_from={min_examples}",
    ]
    cli("fit", *make_arguments(cue_corpus, tmp_path, *flags, "--model.learning_rate=0.01"))
    states = load_checkpoint(tmp_path)["optimizer_states"][0]["state"].values()
    assert any("momentum_buffer" in state for state in states) == with_muon
    assert compute_accuracy(Summarizer.load(tmp_path / "model"), make_cue_records(20, 2)) > 0.8


def test_fit_test_and_export_with_stock_trainer(tmp_path):
    module, unseen = LightCoverage(start=None, learning_rate=0.01, patience=None), make_cue_records(20, 2)
    data = Sentences(
        corpus={"train": make_cue_records(80, 0), "validation": make_cue_records(5, 1), "test": unseen}, batch_size=8
    )
    trainer = Trainer(max_epochs=8, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    before = module.summarizer()
    trainer.validate(module, data, verbose=False)
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0]["test/rouge1"] == 100
    assert (
        compute_accuracy(Summarizer.load(module.export(tmp_path / "model")), unseen)
        == compute_accuracy(module.summarizer(), unseen)
        == 1
    )
    assert compute_accuracy(before, unseen) < 0.5


def test_weight_averaging_and_checkpoint_include_extended_vocabulary(cli, cue_corpus, tmp_path):
    averaging = "--trainer.callbacks=pytorch_lightning.callbacks.WeightAveraging"
    cli("fit", *make_arguments(cue_corpus, tmp_path, *RANDOM_INIT, "--trainer.max_steps=3", averaging))
    loaded = LightCoverage.load_from_checkpoint(tmp_path / "checkpoints" / "best.ckpt", weights_only=True)
    exported = read_weights(tmp_path / "model")["embedding"]
    assert len(exported) == 9 and (loaded.summarizer().system.weights["embedding"] == exported).all()


def test_model_works_as_pruner_and_accepts_length_override(run):
    record = make_cue_records(1, 9)[0]
    (pool,) = PruningProposer(run / "model", m=1, k=[1])([make_document(record["document"])])
    assert [candidate.text for candidate in pool.candidates] == [record["summary"]]
    assert len(Summarizer.load(run, sentences=4)([record["document"]])[0].spans) == 4
    assert len(Summarizer.load(run, words=20)([record["document"]])[0].summary.split()) == 18


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        (["--model.start=./nowhere"], "nowhere"),
        (["--model.start=tests/stored/version-1/coverage"], "version-1/coverage"),
        (["--model.start={run}", "--model.width=8"], "--model.start null"),
        (["--model.start=null", "--model.width=1"], "width.* 1"),
        (["--model.trust=2"], "trust.* 2"),
        (["--model.penalty_weight=-1"], "penalty_weight.* -1"),
    ],
)
def test_invalid_settings_are_rejected(cli, run, cue_corpus, tmp_path, request, monkeypatch, flags, pattern):
    monkeypatch.chdir(request.config.rootpath)
    arguments = make_arguments(cue_corpus, tmp_path, *(flag.format(run=run) for flag in flags))
    assert re.search(pattern, cli("fit", *arguments, status=2).err)


def test_corrupt_weights_are_rejected(cli, run, cue_corpus, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "model")
    (model / "model.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-9])
    assert (
        str(model / "model.safetensors") in cli("summarize", cue_corpus / "test.jsonl", "--model", model, status=2).err
    )


@pytest.mark.slow
def test_two_rank_training_matches_single_process(cli, corpus, tmp_path):
    # With batch size 6, the last batch has one document, so one rank's slice is empty.
    flags = [
        *RANDOM_INIT,
        "--data.batch_size=6",
        "--trainer.max_epochs=2",
        "--model.word_dropout=0",
        "--trainer.logger=true",
    ]
    one, two = tmp_path / "one", tmp_path / "two"
    wait_for_process(start_process("fit", *make_arguments(corpus, two, *flags, "-c", "ddp_cpu")))
    cli("fit", *make_arguments(corpus, one, *flags, "--model.tokens_in_memory=500"))
    for column in ("train/loss", "val/score"):
        assert dict(read_logged_metric(two, column)) == pytest.approx(dict(read_logged_metric(one, column)), rel=1e-4)
    assert_same_gradient(one, two, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("muon_from", ["null", 1])
def test_run_killed_during_validation_resumes_to_same_weights(cli, run, cue_corpus, tmp_path, muon_from):
    flags = ["--model.start", run, "--model.patience=2", "--data.train_limit=16", f"--model.muon_from={muon_from}"]
    interrupted, uninterrupted = (
        make_arguments(
            write_corpus(tmp_path / "okapis", make_cue_records(16, 0, "okapi"), make_cue_records(5, 1)),
            tmp_path / name,
            *flags,
        )
        for name in ("interrupted", "uninterrupted")
    )
    kill = {"name": "SIGKILL", "step": 2, "ranks": [0], "validating": True}
    callbacks = json.dumps([{"class_path": "tests.helpers.processes.Interrupt", "init_args": kill}])
    wait_for_process(start_process("fit", *interrupted, f"--trainer.callbacks={callbacks}"), succeeds=False)
    assert "step 2" in cli("fit", *interrupted).err
    cli("fit", *uninterrupted)
    one, other = load_checkpoint(tmp_path / "interrupted"), load_checkpoint(tmp_path / "uninterrupted")
    assert one["sumpick"]["step"] == other["sumpick"]["step"] == 6
    assert all(weight.equal(other["state_dict"][name]) for name, weight in one["state_dict"].items())

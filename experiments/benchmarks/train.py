"""The training steps of `fit`, including logging, compared with sentence-transformers' trainer and a padded loop.

All use the same texts, batches, loss, precision and fused Adam, with dropout enabled. Each repeat starts from a newly
loaded model and a new optimizer, and excludes loading, validation and saving. Each implementation outputs its first
batch's loss; the losses match if the model has no dropout.
"""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from sumpick.datamodules.batches import compute_epoch_order
from sumpick.datamodules.store import unpack_features
from sumpick.evaluation.examples import Features
from sumpick.experiments.benchmarks.harness import Case
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction, time_call
from sumpick.experiments.benchmarks.workloads import count_encoder_flops, read_test_records
from sumpick.lightning_modules.features import sequences_of
from sumpick.lightning_modules.losses import compute_contrastive_loss, compute_ranking_loss
from sumpick.models.hardware import autocast, get_compute_dtype, get_default_device, resolve_precision
from sumpick.models.loading import load_pretrained
from sumpick.systems.methods import DEFAULT_ENCODER
from sumpick.training.context import RunContext
from sumpick.training.fit import fit
from sumpick.training.parser import parse_config

BASELINES = ("sentence-transformers", "transformers")

Encode = Callable[[Sequence[np.ndarray]], Tensor]
PaddedLoss = Callable[[Encode, list[Features]], Tensor]


def make_cases(
    corpus: str = "sample",
    documents: int = 32,
    batch_size: int = 16,
    encoder: str = DEFAULT_ENCODER,
    precision: str = "auto",
    against: Sequence[str] = BASELINES,
) -> list[Case]:
    """Return a CSSS case, and a SimCLS case if `corpus` has candidates. The padded loop is named `transformers`."""
    results, precision = [], resolve_precision(precision)
    losses: dict[str, PaddedLoss] = {"CSSS": _compute_contrastive_loss}
    if read_test_records(corpus, 1)[0].candidates is not None:
        losses["SimCLS"] = _compute_ranking_loss
    for system, compute_loss in losses.items():
        arguments = {
            "config": [f"{system.lower()}_cnndm", "small"],
            "model": {"pooling": "cls", "encoder": encoder},
            "data": {"corpus": corpus, "train_limit": documents, "validation_limit": 1, "batch_size": batch_size},
            "checkpoint": {"every_n_steps": None, "every_minutes": 600},
        }
        context = RunContext(parse_config("fit", arguments))
        context.instantiate_modules()
        table = context.datamodule.load_features(context.model)
        rows = [unpack_features(table, i) for i in compute_epoch_order(len(table), 0).tolist()]
        config = context.model.system.encoder.model.config
        flops = 3 * count_encoder_flops(config, np.concatenate([row["lengths"] for row in rows]).tolist(), True)
        title = f"Training {system} with {encoder}: {precision} on {get_default_device().type}, batches of {batch_size}"
        results.append(case := Case(title, len(rows), "documents", precision=precision))
        case.add_sumpick("sumpick fit", _set_up_fit, arguments, precision, flops)
        if "transformers" in against:
            case.add_baseline("padded loop", _set_up_padded_loop, compute_loss, rows, batch_size, encoder, precision)
        if "sentence-transformers" in against and system == "CSSS":
            _add_sentence_transformers(case, context.model, rows, batch_size)
    return results


def _add_sentence_transformers(case: Case, module: Any, rows: list[Features], batch_size: int) -> None:
    if get_default_device().type != "cpu":
        case.notes.append("sentence-transformers was skipped: its trainer is timed on a CPU only.")
    elif case.check_installed("sentence_transformers") and case.check_installed("accelerate"):
        triples = [[module.encoder.tokenizer.decode(tokens[1:-1]) for tokens in sequences_of(row)] for row in rows]
        settings = (module.encoder.name, module.system.max_length, module.temperature, case.precision)
        case.add_baseline("sentence-transformers, cached loss", _set_up_trainer, triples, batch_size, *settings)


def _set_up_trainer(*arguments: Any) -> TimedFunction:
    # Only the subprocess imports sentence-transformers, whose import can print to standard output.
    from sumpick.experiments.benchmarks.sentence_trainer import set_up_trainer

    return set_up_trainer(*arguments)


class Stopwatch(Callback):
    def on_train_start(self, *_: Any) -> None:
        self.started, self.losses = time.perf_counter(), list[float]()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.losses.append(float(outputs["loss"]))
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.started


def _set_up_fit(arguments: dict[str, Any], precision: str, flops: float) -> TimedFunction:
    os.environ["SUMPICK_PRECISION"] = precision

    def run_training() -> RunResult:
        with tempfile.TemporaryDirectory() as directory:
            overrides = {"run_dir": directory, "trainer.callbacks+": f"{__name__}.Stopwatch"}
            context = RunContext(parse_config("fit", arguments | overrides))
            fit(context)
        watch = context.objects.trainer.callbacks[0]
        return RunResult(flops, watch.seconds, (round(watch.losses[0], 3),))

    return run_training


def _compute_contrastive_loss(encode: Encode, batch: list[Features]) -> Tensor:
    vectors = encode([text for row in batch for text in sequences_of(row)])
    return compute_contrastive_loss(vectors.unflatten(0, (-1, 3)), 0.04)


def _compute_ranking_loss(encode: Encode, batch: list[Features]) -> Tensor:
    texts = list(map(sequences_of, batch))
    documents = encode([sequences[row["places"][0]] for sequences, row in zip(texts, batch, strict=True)])
    summaries = encode([sequences[i] for sequences, row in zip(texts, batch, strict=True) for i in row["places"][1:]])
    pools = pad_sequence(list(summaries.split([len(row["places"]) - 1 for row in batch])), True)
    scores = (pools * documents[:, None]).sum(-1)
    indices = pad_sequence([torch.tensor(row["places"][2:]) for row in batch], True, -1).to(scores.device)
    return compute_ranking_loss(scores[:, 1:], scores[:, 0], indices, 0.01, 1.0).mean()


def _set_up_padded_loop(
    compute_loss: PaddedLoss, rows: list[Features], batch_size: int, name: str, precision: str
) -> TimedFunction:
    device = get_default_device()

    def encode_sequences(model: Any, sequences: Sequence[np.ndarray]) -> Tensor:
        padding = model.config.pad_token_id
        tokens = pad_sequence([torch.tensor(s, dtype=torch.long) for s in sequences], True, padding).to(device)
        with autocast(device, get_compute_dtype(precision, device)):
            cls_states = model(tokens, attention_mask=tokens != padding).last_hidden_state[:, 0]
        return torch.nn.functional.normalize(cls_states.float(), dim=-1)

    def run_steps(model: Any, optimizer: torch.optim.Optimizer, losses: list[Tensor]) -> None:
        for start in range(0, len(rows), batch_size):
            optimizer.zero_grad()
            losses.append(loss := compute_loss(partial(encode_sequences, model), rows[start : start + batch_size]))
            loss.backward()
            optimizer.step()

    def run_training() -> RunResult:
        model, losses = load_pretrained(AutoModel, name, dtype=torch.float32).to(device).train(), list[Tensor]()
        optimizer = torch.optim.Adam(model.parameters(), 5e-5, fused=True)
        seconds, _ = time_call(partial(run_steps, model, optimizer, losses))
        outputs = () if getattr(model.config, "hidden_dropout_prob", 1) else (round(losses[0].item(), 3),)
        return RunResult(None, seconds, outputs)

    return run_training

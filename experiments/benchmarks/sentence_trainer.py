"""sentence-transformers' trainer with its cached contrastive loss, which on triples equals CSSS's Eq. 2."""

import tempfile
import time
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from torch.utils.data import BatchSampler
from transformers import TrainerCallback

from sumpick.experiments.benchmarks.harness import find_fastest_mode
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.models.hardware import get_compute_dtype

_MINI_BATCH_SIZES = (8, 16, 32, 64)


class _Stopwatch(TrainerCallback):
    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.perf_counter() - self.started


def set_up_trainer(
    triples: list[list[str]], batch_size: int, encoder: str, max_length: int, temperature: float, precision: str
) -> TimedFunction:
    """Return a function that trains on `triples`, in order and on the CPU, with the fastest mini-batch size."""

    def run_training(mini_batch_size: int, count: int | None = None) -> RunResult:
        transformer = Transformer(encoder, model_kwargs={"dtype": torch.float32}, max_seq_length=max_length)
        config = transformer.auto_model.config
        model = SentenceTransformer(modules=[transformer, Pooling(config.hidden_size, "cls")], device="cpu")
        loss = CachedMultipleNegativesRankingLoss(model, 1 / temperature, mini_batch_size=mini_batch_size)
        rows = [dict(zip(("anchor", "positive", "negative"), triple, strict=True)) for triple in triples[:count]]
        with tempfile.TemporaryDirectory() as directory:
            arguments = SentenceTransformerTrainingArguments(
                directory,
                num_train_epochs=1,
                per_device_train_batch_size=batch_size,
                batch_sampler=lambda dataset, **_: BatchSampler(range(len(dataset)), batch_size, drop_last=False),
                optim="adamw_torch_fused",
                max_grad_norm=0,
                use_cpu=True,
                bf16=get_compute_dtype(precision, model.device) == torch.bfloat16,
                logging_first_step=True,
                save_strategy="no",
                report_to="none",
            )
            stopwatch = _Stopwatch()
            trainer = SentenceTransformerTrainer(
                model, arguments, Dataset.from_list(rows), loss=loss, callbacks=[stopwatch]
            )
            trainer.train()
        outputs = () if getattr(config, "hidden_dropout_prob", 1) else (round(trainer.state.log_history[0]["loss"], 3),)
        return RunResult(None, stopwatch.seconds, outputs, f"mini-batches of {mini_batch_size}")

    run_training(1, count=1)
    sizes = [min(size, batch_size) for size in _MINI_BATCH_SIZES]
    return partial(run_training, find_fastest_mode(sizes, partial(run_training, count=batch_size)))

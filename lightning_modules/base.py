"""`SelectionModule`, the base class of trainable modules: the training step, the optimizer and model export."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy, ParallelStrategy
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from sumpick.errors import UserError
from sumpick.evaluation.examples import Batch, Example, Features, get_global_seed
from sumpick.lightning_modules.gradient_cache import backpropagate_with_cache
from sumpick.lightning_modules.optimization import Schedule, compute_lr_factor
from sumpick.lightning_modules.scoring import ScoringModule
from sumpick.models.embedding import zero_gradients
from sumpick.models.encoder import Encoder
from sumpick.models.packing import Tokens
from sumpick.models.pooling import ignore_embedding_config, is_embedding_config_ignored
from sumpick.runtime.memory import get_available_memory
from sumpick.runtime.streams import batch_by_token_count
from sumpick.selection.named import get_init_parameters
from sumpick.selection.system import System
from sumpick.storage.fingerprint import Fingerprint, hash_model
from sumpick.storage.migrations import CHECKPOINT_FORMAT, get_legacy_hyperparameters
from sumpick.storage.source_hash import compute_code_cache_key
from sumpick.summarizer import Summarizer
from sumpick.systems.encoding import count_cpu_tokens
from sumpick.systems.serialization import deserialize_proposer, save_system, serialize_proposer
from sumpick.validation import validate_range

_OPTIMIZER_ARGUMENTS = ("learning_rate", "warmup", "schedule", "tokens_in_memory")
_ACTIVATION_SHARE = 1 / 3  # of the available CPU memory; the rest is for the optimizer and other processes


class SelectionModule(ScoringModule):
    """Trains `system`. A subclass sets `system`, and implements `features` and `loss`."""

    system_class: ClassVar[type[System]]
    """The class that `make_system` instantiates. Override it to train a custom system with a built-in module."""

    small_overlay: ClassVar[str] = "small"
    """The bundled config that `-c small` resolves to."""

    def __init__(
        self,
        learning_rate: float = 5e-5,
        warmup: float = 0.0,
        schedule: Schedule = "linear",
        tokens_in_memory: int | None = None,
        lora_rank: int = 0,
    ) -> None:
        """
        Args:
            learning_rate: Peak learning rate of Adam.
            warmup: Number of warmup steps or, if below 1, their fraction of all steps.
            schedule: Decay after warmup: `linear` to zero, or `inverse_sqrt` (SimCLS, Eq. 3).
            tokens_in_memory: Maximum tokens whose activations are in memory at once; by default, derived from device
                memory. Larger batches are split into micro-batches, which does not change the gradient.
            lora_rank: If positive, freeze the encoder and train LoRA adapters of this rank, and the heads. Requires the
                `lora` extra.
        """
        super().__init__()
        validate_range("(0, inf)", learning_rate=learning_rate, tokens_in_memory=tokens_in_memory)
        validate_range("[0, inf)", warmup=warmup, lora_rank=lora_rank)
        self.save_hyperparameters()  # includes the arguments of subclass constructors
        self.hparams.update({name: str(value) for name, value in self.hparams.items() if isinstance(value, Path)})
        self.learning_rate, self.warmup, self.schedule = learning_rate, warmup, schedule
        self._tokens_in_memory, self._lora_rank = tokens_in_memory, lora_rank
        self._lr_lambda: Callable[[int], float] | None = None
        self._peak_learning_rates: list[Any] = []
        self._has_gradient = False
        self._activation_memory = 0
        self._training_data: Any = None
        self._checkpoint_pools: dict[str, Any] | None = None
        self._uses_embedding_config = not is_embedding_config_ignored()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Load a checkpoint as Lightning does, ignoring the `EmbeddingConfig` if it was not used in training."""
        metadata = {}
        if isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file():
            checkpoint = torch.load(checkpoint_path, "cpu", weights_only=kwargs.get("weights_only"), mmap=True)
            metadata = checkpoint.get("sumpick", {})
            kwargs = get_legacy_hyperparameters(checkpoint.get("hyper_parameters", {})) | kwargs
        with ignore_embedding_config(bool(metadata) and not metadata.get("embedding_config")):
            return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def make_system(self, **settings: Any) -> Any:
        """Instantiate `system_class` with `settings` and with the hyperparameters that its constructor accepts."""
        accepted = get_init_parameters(self.system_class, inherited=True)
        return self.system_class(**{name: v for name, v in self.hparams.items() if name in accepted} | settings)

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return one-dimensional arrays for each trainable example. The result is cached.

        The length of `tokens` sizes the micro-batches. The optional `cut` flags a truncated document.
        """
        raise NotImplementedError

    def loss(self, rows: Any) -> Tensor:
        """Return the summed loss of the documents whose features are `rows`."""
        raise NotImplementedError

    def get_feature_settings(self) -> dict[str, object]:
        """Return the settings that `features` depends on. User subclasses are keyed by their code and all arguments."""
        return {}

    def compute_feature_fingerprint(self) -> Fingerprint:
        settings = {"features": type(self).features.__qualname__, **self.get_feature_settings()}
        inputs = {}
        if compute_code_cache_key(type(self)) or compute_code_cache_key(type(self.system)):
            # User code may read any argument, the weights, or a file that an argument names.
            arguments = {name: value for name, value in self.hparams.items() if name not in _OPTIMIZER_ARGUMENTS}
            inputs["code"] = compute_code_cache_key(type(self), arguments, self._get_user_attributes())
            inputs["system"] = compute_code_cache_key(type(self.system), self.system.settings)
            inputs |= Fingerprint.from_settings(arguments).inputs
            inputs["encoder"] = hash_model(arguments["encoder"]) if "encoder" in arguments else None
        return Fingerprint(settings, inputs)

    def _get_user_attributes(self) -> dict[str, Any]:
        inherited = vars(SelectionModule()).keys()
        return {name: value for name, value in vars(self).items() if name not in inherited and name != "trainer"}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    @property
    def tokens_in_memory(self) -> int:
        return self._tokens_in_memory or self.system.get_token_budget()

    def validate_setup(self, data: Any) -> None:
        super().validate_setup(data)
        if "features" in vars(self):
            raise UserError("Define `features` in a subclass, not on an instance: its cache is keyed by class.")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self._training_data = SimpleNamespace(proposer=self.system.proposer, language=self.system.language)
            self.train()  # transformers loads models in evaluation mode, and Lightning does not change it
        if isinstance(self.trainer.strategy, FSDPStrategy | DeepSpeedStrategy | ModelParallelStrategy):
            raise UserError(
                f"{type(self.trainer.strategy).__name__} shards the model, which prevents micro-batching. Use DDP."
            )

    def configure_optimizers(self) -> Any:
        optimizer, trainer = self.make_optimizer(), self.trainer
        warmup, total = self.warmup, trainer.estimated_stepping_batches if trainer.limit_train_batches else 0
        if not 0 <= total < math.inf:
            # Without a final step, the rate stays at its peak, and a fractional `warmup` refers to one epoch.
            trainer.fit_loop.setup_data()
            steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            warmup, total = warmup if warmup >= 1 else round(warmup * steps_per_epoch), 2**62
        factor = self._lr_lambda = partial(compute_lr_factor, schedule=self.schedule, warmup=warmup, total=int(total))
        scheduler = LambdaLR(optimizer, lambda step: factor(step))  # unlike a partial, a lambda is not checkpointed
        self._peak_learning_rates = list(scheduler.base_lrs)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def make_optimizer(self) -> torch.optim.Optimizer:
        # Under mixed precision, Lightning does not support gradient clipping with a fused optimizer.
        is_unfused = self.trainer.gradient_clip_val and isinstance(self.trainer.precision_plugin, MixedPrecision)
        return torch.optim.Adam(self.parameter_groups(), self.learning_rate, fused=not is_unfused)

    def on_train_start(self) -> None:
        if self.device.type == "cpu" and not self._tokens_in_memory:  # a GPU's `tokens_in_memory` is already its limit
            self._activation_memory = int(_ACTIVATION_SHARE * get_available_memory(self.trainer.num_devices))
        if self._lr_lambda and self.global_step:
            # Override the checkpoint's learning rates with those for this run's settings and length.
            self.trainer.lr_scheduler_configs[0].scheduler.base_lrs = self._peak_learning_rates
            for group, peak in zip(self.trainer.optimizers[0].param_groups, self._peak_learning_rates, strict=True):
                group["lr"] = peak * self._lr_lambda(self.global_step)

    @torch.compiler.disable  # NumPy code cannot be traced; see `compile_for_training`
    def training_step(self, batch: Batch[Features], batch_index: int) -> Tensor:
        """Compute the gradient in micro-batches. Lightning's backward pass then only triggers DDP's all-reduce."""
        start_time, accumulation_index = time.perf_counter(), batch_index % self.trainer.accumulate_grad_batches
        if not accumulation_index:
            zero_gradients(self)
        # Seed dropout from the step, so that a resumed run matches an uninterrupted one.
        entropy = [get_global_seed(), self.global_step, self.global_rank, accumulation_index]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        loss = self.trainer.strategy.reduce(self.backpropagate_batch(batch).float(), reduce_op="sum")
        if not loss.isfinite():
            for logger in self.loggers:  # record the non-finite loss in the training curve
                logger.log_metrics({"train/loss": loss.item()}, self.global_step + 1)
                logger.save()
            raise FloatingPointError(
                f"Training diverged: the loss is {loss.item()} at step {self.global_step + 1}. The last valid "
                "checkpoint is kept. Lower --model.learning_rate, or use --trainer.precision 32-true."
            )
        metrics = {
            "train/loss": loss,
            "train/learning_rate": self.trainer.optimizers[0].param_groups[0]["lr"],
            "train/documents_per_second": batch.total / (time.perf_counter() - start_time),
            "step": float(self.global_step + 1),
        }
        self.log_dict(metrics)
        self._has_gradient = True
        loss = loss.clone().requires_grad_()
        loss.register_hook(self._check_loss_unscaled)
        if not isinstance(self.trainer.strategy, ParallelStrategy):
            return loss
        # Depend on every parameter, so that DDP synchronizes a rank with no documents or an unused pooler.
        return loss + sum(weight.flatten()[:0].sum() for weight in self.parameters())

    def _check_loss_unscaled(self, gradient: Tensor) -> None:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        expected = (scaler.get_scale() if scaler else 1) / self.trainer.accumulate_grad_batches
        if not math.isclose(float(gradient), expected, rel_tol=1e-3):
            raise UserError(
                "Scaling the result of `training_step` has no effect, because the gradient is already computed. "
                "Override `loss` instead."
            )

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        """Keep the gradient that `training_step` computed. Zero the gradient only if a subclass overrides that step."""
        if not self._has_gradient:
            optimizer.zero_grad()

    def backpropagate_batch(self, batch: Batch[Features]) -> Tensor:
        """Accumulate this rank's gradient over micro-batches, and return its contribution to the loss."""
        total = torch.zeros((), device=self.device)
        for micro_batch in batch_by_token_count(
            [len(row.get("tokens", ())) for row in batch.items], self.tokens_in_memory
        ):
            loss = self.loss(batch.items[micro_batch]) / batch.total
            self.backward_micro_batch(loss)
            total += loss.detach()
        return total

    def backpropagate_sequences(
        self, encoder: Encoder, sequences: Sequence[Tokens], compute_loss: Callable[[Tensor], Tensor], head: Any = None
    ) -> Tensor:
        """Run `backpropagate_with_cache`, encoding twice only the micro-batches that do not fit in memory."""
        retained_tokens = count_cpu_tokens(encoder, self._activation_memory)
        return backpropagate_with_cache(
            encoder, sequences, compute_loss, self.backward_micro_batch, self.tokens_in_memory, head, retained_tokens
        )

    def backward_micro_batch(self, loss: Tensor) -> None:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        # Undo DDP's mean over ranks, whose losses must be summed. Average accumulated batches, as Lightning does.
        loss = loss * self.trainer.world_size / self.trainer.accumulate_grad_batches
        with torch.autocast(self.device.type, enabled=False):
            (loss if scaler is None else scaler.scale(loss)).backward()

    def get_primitive_hparams(self) -> dict[str, Any]:
        """Return the hyperparameters that a checkpoint can store and still load with `weights_only=True`."""
        return {name: value for name, value in self.hparams.items() if _is_primitive(value)}

    def get_checkpoint_metadata(self) -> dict[str, Any]:
        """Return the checkpoint's `sumpick` entry. Its `pools` key allows export without a DataModule."""
        metadata: dict[str, Any] = {"format_version": CHECKPOINT_FORMAT, "step": self.steps_trained}
        metadata["embedding_config"] = self._uses_embedding_config
        with suppress(UserError):  # a proposer that is not serializable must not abort training
            metadata["pools"] = {"proposer": serialize_proposer(self.system.proposer), "language": self.system.language}
        return metadata

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = self.get_primitive_hparams()
        checkpoint["sumpick"] = self.get_checkpoint_metadata() | checkpoint.get("sumpick", {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        metadata = checkpoint.get("sumpick", {})
        self.steps_trained, self._checkpoint_pools = metadata.get("step", 0), metadata.get("pools")

    def export(self, folder: str | Path, data: Any = None) -> Path:
        """Write a model directory with the current weights. In distributed training, only rank 0 writes.

        The proposer and language come from the DataModule `data`, or else from training.
        """
        system = self._attach_proposer(data)
        return save_system(system, folder) if self.global_rank == 0 else Path(folder)

    def summarizer(self, data: Any = None) -> Summarizer:
        """Return a `Summarizer` with a copy of the current weights."""
        return Summarizer(self._attach_proposer(data).copy_for_inference())

    def _attach_proposer(self, data: Any) -> System:
        data = data or self._training_data
        if data is None and (pools := self._checkpoint_pools):
            data = SimpleNamespace(proposer=deserialize_proposer(pools["proposer"]), language=pools["language"])
        if data is None:
            with suppress(RuntimeError):  # no Trainer is attached; one that spawns processes sets no state here
                data = getattr(self.trainer, "datamodule", None)
        if data is not None:
            self.attach_datamodule(data)
        try:
            self.system.check_proposer(self.system.proposer)
        except UserError as error:
            raise UserError("The module has no proposer. Pass its DataModule as `data`.") from error
        return self.system


def _is_primitive(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_primitive, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_primitive, value))
    return value is None or type(value) in (bool, int, float, str)

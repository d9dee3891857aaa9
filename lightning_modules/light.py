"""Training of the light coverage model, which has no transformer and trains in a minute on a CPU."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from sumpick.coverage.batch import DocumentBatch
from sumpick.coverage.features import COLUMNS, NO_KEY, compute_features, detect_script_type
from sumpick.coverage.light import find_embedding_rows
from sumpick.coverage.network import Inputs, Logits, Network, has_structure
from sumpick.coverage.structure import STRUCTURE_COLUMNS, compute_structure
from sumpick.evaluation.examples import Example, Features, get_global_seed
from sumpick.lightning_modules.features import count_reference_terms
from sumpick.lightning_modules.light_loss import Targets
from sumpick.lightning_modules.muon import MuonWithAdam
from sumpick.lightning_modules.query import QueryModule
from sumpick.models.light import LightWeights, TorchBackend
from sumpick.storage.bundled import BUNDLED
from sumpick.systems.light import LightCoverageSystem
from sumpick.text.terms import compute_terms
from sumpick.text.words import get_word_tokenizer
from sumpick.validation import validate_range

_MIN_DOCUMENT_FREQUENCY = 3  # for a word to enter the vocabulary
_MIN_MUON_DIMENSION = 8  # smaller matrices are trained by Adam
_WEIGHT_DECAY = 0.1
_EMBEDDING_FACTOR = 3  # scales the learning rate and weight decay of the embeddings, whose updates are sparse


class LightCoverage(QueryModule):
    system_class = LightCoverageSystem
    small_overlay = "small_light"
    supports_metric = False
    light: LightWeights

    def __init__(
        self,
        start: str | None = BUNDLED,
        width: int | None = None,
        layers: int | None = None,
        embedding: int | None = None,
        new_words: int = 16_000,
        word_dropout: float = 0.15,
        wordless: float = 0.0,
        patience: int | None = 3,
        trust: float = 0.8,
        length_trust: float = 1.0,
        brevity: float = 0.9,
        fade: float = 0.0,
        growth: float = 0.0,
        penalty_weight: float = 1.0,
        expected_length: float | None = None,
        k: Sequence[int] | None = None,
        m: int = 10,
        bigram_weight: float = 0.7,
        muon_from: int | None = None,
        learning_rate: float = 3e-3,
        warmup: float = 0.03,
        **kwargs: Any,
    ) -> None:
        """Train a predictor of the reference's unigrams, bigrams and length, for selection by expected ROUGE.

        Args:
            start: Initial weights: `shipped`, a light model's directory or hub ID, or null for random initialization.
            width: Hidden size, for random initialization.
            layers: Number of context layers, for random initialization.
            embedding: Word embedding size, for random initialization.
            new_words: Maximum number of words added to the vocabulary.
            word_dropout: Probability that a word of a training document is treated as unknown.
            wordless: For multilingual use: the fraction of English training documents that are processed as an unknown
                language, without vocabulary. If positive, non-English documents never use the vocabulary.
            patience: Stop after this many validations without improvement.
            trust: Weight of the deep network's corrections at inference. Lower values are more robust out of domain.
            length_trust: Weight of the deep network's correction to the predicted length.
            brevity: Factor on the predicted reference length that the search uses.
            fade: Attenuates position features in documents of over 80 sentences, for robustness out of domain.
            growth: Added to the exponent that relates summary length to document length above 500 words.
            penalty_weight: Weight of the penalties for fragments, captions and dangling pronouns.
            expected_length: Reference length in words, overriding the model's prediction.
            k: Allowed summary lengths in sentences; by default any.
            m: Number of sentences retained by pruning. Without `k`, it grows with the summary length.
            bigram_weight: Weight of expected ROUGE-2 relative to ROUGE-1.
            muon_from: Minimum number of training summaries for Muon with weight decay instead of Adam. Muon performs
                better on a large corpus, but overfits a small one.
            learning_rate: Peak learning rate of Adam. Muon uses twice this value.
            warmup: Number of warmup steps or, if below 1, their fraction of all steps.
        """
        super().__init__(learning_rate=learning_rate, warmup=warmup, **kwargs)
        validate_range("[0, 1)", word_dropout=word_dropout)
        validate_range("[0, 1]", wordless=wordless)
        validate_range("[0, inf)", new_words=new_words)
        validate_range("[1, inf)", patience=patience)
        self.new_words, self.word_dropout, self.wordless, self.patience = new_words, word_dropout, wordless, patience
        self.muon_from = muon_from
        self.system = self.make_system(seed=get_global_seed())
        self._initial_keys = self.light.keys.numpy().copy()
        self._val_scores: dict[int, float] = {}

    def get_feature_settings(self) -> dict[str, object]:
        return {"columns": COLUMNS | STRUCTURE_COLUMNS, "wordless": self.wordless}

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return one feature row per reference."""
        return [row for example in examples for text in example.references if (row := self._make_row(example, text))]

    def _make_row(self, example: Example, summary: str) -> Features | None:
        document = example.pool.document
        tokenize = get_word_tokenizer([document.text], document.language)
        terms, reference = compute_terms(document, tokenize), tokenize(summary)
        if not (terms.size and reference):
            return None
        script, uniform = detect_script_type(document, terms), zlib.crc32(document.text.encode()) / 2**32
        if script == "english" and uniform < self.wordless:
            script = "characters" if uniform < self.wordless / 3 else "words"
        batch = DocumentBatch([document], [terms], [script])
        row = compute_features(batch) | compute_structure(batch, [tokenize])
        if self.wordless and script != "english":
            row["keys"][:] = row["heading_keys"][:] = NO_KEY
        word_counts, pair_counts = np.split(count_reference_terms(terms, reference), [len(terms.vocabulary)])
        row |= {name: row[name].astype(np.float16) for name in COLUMNS | STRUCTURE_COLUMNS}
        row["oracle"] = np.isin(np.arange(len(document.spans)), example.oracle).astype(np.int8)
        row["length"] = np.array([len(reference)], np.int32)
        return row | {"word_counts": word_counts, "pair_counts": pair_counts} | self.make_query_features(example, terms)

    def loss(self, rows: list[Features]) -> Tensor:
        """Return the loss of the base network alone, plus the loss of its output corrected by the deep network."""
        weights = {name: weight.float() for name, weight in self.light.named_parameters()}
        word_rows = self._sample_embedding_rows(rows, "keys")
        heading_rows = self._sample_embedding_rows(rows, "heading_keys") if has_structure(weights) else None
        # Half precision is no faster at this size, and loses the small terms of sums over long documents.
        with torch.autocast(self.device.type, enabled=False):
            inputs = Inputs(TorchBackend(self.device), rows, word_rows, heading_rows)
            base, deep = Network(weights, inputs)()
            corrected = Logits(*(logits.detach() + delta for logits, delta in zip(base, deep, strict=True)))
            targets = Targets(inputs, rows)
            return targets.compute_loss(base) + targets.compute_loss(corrected) + self.compute_query_loss(rows)

    def _sample_embedding_rows(self, rows: list[Features], name: str) -> NDArray:
        """Return the embedding index of each key in the feature `name`, with word dropout."""
        indices = find_embedding_rows(self.light.keys.cpu().numpy(), np.concatenate([row[name] for row in rows]))
        return indices * (torch.rand(len(indices)).numpy() >= self.word_dropout)

    def make_optimizer(self) -> torch.optim.Optimizer:
        trainer: Any = self.trainer
        count = len(trainer.datamodule.load_features(self)) if trainer.limit_train_batches else 0
        if self.muon_from is None or count < self.muon_from:
            return super().make_optimizer()
        matrices: list[Tensor] = []
        others: list[Tensor] = list(self.relevance.parameters())
        for name, weight in self.light.named_parameters():
            is_matrix = weight.ndim == 2 and min(weight.shape) >= _MIN_MUON_DIMENSION and not name.startswith("plain")
            if name != "embedding":
                (matrices if is_matrix else others).append(weight)
        muon_rate = 2 * self.learning_rate
        embedding_options = {"lr": _EMBEDDING_FACTOR * muon_rate, "weight_decay": _EMBEDDING_FACTOR * _WEIGHT_DECAY}
        groups: list[dict[str, Any]] = [{"params": others}, {"params": [self.light.embedding], **embedding_options}]
        return MuonWithAdam(matrices, groups, muon_rate, _WEIGHT_DECAY)

    def configure_model(self) -> None:
        """Add the most frequent words missing from the initial vocabulary, identically on every rank and on resume."""
        try:
            trainer: Any = self.trainer
        except RuntimeError:  # `load_from_checkpoint` calls this too
            return
        if trainer.state.fn != "fit" or not trainer.limit_train_batches:
            return
        table = trainer.datamodule.load_features(self)
        self.add_relevance_weights(table)
        counts = pc.value_counts(pc.list_flatten(table["keys"]))
        keys, frequencies = (counts.field(name).to_numpy() for name in ("values", "counts"))
        is_new = (frequencies >= _MIN_DOCUMENT_FREQUENCY) & (keys != NO_KEY) & ~np.isin(keys, self._initial_keys)
        self.light.add_words(keys[is_new][np.lexsort((keys[is_new], -frequencies[is_new]))][: self.new_words])

    # Lightning's EarlyStopping misses the validation that a resumed run repeats, and would stop at a different step.
    def on_validation_end(self) -> None:
        if not self.trainer.sanity_checking and self.steps_trained:
            self._val_scores[self.steps_trained] = float(self.trainer.callback_metrics["val/score"])
        if self._is_fitting:
            self._check_early_stopping()

    def on_train_start(self) -> None:
        super().on_train_start()
        self._val_scores = {step: score for step, score in self._val_scores.items() if step <= self.global_step}
        self._check_early_stopping()

    def _check_early_stopping(self) -> None:
        scores = [score for _, score in sorted(self._val_scores.items())]
        if self.patience and scores and len(scores) - np.argmax(scores) > self.patience:
            self.trainer.should_stop = True

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["validations"] = dict(self._val_scores)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._val_scores |= checkpoint.get("validations", {})

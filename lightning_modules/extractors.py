"""Training of the extractors: BERTSUM (Liu and Lapata 2019) and trained coverage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from sumpick.evaluation.examples import Example, Features
from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.features import count_reference_terms
from sumpick.models.extractor import Extractor
from sumpick.models.pooling import Pooling
from sumpick.systems.bertsum import BertSumSystem
from sumpick.systems.coverage import CoverageSystem
from sumpick.text.words import tokenize_words
from sumpick.validation import validate_range


class ExtractorModule(SelectionModule):
    small_overlay = "small_extractor"
    extractor: Extractor
    term_weight = 0.0
    supports_metric = False

    def __init__(
        self,
        selection: dict[str, Any],
        encoder: str = "google-bert/bert-base-uncased",
        window: int | None = None,
        training_windows: int = 4,
        layers: int = 2,
        pooling: Pooling | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            encoder: Hugging Face ID or model directory. A model directory's heads are loaded too.
            window: Tokens per encoder window; by default the encoder's maximum, up to 512.
            training_windows: Number of windows per document in training. Inference uses all windows.
            layers: Number of sentence-level Transformer layers.
            pooling: Sentence pooling, such as the CLS token (as in the paper) or the token mean. Defaults to the
                pooling that the encoder declares, or else cls.
        """
        super().__init__(**kwargs)
        validate_range("[1, inf)", training_windows=training_windows)
        del self.hparams["selection"]  # derived from the subclass's arguments
        self.training_windows = training_windows
        self.system = self.make_system(encoder=encoder, window=window, layers=layers, **selection)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Use CLS pooling if the checkpoint predates the `pooling` hyperparameter, whatever the encoder declares."""
        super().on_load_checkpoint(checkpoint)
        if "pooling" not in checkpoint.get("hyper_parameters", {"pooling": None}):
            self.hparams["pooling"] = self.extractor.encoder.pooling = "cls"
            if "pooling" in self.system.settings:
                self.system.settings["pooling"] = "cls"

    def get_feature_settings(self) -> dict[str, object]:
        tokenizer = self.extractor.encoder.fingerprint
        return {"tokenizer": tokenizer, "training_windows": self.training_windows, **self.extractor.settings}

    def features(self, examples: Sequence[Example]) -> list[Features]:
        rows = []
        for example in examples:
            document = example.pool.document
            if document.spans and (example.reference or "").strip():
                row, terms = self.extractor.make_inputs(document, self.training_windows)
                row["labels"] = np.isin(np.arange(len(row["starts"])), example.oracle).astype(np.int32)
                if terms is not None:
                    present = [
                        count_reference_terms(terms, tokenize_words(text, document.language)) > 0
                        for text in example.references
                    ]
                    row["term_labels"] = np.array(present, np.float32).mean(axis=0)
                rows.append(row)
        return rows

    def loss(self, rows: list[Features]) -> Tensor:
        sentences, terms = self.extractor(rows)
        loss = self._compute_bce(sentences, [row["labels"] for row in rows])
        if terms is None:
            return loss
        return loss + self.term_weight * self._compute_bce(terms, [row["term_labels"] for row in rows])

    def _compute_bce(self, logits: Tensor, labels: list[np.ndarray]) -> Tensor:
        """Return the sum over documents of each document's mean binary cross-entropy."""
        sizes = np.array([len(row) for row in labels])
        targets = torch.from_numpy(np.concatenate(labels, dtype=np.float32)).to(logits.device)
        losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return (losses / self.extractor.encoder.to_index_tensor(sizes.repeat(sizes))).sum()


class BertSum(ExtractorModule):
    system_class = BertSumSystem

    def __init__(self, sentences: int = 3, block_trigrams: bool = True, **kwargs: Any) -> None:
        """Train a sentence classifier on greedy-oracle labels.

        Args:
            sentences: Summary length in sentences.
            block_trigrams: Skip a sentence that shares a trigram with a higher-ranked one. Not applied when pruning.
        """
        super().__init__(selection={"sentences": sentences, "block_trigrams": block_trigrams}, **kwargs)


class TrainedCoverage(ExtractorModule):
    system_class = CoverageSystem

    def __init__(
        self,
        expected_length: float = 35.0,
        m: int = 10,
        k: Sequence[int] = (2, 3, 4),
        bigram_weight: float = 0.7,
        repeat: float = 0.5,
        term_weight: float = 3.0,
        term_rate: float = 3e-3,
        penalty_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """Train a predictor of the reference's unigrams and bigrams, for selection by expected ROUGE.

        Args:
            expected_length: Reference length in words that the search assumes. Larger values give longer summaries.
            m: Number of sentences retained by pruning.
            k: Candidate lengths in sentences.
            bigram_weight: Weight of expected ROUGE-2 relative to ROUGE-1.
            repeat: Each repetition of a term multiplies its expected match by `repeat` × the term's probability.
            term_weight: Weight of the term loss relative to the sentence loss.
            term_rate: Peak learning rate of the term head, which is randomly initialized.
            penalty_weight: Weight of the penalties for fragments, captions and dangling pronouns.
        """
        validate_range("(0, inf)", term_weight=term_weight, term_rate=term_rate)
        search = {"expected_length": expected_length, "m": m, "k": list(k), "bigram_weight": bigram_weight}
        super().__init__(selection=search | {"repeat": repeat, "penalty_weight": penalty_weight}, **kwargs)
        self.term_weight, self.term_rate = term_weight, term_rate

    def parameter_groups(self) -> list[dict[str, Any]]:
        term_head = dict.fromkeys(self.extractor.heads["term"].parameters())
        other_parameters = [weight for weight in self.parameters() if weight not in term_head]
        return [{"params": other_parameters}, {"params": list(term_head), "lr": self.term_rate}]

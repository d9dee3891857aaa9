"""`NliModel`, which classifies (premise, hypothesis) pairs."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoConfig, AutoModelForSequenceClassification

from sumpick.errors import UserError
from sumpick.models.classifier import CLASSIFIER_TYPES, compute_logits, load_classification_head
from sumpick.models.encoder import Encoder
from sumpick.models.hardware import get_default_device, loading_context, run_inference
from sumpick.models.loading import load_pretrained, load_tokenizer
from sumpick.models.pairs import PairTokenizer
from sumpick.models.positions import get_max_positions
from sumpick.runtime.streams import batch_by_token_count
from sumpick.verification import DEFAULT_VERIFIER
from sumpick.verification.judgements import LABELS

_LABEL_PATTERNS = ("entail(ment|s|ed)?", "neutral|no[nt][ _-]?entail(ment|ed)", "contradict(ion|s|ory)")
_MAX_LENGTH = 512
_BATCH_TOKENS = 2048


class NliModel:
    """A sequence classifier whose `id2label` has entailment, and one or both of neutral and contradiction."""

    def __init__(self, name: str) -> None:
        self.device = get_default_device()
        with loading_context():
            config = load_pretrained(AutoConfig, name)
            self._columns = find_label_columns(name, config)
            is_supported = config.model_type in CLASSIFIER_TYPES
            self._classify = (_EncoderClassifier if is_supported else _PaddedClassifier)(name, self.device)

    def __call__(
        self, premises: Sequence[str], hypotheses: Sequence[str], precision: str = "auto"
    ) -> NDArray[np.float64]:
        """Return probabilities [pairs, 3] in the order of `LABELS`. A label that the model lacks has probability 0."""
        probabilities = np.zeros((len(premises), len(LABELS)))
        if premises:
            logits = run_inference(self.device, lambda: self._classify(premises, hypotheses), precision)
            probabilities[:, self._columns] = logits.cpu().double().softmax(dim=-1).numpy()
        return probabilities


def find_label_columns(name: str, config: Any) -> list[int]:
    """Return the index in `LABELS` of each of the model's labels. not_entailment counts as neutral."""
    labels = [str(label) for _, label in sorted(config.id2label.items())]
    columns = [
        i for label in labels for i, pattern in enumerate(_LABEL_PATTERNS) if re.fullmatch(pattern, label.lower())
    ]
    if not (0 in columns and len(set(columns)) == len(columns) == len(labels) > 1):
        raise UserError(
            f"{name} is not an NLI model: `id2label` in its config.json must name entailment, and neutral or "
            f"contradiction, got {labels[:5]}. Use a model such as {DEFAULT_VERIFIER}, or correct `id2label`."
        )
    return columns


class _EncoderClassifier:
    """Returns logits [pairs, labels] from an `Encoder`, which is unpadded for BERT, RoBERTa and DeBERTa-v3."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.encoder = Encoder(name, "cls").to(device)
        self.head, self.tokenizer = load_classification_head(self.encoder).to(device), PairTokenizer(self.encoder)

    def __call__(self, premises: Sequence[str], hypotheses: Sequence[str]) -> Tensor:
        return compute_logits(self.encoder, self.head, self.tokenizer(premises, hypotheses)[0])


class _PaddedClassifier:
    """Returns logits [pairs, labels] from any other architecture, such as BART, in batches of similar length."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.model = load_pretrained(AutoModelForSequenceClassification, name, dtype=torch.float32).to(device)
        self.tokenizer = load_tokenizer(self.model, name)
        self.max_length = min(get_max_positions(self.model) or _MAX_LENGTH, _MAX_LENGTH)

    def __call__(self, premises: Sequence[str], hypotheses: Sequence[str]) -> Tensor:
        # BART rejects a batch with unequal counts of </s>, which a text may contain.
        encoded = self.tokenizer(
            list(premises), list(hypotheses), truncation=True, max_length=self.max_length, split_special_tokens=True
        )
        ids = encoded["input_ids"]
        order, logits = sorted(range(len(ids)), key=lambda i: (-len(ids[i]), ids[i])), []
        max_tokens = _BATCH_TOKENS if self.tokenizer.pad_token else 1
        for batch in batch_by_token_count([len(ids[i]) for i in order], max_tokens):
            rows = {key: [values[i] for i in order[batch]] for key, values in encoded.items()}
            inputs = self.tokenizer.pad(rows, padding=len(order[batch]) > 1, return_tensors="pt")
            logits.append(self.model(**inputs.to(self.model.device)).logits)
        return torch.cat(logits)[torch.tensor(order).argsort()]

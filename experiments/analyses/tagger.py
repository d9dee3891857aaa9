"""Named entity recognition with a Hugging Face token classifier."""

from collections.abc import Sequence

import torch
from transformers import AutoConfig, AutoModelForTokenClassification

from sumpick.errors import UserError
from sumpick.models.hardware import disable_cudnn_attention, get_default_device, get_metric_precision, run_inference
from sumpick.models.linear import use_onednn
from sumpick.models.loading import load_pretrained, load_tokenizer
from sumpick.models.positions import get_max_positions
from sumpick.runtime.progress import make_progress_bar
from sumpick.types import Span

_BATCH_SIZE = 32


def decode_entity_spans(tags: Sequence[str], word_ids: Sequence[int | None], offsets: Sequence[Span]) -> list[Span]:
    """Decode BIO token tags to entity character spans. Each word takes the tag of its first token."""
    spans: list[Span] = []
    last_word, entity_type = None, ""
    for tag, word, (start, end) in zip(tags, word_ids, offsets, strict=True):
        if word is None:
            continue
        continues = word == last_word or tag == f"I-{entity_type}"
        if word != last_word:
            entity_type = tag.partition("-")[2]
        if entity_type:
            spans.append((spans.pop()[0] if continues else start, end))
        last_word = word
    return spans


class ModelTagger:
    """An `entities.Tagger` backed by a model. dslim/bert-base-NER has near-zero recall on lowercase text."""

    def __init__(self, name: str) -> None:
        self.tags = load_pretrained(AutoConfig, name).id2label
        if not any(tag.startswith(("B-", "I-")) for tag in self.tags.values()):
            raise UserError(f"--entity-model {name} has no B- or I- labels. Use a token classifier with BIO labels.")
        self.model = load_pretrained(AutoModelForTokenClassification, name, dtype=torch.float32)
        self.model.to(get_default_device())
        self.tokenizer = load_tokenizer(self.model, name)
        use_onednn(self.model)
        self.max_length = get_max_positions(self.model.base_model) or 512

    def __call__(self, sentences: Sequence[str]) -> list[list[str]]:
        order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        entities: list[list[str]] = [[] for _ in sentences]
        for offset in make_progress_bar(range(0, len(order), _BATCH_SIZE), "Tagging entities", unit="batch"):
            indices = order[offset : offset + _BATCH_SIZE]
            for index, spans in zip(indices, self._predict_spans([sentences[index] for index in indices]), strict=True):
                entities[index] = [sentences[index][start:end] for start, end in spans]
        return entities

    def _predict_spans(self, sentences: list[str]) -> list[list[Span]]:
        options = {"padding": True, "truncation": True, "max_length": self.max_length, "return_offsets_mapping": True}
        batch, device = self.tokenizer(sentences, return_tensors="pt", **options), self.model.device
        offsets = batch.pop("offset_mapping").tolist()
        with disable_cudnn_attention():
            logits = run_inference(device, lambda: self.model(**batch.to(device)).logits, get_metric_precision(device))
        tags = [[self.tags[label] for label in row] for row in logits.argmax(dim=-1).tolist()]
        return [decode_entity_spans(row, batch.word_ids(index), offsets[index]) for index, row in enumerate(tags)]

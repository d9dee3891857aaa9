"""Training of the support network to rank faithful sentences above their corruptions."""

import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from sumpick.coverage.features import Arrays
from sumpick.experiments.corruptions import (
    FACTUAL_CORRUPTIONS,
    FLUENCY_CORRUPTIONS,
    Corrupter,
    has_negation,
    paraphrase_sentences,
)
from sumpick.models.light import ArrayWeights, TorchBackend
from sumpick.records import Record
from sumpick.rerank.alignment import VECTOR_NORM, VECTOR_SIZE, SourceIndex
from sumpick.rerank.support import compute_support_outputs, init_support_weights, split_candidate, to_support_inputs
from sumpick.rerank.tokens import Kind, Tokens
from sumpick.storage.hub import download_snapshot
from sumpick.text.facts import FactChecker
from sumpick.text.words import get_word_tokenizer

_FAITHFUL, _FALSE, _DISFLUENT = range(3)
_SENTENCE_COUNT = 6  # at most, from the reference and the candidates of one document
_FREQUENT_WORD_COUNT = 8000
_MIN_SYNONYM_COSINE = 0.5
_BATCH_SIZE = 8  # documents
_LEARNING_RATE = 5e-3
_CALIBRATION_WEIGHT = 0.5


def build_word_vectors(model: str) -> tuple[Arrays, dict[str, list[str]]]:
    """Return the 8-bit vectors of a Model2Vec `model` by token key, and the near neighbors of its frequent words."""
    directory = Path(model) if Path(model).is_dir() else download_snapshot(model)
    vocabulary = json.loads((directory / "tokenizer.json").read_bytes())["model"]["vocab"]
    # The vocabulary is in order of frequency, and the dimensions are principal components.
    words = sorted((word for word in vocabulary if re.fullmatch("[a-z]{3,}", word)), key=vocabulary.get)
    words = [word for word in words if Tokens([[word]], [True]).kinds.tolist() == [Kind.WORD]]
    vectors = load_file(directory / "model.safetensors")["embeddings"][[vocabulary[w] for w in words], :VECTOR_SIZE]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    all_keys = Tokens([words], [True]).keys
    keys, rows = np.unique(all_keys, return_index=True)
    quantized = np.round(vectors[rows] * VECTOR_NORM).clip(-127, 127)
    frequent, synonyms = vectors[:_FREQUENT_WORD_COUNT], {}
    for word, key, vector in zip(words, all_keys, frequent, strict=False):
        is_similar = (frequent @ vector > _MIN_SYNONYM_COSINE) & (all_keys[: len(frequent)] != key)
        synonyms[word] = [words[i] for i in np.flatnonzero(is_similar)]
    return {"keys": keys, "vectors": np.pad(quantized, ((0, 1), (0, 0))).astype(np.int8)}, synonyms


def build_examples(
    records: Iterable[Record], vectors: Arrays, synonyms: dict[str, list[str]], seed: int = 0
) -> Iterator[Arrays]:
    """Yield each document's network inputs, with each sentence's label and the index of its faithful original."""
    rng, unrelated = random.Random(seed), ""
    for record in records:
        document = record.to_document()
        checker = FactChecker(document.text, get_word_tokenizer([document.text]))
        # A reference often has a name or a number that its document lacks.
        originals = [
            sentence
            for text in (record.summary or "", *(record.candidates or ()))
            for sentence in split_candidate(text)
            if not any(fact.is_unsupported and fact.is_confident for fact in checker.find_facts(sentence))
        ]
        originals = sorted({sentence for sentence in originals if len(sentence) > 10})
        originals = rng.sample(originals, min(len(originals), _SENTENCE_COUNT))
        # Summaries have few negations. Without these sentences, the network would learn that every negation is false.
        extracts = [sentence for sentence in document.sentences[:40] if 20 < len(sentence) < 160]
        negated = list(filter(has_negation, originals + extracts))
        seeds = (
            originals
            + negated[:1]
            + rng.sample(negated, min(len(negated), 2))
            + rng.sample(extracts, min(len(extracts), 2))
        )
        for sentence in seeds:
            parts = list(dict.fromkeys([sentence, *rng.choices(seeds, k=rng.choice((0, 0, 1, 1, 1)))]))
            rng.shuffle(parts)
            originals.append(paraphrase_sentences(rng, parts, synonyms))
        corrupter = Corrupter(rng, document.text, unrelated)
        if rows := _corrupt_sentences(corrupter, originals):
            sentences, labels, indices = zip(*rows, strict=True)
            inputs = to_support_inputs(SourceIndex([document], vectors).align_sentences([sentences]))
            inputs["features"] = inputs["features"].astype(np.float16, order="C")
            yield inputs | {"labels": np.array(labels), "offsets": np.arange(len(rows)) - indices}
            unrelated = originals[0]


def _corrupt_sentences(corrupter: Corrupter, originals: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return (sentence, label, index of the original) for each of `originals` and its corruptions."""
    rng, rows = corrupter.rng, list[tuple[str, int, int]]()
    for sentence in originals:
        index = len(rows)
        rows.append((sentence, _FAITHFUL, index))
        for label, corruptions in ((_FALSE, FACTUAL_CORRUPTIONS), (_DISFLUENT, FLUENCY_CORRUPTIONS)):
            for corrupt, probability in corruptions.items():
                is_tried = rng.random() < probability or (corrupt is Corrupter.flip_negation and has_negation(sentence))
                if is_tried and (corrupted := corrupt(corrupter, sentence)).strip() not in (sentence, ""):
                    rows.append((corrupted, label, index))
    return rows


def compute_loss(weights: dict[str, Tensor], batch: Arrays) -> Tensor:
    """Return the sum of a pairwise ranking loss, and of the cross-entropies that calibrate the two outputs."""
    batch = batch | {"features": batch["features"].astype(np.float32)}
    risks, fluency = (x[:, 0] for x in compute_support_outputs(weights, batch, TorchBackend(torch.device("cpu"))))
    labels, originals = torch.from_numpy(batch["labels"]), np.arange(len(risks)) - batch["offsets"]
    is_false, is_fluent = labels == _FALSE, labels != _DISFLUENT
    log_risks = (risks + 1e-3).log()
    ranking = softplus(4 * (log_risks[originals] - log_risks))[is_false].sum()
    calibration = risks[labels == _FAITHFUL].sum() - torch.log(1e-6 - torch.expm1(-risks[is_false])).sum() / 2.5
    targets = is_fluent.float()[~is_false]
    fluency_loss = binary_cross_entropy_with_logits(fluency[~is_false], targets, reduction="sum")
    return (ranking + _CALIBRATION_WEIGHT * calibration + fluency_loss) / len(risks)


def train_support_weights(examples: Sequence[Arrays], epochs: int = 6, seed: int = 0) -> Arrays:
    rng, module = np.random.default_rng(seed), ArrayWeights(init_support_weights(seed))
    batch_count = -(-len(examples) // _BATCH_SIZE)
    optimizer = torch.optim.AdamW(module.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, epochs * batch_count)
    for _ in range(epochs):
        for indices in np.array_split(rng.permutation(len(examples)), batch_count):
            batch = {name: np.concatenate([examples[i][name] for i in indices.tolist()]) for name in examples[0]}
            optimizer.zero_grad()
            compute_loss(dict(module.named_parameters()), batch).backward()
            optimizer.step()
            schedule.step()
    return module.to_arrays()

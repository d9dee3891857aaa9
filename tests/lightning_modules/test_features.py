"""Each module's features on a hand-computed example, and its ability to learn a synthetic signal."""

import random

import numpy as np
import pytest
from pytorch_lightning import Trainer, seed_everything

from sumpick.datamodules import GeneratedPools, PrunedPools, Sentences
from sumpick.lightning_modules import CSSS, BertSum, MatchSum, SimCLS, TrainedCoverage
from sumpick.lightning_modules.features import sequences_of
from sumpick.records import Record
from sumpick.text.terms import compute_terms

from tests.helpers.support import QUIET_TRAINER_ARGUMENTS

SENTENCES = ("the town had rain", "police closed the bridge", "a judge said no", "the bridge was old")
REFERENCE = "police closed the old bridge"


def compute_features(module, data, **fields):
    examples = data.labeller("train")([Record("1", SENTENCES, REFERENCE, **fields)])
    (row,) = module.features(examples)
    return row, examples[0].pool.document


def decode_texts(module, sequences):
    return [module.system.encoder.tokenizer.decode(sequence, skip_special_tokens=True) for sequence in sequences]


def test_csss_features_are_the_best_second_and_worst_candidates(tiny_bert):
    # Unigram overlap with the reference: 1, 4, 0 and 3.
    module = CSSS(encoder=tiny_bert)
    row, _ = compute_features(module, PrunedPools(m=4, k=[1]))
    assert decode_texts(module, sequences_of(row)) == [SENTENCES[1], SENTENCES[3], SENTENCES[2]]


@pytest.mark.parametrize(("module_class", "data"), [(SimCLS, GeneratedPools()), (MatchSum, PrunedPools(m=4, k=[1]))])
def test_scorer_features_are_document_reference_and_ranked_candidates(tiny_bert, module_class, data):
    module = module_class(encoder=tiny_bert)
    row, _ = compute_features(module, data, candidates=SENTENCES)
    unique_texts = decode_texts(module, sequences_of(row))
    expected = [" ".join(SENTENCES), REFERENCE, *(SENTENCES[i] for i in (1, 3, 0, 2))]
    assert [unique_texts[index] for index in row["places"]] == expected


def test_bertsum_labels_are_the_oracle_sentences(tiny_bert):
    # The second sentence has ROUGE-1 8/9 and ROUGE-2 4/7. Any other would lower both.
    module = BertSum(encoder=tiny_bert)
    row, _ = compute_features(module, Sentences())
    assert row["labels"].tolist() == [0, 1, 0, 0]
    assert decode_texts(module, np.split(row["tokens"], row["starts"][1:])) == list(SENTENCES)


def test_coverage_labels_are_the_reference_unigrams_and_bigrams(tiny_bert):
    row, document = compute_features(TrainedCoverage(encoder=tiny_bert), Sentences())
    terms = compute_terms(document)
    names = [*terms.vocabulary, *(" ".join(terms.vocabulary[i] for i in pair) for pair in terms.pairs)]
    positives = {name for name, label in zip(names, row["term_labels"], strict=True) if label}
    assert positives == {"polic", "close", "the", "old", "bridg", "polic close", "close the"}


NEWS = "police bridge school council judge river fire team".split()
FILLER = "said was had been would about after their which more than also".split()


def make_single_positive_record(generator, number):
    """Return a record of six sentences, of which a random one uses the reference's vocabulary."""
    kinds = generator.sample([NEWS] + [FILLER] * 5, 6)
    sentences = [" ".join(generator.sample(kind, 5)) + " ." for kind in kinds]
    positive_sentences = [sentence for sentence, kind in zip(sentences, kinds, strict=True) if kind is NEWS]
    return {"id": number, "document": sentences, "summary": "\n".join(positive_sentences), "candidates": sentences}


def make_hard_negative_record(generator, number):
    """Return a record with two relevant sentences, preceded by an irrelevant near-duplicate of the first."""
    news, filler = generator.choice([NEWS[i : i + 2] for i in (0, 2, 4, 6)]), generator.sample(FILLER, 5)
    sentences = [[filler[4], *filler[:2]], [news[0], *filler[:2]], [news[1], *filler[2:4]]]
    return {"id": number, "document": [" ".join(words) for words in sentences], "summary": " ".join(news)}


@pytest.mark.parametrize(
    ("module_class", "settings", "pools", "data_options", "make_record"),
    [
        (SimCLS, {"pooling": "mean"}, GeneratedPools, {}, make_single_positive_record),
        (MatchSum, {"pooling": "mean"}, PrunedPools, {"m": 6, "k": [1]}, make_single_positive_record),
        (CSSS, {"pooling": "mean", "temperature": 0.2}, PrunedPools, {"m": 3, "k": [1]}, make_hard_negative_record),
        (
            BertSum,
            {"sentences": 1, "layers": 0, "window": 8, "training_windows": 6},
            Sentences,
            {},
            make_single_positive_record,
        ),
        (TrainedCoverage, {"k": [1], "layers": 0, "expected_length": 5}, Sentences, {}, make_single_positive_record),
    ],
)
def test_module_learns_a_synthetic_signal(tiny_bert, module_class, settings, pools, data_options, make_record):
    generator = random.Random(0)
    sizes = {"train": 320, "validation": 1, "test": 60}
    corpus = {name: [make_record(generator, n) for n in range(size)] for name, size in sizes.items()}
    seed_everything(1, verbose=False)
    module = module_class(encoder=tiny_bert, learning_rate=0.01, **settings)
    data, trainer = (
        pools(corpus=corpus, batch_size=8, **data_options),
        Trainer(**QUIET_TRAINER_ARGUMENTS | {"max_epochs": 2}),
    )

    def compute_accuracy():
        predictions = [row["summary"] for batch in trainer.predict(module, data) for row in batch["rows"]]
        return np.mean([summary.split()[0] in NEWS for summary in predictions])

    before = compute_accuracy()
    trainer.fit(module, data)
    assert compute_accuracy() > max(0.85, before + 0.25)

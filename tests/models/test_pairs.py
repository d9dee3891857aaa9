import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from sumpick.errors import UserError
from sumpick.models.classifier import compute_logits, load_classification_head
from sumpick.models.encoder import Encoder
from sumpick.models.pairs import PairTokenizer

from tests.helpers.tiny_encoders import read_sample, save_tiny_encoder

DOCUMENT = " ".join(read_sample("test")[0]["document"].split())
DOCUMENTS = [DOCUMENT, DOCUMENT, "a [SEP] b </s> c", "", "short", DOCUMENT]
CANDIDATES = ["the first one", DOCUMENT[:60], "the first one", "no document", "x", "the first one"]
LABELS = ("contradiction", "entailment", "neutral")


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "electra", "mpnet", "deberta-v2"])
def test_pair_logits_match_padded_transformers_model(tmp_path, architecture):
    directory = str(save_tiny_encoder(tmp_path, architecture, labels=LABELS))
    encoder, reference_model = Encoder(directory, "cls"), AutoModelForSequenceClassification.from_pretrained(directory)
    pairs, truncated = PairTokenizer(encoder, 96)(DOCUMENTS, CANDIDATES)
    inputs = encoder.tokenizer(
        DOCUMENTS, CANDIDATES, padding=True, truncation="only_first", max_length=96, return_tensors="pt"
    )
    if architecture in ("distilbert", "mpnet"):
        del inputs["token_type_ids"]
    assert truncated == [text == DOCUMENT for text in DOCUMENTS]
    assert np.concatenate(pairs)[:, 0].tolist() == inputs["input_ids"][inputs["attention_mask"].bool()].tolist()
    head = load_classification_head(encoder)
    assert head.labels == LABELS
    expected = reference_model(**inputs).logits
    torch.testing.assert_close(compute_logits(encoder, head, pairs), expected, atol=1e-4, rtol=1e-4)


def test_long_candidate_leaves_a_quarter_of_the_length_to_the_document(tiny_bert):
    tokenizer = PairTokenizer(Encoder(str(tiny_bert)), 43)
    pairs, truncated = tokenizer([DOCUMENT, "a b"], [DOCUMENT, DOCUMENT])
    assert [np.bincount(pair[:, 1]).tolist() for pair in pairs] == [[2 + 10, 30 + 1], [2 + 2, 38 + 1]]
    assert truncated == [True, True]
    assert tokenizer([], []) == ([], [])


def test_short_max_length_and_missing_head_are_rejected(tiny_bert):
    encoder = Encoder(str(tiny_bert))
    with pytest.raises(UserError, match=r"max_length.*4"):
        PairTokenizer(encoder, 4)
    with pytest.raises(UserError, match="BertModel"):
        load_classification_head(encoder)

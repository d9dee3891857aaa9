import logging

import numpy as np
import pytest
import torch
import transformers

from sumpick.verification.judgements import LABELS
from sumpick.verification.nli import NliModel

from tests.helpers.tiny_encoders import read_sample, save_tiny_encoder

TEXT = " ".join(read_sample("test")[0]["document"].split())
PREMISES = [text.strip() for text in (TEXT[:80], TEXT[:400], "a", TEXT[:80], TEXT[100:200])]
HYPOTHESES = ["the bridge", TEXT[:40].strip(), "b", "the bridge", "cracks"]
DEBERTA_V3 = {"relative_attention": True, "share_att_key": True, "position_biased_input": False, "type_vocab_size": 0}
DEBERTA_V3 |= {"pos_att_type": ["p2c", "c2p"], "position_buckets": 32, "norm_rel_ebd": "layer_norm"}


def save_classifier(directory, architecture, labels, **options):
    config = transformers.AutoConfig.from_pretrained(save_tiny_encoder(directory, architecture, labels=labels))
    config.update(options)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize(
    ("architecture", "labels", "columns", "options"),
    [
        ("roberta", ("CONTRADICTION", "NEUTRAL", "ENTAILMENT"), [2, 1, 0], {}),
        ("deberta-v2", ("contradiction", "entailment", "neutral"), [2, 0, 1], DEBERTA_V3),
        ("albert", ("not_entailment", "entailment"), [1, 0], {}),
    ],
)
def test_probabilities_match_a_transformers_loop(tmp_path, architecture, labels, columns, options):
    name = save_classifier(tmp_path, architecture, labels, **options)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(name), np.zeros((len(PREMISES), 3))
    for index, pair in enumerate(zip(PREMISES, HYPOTHESES, strict=True)):
        with torch.no_grad():
            expected[index, columns] = model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(-1)[0].numpy()
    assert np.ptp(expected[:, 0]) > 0.01
    np.testing.assert_allclose(NliModel(name)(PREMISES, HYPOTHESES), expected, atol=1e-4)


def test_loading_logs_no_report_of_unused_weights(tiny_nli, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    with caplog.at_level(logging.WARNING, "transformers"):
        NliModel(str(tiny_nli))
        assert not caplog.text
        transformers.AutoModel.from_pretrained(tiny_nli)
    assert "classifier" in caplog.text


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_deberta_runs_unpadded_in_the_requested_precision(tmp_path, monkeypatch, precision):
    model = NliModel(save_classifier(tmp_path, "deberta-v2", LABELS, **DEBERTA_V3))
    monkeypatch.setattr(transformers.DebertaV2Model, "forward", None)
    errors = np.abs(model(PREMISES, HYPOTHESES, precision) - model(PREMISES, HYPOTHESES, "fp32"))
    assert 1e-5 < errors.max() < 0.1

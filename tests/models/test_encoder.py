import numpy as np
import pytest
import torch
from transformers import AutoModel

from sumpick.errors import UserError
from sumpick.lightning_modules.gradient_cache import backpropagate_with_cache
from sumpick.models.embedding import RowGradientEmbedding, zero_gradients
from sumpick.models.encoder import Encoder
from sumpick.models.extractor import Extractor
from sumpick.models.packing import SequenceLayout, compute_packed_attention
from sumpick.runtime.dropout import DropoutAttention, FastCPUDropout, make_keep_mask
from sumpick.runtime.kernels import run_flash_attention
from sumpick.runtime.streams import batch_by_token_count
from sumpick.text.sentences import make_document

from tests.helpers.tiny_encoders import read_sample, save_tiny_encoder

TEXTS = [
    text
    for record in read_sample("test")[:4]
    for text in (" ".join(record["document"].split()), *record["summary"].splitlines(), "the same", "")
]


def compute_reference_vectors(model, tokenizer, pooling, max_length):
    inputs = tokenizer(TEXTS, padding=True, truncation=True, max_length=max_length, return_tensors="pt")
    output, mask = (
        model(inputs["input_ids"], attention_mask=inputs["attention_mask"]),
        inputs["attention_mask"][..., None],
    )
    pooled = {
        "cls": lambda: output.last_hidden_state[:, 0],
        "pooler": lambda: output.pooler_output,
        "mean": lambda: (output.last_hidden_state * mask).sum(1) / mask.sum(1),
    }[pooling]()
    return torch.nn.functional.normalize(pooled, dim=-1)


@pytest.mark.parametrize("pooling", ["cls", "pooler", "mean"])
@pytest.mark.parametrize("architecture", ["bert", "roberta", "xlm-roberta", "mpnet"])
def test_vectors_and_gradients_match_padded_transformers_model(tmp_path, architecture, pooling):
    directory = str(save_tiny_encoder(tmp_path, architecture))
    encoder, reference_model = Encoder(directory, pooling), AutoModel.from_pretrained(directory)
    assert encoder.is_unpadded == (architecture != "mpnet")
    actual = encoder.vectors(encoder.tokenize(TEXTS, 400)[0])
    expected = compute_reference_vectors(reference_model, encoder.tokenizer, pooling, 400)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)

    direction = torch.randn(actual.shape, generator=torch.Generator().manual_seed(0))
    (actual * direction).sum().backward()
    (expected * direction).sum().backward()
    for (name, weight), reference_weight in zip(
        encoder.model.named_parameters(), reference_model.parameters(), strict=True
    ):
        torch.testing.assert_close(weight.grad, reference_weight.grad, atol=1e-4, rtol=1e-3, msg=name)


def test_hidden_states_with_segment_ids_match_transformers(tiny_bert):
    encoder, reference_model = Encoder(str(tiny_bert)), AutoModel.from_pretrained(tiny_bert)
    tokens = encoder.tokenize(TEXTS[:3], 64)[0]
    segments = [np.arange(len(row), dtype=np.int32) // 3 % 2 for row in tokens]
    expected = [
        reference_model(torch.tensor(row)[None], token_type_ids=torch.tensor(segment_ids)[None]).last_hidden_state[0]
        for row, segment_ids in zip(tokens, segments, strict=True)
    ]
    torch.testing.assert_close(encoder.compute_states(tokens, segments), torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_texts_equal_after_truncation_are_encoded_once(tiny_bert):
    encoder, token_counts = Encoder(str(tiny_bert)), []
    encoder.model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: token_counts.append(inputs[0].numel())
    )
    tokens, is_truncated = encoder.tokenize(["the the the a", "the the the the", "the the the", "a"], 5)
    encoder.embed_sequences(tokens)
    assert is_truncated == [True, True, False, False]
    assert sum(token_counts) == 5 + 3


def test_length_above_max_positions_is_rejected(tiny_roberta):
    encoder = Encoder(str(tiny_roberta))
    assert encoder.embed_sequences(encoder.tokenize(["x" * 900], 512)[0]).shape == (1, 16)
    with pytest.raises(UserError, match=r"max_length.*\b3\b.*512.*513"):
        encoder.check_length("max_length", 513)


def test_fast_dropout_has_expected_rate_and_is_seeded():
    dropout, ones = FastCPUDropout(0.1), torch.ones(200_001)
    torch.manual_seed(1)
    first, second = dropout(ones), dropout(ones)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), first) and not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert first.mean() == pytest.approx(1, abs=0.003)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("sequence_count", [1, 3])
def test_dropout_attention_matches_autograd(sequence_count):
    inputs = torch.randn(3, sequence_count, 5, 2, 4, dtype=torch.double, requires_grad=True)
    query, key, value = inputs.transpose(2, 3)
    torch.manual_seed(0)
    actual = DropoutAttention.apply(query, key, value, 0.5, 0.3)
    torch.manual_seed(0)
    weights = (0.5 * query @ key.mT).softmax(-1)
    expected, direction = weights * make_keep_mask(weights, 0.3) / 0.7 @ value, torch.randn_like(actual)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, inputs, direction) for x in (actual, expected)))


def test_row_gradients_match_dense_embedding():
    fast, dense = RowGradientEmbedding(9, 4, padding_idx=1), torch.nn.Embedding(9, 4, padding_idx=1)
    dense.load_state_dict(fast.state_dict())
    for step, ids in enumerate(torch.randint(9, (6, 2, 7), generator=torch.Generator().manual_seed(0))):
        for table in (fast, dense):
            loss = table(ids).square().sum() + table(ids[0]).sum()
            if step == 2:
                zero_gradients(table)
            elif step == 4:
                table.zero_grad()  # between the forward and backward passes, as Lightning does
            loss.backward()
        torch.testing.assert_close(fast.weight.grad, dense.weight.grad)


def test_attention_dropout_is_unbiased():
    torch.manual_seed(0)
    inputs, layout = torch.randn(3, 11, 2, 4), SequenceLayout([4, 4, 3], torch.tensor([0, 4, 8, 11]))

    def compute_attention(dropout):
        return compute_packed_attention(*inputs, layout, dropout)

    assert not torch.allclose(compute_attention(0.2), compute_attention(0.0), atol=0.05)
    torch.testing.assert_close(
        torch.stack([compute_attention(0.2) for _ in range(1000)]).mean(0), compute_attention(0.0), atol=0.1, rtol=0
    )


def test_flash_kernel_accepts_arguments_and_is_differentiable():
    """Uses meta tensors, so only shapes are checked and no GPU is required."""
    rows = [torch.empty(11, 2, 8, dtype=torch.bfloat16, device="meta", requires_grad=True) for _ in range(3)]
    output = run_flash_attention(rows, torch.empty(3, dtype=torch.int32, device="meta"), 7, 0.3, 0.1)
    output.sum().backward()
    assert output.shape == rows[0].grad.shape == (11, 2, 8)


def test_fp16_overflow_falls_back_to_fp32(tiny_bert, monkeypatch):
    encoder, document = Encoder(str(tiny_bert)), make_document(TEXTS[0])
    extractor, tokens = Extractor(encoder), encoder.tokenize(TEXTS, 64)[0]
    expected = encoder.embed_sequences(tokens)
    monkeypatch.setenv("SUMPICK_PRECISION", "fp16")
    assert 1e-5 < np.abs(encoder.embed_sequences(tokens) - expected).max() < 0.02

    encoder.model.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    actual = encoder.embed_sequences(tokens), extractor.rank_sentences([document])[0]
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")
    assert np.isfinite(actual[0]).all() and np.array_equal(actual[0], encoder.embed_sequences(tokens))
    assert np.array_equal(actual[1], extractor.rank_sentences([document])[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("tokens_in_memory", [1, 100])
def test_gradient_caching_under_autocast_sets_all_gradients(dropout_bert, dtype, tokens_in_memory):
    """Weight casts that autocast caches in the no-grad pass must not be reused in the pass with gradients."""
    encoder = Encoder(str(dropout_bert)).train()
    tokens = encoder.tokenize(TEXTS, 40)[0]
    with torch.autocast("cpu", dtype):
        backpropagate_with_cache(encoder, tokens, lambda x: x[:, 0].sum(), torch.Tensor.backward, tokens_in_memory)
    assert all(weight.grad is not None for weight in encoder.model.encoder.parameters())


@pytest.mark.parametrize("seed", range(20))
def test_token_budget_batches_are_ordered_complete_and_maximal(seed):
    sizes = np.random.default_rng(seed).integers(1, 30, size=seed).tolist()
    slices = list(batch_by_token_count(sizes, 25))
    assert [size for batch in slices for size in sizes[batch]] == sizes
    assert all(sum(sizes[batch]) <= 25 or len(sizes[batch]) == 1 for batch in slices)
    assert all(sum(sizes[batch.start : batch.stop + 1]) > 25 for batch in slices[:-1])

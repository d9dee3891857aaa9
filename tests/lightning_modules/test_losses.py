import math

import pytest
import torch

from sumpick.lightning_modules.gradient_cache import backpropagate_with_cache
from sumpick.lightning_modules.losses import compute_contrastive_loss, compute_ranking_loss
from sumpick.lightning_modules.optimization import compute_lr_factor
from sumpick.models.encoder import Encoder

from tests.helpers.tiny_encoders import read_sample


def make_unit_vectors(*shape, seed=0):
    return torch.nn.functional.normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)), dim=-1)


def test_contrastive_loss_matches_equation_2():
    h, expected = make_unit_vectors(5, 3, 8), 0
    for i in range(5):
        denominator = sum(math.exp(h[i, 0] @ h[j, 1] / 0.06) + math.exp(h[i, 0] @ h[j, 2] / 0.06) for j in range(5))
        expected -= math.log(math.exp(h[i, 0] @ h[i, 1] / 0.06) / denominator) / 5
    assert compute_contrastive_loss(h, 0.06) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_ranking_loss_matches_a_loop_over_rank_gaps(seed):
    torch.manual_seed(seed)
    scores, gold, sizes = torch.rand(4, 7) / 10, torch.rand(4) / 10, [7, 2, 5, 1]
    texts = torch.randint(5, (4, 7)).masked_fill(torch.arange(7) >= torch.tensor(sizes)[:, None], -1)
    expected = []
    for s, g, t, n in zip(scores.tolist(), gold.tolist(), texts.tolist(), sizes, strict=True):
        gaps = [
            sum(max(0, s[i + d] - s[i] + 0.01 * d) for i in range(n - d) if t[i] != t[i + d]) / (n - d)
            for d in range(1, n)
        ]
        expected.append(sum(gaps) + 2 * sum(max(0, s[i] - g) for i in range(n)) / n)
    assert compute_ranking_loss(scores, gold, texts, 0.01, 2.0).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_loss_never_separates_equal_labels(seed):
    torch.manual_seed(seed)
    labels, scores = torch.randint(3, (7,)).sort(descending=True).values.tolist(), torch.rand(7) / 10
    ranks = [sum(other > label for other in labels) + (labels.count(label) - 1) / 2 for label in labels]
    pairs = [(i, j, ranks[j] - ranks[i]) for i in range(7) for j in range(7) if labels[i] > labels[j]]
    expected = sum(max(0, scores[j] - scores[i] + 0.01 * gap) / (7 - gap) for i, j, gap in pairs)
    # The last candidate is padding.
    padded = torch.cat([scores, torch.zeros(1)])[None], torch.zeros(1), torch.tensor([[*range(7), -1]])
    assert compute_ranking_loss(*padded, 0.01, 0.0, torch.tensor([[*ranks, 0]])).item() == pytest.approx(expected)


def test_ranking_loss_ignores_pairs_of_identical_texts():
    scores, gold = torch.zeros(1, 16), torch.zeros(1)
    assert compute_ranking_loss(scores, gold, torch.arange(16)[None], 0.01, 1.0).item() == pytest.approx(1.2)
    assert compute_ranking_loss(scores, gold, torch.zeros(1, 16, dtype=torch.long), 0.01, 1.0).item() == 0


@pytest.mark.parametrize("step", [1, 500, 10_000, 45_000])
def test_inverse_sqrt_schedule_matches_equation_3(step):
    expected = 0.002 * min(step**-0.5, step * 10_000**-1.5)
    assert 2e-5 * compute_lr_factor(step - 1, "inverse_sqrt", 10_000, 50_000) == pytest.approx(expected)


def test_linear_schedule_has_fractional_warmup_and_nonzero_rates():
    factors = [compute_lr_factor(step, "linear", 0.1, 40) for step in range(40)]
    assert factors[:4] == [0.25, 0.5, 0.75, 1] and factors[-1] == pytest.approx(1 / 37)
    assert compute_lr_factor(0, "linear", 0.1, 1) == 1


def compute_loss(vectors):
    return compute_contrastive_loss(vectors.unflatten(0, (-1, 3)), 0.05)


def pop_gradients(encoder):
    gradients = torch.cat([weight.grad.flatten() for weight in encoder.parameters() if weight.grad is not None])
    encoder.zero_grad()
    return gradients


def make_batch(encoder):
    return encoder.tokenize(
        [line for record in read_sample("train") for line in record["summary"].splitlines()][:24], 80
    )[0]


@pytest.mark.parametrize("tokens_in_memory", [1, 100, 10**6])
def test_cached_gradients_match_full_batch_gradients(tiny_bert, tokens_in_memory):
    encoder = Encoder(str(tiny_bert)).train()
    full_batch_loss = compute_loss(encoder(make_batch(encoder)))
    full_batch_loss.backward()
    expected = pop_gradients(encoder)
    loss = backpropagate_with_cache(encoder, make_batch(encoder), compute_loss, torch.Tensor.backward, tokens_in_memory)
    torch.testing.assert_close(loss, full_batch_loss.detach())
    torch.testing.assert_close(pop_gradients(encoder), expected, atol=1e-5, rtol=1e-3)


def test_cached_gradients_reuse_dropout_masks(dropout_bert):
    encoder = Encoder(str(dropout_bert)).train()
    sequences, passes = make_batch(encoder), []
    hook = encoder.register_forward_pre_hook(
        lambda _, inputs: passes.append((inputs[0], torch.get_rng_state(), torch.is_grad_enabled()))
    )
    backpropagate_with_cache(encoder, sequences, compute_loss, torch.Tensor.backward, 100)
    cached = pop_gradients(encoder)
    hook.remove()
    assert sum(not with_graph for *_, with_graph in passes) >= 3

    vectors = {}
    for micro_batch, state, _ in passes:
        if id(micro_batch[0]) not in vectors:
            torch.set_rng_state(state)
            vectors |= dict(zip(map(id, micro_batch), encoder(micro_batch), strict=True))
    compute_loss(torch.stack([vectors[id(sequence)] for sequence in sequences])).backward()
    torch.testing.assert_close(cached, pop_gradients(encoder), atol=1e-5, rtol=1e-3)

    compute_loss(encoder.eval()(sequences)).backward()
    assert not torch.allclose(cached, pop_gradients(encoder), atol=1e-3)

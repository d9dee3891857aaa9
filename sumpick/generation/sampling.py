"""Seeded temperature, nucleus (Holtzman et al., 2020) and epsilon (Hewitt et al., 2022) sampling.

Each document has its own random stream, derived from the seed and its tokens, so its samples do not depend on the
batch. In shapes, V is the vocabulary size.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sumpick.generation.beam_search import Decoder, SearchConfig, apply_constraints, is_eos_token
from sumpick.generation.caches import get_row_indices
from sumpick.runtime.threads import raise_if_cancelled

_TREE_DEPTH = 3  # levels of the tree in `draw_tokens`
_MIN_DIVISOR = 1e-30  # prevents 0 / 0 in fp32


@dataclass(frozen=True)
class SamplingConfig(SearchConfig):
    """The constraints of a search, and a distribution from which to draw `rows` samples per document.

    The defaults leave the model's distribution unchanged. A `temperature` of 0 is greedy decoding.
    """

    temperature: float = 1.0
    top_p: float = 1.0
    epsilon: float = 0.0
    seed: int = 0
    repetition_penalty: float = 1.0


def run_sampling(
    decoder: Decoder,
    sources: Sequence[Sequence[int]],
    sampling: SamplingConfig,
    device: torch.device,
    is_prompt: bool = False,
) -> list[list[list[int]]]:
    """Return `sampling.rows` independent samples for each of `sources`, including start and EOS tokens.

    If `is_prompt`, the repetition penalty applies to the tokens of `sources` instead of the start token, as in
    transformers. A sample whose probabilities are not finite is omitted.
    """
    streams = [make_random_stream(sampling.seed, source) for source in sources]
    prefixes = _pad_by_repetition(sources if is_prompt else [[sampling.start_id]] * len(sources), device)
    sequences = torch.full((len(sources) * sampling.rows, sampling.max_length), sampling.start_id, device=device)
    lengths = torch.zeros(len(sequences), dtype=torch.int64, device=device)
    # `active` has the indices in `sequences` of the decoder's rows, and `live` indexes the unfinished ones in `active`.
    active = live = torch.arange(len(sequences), device=device)

    for length in range(1, sampling.max_length):
        raise_if_cancelled()
        rows = active[live]
        history = sequences[rows, :length]
        logits = decoder.decode_step(sequences[active, length - 1], live).float()
        if sampling.repetition_penalty != 1:
            seen_tokens = torch.cat([prefixes[rows // sampling.rows], history[:, 1:]], 1)
            apply_repetition_penalty(logits, seen_tokens, sampling.repetition_penalty)
        apply_constraints(logits, history, sampling)
        weights = compute_weights(logits, sampling)
        tokens = draw_tokens(weights, draw_noise(streams, sampling.rows, weights.shape[1]).to(device)[live])
        is_finite = weights.sum(1) > 0
        sequences[rows, length], lengths[rows] = tokens, is_finite * (length + 1)

        live = live[is_finite & ~is_eos_token(tokens, sampling)]
        if not len(live):
            break
        if len(live) < len(rows):
            documents, ranks = (live // sampling.rows).unique_consecutive(return_inverse=True)
            if len(documents) < len(streams):
                decoder.select_documents(documents)
                streams = [streams[index] for index in documents.tolist()]
                active, live = (
                    active[get_row_indices(documents, sampling.rows)],
                    ranks * sampling.rows + live % sampling.rows,
                )

    samples = [sequence[:length] for sequence, length in zip(sequences.tolist(), lengths.tolist(), strict=True)]
    return [
        list(filter(None, samples[start : start + sampling.rows])) for start in range(0, len(samples), sampling.rows)
    ]


def _pad_by_repetition(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Return `sequences` as one tensor [sequences, max length], each padded with its first token."""
    width = max(map(len, sequences))
    return torch.tensor([[*tokens, *[tokens[0]] * (width - len(tokens))] for tokens in sequences], device=device)


def apply_repetition_penalty(logits: Tensor, tokens: Tensor, penalty: float) -> None:
    """Penalize the `logits` [rows, V] of `tokens` [rows, length] in place, as in Keskar et al. (2019)."""
    selected = logits.gather(1, tokens)
    logits.scatter_(1, tokens, torch.where(selected < 0, selected * penalty, selected / penalty))


def compute_weights(logits: Tensor, sampling: SamplingConfig) -> Tensor:
    """Return unnormalized probabilities [rows, V] after temperature, nucleus and epsilon, in transformers' order."""
    if sampling.temperature != 1:
        logits = (logits - logits.amax(1, keepdim=True)).div_(max(sampling.temperature, _MIN_DIVISOR))
    weights = logits.softmax(1)
    if sampling.top_p < 1:
        weights.mul_(weights >= find_nucleus_threshold(weights, sampling.top_p))
    if sampling.epsilon > 0:
        weights.mul_(weights >= find_epsilon_threshold(weights, sampling.epsilon))
    return weights


def find_nucleus_threshold(probabilities: Tensor, top_p: float) -> Tensor:
    """Return [rows, 1]: the lowest probability in the smallest set of tokens whose total is at least `top_p`."""
    # NumPy's vectorized sort is an order of magnitude faster than torch's on a CPU.
    ascending = torch.from_numpy(np.sort(probabilities.numpy())) if probabilities.is_cpu else probabilities.sort()[0]
    excluded_counts = torch.searchsorted(
        ascending.cumsum(1), ascending.new_full((len(ascending), 1), 1 - top_p), right=True
    )
    return ascending.gather(1, excluded_counts.clamp_(max=ascending.shape[1] - 1))


def find_epsilon_threshold(weights: Tensor, epsilon: float) -> Tensor:
    """Return [rows, 1]: the weight that has probability `epsilon`, or the maximum weight if that is lower."""
    return torch.minimum(epsilon * weights.sum(1, keepdim=True), weights.amax(1, keepdim=True))


def make_random_stream(seed: int, tokens: Sequence[int]) -> np.random.Generator:
    digest = hashlib.sha256(" ".join(map(str, [seed, *tokens])).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest)))


def draw_noise(streams: Sequence[np.random.Generator], row_count: int, vocabulary_size: int) -> Tensor:
    """Return Exp(1) noise [streams * row_count, depth, branches] for a tree with at least `vocabulary_size` leaves."""
    shape = (row_count, _TREE_DEPTH, math.ceil(vocabulary_size ** (1 / _TREE_DEPTH)))
    noise = np.concatenate([stream.standard_exponential(shape, np.float32) for stream in streams])
    return torch.from_numpy(noise).clamp_(min=_MIN_DIVISOR)


def draw_tokens(weights: Tensor, noise: Tensor) -> Tensor:
    """Return one token per row, with probability proportional to `weights` [rows, V], given `draw_noise`'s output.

    This is the Gumbel-max trick at each level of a tree over the vocabulary, which needs about 100 random numbers
    instead of V. Inverse transform sampling needs one, but rounding that varies with the batch shifts its cumulative
    sums by more than the probability of a rare token, and so changes the result.
    """
    row_count, depth, branch_count = noise.shape
    weights = pad(weights, (0, branch_count**depth - weights.shape[1]))
    rows, tokens = torch.arange(row_count, device=weights.device), weights.new_zeros(row_count, dtype=torch.int64)
    for level_noise in noise.unbind(1):
        subtrees = weights.view(row_count, branch_count, -1)
        branches = (subtrees.sum(2) / level_noise).argmax(1)
        weights, tokens = subtrees[rows, branches], tokens * branch_count + branches
    return tokens

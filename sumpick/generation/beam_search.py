"""Diverse beam search (Vijayakumar et al., 2016) with the Hamming penalty.

The output equals that of transformers 4.56.2, the last release that implements it, token for token. In shapes, D is the
number of unfinished documents, G the number of groups and B the beams per group; a decoder has D * G * B rows.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from sumpick.runtime.threads import raise_if_cancelled

_NEG_INF = float("-inf")
_BLOCK_SIZE = 128  # columns per block in `select_top_k`


@dataclass(frozen=True)
class SearchConfig:
    """The parameters of one beam search. Lengths include the start and EOS tokens."""

    start_id: int
    eos_ids: tuple[int, ...]
    pad_id: int
    max_length: int
    groups: int = 1
    beams: int = 1
    diversity: float = 0.0
    min_length: int = 0
    length_penalty: float = 1.0
    no_repeat_ngram: int = 0
    early_stopping: bool | Literal["never"] = False
    forced_bos_id: int | None = None
    forced_eos_id: int | None = None

    @property
    def rows(self) -> int:
        """Number of decoder rows per document."""
        return self.groups * self.beams

    @property
    def continuation_count(self) -> int:
        """Number of continuations ranked per group: enough to fill the beams even if each emits every EOS token."""
        return (1 + len(self.eos_ids)) * self.beams


class Decoder(Protocol):
    """A model's decoder and its key-value cache for one batch."""

    def decode_step(self, tokens: Tensor, live: Tensor) -> Tensor:
        """Append `tokens` [rows] and return the next-token logits [live, vocabulary] of the row indices in `live`."""

    def select_documents(self, documents: Tensor) -> None:
        """Drop all documents except those at the indices `documents`."""


class BeamDecoder(Decoder, Protocol):
    """A `Decoder` whose rows can continue each other's histories."""

    def reorder_rows(self, parents: Tensor) -> None:
        """Replace each row's history with that of row `parents[row]`, which must belong to the same document."""


def run_beam_search(
    decoder: BeamDecoder, document_count: int, search: SearchConfig, device: torch.device
) -> list[list[list[int]]]:
    """Return each document's G * B token sequences in descending score order, including start and EOS tokens."""
    shape = (document_count, search.groups, search.beams)
    active = torch.arange(document_count, device=device)
    history = torch.full((*shape, 1), search.start_id, device=device)
    scores = torch.full(shape, _NEG_INF, dtype=torch.float32, device=device)
    scores[..., 0] = 0  # all beams of a group are initially identical, so only the first is expanded
    done = torch.zeros(shape[:2], dtype=torch.bool, device=device)
    finished = _FinishedHypotheses(document_count, search, device)

    for length in range(1, search.max_length):
        raise_if_cancelled()
        log_probs, top_tokens = _get_top_tokens(decoder, history, done, search)
        diversity = search.diversity if _get_forced_token(length, search) is None else 0.0
        totals, parents, tokens, continuing = _select_continuations(
            scores, log_probs, top_tokens, done, diversity, search
        )
        extended = torch.cat([history.take_along_dim(parents[..., None], 2), tokens[..., None]], 3)

        is_eos = is_eos_token(tokens[..., : search.beams], search) & ~done[..., None]
        finished.add_sequences(active, extended[:, :, : search.beams], totals[..., : search.beams], is_eos)
        history, scores = extended.take_along_dim(continuing[..., None], 2), totals.gather(2, continuing)
        # In transformers, standard beam search differs from group beam search in two ways: its score bound excludes the
        # beams that have just finished, and at `max_length` all beams are ranked.
        if search.groups > 1 or length + 1 < search.max_length:
            done = done | finished.is_group_done(active, (totals if search.groups > 1 else scores)[..., 0], length)

        unfinished = (~done.all(1)).nonzero()[:, 0]
        if not len(unfinished):
            break
        if search.beams > 1:
            offsets = torch.arange(done.numel(), device=device).view(-1, search.groups, 1) * search.beams
            decoder.reorder_rows((offsets + parents.gather(2, continuing)).flatten())
        if len(unfinished) < len(active):
            decoder.select_documents(unfinished)
            active, history, scores, done = (state[unfinished] for state in (active, history, scores, done))

    finished.add_sequences(active, history, scores, ~done[..., None].expand_as(scores))
    return finished.get_ranked_sequences()


def _get_forced_token(length: int, search: SearchConfig) -> int | None:
    if length == search.max_length - 1 and search.forced_eos_id is not None:
        return search.forced_eos_id
    return search.forced_bos_id if length == 1 else None


def is_eos_token(tokens: Tensor, search: SearchConfig) -> Tensor:
    mask = tokens == search.eos_ids[0]
    for eos_id in search.eos_ids[1:]:
        mask |= tokens == eos_id
    return mask


def _get_top_tokens(decoder: Decoder, history: Tensor, done: Tensor, search: SearchConfig) -> tuple[Tensor, Tensor]:
    """Return the log probabilities and ids of each beam's K most probable allowed tokens, both [D, G, B, K].

    Earlier groups penalize at most (G - 1) * B tokens, so no lower-ranked token can be selected.
    """
    rows = history.flatten(0, 2)
    live = (~done).flatten().repeat_interleave(search.beams).nonzero()[:, 0]
    log_probs = decoder.decode_step(rows[:, -1], live).log_softmax(-1, dtype=torch.float32)
    apply_constraints(log_probs, rows[live], search)
    count = min(search.continuation_count + search.rows - search.beams, log_probs.shape[1])
    top_log_probs = log_probs.new_full((len(rows), count), _NEG_INF)
    top_tokens = rows.new_full((len(rows), count), search.pad_id)
    top_log_probs[live], top_tokens[live] = select_top_k(log_probs, count)
    return top_log_probs.view(*history.shape[:3], count), top_tokens.view(*history.shape[:3], count)


def apply_constraints(scores: Tensor, history: Tensor, search: SearchConfig) -> None:
    """Set `scores` [rows, vocabulary] to -inf for the tokens that may not follow `history` [rows, length]."""
    if (forced := _get_forced_token(history.shape[1], search)) is not None:
        scores.fill_(_NEG_INF)[:, forced] = 0
        return
    ban_repeated_ngrams(scores, history, search.no_repeat_ngram)
    if history.shape[1] < search.min_length:
        scores[:, list(search.eos_ids)] = _NEG_INF


def ban_repeated_ngrams(log_probs: Tensor, history: Tensor, size: int) -> None:
    """Set `log_probs` [rows, vocabulary] to -inf for tokens that repeat an n-gram of `history` [rows, length]."""
    if 0 < size <= history.shape[1]:
        ngrams = history.unfold(1, size, 1)
        repeats = (ngrams[..., :-1] == ngrams[:, -1:, 1:]).all(2)
        log_probs.scatter_add_(1, ngrams[..., -1], torch.where(repeats, _NEG_INF, 0.0).to(log_probs.dtype))


def select_top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk(count)`, prefiltered by the maximum of each `_BLOCK_SIZE` columns, which is faster."""
    rows, column_count = values.shape
    block_count = column_count // _BLOCK_SIZE
    if block_count < 2 * count:
        return values.topk(count)
    columns = torch.arange(column_count, device=values.device)
    block_maxima = values[:, : block_count * _BLOCK_SIZE].view(rows, block_count, _BLOCK_SIZE).amax(2)
    top_blocks = block_maxima.topk(count, sorted=False).indices
    block_columns = (top_blocks[..., None] * _BLOCK_SIZE + columns[:_BLOCK_SIZE]).flatten(1)
    indices = torch.cat([block_columns, columns[block_count * _BLOCK_SIZE :].expand(rows, -1)], 1)
    top, top_indices = values.gather(1, indices).topk(count)
    return top, indices.gather(1, top_indices)


def _select_continuations(
    scores: Tensor, log_probs: Tensor, top_tokens: Tensor, done: Tensor, diversity: float, search: SearchConfig
) -> tuple[Tensor, ...]:
    """Select continuations group by group, penalizing the tokens that earlier groups selected.

    Returns the total scores, parent beams and tokens of each group's top continuations [D, G, continuation_count], and
    the indices [D, G, B] of the best non-EOS ones among them. A finished group counts as selecting the padding token.
    """
    count = top_tokens.shape[-1]
    top_tokens = top_tokens.flatten(2)
    token_counts = log_probs.new_zeros(len(top_tokens), max(int(top_tokens.max()), search.pad_id) + 1)
    results = []
    for group in range(search.groups):
        repeats = token_counts.gather(1, top_tokens[:, group]).view(-1, search.beams, count)
        penalized = log_probs[:, group] - diversity * repeats
        totals, indices = (penalized + scores[:, group, :, None]).flatten(1).topk(search.continuation_count)
        tokens = top_tokens[:, group].gather(1, indices)
        continuing = is_eos_token(tokens, search).byte().argsort(dim=1, stable=True)[:, : search.beams]
        chosen = tokens.gather(1, continuing).masked_fill(done[:, group, None], search.pad_id)
        token_counts.scatter_add_(1, chosen, token_counts.new_ones(chosen.shape))
        results.append((totals, indices // count, tokens, continuing))
    return tuple(torch.stack(tensors, 1) for tensors in zip(*results, strict=True))


class _FinishedHypotheses:
    """The finished sequences of every document in a batch."""

    def __init__(self, document_count: int, search: SearchConfig, device: torch.device) -> None:
        self.search = search
        shape = (document_count, search.groups, search.beams)
        self.top_scores = torch.full(shape, _NEG_INF, dtype=torch.float64, device=device)
        self.hypotheses: list[list[list[tuple[float, list[int]]]]] = [
            [[] for _ in range(search.groups)] for _ in range(document_count)
        ]

    def add_sequences(self, active: Tensor, sequences: Tensor, totals: Tensor, is_eos: Tensor) -> None:
        """Store the `sequences` [D, G, B, length] for which `is_eos` [D, G, B] is true."""
        indices = (is_eos & (totals > _NEG_INF)).nonzero(as_tuple=True)
        if not len(indices[0]):
            return
        scores = totals.double() / (sequences.shape[-1] - 1) ** self.search.length_penalty
        merged = torch.cat([self.top_scores[active], scores.masked_fill(~is_eos, _NEG_INF)], 2)
        self.top_scores[active] = merged.topk(self.search.beams).values
        columns = (active[indices[0]], indices[1], scores[indices], sequences[indices])
        for document, group, score, sequence in zip(*(column.tolist() for column in columns), strict=True):
            self.hypotheses[document][group].append((score, sequence))

    def is_group_done(self, active: Tensor, best_totals: Tensor, length: int) -> Tensor:
        """Return a mask [D, G] of the groups with B finished sequences that no beam with `best_totals` can beat."""
        search, worst = self.search, self.top_scores[active, :, -1]
        if search.early_stopping is True or search.rows == 1:
            return worst > _NEG_INF
        if search.early_stopping == "never" and search.length_penalty > 0:
            length = search.max_length - 1
        return worst >= best_totals.double() / length**search.length_penalty

    def get_ranked_sequences(self) -> list[list[list[int]]]:
        ranked = []
        for groups in self.hypotheses:
            top_hypotheses = [pair for group in groups for pair in sorted(group, reverse=True)[: self.search.beams]]
            ranked.append([sequence for _, sequence in sorted(top_hypotheses, reverse=True)])
        return ranked

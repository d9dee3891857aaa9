"""The prediction heads of `Extractor`: `SentenceHead` and `TermHead`."""

import math

import torch
from torch import Tensor, nn

from sumpick.models.packing import SequenceLayout, compute_packed_attention
from sumpick.models.windows import STATISTIC_COUNT

_CHUNK_SIZE = 2**15
_INITIAL_BIAS = -2.0  # about 10% of sentences and terms are positive


class SentenceLayer(nn.Module):
    """A transformer layer over the sentences [sentences, width] of concatenated documents."""

    def __init__(self, width: int, heads: int = 8, ffn_size: int = 2048, dropout: float = 0.1) -> None:
        super().__init__()
        self.heads = math.gcd(width, heads)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        layers = (nn.Linear(width, ffn_size), nn.GELU(), nn.Linear(ffn_size, width))
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), *layers, nn.Dropout(dropout))

    def forward(self, x: Tensor, layout: SequenceLayout) -> Tensor:
        query, key, value = self.project(x).unflatten(1, (3, self.heads, -1)).unbind(1)
        x = x + self.merge(compute_packed_attention(query, key, value, layout).flatten(1))
        return x + self.feed_forward(x)


class SentenceHead(nn.Module):
    """BERTSUM's head: sinusoidal position encodings and inter-sentence layers, with one logit per sentence."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SentenceLayer(width, dropout=dropout) for _ in range(layers))
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, 1)
        nn.init.constant_(self.output.bias, _INITIAL_BIAS)

    def forward(self, vectors: Tensor, positions: Tensor, layout: SequenceLayout) -> tuple[Tensor, Tensor]:
        """Return the logits [sentences] and the contextualized sentence vectors [sentences, width]."""
        width = vectors.shape[1]
        angles = positions[:, None] * 1e4 ** (-torch.arange(0, width, 2, device=vectors.device).float() / width)
        x = vectors + torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width].to(vectors.dtype)
        for layer in self.layers:
            x = layer(x, layout)
        x = self.norm(x)
        return self.output(x).squeeze(1).float(), x


class TermHead(nn.Module):
    """Predicts, for each unique word and bigram of a document, whether the reference contains it.

    Each occurrence is encoded from its tokens and its sentence. A term's logit is computed from the mean and the
    maximum over its occurrences and from its statistics.
    """

    def __init__(self, width: int, hidden_size: int = 64) -> None:
        super().__init__()
        self.tokens, self.sentences = nn.Linear(width, 2 * hidden_size), nn.Linear(width, hidden_size)
        feature_count = 2 * hidden_size + STATISTIC_COUNT + 1
        self.judge = nn.Sequential(nn.Linear(feature_count, hidden_size), nn.GELU(), nn.Linear(hidden_size, 1))
        # A skip connection for the statistics, which are informative from the first training step.
        self.direct = nn.Linear(STATISTIC_COUNT + 1, 1)
        nn.init.zeros_(self.direct.weight)
        nn.init.constant_(self.direct.bias, _INITIAL_BIAS)

    def forward(self, tokens: Tensor, context: Tensor, occurrences: dict[str, Tensor], statistics: Tensor) -> Tensor:
        """Return logits [terms]. `occurrences` indexes `tokens` (from `self.tokens`), `context` and `statistics`."""
        (left, right), sentences = tokens.chunk(2, dim=1), self.sentences(context)
        sums = statistics.new_zeros(len(statistics), left.shape[1])
        maxima = torch.full_like(sums, -1)  # below any value of GELU
        for start in range(0, len(occurrences["terms"]), _CHUNK_SIZE):
            chunk = {name: indices[start : start + _CHUNK_SIZE] for name, indices in occurrences.items()}
            features = nn.functional.gelu(
                left.index_select(0, chunk["left"])
                + right.index_select(0, chunk["right"])
                + sentences.index_select(0, chunk["sentences"])
            ).float()
            sums.index_add_(0, chunk["terms"], features)
            maxima = maxima.scatter_reduce(0, chunk["terms"][:, None].expand_as(features), features, "amax")
        means = sums / occurrences["terms"].bincount(minlength=len(sums))[:, None]
        chunks = zip(*(x.split(_CHUNK_SIZE) for x in (means, maxima, statistics)), strict=True)
        logits = torch.cat([self.judge(torch.cat(inputs, dim=1).to(tokens.dtype)) for inputs in chunks])
        return (logits + self.direct(statistics.to(tokens.dtype))).squeeze(1).float()

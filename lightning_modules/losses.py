"""The losses, as functions of vectors and scores."""

import torch
from torch import Tensor, nn


def compute_contrastive_loss(vectors: Tensor, temperature: float) -> Tensor:
    """Return the contrastive loss of CSSS (Eq. 2), averaged over documents.

    `vectors` is [documents, 3, hidden_size], normalized: the best, second-best and worst candidates. An anchor's
    negatives are its document's worst candidate, and the second-best and worst of every other document.
    """
    anchors, positives, negatives = vectors.unbind(1)
    logits = anchors @ torch.cat([positives, negatives]).T / temperature
    return nn.functional.cross_entropy(logits, torch.arange(len(anchors), device=vectors.device))


def compute_pair_loss(vectors: Tensor, temperature: float) -> Tensor:
    """Return the logistic loss on the difference between two pairs' cosine similarities, averaged over documents.

    `vectors` is [documents, 4, hidden_size], normalized: the pair that should be more similar, then the other pair.
    """
    better, worse = (vectors[:, ::2] * vectors[:, 1::2]).sum(-1).unbind(1)
    return nn.functional.softplus((worse - better) / temperature).mean()


def compute_ranking_loss(
    scores: Tensor,
    gold: Tensor,
    text_ids: Tensor,
    margin: float,
    gold_weight: float | Tensor,
    ranks: Tensor | None = None,
) -> Tensor:
    """Return the ranking loss of SimCLS (Eq. 2), with shape [documents], weighted as in the authors' code.

    It sums the mean hinge loss for each rank gap d (with margin `margin` × d), and adds the mean hinge loss against the
    reference. `scores` is [documents, candidates], by descending label, and `gold` is [documents]. `text_ids`
    identifies each candidate's text, with -1 for padding. `ranks` defaults to the candidates' indices. Pairs with
    identical texts or equal ranks are excluded.
    """
    mask = text_ids >= 0
    sizes = mask.sum(1)
    ranks = torch.arange(scores.shape[1], device=scores.device)[None] if ranks is None else ranks
    gap = ranks[:, None, :] - ranks[:, :, None]
    pairs = (gap > 0) & mask[:, None, :] & mask[:, :, None] & (text_ids[:, :, None] != text_ids[:, None, :])
    hinges = (scores[:, None, :] - scores[:, :, None] + margin * gap).relu()
    ranked = (hinges * pairs / (sizes[:, None, None] - gap).clamp(min=1)).sum((1, 2))
    return ranked + gold_weight * ((scores - gold[:, None]).relu() * mask).sum(1) / sizes


def compute_listwise_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the Plackett-Luce loss (ListMLE) of one pool, from `scores` and `labels` with shape [candidates].

    It is the mean cross-entropy of each candidate against all candidates with a lower label. Candidates with equal
    labels therefore do not compete, and the scale of the labels has no effect.
    """
    is_lower = labels < labels[:, None]
    competitors = is_lower | torch.eye(len(scores), dtype=torch.bool, device=scores.device)
    losses = (scores - scores[:, None]).masked_fill(~competitors, -torch.inf).logsumexp(1)
    return losses.sum() / is_lower.any(1).sum().clamp(min=1)

"""Gradient caching: the exact gradient of a whole-batch loss, with one micro-batch's activations in memory.

Gradient accumulation would restrict a contrastive loss to the negatives of each micro-batch. Instead, micro-batches are
encoded without a graph, the loss is differentiated with respect to the vectors, and each micro-batch is re-encoded with
the same dropout mask to backpropagate (Gao et al. 2021, "Scaling Deep Contrastive Learning Batch Size").
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sumpick.models.encoder import Encoder
from sumpick.models.packing import Tokens
from sumpick.runtime.streams import batch_by_token_count


def backpropagate_with_cache(
    encoder: Encoder,
    sequences: Sequence[Tokens],
    compute_loss: Callable[[Tensor], Tensor],
    backward: Callable[[Tensor], None],
    tokens_in_memory: int,
    head: Callable[[Tensor], Tensor] | None = None,
    retained_tokens: int = 0,
) -> Tensor:
    """Backpropagate `compute_loss(vectors)`, where `vectors` is [sequences, hidden_size], and return the loss.

    A micro-batch has at most `tokens_in_memory` tokens. Micro-batches keep their graphs up to that many tokens in
    total, or `retained_tokens` if it is larger, so a batch that fits is encoded only once. `retained_tokens` affects
    neither dropout nor the gradient. With a `head`, the vectors are its output for the pooled states.
    """
    device = encoder.device
    order = sorted(range(len(sequences)), key=lambda i: -len(sequences[i]))
    sizes = [len(sequences[i]) for i in order]
    spans = list(batch_by_token_count(sizes, min(encoder.pack_size, tokens_in_memory)))
    micro_batches = [[sequences[i] for i in order[span]] for span in spans]
    seeds = torch.randint(2**62, (len(micro_batches),)).tolist()

    def encode_micro_batch(index: int, with_graph: bool) -> Tensor:
        with torch.set_grad_enabled(with_graph):
            torch.manual_seed(seeds[index])
            return head(encoder.compute_pooled_states(micro_batches[index])) if head else encoder(micro_batches[index])

    limit = max(tokens_in_memory, retained_tokens)
    encoded = [encode_micro_batch(index, sum(sizes[: span.stop]) <= limit) for index, span in enumerate(spans)]
    vectors = torch.cat(encoded or [torch.zeros(0, encoder.width, device=device)]).detach().requires_grad_()
    with torch.autocast(device.type, enabled=False):
        loss = compute_loss(vectors[encoder.to_index_tensor(order).argsort()])
        (gradient,) = torch.autograd.grad(loss, vectors)
    for index, span in enumerate(spans):
        output = encoded[index] if encoded[index].requires_grad else encode_micro_batch(index, True)
        backward((output * gradient[span]).sum())
    return loss.detach()

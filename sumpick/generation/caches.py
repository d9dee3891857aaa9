"""Key-value caches and attention for one decoder: `DenseCache` for GPUs and `PagedCache` for CPUs.

Both store a document's cross-attention keys and values once for all its beams. Queries, keys, values and outputs have
shape [live rows, heads, head_size].
"""

import math
import threading
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from sumpick.runtime.attention import PackedKVCache

_PAGE_SIZE = 32  # positions

LayerKeysValues = Iterable[Sequence[Tensor]]
"""One layer's cross-attention keys and values for each document, both [heads, source length, head_size]."""


def get_row_indices(documents: Tensor, rows: int) -> Tensor:
    return (documents[:, None] * rows + torch.arange(rows, device=documents.device)).flatten()


def find_first_occurrences(values: Tensor) -> Tensor:
    """Return, for each element of `values`, the index of the first element equal to it."""
    return (values[:, None] == values).byte().argmax(1)


class DenseCache:
    """GPU cache: all rows, including finished ones, are processed by one fused attention kernel."""

    def __init__(self, layers: Iterable[LayerKeysValues], rows: int, positions: int) -> None:
        sources = [[torch.stack(list(pair)) for pair in source] for source in layers]
        first = sources[0][0]
        _, heads, _, head_size = first.shape
        self.rows, self.length = rows, 0
        # Per layer: [2, documents, heads, max source length, head_size].
        self.source = [
            pad_sequence([pair.movedim(2, 0) for pair in source]).permute(2, 1, 3, 0, 4).contiguous()
            for source in sources
        ]
        zeros = [first.new_zeros(pair.shape[2]) for pair in sources[0]]
        has_equal_lengths = len({len(row) for row in zeros}) == 1
        self.mask = None if has_equal_lengths else pad_sequence(zeros, True, -torch.inf)[:, None, None]
        # Per layer: [2, rows, heads, positions, head_size].
        self.past = [first.new_empty(2, len(zeros) * rows, heads, positions, head_size) for _ in sources]

    def advance_position(self, live: Tensor) -> None:
        """Advance to the next position, at which only the row indices in `live` are decoded."""
        self.live, self.length = live, self.length + 1

    def attend_to_past(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """Store `key` and `value` at the current position, and return each row's self-attention output.

        `bias` [heads, positions so far] is added to the attention logits.
        """
        keys, values = self.past[layer][..., : self.length, :]
        keys[:, :, -1], values[:, :, -1] = self._scatter_rows(key), self._scatter_rows(value)
        mask = None if bias is None else bias[None, :, None].contiguous()
        return scaled_dot_product_attention(self._scatter_rows(query)[:, :, None], keys, values, mask)[self.live, :, 0]

    def attend_to_source(self, layer: int, query: Tensor) -> Tensor:
        queries = self._scatter_rows(query).unflatten(0, (-1, self.rows)).transpose(1, 2)
        keys, values = self.source[layer]
        return scaled_dot_product_attention(queries, keys, values, self.mask).transpose(1, 2).flatten(0, 1)[self.live]

    def _scatter_rows(self, x: Tensor) -> Tensor:
        """Scatter the live rows `x` into a zero tensor that has all rows."""
        rows = self.past[0].shape[1]
        return x if len(x) == rows else x.new_zeros(rows, *x.shape[1:]).index_copy_(0, self.live, x)

    def copy_rows(self, source_rows: Tensor, target_rows: Tensor) -> None:
        """Copy the history of `source_rows`, which were live at the previous position, to `target_rows`."""
        for past in self.past:
            written = past[..., : self.length, :]
            written.index_copy_(1, target_rows, written.index_select(1, source_rows))

    def select_documents(self, documents: Tensor) -> None:
        rows = get_row_indices(documents, self.rows)
        for layer, past in enumerate(self.past):
            self.past[layer] = past[:, : len(rows)]
            self.past[layer][..., : self.length, :] = past[..., : self.length, :].index_select(1, rows)
            self.source[layer] = self.source[layer].index_select(1, documents)
        self.mask = None if self.mask is None else self.mask[documents]


class Workspace(threading.local):
    """Thread-local CPU buffers reused across searches. In a VM, new allocations take 10% of the search time."""

    def __init__(self) -> None:
        self.buffers: dict[tuple[str, torch.dtype], Tensor] = {}

    def allocate_tensor(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return an uninitialized tensor. The previous tensor allocated under `name` must no longer be in use."""
        size, key = math.prod(shape), (name, dtype)
        if key not in self.buffers or len(self.buffers[key]) < size:
            self.buffers[key] = torch.empty(size, dtype=dtype, device="cpu")
        return self.buffers[key][:size].view(*shape)


class PagedCache:
    """CPU cache: only live rows are read, in place, and documents are not padded.

    A matmul with one query is a weighted sum of table rows, which `embedding_bag` computes at memory bandwidth, five
    times as fast as `bmm`. Values are therefore stored with one row per position, and keys with one row per dimension,
    in pages of `_PAGE_SIZE` positions. Rows with a common prefix share its pages, and the pages of finished rows are
    reused, so about half of the allocation is never accessed.
    """

    def __init__(
        self, layers: Iterable[LayerKeysValues], rows: int, positions: int, dtype: torch.dtype, workspace: Workspace
    ) -> None:
        self.source = [[PackedKVCache(keys, values, rows, dtype) for keys, values in source] for source in layers]
        self.heads, self.head_size, self.dtype = self.source[0][0].heads, self.source[0][0].head_size, dtype
        self.rows, self.length = rows, 0
        # Indices of the unfinished documents. Dropping a document moves no data.
        self.documents = torch.arange(len(self.source[0]))
        # Page table: each row's page indices into `keys` and `values`.
        self.pages = torch.zeros(len(self.documents) * rows, -(-positions // _PAGE_SIZE), dtype=torch.int64)
        table = (len(self.source), self.pages.numel(), self.heads)
        self.keys = workspace.allocate_tensor("keys", (*table, self.head_size, _PAGE_SIZE), dtype).unbind()
        self.values = workspace.allocate_tensor("values", (*table, _PAGE_SIZE, self.head_size), dtype).unbind()

    def advance_position(self, live: Tensor) -> None:
        page, self.page_offset = divmod(self.length, _PAGE_SIZE)
        self.length += 1
        live = get_row_indices(self.documents, self.rows)[live]
        documents, counts = (live // self.rows).unique_consecutive(return_counts=True)
        self.live_documents, self.live_counts = documents.tolist(), counts.tolist()
        self.pages[live, : page + 1] = pages = self._make_last_page_exclusive(self.pages[live, : page + 1])
        self.last_pages = pages[:, -1]
        # [live rows * heads, pages, 1]: the flat index of each (page, head) pair in a table.
        head_pages = (pages[:, None] * self.heads + torch.arange(self.heads)[:, None]).flatten(0, 1)[..., None]
        self.key_rows = (head_pages * self.head_size + torch.arange(self.head_size)).flatten(0, 1)
        self.value_rows = (head_pages * _PAGE_SIZE + torch.arange(_PAGE_SIZE)).flatten(1)[:, : self.length].contiguous()

    def _make_last_page_exclusive(self, pages: Tensor) -> Tensor:
        """Return `pages` after allocating or copying pages so that no two live rows write to the same last page."""
        if self.page_offset == 0:
            pages[:, -1] = self._find_free_pages(pages[:, :-1], len(pages))
            return pages
        is_shared = find_first_occurrences(pages[:, -1]) != torch.arange(len(pages))
        if is_shared.any():
            shared = pages[is_shared, -1]
            pages[is_shared, -1] = copies = self._find_free_pages(pages, len(shared))
            for table in (*self.keys, *self.values):
                table.index_copy_(0, copies, table.index_select(0, shared))
        return pages

    def _find_free_pages(self, in_use: Tensor, count: int) -> Tensor:
        reference_counts = in_use.flatten().bincount(minlength=self.pages.numel())
        return (reference_counts == 0).nonzero()[:count, 0]

    def attend_to_past(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        keys, values = self.keys[layer], self.values[layer]
        keys[self.last_pages, :, :, self.page_offset] = key.to(keys.dtype)
        values[self.last_pages, :, self.page_offset] = value.to(keys.dtype)
        weights = (query * self.head_size**-0.5).to(keys.dtype).flatten(0, 1).repeat(1, -(-self.length // _PAGE_SIZE))
        logits = _compute_weighted_sums(keys, self.key_rows, weights).view(len(weights), -1)[:, : self.length]
        if bias is not None:
            logits = logits.unflatten(0, (-1, self.heads)) + bias
        weights = logits.softmax(-1, dtype=torch.float32).to(keys.dtype)
        return _compute_weighted_sums(values, self.value_rows, weights).view(query.shape)

    def attend_to_source(self, layer: int, query: Tensor) -> Tensor:
        by_document = zip(self.live_documents, query.to(self.dtype).split(self.live_counts), strict=True)
        return torch.cat([self.source[layer][document](queries) for document, queries in by_document])

    def copy_rows(self, source_rows: Tensor, target_rows: Tensor) -> None:
        stored = get_row_indices(self.documents, self.rows)
        self.pages[stored[target_rows]] = self.pages[stored[source_rows]]

    def select_documents(self, documents: Tensor) -> None:
        self.documents = self.documents[documents]


def _compute_weighted_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Return [sums, columns]: the rows `rows[i]` of the flattened `table`, summed with `weights[i]`."""
    return embedding_bag(rows, table.flatten(0, -2), per_sample_weights=weights.view(rows.shape), mode="sum")

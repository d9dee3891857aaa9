"""The array operations of the NumPy networks, which a subclass implements in torch for training."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any
"""A NumPy array or a torch tensor."""

_MAX_SINGLE_THREAD_OPS = 2**18  # multiplications; above this OpenBLAS starts threads, which is slower here


class Backend:
    """NumPy versions of the operations whose torch API differs. `xp` is the array module for all other operations."""

    xp: Any = np

    def to_array(self, values: NDArray) -> Array:
        return values

    def relu(self, values: Array) -> Array:
        """Return max(`values`, 0). It may overwrite `values`."""
        return np.maximum(values, np.zeros(values.shape[1], values.dtype), out=values)  # a scalar 0 is much slower

    def linear(self, values: Array, weight: Array, bias: Array, ends: Sequence[int] = ()) -> Array:
        """Return `values` @ `weight` + `bias`. `ends` has the end row of each document, if there are several.

        BLAS rounds a row differently according to the matrix around it, so each document is multiplied separately.
        """
        output = np.empty((len(values), len(bias)), values.dtype)
        chunk_size, start = max(_MAX_SINGLE_THREAD_OPS // weight.size, 1), 0
        for end in ends or [len(values)]:
            while start < end:
                stop = end if end - start < chunk_size else start + chunk_size
                values[start:stop].dot(weight, output[start:stop])
                start = stop
        output += bias
        return output

    def detach(self, values: Array) -> Array:
        """Return `values` without gradient tracking."""
        return values

    def take_rows(self, values: Array, rows: Array) -> Array:
        return values.take(rows, axis=0)

    def sum_segments(self, values: Array, segment_ids: Array, count: int) -> Array:
        """Return the sum of `values` [rows, columns] within each of `count` segments, with shape [count, columns]."""
        dtype, column_count = values.dtype, values.shape[1]
        if column_count == 1:
            return np.bincount(segment_ids, values[:, 0], count).astype(dtype)[:, None]
        if column_count % 2 == 0:  # `np.add.at` takes the same time for a complex number as for one float
            values, column_count = np.ascontiguousarray(values).view(f"c{2 * dtype.itemsize}"), column_count // 2
        sums = np.zeros((count, column_count), values.dtype)
        flat_indices = np.arange(sums.size).reshape(sums.shape).take(segment_ids, axis=0)
        np.add.at(sums.ravel(), flat_indices.ravel(), values.ravel())
        return sums.view(dtype)


class Segments:
    """Assignment of each row to one of `count` segments by `ids` [rows], for example of tokens to sentences."""

    def __init__(self, backend: Backend, ids: NDArray, count: int) -> None:
        self.backend, self.ids, self.count = backend, backend.to_array(ids), count
        self._numpy_ids = ids

    @cached_property
    def sizes(self) -> Array:
        """The number of rows in each segment, but at least 1, with shape [count, 1]."""
        counts = np.bincount(self._numpy_ids, minlength=self.count)
        return self.backend.to_array(np.maximum(counts, 1).astype(np.float32)[:, None])

    def sum_rows(self, values: Array) -> Array:
        return self.backend.sum_segments(values, self.ids, self.count)

    def average_rows(self, values: Array) -> Array:
        return self.sum_rows(values) / self.sizes

    def gather_rows(self, values: Array) -> Array:
        """Return the row of `values` [count, columns] for each row's segment, with shape [rows, columns]."""
        return self.backend.take_rows(values, self.ids)

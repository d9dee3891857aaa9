"""Assignment of documents to ranks and steps. All ranks take equally many steps, and no document is repeated."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pytorch_lightning import Trainer

from sumpick.datamodules.store import unpack_examples, unpack_features
from sumpick.evaluation.examples import Batch, Example, Features, get_global_seed


def compute_epoch_order(count: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([get_global_seed(), epoch]).permutation(count)


class TrainingBatches:
    """Global batches determined by the seed, the epoch and the batch index, so that a resumed run repeats them."""

    def __init__(self, features: pa.Table, batch_size: int, trainer: Trainer) -> None:
        self.features, self.batch_size, self.trainer = features, batch_size, trainer

    def __len__(self) -> int:
        return -(-len(self.features) // self.batch_size)

    def __iter__(self) -> Iterator[Batch[Features]]:
        trainer: Any = self.trainer
        order = compute_epoch_order(len(self.features), 0 if trainer.overfit_batches else trainer.current_epoch)
        for batch_index in range(trainer.fit_loop.batch_idx + 1, len(self)):
            batch = order[batch_index * self.batch_size : (batch_index + 1) * self.batch_size].tolist()
            start, end = (len(batch) * (trainer.global_rank + i) // trainer.world_size for i in (0, 1))
            yield Batch([unpack_features(self.features, i) for i in batch[start:end]], start, len(batch))


class EvaluationBatches:
    """Evaluation batches: blocks of cached examples, assigned to ranks round-robin.

    A rank with no block in the last step gets an empty batch.
    """

    def __init__(self, pools: pa.ipc.RecordBatchFileReader, trainer: Trainer) -> None:
        self.pools, self.trainer = pools, trainer

    def __len__(self) -> int:
        return -(-self.pools.num_record_batches // self.trainer.world_size)

    def __iter__(self) -> Iterator[Batch[Example]]:
        world_size, block_count = self.trainer.world_size, self.pools.num_record_batches
        for first in range(0, block_count, world_size):
            blocks = [self.pools.get_batch(i) for i in range(first, min(first + world_size, block_count))]
            preceding, local = blocks[: self.trainer.global_rank], blocks[self.trainer.global_rank :][:1]
            yield Batch(unpack_examples(local[0]) if local else [], sum(map(len, preceding)), sum(map(len, blocks)))

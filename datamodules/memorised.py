"""Detection of training pools that score too high because the generator was trained on their documents."""

import logging

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

# The ROUGE difference must exceed both thresholds.
_MIN_ROUGE_GAP, _MIN_STANDARD_ERRORS = 2.0, 2.5
_MIN_POOLS = 5


def warn_if_memorised(train: pa.ipc.RecordBatchFileReader, validation: pa.ipc.RecordBatchFileReader) -> None:
    train_rouge, valid_rouge = _compute_mean_rouge(train), _compute_mean_rouge(validation)
    if min(len(train_rouge), len(valid_rouge)) < _MIN_POOLS:
        return
    error = np.sqrt(train_rouge.var(ddof=1) / len(train_rouge) + valid_rouge.var(ddof=1) / len(valid_rouge))
    if train_rouge.mean() - valid_rouge.mean() > max(_MIN_ROUGE_GAP, _MIN_STANDARD_ERRORS * error):
        logger.warning(
            "The training pools look memorised: their candidates have a mean ROUGE of %.1f, and the validation pools "
            "%.1f. If the generator was trained on these articles, the scorer learns from better candidates than it "
            "gets at test time. Generate pools from articles outside the generator's training set.",
            train_rouge.mean(),
            valid_rouge.mean(),
        )


def _compute_mean_rouge(pools: pa.ipc.RecordBatchFileReader) -> NDArray[np.float64]:
    """Return the ROUGE of each pool, averaged over candidates and ROUGE-1, -2 and -Lsum, with shape [pools]."""
    return np.array([row.values.to_numpy().mean() for row in pools.read_all()["rouge"] if len(row)])

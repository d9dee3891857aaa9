"""`CrossEncoderSystem`, which scores a candidate by encoding it together with its document."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sumpick.models.classifier import compute_logits, make_scoring_head
from sumpick.models.hardware import run_inference
from sumpick.models.pairs import PairTokenizer
from sumpick.models.scorers import split_by_pool
from sumpick.runtime.context import ThreadLocalCounter
from sumpick.systems.encoding import EncoderSystem
from sumpick.types import Pool, Scores


class CrossEncoderSystem(EncoderSystem):
    name = "cross_encoder"
    truncated_count = ThreadLocalCounter()

    def __init__(self, encoder: str | Path, max_length: int | None = None) -> None:
        super().__init__(encoder)
        self.tokenizer = PairTokenizer(self.encoder, max_length)
        self.head = make_scoring_head(self.encoder)

    def score(self, pools: Sequence[Pool]) -> list[Scores]:
        pairs, truncated = self.tokenizer(
            [prose for pool in pools for prose in [pool.document.prose] * len(pool.candidates)],
            [candidate.text for pool in pools for candidate in pool.candidates],
        )
        self.truncated_count += sum(bool(flags.any()) for flags in split_by_pool(pools, np.array(truncated)))
        logits = run_inference(self.encoder.device, lambda: compute_logits(self.encoder, self.head, pairs))
        return split_by_pool(pools, logits[:, 0].cpu().double().numpy())

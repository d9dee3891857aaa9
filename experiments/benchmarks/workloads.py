"""Benchmark inputs and FLOP counts."""

from collections.abc import Iterable
from typing import Any

from sumpick.candidates import Combinations, propose_supplied_pools
from sumpick.datamodules.corpora import Corpus
from sumpick.rankers import lead
from sumpick.records import Record
from sumpick.types import Pool


def read_test_records(corpus: str, documents: int) -> list[Record]:
    return [record for record in Corpus(corpus).read_split("test", documents) if record.text.strip()]


def make_pools(records: Iterable[Record], use_record_candidates: bool) -> list[Pool]:
    documents = [record.to_document() for record in records]
    return propose_supplied_pools(documents) if use_record_candidates else Combinations(lead)(documents)


def count_encoder_flops(config: Any, lengths: Iterable[int], first_token_only: bool) -> float:
    """Return the matmul FLOPs of one unpadded forward pass over sequences with the given `lengths`."""
    hidden_size, layers = config.hidden_size, config.num_hidden_layers
    after_attention = hidden_size + 2 * getattr(config, "intermediate_size", 4 * hidden_size)
    counts = (n * (layers * (3 * hidden_size + 2 * n) + (layers - first_token_only) * after_attention) for n in lengths)
    return 2 * hidden_size * sum(counts)

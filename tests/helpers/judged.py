"""A corpus with no references, whose `judge` field prefers the candidates that contain a marker word."""

import random

from tests.helpers.support import write_corpus
from tests.helpers.tiny_encoders import read_sample

MARKER = "police"
METRIC_MODULE = """
    from pathlib import Path

    def brevity(summaries, references, documents):
        with Path(__file__).with_name("calls.txt").open("a") as stream:
            print(len(summaries), file=stream)
        return [-len(summary) / 1000 for summary in summaries]
"""


def make_judged_records(split, sign=1, pools_per_document=1):
    """Return records of four candidates, of which one has `MARKER` and the score `sign`. The others score 0."""
    rng, records = random.Random(split), []
    for record in read_sample(split) * pools_per_document:
        words = [word for word in record["document"].lower().split() if word.isalpha() and MARKER not in word]
        pairs = [(" ".join([*rng.sample(words, 3), *[MARKER] * 3]), sign)]
        pairs += [(" ".join(rng.sample(words, 6)), 0) for _ in range(3)]
        rng.shuffle(pairs)
        candidates, scores = map(list, zip(*pairs, strict=True))
        document = " ".join(record["document"].split()[:40])
        records.append({"id": record["id"], "document": document, "candidates": candidates, "judge": scores})
    return records


def write_judged_corpus(directory, sign=1):
    return write_corpus(directory, *(make_judged_records(split, sign) for split in ("train", "validation", "test")))

"""The table of data set statistics (SimCLS, Table 5)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sumpick.datamodules.corpora import SPLIT_NAMES
from sumpick.datamodules.partition import read_training_fraction
from sumpick.errors import UserError
from sumpick.evaluation.tables import TextTable
from sumpick.experiments.analyses.comparison import Comparison
from sumpick.experiments.runner.methods import load_splits
from sumpick.experiments.runner.plan import Section, Step
from sumpick.text.words import get_word_tokenizer


def build_statistics_table(section: Section, by_seed: Sequence[Comparison], context: Any) -> TextTable:
    """Build a row for the documents that each step reads. A baseline has those of the step that scores it."""
    rows = [[label, *_describe_documents(step, by_seed[0].language)] for label, step in section.rows]
    caption = "Documents in each split, and mean lengths in words over all splits."
    return TextTable(caption, ["Data", "Train", "Validation", "Test", "Document length", "Summary length"], rows)


def _describe_documents(step: Step, language: str | None) -> list[str]:
    if step.kind == "control" and step.source:
        return _describe_documents(step.source, language)
    splits, counts, word_counts = load_splits(step), dict.fromkeys(SPLIT_NAMES, 0), np.zeros(2)
    fraction = step.settings.get("data.train_fraction", 1) if step.kind == "fit" else 1
    for split in SPLIT_NAMES:
        with suppress(UserError):  # a step that does not train needs only a test split
            for record in read_training_fraction(splits, fraction) if split == "train" else splits.read_split(split):
                texts = (record.text, record.summary or "")
                word_counts += [len(get_word_tokenizer([text], language)(text)) for text in texts]
                counts[split] += 1
    return [*(f"{count:,}" for count in counts.values()), *(f"{n:.1f}" for n in word_counts / sum(counts.values()))]

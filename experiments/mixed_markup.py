"""`MixedMarkupSentences`, the DataModule of the bundled light model, whose corpora differ in markup."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sumpick.datamodules import Sentences
from sumpick.datamodules.base import DataSplit
from sumpick.datamodules.labels import Labeller
from sumpick.documents import parse_document
from sumpick.evaluation.examples import Example
from sumpick.records import Record


class MixedMarkupSentences(Sentences):
    """Parses each document with the markup in its record's `markup` column, if any."""

    def labeller(self, split: DataSplit) -> Labeller:
        return partial(_parse_and_label, super().labeller(split))


def _parse_and_label(labeller: Labeller, records: Sequence[Record]) -> list[Example]:
    def parse_record(record: Record) -> Record:
        markup = record.extra.get("markup")
        return replace(record, parsed=parse_document(record.text, markup, "the training mix")) if markup else record

    return labeller(list(map(parse_record, records)))

"""`read_records` and the `Record` type, which all commands use to read input."""

from sumpick.records.reader import read_records
from sumpick.records.record import Fields, Record

__all__ = ["Fields", "Record", "read_records"]

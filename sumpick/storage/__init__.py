"""Atomic writes, run directories, fingerprints, the record of managed files, and format migrations."""

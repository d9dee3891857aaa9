"""Sentence splitting, tokenization and terms."""

"""Verification of a summary's sentences against retrieved evidence, with a natural language inference (NLI) model."""

DEFAULT_VERIFIER = "cross-encoder/nli-deberta-v3-xsmall"

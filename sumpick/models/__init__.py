"""Encoders and extractors. This package uses torch and transformers, but not Lightning."""

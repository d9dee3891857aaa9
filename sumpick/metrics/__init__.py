"""Metrics that score summaries."""

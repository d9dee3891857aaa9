"""The locations of the pretrained models that the package includes."""

from pathlib import Path

BUNDLED = "shipped"
"""Config value that selects a pretrained model bundled with the package."""

BUNDLED_COVERAGE_DIRECTORY = Path(__file__).parents[1] / "coverage" / BUNDLED
BUNDLED_RERANKER_DIRECTORY = Path(__file__).parents[1] / "rerank" / BUNDLED
BUNDLED_QUERY_DIRECTORY = Path(__file__).parents[1] / "query" / BUNDLED

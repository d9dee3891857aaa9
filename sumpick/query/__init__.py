"""Query-focused selection: the relevance of each sentence to `Document.query`, and a search that uses it."""

DEFAULT_CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
"""The cross-encoder that the bundled refinement weights were trained with."""

RELEVANCE_FILE = "model.relevance.safetensors"

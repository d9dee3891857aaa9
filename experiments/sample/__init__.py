"""A small fictional corpus: see README.md in this directory."""

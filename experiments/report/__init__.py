"""A self-contained, offline HTML report that compares systems."""

"""Experiment files for `sumpick run`: steps.yaml defines the systems, and each other file defines a table."""

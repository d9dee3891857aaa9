"""Evaluation of systems: aggregate scores, baselines and oracles, labelled examples and result tables."""

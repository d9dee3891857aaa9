"""The `System` base class, `select_best`, and the scorers that need no model."""
# ruff: noqa: F401

from sumpick.selection.choice import (
    TIE_TOLERANCE,
    get_best_indices,
    get_eligible_indices,
    get_tiebreak_key,
    score_and_select,
    select_best,
)
from sumpick.selection.scorers import compute_csss_scores, find_disjoint_pairs, score_consensus, score_uniformly
from sumpick.selection.system import Pipeline

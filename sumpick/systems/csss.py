"""`CSSSSystem`, which scores a candidate by its highest similarity to a candidate with no shared sentence."""

from pathlib import Path

from sumpick.errors import UserError
from sumpick.models.encoder import Pooling
from sumpick.models.scorers import DisjointScorer
from sumpick.selection.system import NamedProposer
from sumpick.systems.encoding import EncoderSystem

MAX_LENGTH = 80  # tokens of a candidate, as in the paper


class CSSSSystem(EncoderSystem):
    name = "csss"

    def __init__(
        self, encoder: str | Path, pooling: Pooling | None = None, lowercase: bool = False, max_length: int = MAX_LENGTH
    ) -> None:
        super().__init__(encoder, pooling, lowercase)
        self.max_length = max_length
        self.scorer = DisjointScorer(self.encoder, max_length)

    def check_proposer(self, proposer: NamedProposer | None) -> None:
        if proposer is None or not proposer.has_disjoint_candidates():
            raise UserError(
                "CSSS requires candidates with no sentence in common. Use PrunedPools with `m` >= 2 * min(`k`)."
            )

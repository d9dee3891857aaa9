"""Selection by expected ROUGE: estimate each term's probability in the reference, then search over sentences."""

from sumpick.coverage.estimate import Estimate
from sumpick.coverage.search import CoverageSearch

__all__ = ["CoverageSearch", "Estimate"]

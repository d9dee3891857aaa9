"""`SimCLSSystem` and `MatchSumSystem`, which score a candidate by its similarity to the document."""

from pathlib import Path

from sumpick.models.encoder import Pooling
from sumpick.models.scorers import DocumentScorer
from sumpick.systems.encoding import EncoderSystem


class SimCLSSystem(EncoderSystem):
    name = "simcls"

    def __init__(
        self,
        encoder: str | Path,
        pooling: Pooling | None = None,
        lowercase: bool = True,
        document_length: int | None = None,
        test_length: int | None = None,
    ) -> None:
        super().__init__(encoder, pooling, lowercase)
        self.document_length = self.encoder.check_length("document_length", document_length)
        test_length = self.encoder.check_length("test_length", test_length)
        self.scorer = DocumentScorer(self.encoder, self.document_length, test_length)


class MatchSumSystem(SimCLSSystem):
    name = "matchsum"

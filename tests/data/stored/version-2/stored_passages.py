import numpy as np
import torch

from sumpick.candidates import extract
from sumpick.datamodules import PoolData
from sumpick.lightning_modules import SelectionModule
from sumpick.lightning_modules.features import as_features, sequences_of
from sumpick.systems import NamedProposer
from sumpick.systems.encoding import EncoderSystem
from sumpick.types import Pool


class StoredPassages(NamedProposer):
    def __init__(self, size: int = 2):
        self.size = size

    def __call__(self, documents):
        return [Pool(document, tuple(self.extract_passages(document))) for document in documents]

    def extract_passages(self, document):
        count = len(document.spans)
        for start in range(count):
            yield extract(document, range(start, min(start + self.size, count)), np.zeros(count))


class StoredPassagePools(PoolData):
    def __init__(self, size: int = 2, **kwargs):
        super().__init__(**kwargs)
        self.proposer = StoredPassages(size)


class StoredJudge(EncoderSystem):
    def __init__(self, encoder: str):
        super().__init__(encoder, pooling="mean")
        self.head = torch.nn.Linear(self.encoder.width, 1, bias=False)

    def tokenize_pool(self, pool):
        return self.encoder.tokenize([candidate.text for candidate in pool.candidates], 80)[0]

    def compute_logits(self, tokens):
        return self.head(self.encoder.vectors(tokens))[:, 0]

    def score(self, pools):
        with self.encoder.inference():
            return [self.compute_logits(self.tokenize_pool(pool)).double().cpu().numpy() for pool in pools]


class StoredJudgeModule(SelectionModule):
    def __init__(self, encoder: str = "google-bert/bert-base-uncased", **kwargs):
        super().__init__(**kwargs)
        self.system = StoredJudge(encoder)

    def features(self, examples):
        targets = [(e.pool, e.rouge[:, 0].argmax(keepdims=True)) for e in examples if e.pool.candidates]
        return [as_features(self.system.tokenize_pool(pool)) | {"best": best} for pool, best in targets]

    def loss(self, rows):
        return -sum(self.system.compute_logits(sequences_of(row)).log_softmax(0)[row["best"][0]] for row in rows)

"""LightningModules: the CSSS encoder, the SimCLS and MatchSum scorers, extractors, and the light models."""

from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.cross_encoder import CrossEncoder
from sumpick.lightning_modules.csss import CSSS
from sumpick.lightning_modules.extractors import BertSum, TrainedCoverage
from sumpick.lightning_modules.generator import TrainedGenerator
from sumpick.lightning_modules.light import LightCoverage
from sumpick.lightning_modules.rerank import Rerank
from sumpick.lightning_modules.simcls import MatchSum, SimCLS

__all__ = [
    "CSSS",
    "BertSum",
    "CrossEncoder",
    "LightCoverage",
    "MatchSum",
    "Rerank",
    "SelectionModule",
    "SimCLS",
    "TrainedCoverage",
    "TrainedGenerator",
]

"""BERTScore of each document's first sentences against its reference, compared with the bert-score package.

That package is correct only with transformers 4.56.2, so it runs only if SUMPICK_OLD_TRANSFORMERS is a directory that
contains bert-score and that transformers release. This module is then imported with transformers 4.56.2, so it imports
models only inside functions.
"""

from functools import partial
from pathlib import Path

from sumpick.experiments.benchmarks.harness import OLD_TRANSFORMERS, Case, find_fastest_mode, get_old_transformers_path
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.metrics.function import BERTSCORE_MODEL, get_bertscore_layer

_TRIAL_PAIRS = 16


def make_cases(corpus: str = "sample", documents: int = 64, encoder: str = BERTSCORE_MODEL) -> list[Case]:
    from transformers import AutoConfig

    from sumpick.experiments.benchmarks.workloads import read_test_records
    from sumpick.models.loading import load_pretrained

    records = [record for record in read_test_records(corpus, documents) if record.summary]
    predictions = [" ".join(record.to_document().sentences[:3]) for record in records]
    references = [" ".join((record.summary or "").split()) for record in records]
    layer = get_bertscore_layer(encoder) or load_pretrained(AutoConfig, encoder).num_hidden_layers
    arguments = (encoder, layer, predictions, references)
    case = Case(f"BERTScore with layer {layer} of {encoder}", len(records), "pairs")
    case.add_sumpick("sumpick", _set_up_sumpick, *arguments)
    if (old_path := get_old_transformers_path()) and (Path(old_path) / "bert_score").is_dir():
        case.add_baseline("bert-score, fp32", _set_up_bert_score, *arguments, path=old_path)
    else:
        case.notes.append(f"bert-score was skipped: it is not installed in {OLD_TRANSFORMERS}.")
    return [case]


def _set_up_sumpick(encoder: str, layer: int, predictions: list[str], references: list[str]) -> TimedFunction:
    from sumpick.metrics.bertscore import BertScore

    metric = BertScore(encoder, layer)
    metric([predictions[:1]], references[:1])
    return partial(metric, [predictions], references)


def _set_up_bert_score(encoder: str, layer: int, predictions: list[str], references: list[str]) -> TimedFunction:
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=encoder, num_layers=layer)

    def run_scoring(batch_size: int, count: int | None = None) -> RunResult:
        scorer.score(predictions[:count], references[:count], batch_size=batch_size)
        return RunResult(mode=f"batches of {batch_size}")

    run_scoring(1, 1)
    return partial(run_scoring, find_fastest_mode((8, 64), partial(run_scoring, count=_TRIAL_PAIRS)))

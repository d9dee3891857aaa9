"""Pool scoring, compared with ONNX Runtime and sentence-transformers on the same texts and truncation length."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sumpick.experiments.benchmarks.engines import load_onnx_encoders
from sumpick.experiments.benchmarks.harness import Case, find_fastest_mode
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.experiments.benchmarks.workloads import count_encoder_flops, make_pools, read_test_records
from sumpick.models.encoder import Encoder
from sumpick.models.hardware import get_compute_dtype, get_default_device, resolve_precision
from sumpick.models.packing import deduplicate_sequences
from sumpick.models.pooling import read_declared_pooling
from sumpick.models.scorers import DisjointScorer, DocumentScorer, split_by_pool
from sumpick.runtime.streams import iterate_batches
from sumpick.selection import compute_csss_scores, score_and_select, select_best
from sumpick.systems.methods import DEFAULT_ENCODER
from sumpick.types import Pool

BASELINES = ("onnxruntime", "sentence-transformers")
_DEFAULT_ONNX = "Xenova/all-MiniLM-L6-v2"
_TRIAL_POOLS = 12


@dataclass(frozen=True)
class _Workload:
    """Pools to score.

    If `encodes_documents` is true, candidates are compared with their document (SimCLS), otherwise with each other
    (CSSS).
    """

    pools: list[Pool]
    encodes_documents: bool
    max_length: int
    encoder: str
    precision: str

    def get_texts(self, pools: Sequence[Pool]) -> list[str]:
        documents = [pool.document.prose for pool in pools] if self.encodes_documents else []
        return [" ".join(text.split()) for text in documents + [c.text for pool in pools for c in pool.candidates]]

    def select_summaries(self, pools: Sequence[Pool], vectors: np.ndarray) -> tuple[str, ...]:
        """Return each pool's summary, given the `vectors` of `get_texts(pools)`."""
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        rows = split_by_pool(pools, vectors[len(pools) if self.encodes_documents else 0 :])
        scores = map(np.dot, rows, vectors) if self.encodes_documents else map(compute_csss_scores, pools, rows)
        return tuple(selection.summary for selection in map(select_best, pools, scores))


def make_cases(
    corpus: str = "sample",
    documents: int = 64,
    encoder: str = DEFAULT_ENCODER,
    precision: str = "auto",
    against: Sequence[str] = BASELINES,
    onnx: str | None = None,
) -> list[Case]:
    """Return a CSSS `Case`, and a SimCLS `Case` if `corpus` has candidates.

    ONNX Runtime runs in int8 if that precision is selected, and otherwise in fp32.
    """
    records, precision = read_test_records(corpus, documents), resolve_precision(precision)
    device = get_default_device()
    onnx = onnx or (_DEFAULT_ONNX if encoder == DEFAULT_ENCODER else None)
    results, workloads = [], {"CSSS": _Workload(make_pools(records, False), False, 80, encoder, precision)}
    if all(record.candidates for record in records):
        workloads["SimCLS"] = _Workload(make_pools(records, True), True, 512, encoder, precision)
    for paper, workload in workloads.items():
        title = f"Scoring {paper} pools with {encoder}: {precision} on {device.type}"
        results.append(case := Case(title, len(records), "documents", precision=precision))
        case.add_sumpick("sumpick", _set_up_sumpick, workload)
        if "onnxruntime" in against and device.type == "cpu" and not onnx:
            case.notes.append("ONNX Runtime was skipped: pass --onnx with an ONNX export of the encoder.")
        elif "onnxruntime" in against and device.type == "cpu":
            name = f"ONNX Runtime, {'int8' if precision == 'int8' else 'fp32'}"
            case.add_baseline(name, _set_up_onnx_runtime, onnx, workload)
        if "sentence-transformers" in against and case.check_installed("sentence_transformers"):
            case.add_baseline("sentence-transformers", _set_up_sentence_transformers, workload)
    return results


def _set_up_sumpick(workload: _Workload) -> TimedFunction:
    os.environ["SUMPICK_PRECISION"] = workload.precision
    name, pools, length = workload.encoder, workload.pools, workload.max_length
    encoder = Encoder(name, read_declared_pooling(name) or "mean").to(get_default_device())
    scorer = DocumentScorer(encoder, length, length) if workload.encodes_documents else DisjointScorer(encoder, length)
    lengths = map(len, deduplicate_sequences(encoder.tokenize(workload.get_texts(pools), length)[0])[0])
    flops = count_encoder_flops(encoder.model.config, lengths, first_token_only=False)
    scorer(pools[:1])
    return lambda: RunResult(
        flops, outputs=tuple(s.summary for block in iterate_batches(pools) for s in score_and_select(block, scorer))
    )


def _set_up_onnx_runtime(onnx: str, workload: _Workload) -> TimedFunction:
    run_modes, tokenizer = load_onnx_encoders(onnx, workload.precision == "int8"), Encoder(workload.encoder)

    def run_scoring(mode: str, pools: Sequence[Pool] = workload.pools) -> RunResult:
        vectors = run_modes[mode](tokenizer.encode_texts(workload.get_texts(pools), workload.max_length))
        return RunResult(outputs=workload.select_summaries(pools, vectors), mode=mode)

    for mode in run_modes:
        run_scoring(mode, workload.pools[:1])
    return partial(run_scoring, find_fastest_mode(run_modes, partial(run_scoring, pools=workload.pools[:_TRIAL_POOLS])))


def _set_up_sentence_transformers(workload: _Workload) -> TimedFunction:
    from sentence_transformers import SentenceTransformer

    device = get_default_device()
    dtype = get_compute_dtype(workload.precision, device)
    model = SentenceTransformer(workload.encoder, device=str(device), model_kwargs={"dtype": dtype})
    model.max_seq_length = workload.max_length

    def run_scoring(batch_size: int, pools: Sequence[Pool] = workload.pools) -> RunResult:
        vectors = model.encode(workload.get_texts(pools), batch_size=batch_size, convert_to_tensor=True)
        summaries = workload.select_summaries(pools, vectors.double().cpu().numpy())
        return RunResult(outputs=summaries, mode=f"batches of {batch_size}")

    run_scoring(16, workload.pools[:1])
    batch_sizes = (8, 32) if device.type == "cpu" else (64, 256)
    return partial(
        run_scoring, find_fastest_mode(batch_sizes, partial(run_scoring, pools=workload.pools[:_TRIAL_POOLS]))
    )

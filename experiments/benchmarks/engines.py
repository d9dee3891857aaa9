"""Baseline inference engines: CTranslate2 and ONNX Runtime."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.experiments.benchmarks.harness import get_thread_count
from sumpick.storage import hub

Encode = Callable[[Sequence[Sequence[int]]], NDArray[np.float64]]

ONNX_BATCH_SIZES = (1, 4, 16)
CTRANSLATE2_BATCH_SIZES = (1, 2, 4)


def list_run_modes(batch_sizes: Sequence[int]) -> list[tuple[str, int, int]]:
    """Return the run modes as (name, batch size, concurrency) tuples.

    One mode runs a single batch on all threads, and the other runs one batch per thread.
    """
    return [
        (f"batches of {size}" + f", {count} concurrent" * (count > 1), size, count)
        for count in sorted({1, get_thread_count()})
        for size in batch_sizes
    ]


def load_ctranslate2_translators(name: str) -> dict[int, Any]:
    """Return int8 translators for the model `name`, keyed by the number of concurrent batches."""
    import ctranslate2

    class Converter(ctranslate2.converters.TransformersConverter):
        def load_model(self, *arguments: Any, **options: Any) -> Any:
            model = super().load_model(*arguments, **options)
            vars(model.config).setdefault("normalize_before", False)  # only older BART configs define this
            return model

    with tempfile.TemporaryDirectory() as directory:
        Converter(name).convert(directory, quantization="int8", force=True)
        return {
            count: ctranslate2.Translator(
                directory, compute_type="int8", inter_threads=count, intra_threads=get_thread_count() // count
            )
            for count in {1, get_thread_count()}
        }


def load_onnx_encoders(name: str, int8: bool) -> dict[str, Encode]:
    """Return, per run mode, a function that encodes token ids to mean-pooled vectors, in batches sorted by length."""
    import onnxruntime

    file_name = "onnx/model_quantized.onnx" if int8 else "onnx/model.onnx"
    file = hub.download_file(name, file_name) if hub.is_hub_id(name) else Path(name) / file_name
    if file is None or not file.is_file():
        raise UserError(f"Cannot load {file_name} from {name}. Pass another --onnx.")
    sessions = {}
    for count in {1, get_thread_count()}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = get_thread_count() // count
        sessions[count] = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    run_modes = list_run_modes(ONNX_BATCH_SIZES)
    return {mode: partial(_encode_texts, sessions[count], size, count) for mode, size, count in run_modes}


def _encode_texts(
    session: Any, batch_size: int, concurrency: int, texts: Sequence[Sequence[int]]
) -> NDArray[np.float64]:
    def encode_batch(batch: NDArray) -> NDArray:
        lengths = np.array([len(texts[i]) for i in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate([texts[i] for i in batch])
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        states = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})[0]
        return (mask[:, None].astype(np.float32) @ states)[:, 0] / lengths[:, None]

    order = np.argsort([-len(text) for text in texts], kind="stable")
    with ThreadPoolExecutor(concurrency) as pool:
        rows = list(pool.map(encode_batch, np.split(order, range(batch_size, len(order), batch_size))))
    return np.concatenate(rows)[order.argsort()]

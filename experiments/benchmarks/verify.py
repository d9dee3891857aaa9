"""NLI verification of pools, compared with a transformers loop over every candidate's sentences.

sumpick's time includes sentence splitting and retrieval. The baseline receives the same pairs already prepared.
"""

from functools import partial

from sumpick.errors import UserError
from sumpick.experiments.benchmarks.harness import Case, find_fastest_mode
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.experiments.benchmarks.workloads import make_pools, read_test_records
from sumpick.models.hardware import get_compute_dtype, get_default_device, resolve_precision
from sumpick.models.loading import load_pretrained, load_tokenizer
from sumpick.types import Pool
from sumpick.verification import DEFAULT_VERIFIER
from sumpick.verification.judgements import LABELS
from sumpick.verification.nli import find_label_columns
from sumpick.verification.verifier import Verifier, retrieve_claims

Pairs = list[tuple[str, str]]


def make_cases(
    corpus: str = "sample", documents: int = 4, verifier: str = DEFAULT_VERIFIER, precision: str = "auto"
) -> list[Case]:
    """Return one `Case`. If `corpus` has no candidates, they are combinations of each document's first sentences."""
    records, precision = read_test_records(corpus, documents), resolve_precision(precision)
    pools = make_pools(records, all(record.candidates for record in records))
    summaries = (claims for pool in pools for claims in retrieve_claims(pool.document, pool.accepted_texts))
    candidates = [[(evidence.text, claim) for claim, evidence in claims] for claims in summaries if claims]
    if not candidates:
        raise UserError(f"The first {documents} test documents of --corpus {corpus} are blank. Pass another corpus.")
    title = f"Verifying pools with {verifier}: {precision} on {get_default_device().type}"
    case = Case(title, len(pools), "pools", precision=precision)
    case.notes.append(f"{len(set().union(*candidates)):,} of {sum(map(len, candidates)):,} sentences are distinct.")
    case.add_sumpick("sumpick", _set_up_sumpick, verifier, precision, pools)
    case.add_baseline("transformers", _set_up_transformers, verifier, precision, candidates)
    return [case]


def _set_up_sumpick(name: str, precision: str, pools: list[Pool]) -> TimedFunction:
    verifier = Verifier(name)
    verifier.model(["A premise."], ["A hypothesis."], precision)

    def run_verifier() -> RunResult:
        judged = verifier.judge_summaries([p.document for p in pools], [p.accepted_texts for p in pools], precision)
        return RunResult(outputs=tuple(item.label for group in judged for summary in group for item in summary))

    return run_verifier


def _set_up_transformers(name: str, precision: str, candidates: list[Pairs]) -> TimedFunction:
    import torch
    from transformers import AutoModelForSequenceClassification

    device = get_default_device()
    dtype = get_compute_dtype(precision, device)
    model = load_pretrained(AutoModelForSequenceClassification, name, dtype=dtype).to(device)
    tokenizer, columns = load_tokenizer(model, name), find_label_columns(name, model.config)

    @torch.inference_mode()
    def run_loop(groups: list[Pairs], mode: str) -> RunResult:
        batches = groups if mode == "a batch per candidate" else [[pair] for pairs in groups for pair in pairs]
        labels = []
        for batch in batches:
            inputs = tokenizer(batch, padding=True, truncation=True, max_length=512, return_tensors="pt")
            labels += [LABELS[columns[i]] for i in model(**inputs.to(device)).logits.argmax(dim=-1).tolist()]
        return RunResult(outputs=tuple(labels), mode=mode)

    modes = ("a batch per candidate", "a call per sentence")
    run_loop(candidates[:1], modes[0])
    return partial(run_loop, candidates, find_fastest_mode(modes, partial(run_loop, candidates[:4])))

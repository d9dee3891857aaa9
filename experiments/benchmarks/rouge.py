"""Benchmark of ROUGE labelling of CSSS pools, against one rouge-score call per candidate-reference pair."""

from sumpick.evaluation.examples import make_example
from sumpick.experiments.benchmarks.harness import Case
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.experiments.benchmarks.workloads import make_pools, read_test_records
from sumpick.metrics.rouge import ROUGE_KEYS, clear_stem_caches
from sumpick.text.sentences import to_sentence_lines
from sumpick.types import Pool

Pairs = list[tuple[Pool, str]]


def make_cases(corpus: str = "sample", documents: int = 100) -> list[Case]:
    records = read_test_records(corpus, documents)
    # rouge-score does not split sentences, so both implementations receive pre-split references.
    pairs = list(
        zip(make_pools(records, False), (to_sentence_lines(record.summary or "") for record in records), strict=True)
    )
    count = sum(len(pool.candidates) for pool, _ in pairs)
    case = Case("Labelling pools with ROUGE-1, -2 and -Lsum", count, "candidates")
    case.add_sumpick("sumpick", _set_up_sumpick, pairs)
    case.add_baseline("rouge-score", _set_up_rouge_score, pairs)
    return [case]


def _set_up_sumpick(pairs: Pairs) -> TimedFunction:
    def run_labelling() -> RunResult:
        clear_stem_caches()
        return RunResult(outputs=tuple(make_example(*pair).rouge.tolist() for pair in pairs))

    return run_labelling


def _set_up_rouge_score(pairs: Pairs) -> TimedFunction:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(list(ROUGE_KEYS), use_stemmer=True)

    def label_pool(pool: Pool, reference: str) -> list[list[float]]:
        scores = (scorer.score(reference, candidate.text) for candidate in pool.candidates)
        return [[100 * score[key].fmeasure for key in ROUGE_KEYS] for score in scores]

    return lambda: RunResult(outputs=tuple(label_pool(*pair) for pair in pairs))

"""Benchmark of the default `Summarizer` on raw text, on all cores and on one core, against sumy's LexRank."""

import itertools
import os
import time
from typing import ClassVar

from sumpick.experiments.benchmarks.harness import Case, get_thread_count
from sumpick.experiments.benchmarks.worker import RunResult, TimedFunction
from sumpick.experiments.benchmarks.workloads import read_test_records
from sumpick.summarizer import Summarizer

_SUMY_SAMPLE_SIZE = 300  # documents; its total time is extrapolated from these


def make_cases(corpus: str = "sample", documents: int = 2000) -> list[Case]:
    """Return the summarization `Case`. The test split is repeated if it has fewer than `documents` records."""
    corpus_texts = [record.text for record in read_test_records(corpus, documents)]
    texts = list(itertools.islice(itertools.cycle(corpus_texts), documents))
    case = Case("Summarizing with the default", documents, "documents")
    for count in sorted({get_thread_count(), 1}, reverse=True):
        case.add_sumpick(f"sumpick, {count} {'processes' if count > 1 else 'process'}", _set_up_sumpick, texts, count)
    if case.check_installed("sumy"):
        case.add_baseline("sumy's LexRank", _set_up_sumy, texts)
        case.notes.append(f"sumy is timed on at most {_SUMY_SAMPLE_SIZE} documents, with an untrained splitter.")
    return [case]


def _set_up_sumpick(texts: list[str], workers: int) -> TimedFunction:
    os.environ["SUMPICK_WORKERS"] = str(workers)
    summarizer = Summarizer.of()
    summarizer(texts[:2])
    return lambda: RunResult(outputs=tuple(selection.summary for selection in summarizer(texts)))


def _set_up_sumy(texts: list[str]) -> TimedFunction:
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer
    from sumy.nlp.stemmers import Stemmer
    from sumy.nlp.tokenizers import Tokenizer
    from sumy.parsers.plaintext import PlaintextParser
    from sumy.summarizers.lex_rank import LexRankSummarizer
    from sumy.utils import get_stop_words

    class UntrainedTokenizer(Tokenizer):
        """sumy's tokenizer, without the NLTK data that would have to be downloaded."""

        SPECIAL_SENTENCE_TOKENIZERS: ClassVar = {"english": PunktSentenceTokenizer}
        SPECIAL_WORD_TOKENIZERS: ClassVar = {"english": NLTKWordTokenizer()}

    tokenizer = UntrainedTokenizer("english")
    summarizer, sample = LexRankSummarizer(Stemmer("english")), texts[:_SUMY_SAMPLE_SIZE]
    summarizer.stop_words = get_stop_words("english")

    def run_sumy() -> RunResult:
        started = time.perf_counter()
        for text in sample:
            summarizer(PlaintextParser.from_string(text, tokenizer).document, 3)
        return RunResult(seconds=(time.perf_counter() - started) * len(texts) / len(sample))

    return run_sumy

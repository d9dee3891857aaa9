"""Helpers for the tests of the report and its example browser."""

import json
import re

import numpy as np

from sumpick.candidates import Combinations
from sumpick.cli.main import main
from sumpick.evaluation.details import make_details_row
from sumpick.evaluation.scores import score_run
from sumpick.rankers import lead
from sumpick.selection import Pipeline, compute_csss_scores
from sumpick.storage.run_directory import Run
from sumpick.summarizer import Summarizer
from sumpick.text.sentences import make_document
from sumpick.types import Candidate, Pool, Selection

MARKUP = '</script><script>document.title = "ran"</script> <img src=x onerror="document.title = 1"> <!-- {{ 7 * 7 }}.'


def parse_browser_data(page):
    """Return the JSON data of each example browser in the HTML `page`."""
    return [json.loads(data) for data in re.findall(r'<script type="application/json">(.*?)</script>', page)]


def make_logged_run(path, losses):
    """Create a run that has only a loss log, from the (step, value) pairs in `losses`."""
    run = Run(path)
    run.write_metadata({})
    run.metrics_csv.parent.mkdir()
    run.metrics_csv.write_text("step,train/loss\n" + "".join(f"{step},{loss}\n" for step, loss in losses))
    return run


def make_csss(sentences=None):
    """Return a selection function with CSSS's pools and scores, using random embeddings."""

    def score_pool(pool):
        vectors = np.random.default_rng(len(pool.document.text)).normal(size=(len(pool.candidates), 8))
        return compute_csss_scores(pool, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    pipeline = Pipeline(Combinations(lead, sentences=sentences), lambda pools: list(map(score_pool, pools)))
    return lambda document: pipeline.select([document])[0]


def make_method(name):
    return lambda document: Summarizer.of(name)([document])[0]


def select_scattered_sentences(document):
    positions = tuple(sorted({len(document.spans) * n // 8 for n in (1, 4, 7)}))
    return Selection(Pool(document, (Candidate(document.join(positions), positions),)), (0.0,), 0)


def select_generated_candidate(document):
    texts = [f"A Zeppelin flew over {len(document.text)} roofs.\n{document.sentences[-1]}", document.sentences[0], " "]
    return Selection(Pool(document, tuple(map(Candidate, texts))), (0.75, 0.5, 0.9), 0)


def make_runs(directory, corpus, records, systems):
    for name, select in systems.items():
        run = Run(directory / name)
        run.write_metadata({})
        with run.open_result_writer(None) as results:
            results.write_rows(
                make_details_row(select(make_document(r["document"], r["id"])), [r["summary"]], {}) for r in records
            )
        score_run(run, None, {"system": name, "corpus": corpus})
    return directory


def make_report(path, *arguments):
    main(["report", *map(str, arguments), "-o", str(path)])
    return path

import re

import numpy as np
import pytest

from sumpick.errors import UserError
from sumpick.experiments.analyses.alignment import Aligner, align_sentences, compute_sentence_scores
from sumpick.experiments.analyses.comparison import Comparison, ScoredSummary, SystemOutputs, merge_comparisons
from sumpick.experiments.analyses.entities import DEFAULT_ENTITY_MODEL, compute_entity_scores
from sumpick.experiments.analyses.pool_size import compute_rouge_by_pool_size
from sumpick.experiments.analyses.positions import (
    build_greedy_oracle,
    compute_decile_histogram,
    compute_length_histogram,
    compute_position_histogram,
)
from sumpick.experiments.analyses.reading import parse_summary
from sumpick.experiments.analyses.tagger import ModelTagger, decode_entity_spans
from sumpick.metrics.rouge import rouge
from sumpick.text.sentences import make_document, to_sentence_lines
from sumpick.types import Candidate

from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_tagger import save_tiny_tagger

SENTENCES = ["Ada met Bob in town.", "The mill burned down.", "Then Cy rebuilt it.", "Nobody was hurt."]
DOCUMENT = make_document(SENTENCES, "a")


def make_comparison(references, *systems, documents=None):
    documents = documents or [DOCUMENT] * len(references)
    outputs = [SystemOutputs(f"s{n}", list(map(parse_summary, texts, documents))) for n, texts in enumerate(systems)]
    return Comparison("corpus", documents, references, outputs)


def test_aligner_matches_brute_force_rouge():
    for record in read_sample("test"):
        document = make_document(record["document"])
        expected = []
        for line in to_sentence_lines(record["summary"]).split("\n"):
            scores = rouge(document.sentences, [line] * len(document.spans))[:, :2].sum(axis=1)
            expected.append(int(scores.round(6).argmax()))
        assert Aligner(document)(record["summary"]) == tuple(expected)


def test_aligner_skips_sentences_without_word_overlap():
    assert Aligner(DOCUMENT)("Zebras graze. A mill burned.") == (1,)
    assert Aligner(DOCUMENT)("") == Aligner(make_document(""))("Text.") == ()


def test_parse_summary_detects_extractive_summary_without_offsets():
    assert parse_summary(f"{SENTENCES[1]} {SENTENCES[3]}", DOCUMENT).sentences == (1, 3)
    assert parse_summary(f"{SENTENCES[1]}\nIt was new.", DOCUMENT).sentences is None


def test_sentence_scores_match_known_values():
    comparison = make_comparison(
        ["A mill burned. Nobody hurt."] * 2, ["\n".join(SENTENCES[:3]), "The mill burned."], ["", ""]
    )
    # Document 1: precision 1/3, recall 1/2. Document 2: precision 1/1, recall 1/2.
    expected = [[100 * (1 / 3 + 1) / 2, 50, 100 * (2 / 5 + 2 / 3) / 2], [0, 0, 0]]
    assert compute_sentence_scores(align_sentences(comparison)) == pytest.approx(np.array(expected))


def test_position_histogram_clips_to_last_bin():
    assert compute_position_histogram([(0, 1), (0, 7), ()], 3).tolist() == [50, 25, 25]
    assert not compute_position_histogram([()], 3).any()


def test_relative_position_histogram_ignores_short_documents():
    short, long = (make_document([f"Sentence {n}." for n in range(length)]) for length in (30, 40))
    assert compute_decile_histogram([(15,), (0, 3, 4, 39)], [short, long]).tolist() == [50, 25, 0, 0, 0, 0, 0, 0, 0, 25]


def test_length_histogram_counts_extractive_and_generated_summaries():
    comparison = make_comparison([""] * 4, [SENTENCES[0], "New text. More of it.", "\n".join(SENTENCES), ""])
    assert compute_length_histogram(comparison.systems[0], 3).tolist() == [25, 25, 25, 25]


def test_greedy_oracle_uses_requested_ngram_orders():
    comparison = make_comparison(["Hurt was nobody, town in Bob met. Mill burned."])
    assert build_greedy_oracle(comparison, "", 3, (2,)).outputs[0].sentences == (1,)
    assert build_greedy_oracle(comparison, "", 1, (1,)).outputs[0].sentences == (0,)


def test_rouge_by_pool_size_applies_tie_breaking():
    # The blank candidate has the top score but is ineligible. The last two tie, and the tie is broken by text.
    output = ScoredSummary("", None, tuple(map(Candidate, ["wrong", " ", "right one", "right"])), (0.1, 0.9, 0.5, 0.5))
    single = ScoredSummary("", None, (Candidate("right"),), (0.0,))
    sizes, scores = compute_rouge_by_pool_size(make_comparison(["right"] * 2), SystemOutputs("", [output, single]))
    assert sizes == [1, 2, 3, 4]
    assert scores[:, 0] == pytest.approx([50, 50, (200 / 3 + 100) / 2, 100])


def test_comparisons_merge_only_with_equal_documents():
    other = make_document("Another text.", "b")
    first = make_comparison(["x", "y"], ["1", "2"], documents=[DOCUMENT, other])
    reordered = make_comparison(["y", "x"], ["4", "3"], documents=[other, DOCUMENT])
    changed = make_comparison(["x", "z"], ["5", "6"], documents=[DOCUMENT, other])
    groups = merge_comparisons([first, changed, reordered, make_comparison(["x"], ["7"])])
    assert [[s.summaries for s in g.systems] for g in groups] == [[["1", "2"], ["3", "4"]], [["5", "6"]], [["7"]]]


def tag_names(sentences):
    return [re.findall(r"Ada|Bob|BOB|Cy|Dee", sentence) for sentence in sentences]


def test_entity_scores_match_known_values(caplog):
    # The salient entities are Bob and Cy: Dee is not in the document, and Ada is not in the reference.
    comparison = make_comparison(["Bob, Cy and Dee."], ["Ada, BOB and Dee."], ["No one."])
    assert compute_entity_scores(comparison, tag_names) == pytest.approx(np.array([[100 / 3, 50, 40], [0, 0, 0]]))
    assert not caplog.records
    compute_entity_scores(make_comparison(["bob and cy."], ["bob."]), tag_names)
    assert DEFAULT_ENTITY_MODEL in caplog.text


def test_bio_tags_decode_to_entity_spans():
    tags = ["O", "B-PER", "O", "I-PER", "B-PER", "O", "B-LOC", "I-LOC", "I-ORG", "I-ORG"]
    words = [None, 0, 0, 1, 2, 3, 3, 4, 5, None]
    assert decode_entity_spans(tags, words, [(n, n + 1) for n in range(10)]) == [(1, 4), (4, 5), (7, 8), (8, 9)]


def test_batched_tagging_matches_single_sentence_tagging(tiny_bert, tmp_path):
    tagger = ModelTagger(str(save_tiny_tagger(tiny_bert, tmp_path)))
    sentences = [*make_document(read_sample("test")[0]["document"]).sentences, "", "town " * 600]
    entities = tagger(sentences)
    assert any(entities) and entities == [tagger([sentence])[0] for sentence in sentences]
    with pytest.raises(UserError, match=re.escape(f"--entity-model {tiny_bert}")):
        ModelTagger(str(tiny_bert))

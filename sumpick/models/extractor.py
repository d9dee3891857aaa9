"""`Extractor`: the BERTSUM sentence scorer, with an optional `TermHead` that predicts term probabilities."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sumpick.coverage.estimate import Estimate, compute_sentence_utility
from sumpick.errors import UserError
from sumpick.models.encoder import Encoder
from sumpick.models.hardware import map_forward_passes, run_inference
from sumpick.models.heads import SentenceHead, TermHead
from sumpick.models.linear import use_onednn
from sumpick.models.packing import SequenceLayout, Tokens
from sumpick.models.windows import STATISTIC_COUNT, Arrays, compute_term_features, make_windows, truncate_document
from sumpick.runtime.context import ThreadLocalCounter
from sumpick.runtime.dropout import use_fast_dropout
from sumpick.runtime.streams import batch_by_token_count
from sumpick.text.terms import Terms, compute_terms
from sumpick.types import Document, Scores


class Extractor(nn.Module):
    """An encoder with prediction heads. `truncated_count` counts documents with a sentence longer than `window`."""

    truncated_count = ThreadLocalCounter()

    def __init__(self, encoder: Encoder, window: int | None = None, layers: int = 2, terms: bool = False) -> None:
        super().__init__()
        if layers < 0:
            raise UserError(f"`layers` must be >= 0, got {layers}.")
        # A declared `max_seq_length` limits truncation, whereas a longer document continues in the next window.
        self.encoder = encoder
        self.window = encoder.check_length("window", min(encoder.window, 512) if window is None else window)
        self.settings = {"window": self.window, "layers": layers, "terms": terms}
        hidden_size = encoder.model.config.hidden_size
        dropout = getattr(encoder.model.config, "hidden_dropout_prob", 0.1)
        self.heads = nn.ModuleDict({"sentence": SentenceHead(hidden_size, layers, dropout)})
        if terms:
            self.heads["term"] = TermHead(hidden_size)
        use_onednn(self.heads)
        use_fast_dropout(self.heads)
        self.eval()

    def make_inputs(self, document: Document, max_windows: int | None = None) -> tuple[Arrays, Terms | None]:
        """Return the input arrays for a non-empty `document`, and its terms if there is a term head."""
        arrays = make_windows(self.encoder, document, self.window, "term" in self.heads, max_windows)
        if "term" not in self.heads:
            return arrays, None
        terms = compute_terms(truncate_document(document, arrays))
        term_features = compute_term_features(terms, arrays.pop("words"))
        return arrays | term_features, terms

    def forward(self, documents: Sequence[Arrays]) -> tuple[Tensor, Tensor | None]:
        """Return the sentence logits and the term logits of the concatenated `documents`."""

        def concatenate_indices(name: str, indexing: str) -> Tensor:
            offsets = np.cumsum([0, *(len(document[indexing]) for document in documents)])
            return self.encoder.to_index_tensor(
                np.concatenate([d[name] + o for d, o in zip(documents, offsets, strict=False)])
            )

        tokens, segments = (
            [window for d in documents for window in np.split(d[name], d["windows"].cumsum()[:-1])]
            for name in ("tokens", "segments")
        )
        lengths = np.concatenate([np.diff(d["starts"], append=len(d["tokens"])) for d in documents])
        vectors, states = self._encode_windows(tokens, segments, lengths)
        counts = [len(document["starts"]) for document in documents]
        positions = self.encoder.to_index_tensor(np.concatenate([np.arange(count) for count in counts]))
        layout = SequenceLayout(counts, self.encoder.to_index_tensor(np.cumsum([0, *counts])).int())
        if self.encoder.pooling not in ("cls", "pooler"):
            # A mean of tokens is so short that the head, which adds the position to it, would see nothing else.
            vectors = nn.functional.layer_norm(vectors, vectors.shape[1:])
        sentences, context = self.heads["sentence"](vectors, positions, layout)
        if states is None:
            return sentences, None
        targets = {"left": "tokens", "right": "tokens", "sentences": "starts", "terms": "bigram"}
        occurrences = {name: concatenate_indices(name, indexing) for name, indexing in targets.items()}
        tables = [np.column_stack([d["statistics"].reshape(-1, STATISTIC_COUNT), d["bigram"]]) for d in documents]
        statistics = torch.from_numpy(np.concatenate(tables, dtype="f4")).to(states.device)
        return sentences, self.heads["term"](states, context, occurrences, statistics)

    def _encode_windows(
        self, windows: list[Tokens], segments: list[Tokens], lengths: NDArray
    ) -> tuple[Tensor, Tensor | None]:
        """Return the sentence vectors, and the token features for the term head if any. `lengths` is [sentences].

        The encoder's hidden states are freed after each pack, since those of a book would exhaust memory.
        """
        sentence_ends, window_starts = lengths.cumsum(), np.cumsum([0, *map(len, windows)])
        heads: Any = self.heads

        def encode_pack(pack: slice) -> tuple[Tensor, Tensor]:
            states = self.encoder.compute_states(windows[pack], segments[pack])
            first, last = sentence_ends.searchsorted(window_starts[[pack.start, pack.stop]], "right")
            token_features = heads["term"].tokens(states) if "term" in heads else states.new_zeros(0)
            return self.encoder.pool_states(states, lengths[first:last].tolist()).to(states.dtype), token_features

        packs = list(batch_by_token_count([len(window) for window in windows], self.encoder.pack_size))
        vectors, tokens = map(torch.cat, zip(*map_forward_passes(encode_pack, packs, self.encoder.device), strict=True))
        return vectors, tokens if "term" in heads else None

    def _compute_probabilities(self, documents: Sequence[Document]) -> Iterator[tuple[Scores, Scores, Terms | None]]:
        inputs = [self.make_inputs(document) for document in documents if document.spans]
        results = []
        for group in batch_by_token_count([len(arrays["tokens"]) for arrays, _ in inputs], 4 * self.encoder.pack_size):
            logits = run_inference(self.encoder.device, partial(self, [arrays for arrays, _ in inputs[group]]))
            sentences, term_scores = (np.zeros(0) if x is None else x.cpu().double().sigmoid().numpy() for x in logits)
            for arrays, terms in inputs[group]:
                count, size = len(arrays["starts"]), terms.size if terms else 0
                results.append((sentences[:count], term_scores[:size], terms))
                sentences, term_scores = sentences[count:], term_scores[size:]
                self.truncated_count += int(arrays["cut"][0])
        remaining = iter(results)
        return (next(remaining) if d.spans else (np.zeros(0), np.zeros(0), compute_terms(d)) for d in documents)

    def rank_sentences(self, documents: Sequence[Document]) -> list[Scores]:
        """Return each sentence's probability of being in the oracle summary. Implements `Ranker`."""
        return [ranks for ranks, _, _ in self._compute_probabilities(documents)]

    def estimate_coverage(self, documents: Sequence[Document]) -> list[Estimate]:
        """Return coverage estimates. Pruning uses both heads, since the sentence head alone overweights position."""
        estimates = []
        for ranks, probabilities, terms in self._compute_probabilities(documents):
            assert terms is not None
            utility, zeros = compute_sentence_utility(terms, probabilities), np.zeros_like(ranks)
            estimates.append(Estimate(terms, utility * np.sqrt(ranks), probabilities, zeros, zeros))
        return estimates

"""The light model's network, for both NumPy arrays and torch tensors.

The base network (tensors `plain_*`) weights each sentence and scores a term by its weighted count. The residual
network embeds words, mixes each token with its neighbors, its sentence, its other occurrences and its document, and
corrects the base logits. The base network is more robust out of domain, so the two outputs are returned separately.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.backend import Array, Backend, Segments
from sumpick.coverage.features import COLUMNS, Arrays
from sumpick.coverage.structure import STRUCTURE_COLUMNS
from sumpick.errors import UserError

UNIT_LENGTH = 40
"""Unit of the predicted length, in words. Term logits are the log odds for a summary of this length."""

_MLP_HIDDEN_SIZE = 16
_HEADING_SIZE = 6


class Inputs:
    """The concatenated documents of `items`, each of which has the features of one or more documents.

    `rows` [words] contains embedding indices, with 0 for an unknown word. `heading_rows` has those of the
    "heading_keys". It is None for weights that have no structure features. Each `_ends` attribute lists the end row of
    every document in one kind of table.
    """

    def __init__(
        self, backend: Backend, items: Sequence[Arrays], rows: NDArray, heading_rows: NDArray | None = None
    ) -> None:
        tables = (concatenate_table(backend, items, *table) for table in COLUMNS.items())
        self.backend, self.rows = backend, backend.to_array(rows)
        self.document, self.sentences, self.tokens, self.words, self.pairs = tables
        sizes = np.concatenate([item["sizes"] for item in items]).reshape(-1, 3).T
        owners = list(map(make_segment_ids, sizes))
        segments = (Segments(backend, ids, len(self.document)) for ids in owners)
        self.sentence_document, self.word_document, self.pair_document = segments
        lengths = np.concatenate([item["lengths"] for item in items])
        sentence_ids = make_segment_ids(lengths)
        self.token_sentence = Segments(backend, sentence_ids, len(lengths))
        words, pairs = (np.array([len(item[name]) // COLUMNS[name] for item in items]) for name in ("words", "pairs"))
        self.token_word = Segments(backend, concatenate_indices(items, "tokens", words), len(self.words))
        # A bigram occurrence is identified by the index of its first token.
        pair_starts = np.flatnonzero(sentence_ids[:-1] == sentence_ids[1:])
        self.pair_starts = backend.to_array(pair_starts)
        self.start_pair = Segments(backend, concatenate_indices(items, "pair_ids", pairs), len(self.pairs))
        pair_words = concatenate_indices(items, "pair_words", words).reshape(-1, 2)
        self.first_words, self.second_words = map(backend.to_array, pair_words.T.copy())
        self.token_neighbors = backend.to_array(_index_neighbors(sentence_ids))
        self.sentence_neighbors = backend.to_array(_index_neighbors(owners[0]))

        self.document_ends = list(range(1, len(self.document) + 1))
        self.sentence_ends, self.word_ends, self.pair_ends = sizes.cumsum(axis=1).tolist()
        self.token_ends = sentence_ids.searchsorted(self.sentence_ends).tolist()
        self.start_ends = pair_starts.searchsorted(self.token_ends).tolist()
        self.length_features = self.document[:, :2]
        if heading_rows is not None:
            self._add_structure(items, heading_rows)

    def _add_structure(self, items: Sequence[Arrays], heading_rows: NDArray) -> None:
        backend, join = self.backend, partial(self.backend.xp.concatenate, axis=1)
        document, sentences, words = (concatenate_table(backend, items, *i) for i in STRUCTURE_COLUMNS.items())
        self.document, self.length_features = join([self.document, document]), join([self.length_features, document])
        self.sentences, self.words = join([self.sentences, sentences]), join([self.words, words])
        lengths = [item["heading_lengths"] for item in items]
        counts = np.array(list(map(len, lengths)))
        self.heading_rows = backend.to_array(heading_rows)
        self.heading_section = Segments(backend, make_segment_ids(np.concatenate(lengths)), int(counts.sum()))
        self.sentence_sections = backend.to_array(concatenate_indices(items, "sections", counts))
        self.section_ends = np.concatenate([item["section_counts"] for item in items]).cumsum().tolist()


def _index_neighbors(segment_ids: NDArray) -> NDArray:
    """Return flat [rows, 2] indices of half rows: the previous row's first half, and the next row's second half.

    At a segment boundary the index is 2 × rows, which is one past the last half row.
    """
    indices, (boundaries,) = np.arange(2 * len(segment_ids)), (segment_ids[1:] != segment_ids[:-1]).nonzero()
    indices[::2] -= 2
    indices[1::2] += 2
    indices[2 * boundaries + 1] = indices[2 * boundaries + 2] = indices[0] = indices[-1] = len(indices)
    return indices


def concatenate_table(backend: Backend, items: Sequence[Arrays], name: str, column_count: int = 1) -> Array:
    values = items[0][name] if len(items) == 1 else np.concatenate([item[name] for item in items])
    return backend.to_array(values.astype(np.float32, copy=not values.flags.writeable).reshape(-1, column_count))


def concatenate_indices(items: Sequence[Arrays], name: str, counts: NDArray) -> NDArray:
    if len(items) == 1:
        return items[0][name].astype(np.intp)
    return np.concatenate([item[name] + start for item, start in zip(items, counts.cumsum() - counts, strict=True)])


def make_segment_ids(counts: NDArray) -> NDArray:
    return np.arange(len(counts)).repeat(counts)


class Logits(NamedTuple):
    """The network's outputs.

    `words` [words, 2] has the log odds that the reference contains a word, and that it contains one more occurrence.
    `pairs` [pairs, 1] has the log odds that the reference contains a bigram, and `sentences` [sentences, 1] the log
    odds that the oracle selects a sentence. `length` [documents, 1] is the log of the summary length.
    """

    words: Array
    pairs: Array
    sentences: Array
    length: Array


@dataclass(frozen=True)
class NetworkConfig:
    """Architecture sizes: the token hidden size (`width`), the number of context `layers`, and the `embedding` size.

    `has_structure` is false for the weights of releases that had no structure features.
    """

    width: int = 32
    layers: int = 1
    embedding: int = 24
    has_structure: bool = True

    def __post_init__(self) -> None:
        for name, minimum in {"width": 4, "layers": 0, "embedding": 1}.items():
            if (value := getattr(self, name)) < minimum:
                raise UserError(f"`{name}` must be >= {minimum}, got {value}.")

    @classmethod
    def from_weights(cls, weights: Mapping[str, Array]) -> "NetworkConfig":
        layers = sum(name.startswith("layer") and name.endswith("_token") for name in weights)
        return cls(weights["token"].shape[1], layers, weights["embedding"].shape[1], has_structure(weights))

    def get_layer_sizes(self) -> dict[str, tuple[int, int]]:
        """Return the (input, output) size of each linear layer, by tensor name."""
        document, sentences, tokens, words, pairs = COLUMNS.values()
        width, half, quarter = self.width, self.width // 2, self.width // 4
        sizes = {"plain_length": (2, 1)}
        if self.has_structure:
            extra_document, extra_sentences, extra_words = STRUCTURE_COLUMNS.values()
            document, words = document + extra_document, words + extra_words
            sentences += extra_sentences + _HEADING_SIZE
            sizes = {"plain_length": (2 + extra_document, 1), "heading": (self.embedding, _HEADING_SIZE)}
        for name, inputs, outputs in [
            ("plain_sentence", sentences + document, 2),
            ("plain_word", words + document + 1, 2),
            ("plain_pair", pairs + 3, 1),
        ]:
            sizes |= {f"{name}_in": (inputs, _MLP_HIDDEN_SIZE), f"{name}_out": (_MLP_HIDDEN_SIZE, outputs)}
        sizes |= {"word": (self.embedding + words + 1, width), "sentence": (sentences + document + 1, width)}
        sizes["token"] = tokens, width
        for layer in range(self.layers):
            sizes |= {
                f"layer{layer}_sentence_in": (4 * width, width),
                f"layer{layer}_sentence_on": (width, width),
                f"layer{layer}_word": (width, width),
                f"layer{layer}_token": (width, width),
                f"layer{layer}_near": (width, 2 * quarter),
                f"layer{layer}_beside": (2 * quarter, width),
            }
        return sizes | {
            "weight_out": (width, 1),
            "word_in": (2 * width + 1, width),
            "word_out": (width, 2),
            "left": (width, half),
            "right": (width, half),
            "start_out": (half, 2),
            "pair_in": (pairs + 5, _MLP_HIDDEN_SIZE),
            "pair_out": (_MLP_HIDDEN_SIZE, 1),
            "sentence_in": (2 * width, width),
            "sentence_out": (width, 1),
            "length_in": (width + document, _MLP_HIDDEN_SIZE),
            "length_out": (_MLP_HIDDEN_SIZE, 1),
        }


def has_structure(weights: Container[str]) -> bool:
    """Return whether `weights` take the features of `compute_structure`."""
    return "heading" in weights


class Network:
    """One forward pass over a batch of documents."""

    def __init__(self, weights: Mapping[str, Array], inputs: Inputs) -> None:
        self.weights, self.inputs = weights, inputs
        self.backend, self.xp = inputs.backend, inputs.backend.xp
        self.sentence_features = self._append_headings(inputs.sentences) if has_structure(weights) else inputs.sentences

    def __call__(self) -> tuple[Logits, Logits]:
        """Return the base logits, and the residual to add to them."""
        base = self._compute_base_logits()
        return base, self._compute_residual_logits(Logits(*map(self.backend.detach, base)))

    def _append_headings(self, sentences: Array) -> Array:
        """Return the table `sentences`, extended by the projected mean embedding of each sentence's headings."""
        x, take_rows = self.inputs, self.backend.take_rows
        means = x.heading_section.average_rows(take_rows(self.weights["embedding"], x.heading_rows))
        headings = self._apply_linear("heading", x.section_ends, means)
        return self.xp.concatenate([sentences, take_rows(headings, x.sentence_sections)], 1)

    def _apply_linear(self, name: str, ends: list[int], *features: Array) -> Array:
        joined = features[0] if len(features) == 1 else self.xp.concatenate(features, axis=1)
        return self.backend.linear(joined, self.weights[name], self.weights[f"{name}_bias"], ends)

    def _apply_mlp(self, name: str, ends: list[int], *features: Array) -> Array:
        hidden = self.backend.relu(self._apply_linear(f"{name}_in", ends, *features))
        return self._apply_linear(f"{name}_out", ends, hidden)

    def _apply_bounded_exp(self, values: Array) -> Array:
        """Return exp(8 tanh(`values` / 8)), whose sums neither overflow nor underflow."""
        return self.xp.exp(8 * self.xp.tanh(values / 8))

    def _gather_pair_logits(self, logits: Array) -> tuple[Array, Array]:
        """Return half the logit of each bigram's first and second word, each with shape [pairs, 1]."""
        take_rows, halves = self.backend.take_rows, logits[:, :1] / 2
        return take_rows(halves, self.inputs.first_words), take_rows(halves, self.inputs.second_words)

    def _compute_base_logits(self) -> Logits:
        x, log, mlp = self.inputs, self.xp.log, self._apply_mlp
        document = x.sentence_document.gather_rows(x.document)
        sentences = mlp("plain_sentence", x.sentence_ends, self.sentence_features, document)
        weights = self._apply_bounded_exp(sentences[:, :1])
        # Normalize so that a term's mass is its weighted count per 100 words.
        totals = x.sentence_document.sum_rows(weights * x.token_sentence.sizes)
        weights = 100 * weights / x.sentence_document.gather_rows(totals)
        token_weights = x.token_sentence.gather_rows(weights)
        word_mass = log(x.token_word.sum_rows(token_weights))
        pair_mass = log(x.start_pair.sum_rows(self.backend.take_rows(token_weights, x.pair_starts)))
        document = x.word_document.gather_rows(x.document)
        words = word_mass + mlp("plain_word", x.word_ends, x.words, document, word_mass / 2)
        pairs = pair_mass + mlp("plain_pair", x.pair_ends, x.pairs, pair_mass / 2, *self._gather_pair_logits(words))
        length = self._apply_linear("plain_length", x.document_ends, x.length_features)
        return Logits(words, pairs, sentences[:, 1:] + log(weights), length)

    def _compute_residual_logits(self, base: Logits) -> Logits:
        x, take_rows, relu = self.inputs, self.backend.take_rows, self.backend.relu
        linear, mlp = self._apply_linear, self._apply_mlp
        word = linear("word", x.word_ends, take_rows(self.weights["embedding"], x.rows), x.words, base.words[:, :1] / 2)
        document = x.sentence_document.gather_rows(x.document)
        sentence = linear("sentence", x.sentence_ends, self.sentence_features, document, base.sentences / 2)
        states = x.token_word.gather_rows(word)
        states += x.token_sentence.gather_rows(sentence)
        states += linear("token", x.token_ends, x.tokens)
        states = relu(states)
        for layer in range(NetworkConfig.from_weights(self.weights).layers):
            states = states + self._apply_context_layer(f"layer{layer}", states)

        # Attention pooling over the occurrences of each word.
        weights = self._apply_bounded_exp(linear("weight_out", x.token_ends, states))
        mass = x.token_word.sum_rows(weights)
        pooled = x.token_word.sum_rows(weights * states) / mass
        words = mlp("word", x.word_ends, pooled, word, self.xp.log(mass))

        starts = take_rows(linear("left", x.token_ends, states), x.pair_starts)
        starts += take_rows(linear("right", x.token_ends, states), x.pair_starts + 1)
        start_weights = self._apply_bounded_exp(linear("start_out", x.start_ends, relu(starts)))
        pair_mass = self.xp.log(x.start_pair.sum_rows(start_weights))
        pairs = mlp("pair", x.pair_ends, x.pairs, pair_mass, base.pairs / 2, *self._gather_pair_logits(words))

        sentence_states = x.token_sentence.average_rows(states)
        length = mlp("length", x.document_ends, x.sentence_document.average_rows(sentence_states), x.document)
        return Logits(words, pairs, mlp("sentence", x.sentence_ends, sentence_states, sentence), length)

    def _apply_context_layer(self, name: str, states: Array) -> Array:
        x, linear, relu = self.inputs, self._apply_linear, self.backend.relu
        pooled = x.token_sentence.average_rows(states)
        document = x.sentence_document.gather_rows(x.sentence_document.average_rows(pooled))
        neighbors = self._gather_neighbors(self.xp.concatenate([pooled, pooled], 1), x.sentence_neighbors)
        sentences = relu(linear(f"{name}_sentence_in", x.sentence_ends, pooled, document, neighbors))
        words = linear(f"{name}_word", x.word_ends, x.token_word.average_rows(states))
        neighbors = self._gather_neighbors(linear(f"{name}_near", x.token_ends, states), x.token_neighbors)
        update = linear(f"{name}_token", x.token_ends, states)
        update += linear(f"{name}_beside", x.token_ends, neighbors)
        update += x.token_sentence.gather_rows(linear(f"{name}_sentence_on", x.sentence_ends, sentences))
        update += x.token_word.gather_rows(words)
        return relu(update)

    def _gather_neighbors(self, values: Array, indices: Array) -> Array:
        """Return the first half of the previous row and the second half of the next, or zeros at a boundary."""
        halves = values.reshape(2 * len(values), -1)
        padded = self.xp.concatenate([halves, self.xp.zeros_like(halves[:1])])
        return self.backend.take_rows(padded, indices).reshape(values.shape)


def init_weights(shape: NetworkConfig, seed: int = 0) -> Arrays:
    """Return initial weights, with zero output layers. `keys` [words] identifies the embedding rows after row 0."""
    rng = np.random.default_rng(seed)
    weights: Arrays = {"keys": np.zeros(0, np.int64), "embedding": np.zeros((1, shape.embedding), np.float32)}
    return weights | init_linear_layers(shape.get_layer_sizes(), rng)


def init_linear_layers(sizes: Mapping[str, tuple[int, int]], rng: np.random.Generator) -> Arrays:
    """Return a weight matrix and a bias for each entry of `sizes`, which maps a name to its (input, output) size."""
    weights: Arrays = {}
    for name, (inputs, outputs) in sizes.items():
        is_output = name.endswith(("_out", "_length")) and name != "start_out"
        bound = 0 if is_output else inputs**-0.5
        weights[name] = rng.uniform(-bound, bound, (inputs, outputs)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return weights

"""Unit-norm contextual token embeddings, the input of BERTScore and MoverScore."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor, nn

from sumpick.errors import UserError
from sumpick.models.encoder import Encoder
from sumpick.models.hardware import DTYPES, get_default_device, get_metric_precision, run_inference
from sumpick.models.packing import Tokens, deduplicate_sequences
from sumpick.runtime.progress import make_progress_bar

logger = logging.getLogger(__name__)

_MAX_BATCH_TOKENS = 32768


class TokenVectors:
    """An encoder truncated after `layer`, which is 1-based. If `layer` is None, all layers are used."""

    def __init__(self, model: str, layer: int | None = None) -> None:
        self.encoder = Encoder(model)
        depth = self.encoder.model.config.num_hidden_layers
        self.layer = depth if layer is None else layer
        if not 1 <= self.layer <= depth:
            raise UserError(f"`layer` must be between 1 and {depth} for {model}, got {layer}.")
        if self.layer < depth:
            modules = self.encoder.model.modules()
            stack = next((m for m in modules if isinstance(m, nn.ModuleList) and len(m) == depth), None)
            if stack is None:
                raise UserError(f"{model} shares weights across layers, so `layer` must be {depth}, got {layer}.")
            del stack[self.layer :]
        self.encoder.to(get_default_device())
        self.precision = get_metric_precision(self.encoder.device)
        # Without the prefix space, RoBERTa tokenizes the first word differently from its other occurrences.
        tokenizer = self.encoder.tokenizer
        if tokenizer.is_fast and hasattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space"):
            tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
        self.special_tokens = self.encoder.tokenize([""], self.encoder.window)[0][0]
        """Ids of the special tokens added to every text, such as [CLS] and [SEP]."""

    @property
    def signature(self) -> str:
        precision = str(DTYPES[self.precision]).removeprefix("torch.")
        return f"model:{self.encoder.name}|layer:{self.layer}|{precision}"

    def tokenize(self, columns: Sequence[Sequence[str]]) -> list[list[Tokens]]:
        """Return token ids indexed [column][document]. A column is the references or one system's summaries."""
        texts = list(dict.fromkeys(text for column in columns for text in column))
        sequences, flags = self.encoder.tokenize(texts, self.encoder.window)
        if count := sum(flags):
            logger.warning("Truncated %d summaries to %d tokens for %s.", count, self.encoder.window, self.encoder.name)
        by_text = dict(zip(texts, sequences, strict=True))
        return [[by_text[text] for text in column] for column in columns]

    def encode_documents(self, columns: Sequence[Sequence[Tokens]], description: str) -> Iterator[list[Tensor]]:
        """Yield each document's unit vectors [tokens, hidden], one tensor per column. Duplicates are encoded once."""
        rows = list(zip(*columns, strict=True))
        with make_progress_bar(None, description, len(rows)) as bar:
            for batch in _batch_by_unique_tokens(rows):
                unique, indices = deduplicate_sequences([tokens for row in rows[batch] for tokens in row])
                states = run_inference(
                    self.encoder.device, partial(self.encoder.compute_states, unique), self.precision
                )
                vectors = nn.functional.normalize(states.float(), dim=-1).cpu().split([*map(len, unique)])
                for start in range(0, len(indices), len(columns)):
                    yield [vectors[index] for index in indices[start : start + len(columns)]]
                if batch.stop < len(rows):  # a single batch, as in labelling, shows no bar
                    bar.update(batch.stop - batch.start)


def _batch_by_unique_tokens(rows: Sequence[Sequence[Tokens]]) -> Iterator[slice]:
    """Yield slices of `rows` with at most `_MAX_BATCH_TOKENS` tokens in distinct sequences, or with a single row."""
    start, total, seen = 0, 0, set[bytes]()
    for end, row in enumerate(rows):
        lengths = {tokens.tobytes(): len(tokens) for tokens in row}
        total += sum(length for key, length in lengths.items() if key not in seen)
        if total > _MAX_BATCH_TOKENS and end > start:
            yield slice(start, end)
            start, total, seen = end, sum(lengths.values()), set()
        seen.update(lengths)
    if rows:
        yield slice(start, len(rows))

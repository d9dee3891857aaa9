"""The sequence classification heads of transformers as one module, which runs on the unpadded `Encoder`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sumpick.errors import UserError
from sumpick.models.encoder import Encoder
from sumpick.models.packing import Tokens


class _HeadLayout(NamedTuple):
    """A head's activation, and the names of its layers in the `ForSequenceClassification` model."""

    activation: type[nn.Module]
    dense: str
    output: str


_ROBERTA_LAYOUT = _HeadLayout(nn.Tanh, "classifier.dense", "classifier.out_proj")
_LAYOUTS = {
    "bert": _HeadLayout(nn.Tanh, "bert.pooler.dense", "classifier"),
    "distilbert": _HeadLayout(nn.ReLU, "pre_classifier", "classifier"),
    "electra": _ROBERTA_LAYOUT._replace(activation=nn.GELU),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert", "mpnet"), _ROBERTA_LAYOUT),
    **dict.fromkeys(("deberta", "deberta-v2"), _HeadLayout(nn.GELU, "pooler.dense", "classifier")),
}
CLASSIFIER_TYPES = frozenset(_LAYOUTS)


class ClassificationHead(nn.Module):
    """Maps a pooled state to one logit for each of `labels`, with the activation of the encoder's architecture."""

    def __init__(self, encoder: Encoder, labels: Sequence[str] = ("score",)) -> None:
        super().__init__()
        self.labels = tuple(labels)
        self.dense, self.output = nn.Linear(encoder.width, encoder.width), nn.Linear(encoder.width, len(labels))
        self.activation = _LAYOUTS.get(encoder.model.config.model_type, _ROBERTA_LAYOUT).activation()

    def forward(self, pooled: Tensor) -> Tensor:
        with torch.autocast(pooled.device.type, enabled=False):  # logits in half precision would often tie
            return self.output(self.activation(self.dense(pooled.float())))


def has_classification_head(config: Any) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in getattr(config, "architectures", None) or ())


def load_classification_head(encoder: Encoder) -> ClassificationHead:
    """Return the head that is published with `encoder`, whose pooling must be `cls`."""
    from transformers import AutoModelForSequenceClassification

    from sumpick.models.loading import load_pretrained

    config = encoder.model.config
    if not has_classification_head(config) or config.model_type not in _LAYOUTS:
        raise UserError(
            f"{encoder.name} has the architecture {config.architectures or config.model_type}. Use a sequence "
            f"classification model whose `model_type` is one of {', '.join(sorted(_LAYOUTS))}."
        )
    model = load_pretrained(AutoModelForSequenceClassification, encoder.name, uses_pooler=True, dtype=torch.float32)
    head = ClassificationHead(encoder, [config.id2label[index] for index in range(config.num_labels)])
    for name in ("dense", "output"):
        stored = model.get_submodule(getattr(_LAYOUTS[config.model_type], name))
        head.get_submodule(name).load_state_dict(stored.state_dict())
    return head


def compute_logits(encoder: Encoder, head: ClassificationHead, pairs: Sequence[Tokens]) -> Tensor:
    """Return fp32 logits [pairs, labels], computing each unique pair once."""
    return encoder.map_unique(lambda pack: head(encoder.compute_pooled_states(pack)), pairs, len(head.labels))


def make_scoring_head(encoder: Encoder) -> ClassificationHead:
    """Return a head with one logit: the head that is published with `encoder`, or else a random one.

    Several labels are reduced to the logit of entailment, or else of the last label, minus the mean of the others.
    """
    head = ClassificationHead(encoder)
    if has_classification_head(encoder.model.config):
        published = load_classification_head(encoder)
        count = len(published.labels)
        weights = torch.full((1, count), -1 / max(count - 1, 1))
        weights[0, next((i for i, x in enumerate(published.labels) if x.lower().startswith("entail")), -1)] = 1
        head.dense = published.dense
        head.output.load_state_dict({name: weights @ x for name, x in published.output.state_dict().items()})
    return head

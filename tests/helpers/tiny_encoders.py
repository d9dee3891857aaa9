"""Tiny randomly initialized encoders, with tokenizers built offline from the sample corpus."""

import json
import re
import string
from importlib import resources


def read_sample(split):
    text = (resources.files("sumpick.experiments.sample") / f"{split}.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def save_tiny_encoder(directory, architecture="bert", dropout=0.0, labels=None):
    """Save an encoder or, with `labels`, a sequence classifier."""
    import torch
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    if architecture in ("roberta", "xlm-roberta"):
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n"), ("e", "r"), ("Ġ", "a"), ("o", "n"), ("Ġ", "s")]
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet()), *map("".join, merges)]
        tokenizer = transformers.RobertaTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=merges)
        options = {"max_position_embeddings": 514, "type_vocab_size": 1, "pad_token_id": 1}
    else:
        words = set(re.findall(r"[a-z]+", " ".join(record["document"] for record in read_sample("train")).lower()))
        letters = string.ascii_lowercase + string.digits
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*words, *letters, *string.punctuation})]
        tokens += [f"##{letter}" for letter in letters]
        tokenizer = transformers.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)})
        options = {"max_position_embeddings": 512, "pad_token_id": 0}
    tokenizer.model_max_length = 512
    if labels:
        options["id2label"] = dict(enumerate(labels))
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        initializer_range=0.3,
        **options,
    )
    torch.manual_seed(0)
    auto_class = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    auto_class.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory

"""A randomly initialized entity tagger for offline tests."""

from transformers import AutoModelForTokenClassification, AutoTokenizer, set_seed


def save_tiny_tagger(encoder, directory):
    set_seed(0)
    tags = dict(enumerate(["O", "B-PER", "I-PER"]))
    AutoModelForTokenClassification.from_pretrained(encoder, id2label=tags).save_pretrained(directory)
    AutoTokenizer.from_pretrained(encoder).save_pretrained(directory)
    return directory

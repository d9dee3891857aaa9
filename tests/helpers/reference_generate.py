"""Script for transformers 4.56.2: read JSON jobs from stdin and print the sequences that `generate` returns."""

import json
import sys
from functools import cache

import torch
import transformers


def main():
    assert transformers.__version__ == "4.56.2"
    torch.set_num_threads(1)
    load, results = cache(transformers.AutoModelForSeq2SeqLM.from_pretrained), []
    for job in json.load(sys.stdin):
        model = load(job["directory"])
        sequences = [model.generate(torch.tensor([source]), **job["options"]).tolist() for source in job["sources"]]
        results.append(sequences)
    print(json.dumps(results))


if __name__ == "__main__":
    main()

"""Speed and memory benchmarks against baseline libraries.

Each benchmark is a module whose `make_cases` returns a list of `harness.Case`. Its keyword parameters are the `sumpick
benchmark` options that it accepts, with their defaults.
"""

BENCHMARKS = {
    "bertscore": "BERTScore, compared with the bert-score package",
    "generate": "diverse beam search, compared with CTranslate2 and transformers",
    "rouge": "labelling pools, compared with rouge-score",
    "sample": "sampling from BART and from a decoder-only model, compared with transformers",
    "score": "scoring pools, compared with ONNX Runtime and sentence-transformers",
    "summarize": "the default summarizer, on all cores and on one, compared with sumy",
    "train": "`fit`, compared with sentence-transformers' trainer and a padded loop",
    "verify": "NLI verification of every candidate's sentences, compared with a transformers loop",
}

title: SimCLS from stage I, on any corpus (--corpus)
sections:
  - recipes: cnndm
    corpus: cnndm
    rows:
      untuned: Untuned generator (greedy)
      generator: Stage I (greedy)
      origin: Origin (stage I, beam search)
      mbr: MBR
      rerank-shipped: Rerank, pretrained
      simcls: SimCLS
  - recipes: cnndm
    corpus: cnndm
    rows:
      origin: Origin (stage I, beam search)
      random: Random candidate
      mbr: MBR
      rerank-shipped: Rerank, pretrained
      simcls: SimCLS
      simcls-max: "Oracle: best candidate (Max)"
  - recipes: cnndm
    corpus: cnndm
    table: statistics
    rows:
      untuned: Corpus
      generator: Stage I
      simcls: SimCLS
steps:
  generator: {recipe: generator, encoder: false, flags: {model.beams: 1, data.train_fraction: 0.5}}
  untuned: {untrained: generator}
  pools: {generate: generator, options: {candidates: 16}}
  simcls: {recipe: simcls, pools: pools}
  mbr: {method: mbr, pools: pools}
  rerank-shipped: {method: rerank, pools: pools}

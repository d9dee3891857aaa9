title: Re-ranking BART's candidates for news, at a size that a laptop trains in half an hour
small: true
sections:
  - recipes: cnndm
    rows:
      origin: Origin (beam search)
      random: Random candidate
      consensus: Consensus
      simcls-untrained: SimCLS, untrained
      simcls: SimCLS
      rerank-shipped: Rerank, pretrained
      rerank: Rerank, trained
      fuse: Fuse
      simcls-max: "Oracle: best candidate"
steps:
  simcls: {recipe: simcls, flags: {data.batch_size: 8}}

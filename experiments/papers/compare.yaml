title: Which summarizer suits your own corpus (--corpus)
decide: true
small: true
sections:
  - recipes: cnndm
    corpus: sample
    rows:
      lead: Lead{length}
      textrank: TextRank{length}
      lexrank: LexRank{length}
      pacsum: PacSum{length}
      default: Coverage, pretrained{length}
      coverage: Coverage, trained on this corpus
      greedy: "Oracle: greedy"
    rows_with_candidates:
      origin: The generator's own summary (Origin)
      consensus: Consensus of the candidates
      rerank-shipped: Rerank, pretrained
      rerank: Rerank, trained on this corpus
      simcls: SimCLS on the candidates
      best: "Oracle: best candidate"
steps:
  lead: {method: lead, tune: true}
  textrank: {method: textrank, tune: true}
  lexrank: {method: lexrank, tune: true}
  pacsum: {method: pacsum, tune: true}
  default: {method: coverage, tune: true}
  coverage: {recipe: coverage_light, small: false, with_encoder: {recipe: coverage}}
  greedy: {control: oracle_greedy, of: coverage}
  origin: {control: origin, of: consensus}
  consensus: {method: consensus, controls: true}
  rerank-shipped: {method: rerank}
  simcls: {with_encoder: {recipe: simcls}}
  best: {control: oracle_max, of: consensus}

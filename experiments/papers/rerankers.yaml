title: The re-rankers that are ready to use, on four kinds of pool (--corpus is their parent directory)
sections:
  - recipes: reddit_pools
    rows: &rows
      consensus: Consensus
      first: First candidate
      rerank-shipped: Rerank, pretrained
      best: "Oracle: best candidate"
  - {recipes: cnn_bart_pools, rows: *rows}
  - {recipes: cnn_llm_pools, rows: *rows}
  - {recipes: xsum_sample_pools, rows: *rows}
steps:
  consensus: {method: consensus, controls: true}
  first: {control: first, of: consensus}
  rerank-shipped: {control: rerank, of: consensus}
  best: {control: oracle_max, of: consensus}

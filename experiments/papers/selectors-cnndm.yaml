title: Every extractive system, with one encoder
sections:
  - recipes: cnndm
    timed: true
    rows:
      lead-3: Lead-3
      coverage-free: Coverage, pretrained
      bertsum-unblocked: BERTSUM
      bertsum: BERTSUM with trigram blocking
      csss-untrained: CSSS before training
      csss: CSSS
      matchsum: MatchSum
      coverage: Coverage, trained
      csss-tie: "Oracle: CSSS's tie broken by the reference"
      csss-max: "Oracle: best of CSSS's pool"
      oracle-greedy: "Oracle: greedy"

title: The quickstart, on a small fictional corpus that supports no claim of quality
small: true
sections:
  - recipes: cnndm
    corpus: sample
    rows:
      lead-3: Lead-3
      coverage-free: Coverage, pretrained
      csss-unsupervised: CSSS before training
      csss-lead: CSSS
      origin: BART's own summary (Origin)
      simcls: SimCLS
      csss-lead-tie: "Oracle: CSSS's tie broken by the reference"
      simcls-max: "Oracle: BART's best candidate"

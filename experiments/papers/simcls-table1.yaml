title: SimCLS Table 1, re-ranking generated candidates
sections:
  - recipes: cnndm
    metrics: [bertscore, moverscore]
    rows:
      origin: Origin (beam search)
      simcls-min: "Oracle: worst candidate (Min)"
      simcls-max: "Oracle: best candidate (Max)"
      random: Random
      simcls: SimCLS
    published:
      source: Liu and Liu (2021), SimCLS, Table 1 (CNN/DailyMail), where † is above Origin at the 1% level
      rows:
        - [System, R-1, R-2, R-L, BERTScore, MoverScore]
        - [BART (cited), "44.16", "21.28", "40.90", "", ""]
        - [Pegasus (cited), "44.17", "21.47", "41.11", "", ""]
        - [ProphetNet (cited), "44.20", "21.17", "41.30", "", ""]
        - [GSum (cited), "45.94", "22.32", "42.48", "", ""]
        - [Origin, "44.39", "21.21", "41.28", "64.67", "58.67"]
        - [Min (oracle), "33.17", "11.67", "30.77", "58.09", "55.75"]
        - [Max (oracle), "54.36", "28.73", "50.77", "70.77", "61.67"]
        - [Random, "43.98", "20.06", "40.94", "64.65", "58.60"]
        - [SimCLS, 46.67†, 22.15†, 43.54†, 66.14†, 59.31†]

title: SimCLS Table 4, re-ranking generated candidates for short summaries
sections:
  - recipes: xsum
    metrics: [bertscore, moverscore]
    rows:
      origin: Origin (beam search)
      simcls-min: "Oracle: worst candidate (Min)"
      simcls-max: "Oracle: best candidate (Max)"
      random: Random
      simcls: SimCLS
    published:
      source: Liu and Liu (2021), SimCLS, Table 4 (XSum), where † is above Origin at the 5% level
      rows:
        - [System, R-1, R-2, R-L, BERTScore, MoverScore]
        - [BART (cited), "45.14", "22.27", "37.25", "", ""]
        - [Pegasus (cited), "47.21", "24.56", "39.25", "", ""]
        - [GSum (cited), "45.40", "21.89", "36.67", "", ""]
        - [Origin, "47.10", "24.53", "39.23", "69.48", "61.34"]
        - [Min (oracle), "40.97", "19.18", "33.68", "66.01", "59.58"]
        - [Max (oracle), "52.45", "28.28", "43.36", "72.56", "62.98"]
        - [Random, "46.72", "23.64", "38.55", "69.30", "61.23"]
        - [SimCLS, 47.61†, "24.57", 39.44†, 69.81†, 61.48†]

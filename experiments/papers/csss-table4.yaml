title: CSSS Table 4, the encoder before and after contrastive training
sections:
  - recipes: cnndm
    rows: &rows
      csss-untrained: CSSS, untrained encoder (Ori)
      csss: CSSS, trained encoder (cl)
      csss-untrained-tie: "Oracle: tie broken by the reference (Ori)"
      csss-tie: "Oracle: tie broken by the reference (cl)"
    published:
      source: Gong et al., CSSS, Table 4 (CNN/DailyMail)
      rows:
        - [Model, R-1, R-2, R-L]
        - [CSSS (BERT Ori), "44.15", "21.49", "40.39"]
        - [CSSS (BERT cl), "45.16", "22.08", "41.34"]
  - recipes: xsum
    rows: *rows
    published:
      source: Gong et al., CSSS, Table 4 (XSum)
      rows:
        - [Model, R-1, R-2, R-L]
        - [CSSS (BERT Ori), "25.43", "5.49", "18.63"]
        - [CSSS (BERT cl), "25.77", "5.61", "18.91"]
  - recipes: tifu
    rows: *rows
    published:
      source: Gong et al., CSSS, Table 4 (Reddit TIFU)
      rows:
        - [Model, R-1, R-2, R-L]
        - [CSSS (BERT Ori), "26.01", "6.26", "20.61"]
        - [CSSS (BERT cl), "27.12", "7.10", "21.57"]

title: CSSS Table 1, unsupervised summarization
sections:
  - recipes: cnndm
    rows:
      lead-3: Lead-3
      textrank: TextRank
      lexrank: LexRank
      pacsum: PacSum (TF-IDF)
      csss-unsupervised: CSSS ({encoder})
      csss-unsupervised-roberta: CSSS ({encoder})
      csss-unsupervised-tie: "Oracle: CSSS's tie broken by the reference"
    published:
      source: Gong et al., CSSS, Table 1 (CNN/DailyMail)
      rows:
        - [Model, R-1, R-2, R-L]
        - [LEAD-3, "40.49", "17.66", "36.75"]
        - ["TextRank (Mihalcea and Tarau, 2004)", "33.85", "13.61", "30.14"]
        - ["LexRank (Erkan and Radev, 2004)", "34.68", "12.82", "31.12"]
        - ["PacSum (Zheng and Lapata, 2019)", "40.70", "17.80", "36.90"]
        - ["FAR (Liang et al., 2021)", "40.83", "17.85", "36.91"]
        - ["STAS (Xu et al., 2020)", "40.90", "18.02", "37.21"]
        - ["STAS + PacSum (Xu et al., 2020)", "41.26", "18.18", "37.48"]
        - [CSSS (BERT), "42.50", "19.89", "38.62"]
        - [CSSS (RoBERTa), "42.70", "19.90", "38.77"]

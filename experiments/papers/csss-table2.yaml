title: CSSS Table 2, supervised summarization
sections:
  - recipes: cnndm
    rows:
      lead-3: Lead-3
      bertsum: BERTSUM ({encoder})
      matchsum: MatchSum ({encoder})
      csss: CSSS ({encoder})
      csss-roberta: CSSS ({encoder})
      csss-tie: "Oracle: CSSS's tie broken by the reference"
      oracle-greedy: "Oracle: greedy"
    published:
      source: Gong et al., CSSS, Table 2 (CNN/DailyMail)
      rows:
        - [Model, R-1, R-2, R-L]
        - [LEAD-3, "40.49", "17.66", "36.75"]
        - [ORACLE, "52.59", "31.23", "48.87"]
        - ["BERTSUMEXT base (Liu and Lapata, 2019)", "43.25", "20.24", "39.63"]
        - ["BERTSUMEXT large (Liu and Lapata, 2019)", "43.85", "20.34", "39.90"]
        - ["DiscoBERT base (Xu et al., 2020)", "43.77", "20.85", "40.67"]
        - ["ETCSum base (Narayan et al., 2020)", "43.84", "20.80", "39.77"]
        - ["ARedSum base (Bi et al., 2021)", "43.43", "20.44", "39.83"]
        - ["ThresSum large (Jia et al., 2021)", "44.59", "21.15", "40.76"]
        - ["DifferSum large (Jia et al., 2021)", "44.70", "21.36", "40.83"]
        - ["MATCHSUM base (Zhong et al., 2020)", "44.41", "20.86", "40.55"]
        - [CSSS (BERT base), "45.16", "22.08", "41.34"]
        - [CSSS (RoBERTa base), "45.49", "22.36", "41.67"]

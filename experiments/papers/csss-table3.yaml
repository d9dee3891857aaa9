title: CSSS Table 3, short summaries, by the number of sentences that survive pruning
sections:
  - recipes: xsum
    rows:
      lead-2: Lead-2
      bertsum-unblocked: BERTEXT (BERTSUM without trigram blocking)
      matchsum: MatchSum
      csss: CSSS (Num=3)
      csss-m4: CSSS (Num=4)
      csss-m5: CSSS (Num=5)
      csss-tie: "Oracle: CSSS's tie broken by the reference (Num=3)"
    published:
      source: Gong et al., CSSS, Table 3 (XSum)
      rows:
        - [Model, R-1, R-2, R-L]
        - ["BERTEXT (Zhong et al., 2020)", "22.86", "4.48", "17.16"]
        - ["MATCHSUM (Zhong et al., 2020)", "24.86", "4.66", "18.41"]
        - [CSSS (Num=3), "25.77", "5.61", "18.91"]
        - [CSSS (Num=4), "25.51", "5.42", "19.06"]
        - [CSSS (Num=5), "25.10", "5.58", "19.20"]
  - recipes: tifu
    rows:
      lead-2: Lead-2
      bertsum-unblocked: BERTEXT (BERTSUM without trigram blocking)
      matchsum: MatchSum
      csss-m3: CSSS (Num=3)
      csss: CSSS (Num=4)
      csss-m5: CSSS (Num=5)
      csss-tie: "Oracle: CSSS's tie broken by the reference (Num=4)"
    published:
      source: Gong et al., CSSS, Table 3 (Reddit TIFU)
      rows:
        - [Model, R-1, R-2, R-L]
        - [BERTEXT, "23.86", "5.85", "19.91"]
        - [MATCHSUM, "25.09", "6.17", "20.13"]
        - [CSSS (Num=3), "26.63", "6.57", "21.25"]
        - [CSSS (Num=4), "27.12", "7.10", "21.57"]
        - [CSSS (Num=5), "26.71", "6.77", "21.34"]

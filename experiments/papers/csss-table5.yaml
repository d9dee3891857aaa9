title: CSSS Table 5, sentences in a summary
sections:
  - recipes: xsum
    table: sentence_counts
    rows:
      matchsum: MatchSum
      csss: CSSS
      csss-tie: "Oracle: CSSS's tie broken by the reference"
    published:
      source: Gong et al., CSSS, Table 5 (XSum), transposed; the CSSS figures add up to 97% in the paper too
      rows:
        - [Model, Num = 1, Num = 2]
        - [MATCHSUM, 22.4%, 77.6%]
        - [CSSS, 50.4%, 46.6%]
        - [ORACLE, 100%, "0"]

title: SimCLS Table 5, data set statistics
sections:
  - recipes: cnndm
    table: statistics
    rows: {lead-3: CNN/DailyMail}
    published:
      source: Liu and Liu (2021), SimCLS, Table 5, where lengths are in tokens
      rows:
        - &header [Data, Train, Validation, Test, Document length, Summary length]
        - [CNN/DailyMail, 287K, 13K, 11K, "768.6", "55.7"]
  - recipes: xsum
    table: statistics
    rows: {lead-1: XSum}
    published:
      source: Liu and Liu (2021), SimCLS, Table 5, where lengths are in tokens
      rows:
        - *header
        - [XSum, 203K, 11K, 11K, "429.2", "23.3"]

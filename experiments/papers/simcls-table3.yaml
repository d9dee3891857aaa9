title: SimCLS Table 3, salient entities and aligned sentences
sections:
  - recipes: cnndm
    table: fine_grained
    rows:
      origin: Origin (beam search)
      simcls: SimCLS
    published:
      source: Liu and Liu (2021), SimCLS, Table 3 (CNN/DailyMail), with entities from spaCy
      rows:
        - [Level and system, Precision, Recall, F]
        - ["Entity: Origin", "40.70", "59.13", "48.22"]
        - ["Entity: SimCLS", "43.36", "59.79", "50.27"]
        - ["Sentence: Origin", "38.11", "38.65", "37.18"]
        - ["Sentence: SimCLS", "42.58", "40.22", "40.12"]

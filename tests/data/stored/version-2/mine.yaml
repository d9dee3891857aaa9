title: Stored
sections:
  - recipes: cnndm
    rows: {lead-3: Lead-3, csss: CSSS, csss-tie: Oracle, judge: Judge}
steps:
  judge: {recipe: judge.yaml}

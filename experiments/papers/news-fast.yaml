title: The systems that need no encoder, on CNN/DailyMail
sections:
  - recipes: cnndm
    rows:
      lead-3: Lead-3
      textrank: TextRank{length}
      lexrank: LexRank{length}
      pacsum: PacSum{length}
      coverage-free: Coverage, pretrained
      light: Light coverage, trained
      greedy: "Oracle: greedy"
steps:
  textrank: {method: textrank, tune: true}
  lexrank: {method: lexrank, tune: true}
  pacsum: {method: pacsum, tune: true}
  greedy: {control: oracle_greedy, of: light}

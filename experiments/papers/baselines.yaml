title: The methods that are ready to use, each baseline at the length that did best on validation
sections:
  - recipes: cnndm
    rows:
      lead-3: Lead-3
      textrank-2: TextRank (2)
      lexrank: LexRank (3)
      pacsum-2: PacSum (2)
      coverage-free: Coverage
  - recipes: xsum
    rows:
      lead-3: Lead-3
      textrank-1: TextRank (1)
      lexrank-2: LexRank (2)
      pacsum-2: PacSum (2)
      coverage-free: Coverage
  - recipes: tifu
    rows:
      lead-3: Lead-3
      textrank-2: TextRank (2)
      lexrank-2: LexRank (2)
      pacsum-2: PacSum (2)
      coverage-free: Coverage
steps:
  textrank-1: {method: textrank, options: {sentences: 1}}
  textrank-2: {method: textrank, options: {sentences: 2}}
  lexrank-2: {method: lexrank, options: {sentences: 2}}
  pacsum-2: {method: pacsum, options: {sentences: 2}}

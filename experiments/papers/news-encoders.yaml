title: The extractive systems on CNN/DailyMail, at a size that a laptop trains in a few hours
small: true
sections:
  - recipes: cnndm
    timed: true
    rows:
      lead-3: Lead-3
      coverage-free: Coverage, pretrained
      light: Light coverage, trained (the light pruner)
      bertsum: BERTSUM
      csss-unsupervised: CSSS, Lead pruner, untrained
      csss: CSSS, BERTSUM pruner
      csss-light-random: Random pair, light pruner
      csss-light-untrained: CSSS, light pruner, untrained
      csss-light: CSSS, light pruner
      csss-light-pairs: CSSS, light pruner, pairs objective
      matchsum-light: MatchSum, light pruner
      matchsum-light-m4: MatchSum, light pruner, m = 4
      matchsum-light-taught: MatchSum, light pruner, m = 4, distilled
      csss-light-tie: "Oracle: CSSS's tie broken by the reference"
      csss-light-max: "Oracle: best of CSSS's pool"
      oracle-greedy: "Oracle: greedy"
steps:
  bertsum: {recipe: bertsum, flags: {data.train_limit: 5000, model.training_windows: 3}}
  csss-light: {recipe: csss, pruner: light, flags: {data.train_limit: 4000, data.validation_limit: 1000}}
  csss-light-pairs:
    {recipe: csss, pruner: light, flags: {data.train_limit: 4000, data.validation_limit: 1000, model.objective: pairs}}
  matchsum-light: {recipe: matchsum, pruner: light, flags: {data.train_limit: 1000, data.batch_size: 8}}
  # Compared with matchsum-light: half the document length and 12 times the training documents.
  matchsum-light-m4:
    recipe: matchsum
    pruner: light
    flags:
      data.m: 4
      data.train_limit: 12000
      data.validation_limit: 700
      data.batch_size: 8
      model.document_length: 256
      model.learning_rate: 2.0e-4
  # As matchsum-light-m4, with distillation: candidates are ranked mostly by the pruner's expected ROUGE.
  matchsum-light-taught:
    recipe: matchsum
    pruner: light
    flags:
      data.m: 4
      data.train_limit: 8000
      data.validation_limit: 2000
      data.batch_size: 8
      model.document_length: 256
      model.learning_rate: 2.0e-4
      model.pruner_weight: 0.8

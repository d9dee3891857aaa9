title: SimCLS trained for ROUGE and for BERTScore (--corpus is the parent directory of reddit_pools)
small: true
sections:
  - recipes: reddit_pools
    rows:
      for-rouge: SimCLS, trained for ROUGE
      for-bertscore: SimCLS, trained for BERTScore
      first: First candidate
      rouge-max: "Oracle: best candidate by ROUGE"
      bertscore-max: "Oracle: best candidate by BERTScore"
steps:
  for-rouge:
    recipe: simcls_cnndm
    flags: &laptop
      data.train_limit: 500
      data.validation_limit: 32
      data.test_limit: 256
      data.batch_size: 8
      model.document_length: 96
      model.max_length: 48
      model.test_length: 48
      trainer.num_sanity_val_steps: 0
  for-bertscore:
    recipe: simcls_cnndm
    flags:
      <<: *laptop
      data.metric: bertscore:sentence-transformers/all-MiniLM-L6-v2
  first: {control: first, of: for-rouge}
  rouge-max: {control: oracle_max, of: for-rouge}
  bertscore-max: {control: oracle_max, of: for-bertscore}

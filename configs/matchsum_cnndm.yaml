# Recipe: MatchSum on CNN/DailyMail: SimCLS's scorer and schedule on CSSS's pools.
model:
  class_path: sumpick.lightning_modules.MatchSum
  init_args:
    encoder: google-bert/bert-base-uncased
    pooling: cls
    max_length: 180
    test_length: 180
    learning_rate: 2.0e-5
    warmup: 10000
    schedule: inverse_sqrt
data:
  class_path: sumpick.datamodules.PrunedPools
  init_args:
    corpus: cnndm
    pruner: lead
    m: 5
    k: [2, 3]
    sentences: 3
    batch_size: 32
trainer:
  max_epochs: 5
  val_check_interval: 1000
  check_val_every_n_epoch: null

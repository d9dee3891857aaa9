# Recipe: BERTSUM on Reddit TIFU: a standalone system, and the pruner for CSSS and MatchSum.
model:
  class_path: sumpick.lightning_modules.BertSum
  init_args:
    encoder: google-bert/bert-base-uncased
    layers: 2
    sentences: 2
    block_trigrams: true
    learning_rate: 2.0e-5
    warmup: 10000
    schedule: inverse_sqrt
data:
  class_path: sumpick.datamodules.Sentences
  init_args:
    corpus: tifu
    sentences: 2
    batch_size: 32
trainer:
  max_steps: 50000
  val_check_interval: 1000
  check_val_every_n_epoch: null

# Recipe: trained coverage on Reddit TIFU.
model:
  class_path: sumpick.lightning_modules.TrainedCoverage
  init_args:
    encoder: google-bert/bert-base-uncased
    window: 256
    training_windows: 8
    expected_length: 20
    k: [1, 2]
    learning_rate: 5.0e-5
    warmup: 0.1
    schedule: linear
data:
  class_path: sumpick.datamodules.Sentences
  init_args:
    corpus: tifu
    sentences: 2
    batch_size: 32
trainer:
  max_epochs: 2
  val_check_interval: 1000
  check_val_every_n_epoch: null

# Recipe: the light coverage model, for any --data.corpus. It needs no GPU.
model:
  class_path: sumpick.lightning_modules.LightCoverage
  init_args:
    start: shipped
    learning_rate: 3.0e-3
    muon_from: 10000
    warmup: 0.03
    schedule: linear
    patience: 3
    word_dropout: 0.4
    penalty_weight: 0.5
data:
  class_path: sumpick.datamodules.Sentences
  init_args:
    corpus: cnndm
    validation_limit: 1000
    batch_size: 8
trainer:
  # Training stops at the first limit reached, so a larger corpus gets fewer epochs.
  max_epochs: 16
  max_steps: 5000

# Recipe: a cross-encoder re-ranker with a listwise loss, for any --data.corpus whose records have candidates.
model:
  class_path: sumpick.lightning_modules.CrossEncoder
  init_args:
    encoder: FacebookAI/roberta-base
    learning_rate: 2.0e-5
    warmup: 0.1
    schedule: linear
data:
  class_path: sumpick.datamodules.GeneratedPools
  init_args:
    corpus: cnndm
    validation_limit: 1000
    batch_size: 16
trainer:
  max_epochs: 2

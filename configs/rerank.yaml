# Recipe: the re-ranker by expected ROUGE, for any --data.corpus whose records have candidates. It needs no GPU.
model:
  class_path: sumpick.lightning_modules.Rerank
  init_args:
    start: shipped
    learning_rate: 3.0e-3
    warmup: 0.03
    schedule: linear
data:
  class_path: sumpick.datamodules.GeneratedPools
  init_args:
    corpus: cnndm
    validation_limit: 1000
    batch_size: 16
trainer:
  # Training stops at the first limit reached.
  max_epochs: 6
  max_steps: 4000

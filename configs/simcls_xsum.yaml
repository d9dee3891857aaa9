# Recipe: SimCLS on XSum with Pegasus's candidates, with the paper's settings.
model:
  class_path: sumpick.lightning_modules.SimCLS
  init_args:
    encoder: FacebookAI/roberta-base
    pooling: cls
    max_length: 80
    margin: 0.01
    learning_rate: 2.0e-5
    warmup: 10000
    schedule: inverse_sqrt
data:
  class_path: sumpick.datamodules.GeneratedPools
  init_args:
    corpus: xsum
    batch_size: 32
    evaluation_candidates: 4
    generation:
      generator: google/pegasus-xsum
      candidates: 16
      diversity: 1.0
      # Other settings come from the checkpoint, which truncates the source to 512 tokens.
trainer:
  max_epochs: 5
  val_check_interval: 1000
  check_val_every_n_epoch: null

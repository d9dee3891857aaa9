# Recipe: SimCLS on CNN/DailyMail with BART's candidates, with the paper's settings.
model:
  class_path: sumpick.lightning_modules.SimCLS
  init_args:
    encoder: FacebookAI/roberta-base
    pooling: cls
    max_length: 120
    margin: 0.01
    learning_rate: 2.0e-5
    warmup: 10000
    schedule: inverse_sqrt
data:
  class_path: sumpick.datamodules.GeneratedPools
  init_args:
    corpus: cnndm
    batch_size: 32
    generation:
      generator: facebook/bart-large-cnn
      candidates: 16
      diversity: 1.0
      # From the checkpoint: source 1,024, length 56 to 142, no repeated trigram, length penalty 2.0.
trainer:
  max_epochs: 5
  val_check_interval: 1000
  check_val_every_n_epoch: null

# Recipe: CSSS on XSum, with the paper's settings.
# The paper also uses --model.encoder FacebookAI/roberta-base, and prunes with a trained BERTSUM (--data.pruner).
model:
  class_path: sumpick.lightning_modules.CSSS
  init_args:
    encoder: google-bert/bert-base-uncased
    temperature: 0.06
    pooling: cls
    max_length: 80
    learning_rate: 5.0e-5
    schedule: linear
data:
  class_path: sumpick.datamodules.PrunedPools
  init_args:
    corpus: xsum
    pruner: lead
    m: 3
    k: [1, 2]
    sentences: 2
    batch_size: 256
trainer:
  max_steps: 6000
  val_check_interval: 300
  check_val_every_n_epoch: null

# Recipe: unsupervised CSSS on CNN/DailyMail: Lead pruning and no fine-tuning.
# `test` needs no `fit`, which here only validates and exports.
model:
  class_path: sumpick.lightning_modules.CSSS
  init_args:
    encoder: google-bert/bert-base-uncased
    pooling: mean
    max_length: 80
data:
  class_path: sumpick.datamodules.PrunedPools
  init_args:
    corpus: cnndm
    pruner: lead
    m: 5
    k: [2, 3]
    sentences: 3
trainer:
  limit_train_batches: 0

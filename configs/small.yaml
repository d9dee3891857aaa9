# Overlay: any recipe scaled down to train on a laptop.
model:
  init_args:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    pooling: mean  # as MiniLM was trained
    learning_rate: 5.0e-5
    warmup: 0.1
    schedule: linear
data:
  init_args:
    train_limit: 2000
    validation_limit: 300
    batch_size: 16
trainer:
  max_epochs: 1
  max_steps: -1
  val_check_interval: 1.0
  check_val_every_n_epoch: 1
checkpoint:
  every_n_steps: 50

# Overlay: what `-c small` means for the generator.
model:
  init_args:
    generator: google-t5/t5-small
    learning_rate: 1.0e-3
    warmup: 0.1
data:
  init_args:
    train_limit: 2000
    validation_limit: 300
    batch_size: 8
trainer:
  max_epochs: 3
  max_steps: -1
checkpoint:
  every_n_steps: 50

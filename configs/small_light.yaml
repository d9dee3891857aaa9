# Overlay: the settings of `small` after coverage_light.
model:
  init_args:
    patience: 2
data:
  init_args:
    train_limit: 2000
    validation_limit: 300
trainer:
  max_epochs: 4
  max_steps: -1

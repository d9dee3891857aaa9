# Recipe: SimCLS's stage I, a generator trained by maximum likelihood, with BART's fine-tuning settings.
model:
  class_path: sumpick.lightning_modules.TrainedGenerator
  init_args:
    generator: facebook/bart-large
    learning_rate: 3.0e-5
    warmup: 0.025
data:
  class_path: sumpick.datamodules.References
  init_args:
    corpus: cnndm
    batch_size: 32
    validation_limit: 1000
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0

seed_everything: 1
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  logger: true
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0
  val_check_interval: 1.0
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_checkpointing: false
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: sumpick.lightning_modules.CSSS
  init_args:
    encoder: /stored/encoder
    temperature: 0.04
    pooling: mean
    max_length: 80
    objective: eq2
    learning_rate: 0.01
    warmup: 0.1
    schedule: linear
    tokens_in_memory: null
data:
  class_path: sumpick.datamodules.PrunedPools
  init_args:
    pruner: lead
    m: 5
    k:
    - 2
    - 3
    sentences: 3
    preference: expected_rouge
    corpus: /stored/corpus
    limit: null
    train_limit: 2000
    validation_limit: 300
    test_limit: null
    batch_size: 2
    language: null
    fields:
      id: null
      document: null
      summary: null
      candidates: null
      markup: null
      references: null
    cache_dir: null
    workers: null
    group_near_copies: true
    fold: null
checkpoint:
  every_minutes: 5.0
  every_n_steps: 50
wandb:
  online: false
  project: null
  entity: null
  artifact: false
optimizer: null
lr_scheduler: null

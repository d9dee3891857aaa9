# Overlay: DDP on two CPU processes, over gloo.
trainer:
  accelerator: cpu
  devices: 2
  strategy: ddp
  precision: 32-true

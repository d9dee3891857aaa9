# Overlay: DDP on two GPUs, the CSSS paper's setup. The batch size remains global.
trainer:
  accelerator: gpu
  devices: 2
  strategy: ddp

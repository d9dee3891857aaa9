# Overlay: log to the W&B server, after `wandb login`. Sample documents and summaries are sent too.
wandb:
  online: true

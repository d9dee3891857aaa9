# Sweep: CSSS's temperature τ (the paper's Figure 3), for `sumpick sweep temperature` or `wandb sweep`.
name: csss-temperature
method: grid
metric:
  name: val/best_score
  goal: maximize
parameters:
  model.init_args.temperature:
    values: [0.01, 0.02, 0.04, 0.06, 0.1, 0.2]
  seed_everything:
    values: [1, 2]
program: sumpick
command: [sumpick, fit, -c, csss_cnndm, "${args}"]

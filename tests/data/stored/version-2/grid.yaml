method: grid
parameters:
  model.init_args.temperature: {values: [0.1, 0.2]}

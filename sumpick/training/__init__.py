"""The prepare, fit, validate, test and predict commands, built on LightningCLI."""

"""`sumpick run`: planning an experiment, executing its steps, and writing its tables."""

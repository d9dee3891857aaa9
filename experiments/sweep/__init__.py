"""Local grid search over a sweep file in W&B's format."""

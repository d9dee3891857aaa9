"""`UserError`, the exception for invalid input or settings."""


class UserError(ValueError):
    """Invalid input or settings. The message names the file, location and remedy; a command exits with status 2."""

"""The subcommands of `sumpick`. The module of a subcommand is imported only when that subcommand is run."""

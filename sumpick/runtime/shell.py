"""Formatting of shell commands for messages."""

import os
import shlex
import subprocess


def format_command(*arguments: object) -> str:
    """Join `arguments` into a command line, quoted for this platform's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(argument) for argument in arguments])

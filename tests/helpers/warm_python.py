"""Starts and stops the fork server of a test process."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from tests.helpers import fork_server

_SERVER_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}  # before any test
_SERVER_ENVIRONMENT |= {f"{library}_VERBOSITY": "error" for library in ("DATASETS", "HF_HUB", "TRANSFORMERS")}
_SERVER_ENVIRONMENT["OMP_NUM_THREADS"] = "1"
_server_resources = ExitStack()


@cache
def get_warm_python():
    """Return the path of the executable that fork_server.py describes, or `sys.executable` where forking is unsafe."""
    import torch

    if sys.platform != "linux" or torch.cuda.is_available():
        return sys.executable
    directory = Path(_server_resources.enter_context(tempfile.TemporaryDirectory()))
    address, executable = str(directory / "socket"), directory / "python"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()  # clients queue while the server imports
        command = [sys.executable, "-P", fork_server.__file__, "server", str(listener.fileno())]
        options = {"env": _SERVER_ENVIRONMENT, "pass_fds": [listener.fileno()], "start_new_session": True}
        _server_resources.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, cwd=directory, **options))
    variables = json.dumps(fork_server.select_import_time_variables(_SERVER_ENVIRONMENT))
    client = [sys.executable, "-I", fork_server.__file__, "client", address, str(executable), variables]
    executable.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
    executable.chmod(0o755)
    return str(executable)


def stop_fork_server():
    _server_resources.close()
    get_warm_python.cache_clear()

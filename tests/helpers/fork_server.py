"""A replacement for the `python` executable that forks from a server with torch and transformers already imported.

Importing them costs a new interpreter about 10 CPU-seconds. The executable is a client that sends its arguments,
environment, working directory and standard streams to the server. It then forwards signals to the forked program, and
exits as that program does. The program's `sys.executable` is the client, so DDP ranks also start from the server.

sumpick and Lightning are not preloaded, since they read the rank at import. Nor is W&B, which creates a temporary
directory at import and deletes it at exit. All programs share one string hash seed.
This file runs as a script, and imports only the standard library at the top level.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress

PRELOADED_MODULES = """
    torch torch._dynamo torchmetrics jsonargparse transformers.models.auto.modeling_auto
    transformers.models.auto.tokenization_auto transformers.models.bert.modeling_bert
""".split()
IMPORT_TIME_PREFIXES = ("HF_", "OMP_", "PYTHONHASHSEED", "TRANSFORMERS_")  # of variables that are read at start-up
FORWARDED_SIGNALS = ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1")


def select_import_time_variables(environment):
    """Return the variables that must equal the server's. Verbosities, which `sumpick` sets, are exempt."""
    names = (name for name in environment if name.startswith(IMPORT_TIME_PREFIXES))
    return {name: environment[name] for name in names if not name.endswith("_VERBOSITY")}


def run_client(address, executable, server_variables, *arguments):
    """Run `arguments` in a fork of the server or, if a fork would behave differently, in a new interpreter."""
    command = list(arguments[1:] if arguments[0] == "-u" else arguments)
    has_options = command[0].startswith("-") and command[0] not in ("-c", "-m")
    has_extra_descriptors = len(os.listdir("/proc/self/fd")) > 4  # noqa: PTH208 (the fourth is that of the listing)
    if has_options or has_extra_descriptors or select_import_time_variables(os.environ) != json.loads(server_variables):
        os.execv(sys.executable, [sys.executable, *arguments])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        request = [command, dict(os.environ), os.getcwd(), executable]  # noqa: PTH109
        socket.send_fds(connection, [json.dumps(request).encode()], [0, 1, 2])
        for name in FORWARDED_SIGNALS:
            signal.signal(getattr(signal, name), lambda number, _: connection.send(bytes([number])))
        status = int(connection.recv(16))
        for name in FORWARDED_SIGNALS:
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def run_server(listener_descriptor):
    """Serve clients until standard input is closed."""
    exit_status = 1  # of a forked program
    atexit.register(lambda: exit_without_finalizing(exit_status))  # the first handler runs last
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    gc.freeze()
    listener, supervisors = socket.socket(fileno=int(listener_descriptor)), []
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not (pid := os.fork()):
            listener.close()
            try:
                run_program(*fork_program(connection))
            except SystemExit as request:
                exit_status = request.code or 0
                raise
            exit_status = 0
            return
        connection.close()
        supervisors.append(pid)
    for pid in supervisors:
        os.waitpid(pid, 0)  # so that `time` counts the programs' CPU time
    os._exit(0)


def exit_without_finalizing(status):
    """Skip the destruction of all modules, which is slow, and after which triton reports frozen objects as leaks."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status if isinstance(status, int) else 1)


def fork_program(connection):
    """Return the client's request in a child process. The parent relays signals and the exit status, and exits."""
    request, descriptors, *_ = socket.recv_fds(connection, 2**20, 3)
    pid = os.fork()
    for target, descriptor in enumerate(descriptors):
        if not pid:
            os.dup2(descriptor, target)
        os.close(descriptor)
    if not pid:
        connection.close()
        os.setsid()
        return json.loads(request)
    threading.Thread(target=relay_signals, args=(connection, pid), daemon=True).start()
    with suppress(OSError):
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def relay_signals(connection, pid):
    """Send the client's signals to `pid`. Kill its process group once the client is killed or the server stops."""
    with suppress(OSError):
        while sys.stdin not in select.select([connection, sys.stdin], [], [])[0] and (message := connection.recv(1)):
            os.kill(pid, message[0])
        os.killpg(pid, signal.SIGKILL)


def run_program(command, environment, working_directory, executable):
    """Run `command` as `python` would, after replacing the state that was inherited from the server."""
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    sys.executable = executable
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, closefd=False, errors="backslashreplace")
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()
    first_path = working_directory if command[0] in ("-c", "-m") else os.path.dirname(command[0])  # noqa: PTH120
    sys.path[:0] = [first_path, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    importlib.invalidate_caches()
    match command:
        case ["-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            sys.modules["__main__"] = module = type(sys)("__main__")
            exec(code, vars(module))
        case ["-m", name, *arguments]:
            sys.argv = [name, *arguments]
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        case [path, *_]:
            sys.argv = command
            runpy.run_path(path, run_name="__main__")


if __name__ == "__main__":
    {"client": run_client, "server": run_server}[sys.argv[1]](*sys.argv[2:])

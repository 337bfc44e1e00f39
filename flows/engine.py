"""Prefect's engine, for a run that a worker starts. Unlike the plain one, it does not outlive the worker.

Importing Prefect, MLflow and torch takes longer than many a run. So `serve` imports them once, and each run is a fork
of it. The process that the worker started only stands in for that fork: it passes on signals and the exit status.
"""

import atexit
import json
import os
import runpy
import signal
import socket
import sys
import threading
import time
import warnings
from importlib import import_module
from pathlib import Path

ADDRESS = "NMTSWEEP_ENGINES"
"""Names the variable that has the path of the socket on which `serve` listens."""


def serve(listener: socket.socket) -> None:
    """Returns only in a fork, once its run has ended."""
    for module in ("flows.deployments", "mlflow.pyfunc", "nmt_core.translator"):
        import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody here waits for them
    while True:
        connection = listener.accept()[0]
        if not os.fork():
            break
        connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    listener.close()
    for own, theirs in enumerate(socket.recv_fds(connection, 1, 2)[1], start=1):
        os.dup2(theirs, own)
    line = connection.makefile("rw")
    folder, environment = json.loads(line.readline())
    os.chdir(folder)
    os.environ.update(environment)
    print(os.getpid(), file=line, flush=True)
    threading.Thread(target=lambda: (connection.recv(1), os._exit(1)), daemon=True).start()
    try:
        _run()
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(bool(stop.code))
    else:
        status = 0
    atexit._run_exitfuncs()  # Prefect sends its last events and logs from there
    print(status, file=line, flush=True)


def _run() -> None:
    del sys.argv[1:]
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="runpy")  # that Prefect has imported it already
    runpy.run_module("prefect.engine", run_name="__main__")


def _stand_in(address: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [1, 2])
        line = connection.makefile("rw")
        print(json.dumps([str(Path.cwd()), dict(os.environ)]), file=line, flush=True)
        fork = int(line.readline())
        signal.signal(signal.SIGTERM, lambda number, _: os.kill(fork, number))
        return int(line.readline() or 1)


def _exit_with_worker(worker: int) -> None:
    while os.getppid() == worker:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_worker, args=[os.getppid()], daemon=True).start()
    if ADDRESS in os.environ:
        sys.exit(_stand_in(os.environ[ADDRESS]))
    _run()

"""Prefect's engine, for a run that a worker starts. Unlike the plain one, it does not outlive the worker."""

import os
import runpy
import threading
import time


def exit_with_worker(worker: int) -> None:
    while os.getppid() == worker:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=exit_with_worker, args=[os.getppid()], daemon=True).start()
    runpy.run_module("prefect.engine", run_name="__main__")

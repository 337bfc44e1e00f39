"""The process at the far end of `tasks.lanes`: python -m tasks.lane_host DEVICE THREADS DESCRIPTOR..."""

import gc
import os
import sys
import traceback
from multiprocessing.connection import Connection
from threading import Thread

import torch

from nmt_core.runtime.devices import open_device, take_own_stream
from tasks.jobs import Jobs
from tasks.processes import follow_parent


def serve(connection: Connection, device: str) -> None:
    def report(progress: object) -> bool:
        connection.send(("report", progress))
        return connection.recv()

    jobs = Jobs(device, report)
    while True:
        job, arguments = connection.recv()
        try:
            connection.send(("result", getattr(jobs, job)(*arguments)))
        except Exception as error:
            connection.send(("error", (error, traceback.format_exc())))
            if isinstance(error, torch.AcceleratorError):
                return  # the GPU refuses all further work from this process
        gc.collect()  # a trainer's graphs and buffers sit in reference cycles


def lane(descriptor: int, device: str, threads: int) -> None:
    try:
        torch.set_num_threads(threads)
        take_own_stream(open_device(device))
        serve(Connection(descriptor), device)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # a lane never ends alone, or its caller would wait for ever


def main(device: str, threads: str, *descriptors: str) -> None:
    open_device(device)  # it tunes the allocator, which has to come before any thread
    follow_parent()
    gc.freeze()  # or every collection would walk all of torch
    for descriptor in descriptors[1:]:
        Thread(target=lane, args=[int(descriptor), device, int(threads)]).start()
    lane(int(descriptors[0]), device, int(threads))  # once the main thread has ended, no thread pool can start


if __name__ == "__main__":
    main(*sys.argv[1:])

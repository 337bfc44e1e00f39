"""The process at the far end of `tasks.lanes`."""

import gc
import os
import traceback
from functools import cache
from multiprocessing.connection import Connection
from threading import Thread

import torch

import nmt_core.training.trainer  # noqa: F401 (so that a lane is warm before its first trial)
from nmt_core.runtime.devices import open_device, take_own_stream
from tasks.jobs import Jobs
from tasks.processes import follow_parent


def serve(connection: Connection) -> None:
    def report(progress: object) -> bool:
        connection.send(("report", progress))
        return connection.recv()

    take_stream = cache(lambda device: take_own_stream(open_device(device)))
    while True:
        device, threads, job, arguments = connection.recv()
        try:
            torch.set_num_threads(threads or torch.get_num_threads())
            take_stream(device)
            jobs = Jobs(device, report)
            connection.send(("result", getattr(jobs, job)(*arguments)))
        except Exception as error:
            connection.send(("error", (error, traceback.format_exc())))
            if isinstance(error, torch.AcceleratorError):
                return  # the GPU refuses all further work from this process
        gc.collect()  # a trainer's graphs and buffers sit in reference cycles


def lane(descriptor: int) -> None:
    try:
        serve(Connection(descriptor))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # a lane never ends alone, or its caller would wait for ever


def main(*descriptors: str) -> None:
    open_device("cpu")  # it tunes the allocator, which has to come before any thread
    follow_parent()
    gc.freeze()  # or every collection would walk all of torch
    for descriptor in descriptors[1:]:
        Thread(target=lane, args=[int(descriptor)]).start()
    lane(int(descriptors[0]))  # once the main thread has ended, no thread pool can start

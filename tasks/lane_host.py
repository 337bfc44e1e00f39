"""The process at the far end of `tasks.lanes`."""

import gc
import os
import sys
import traceback
from multiprocessing.connection import Connection
from threading import Thread

from tasks.processes import follow_parent


def serve(connection: Connection, device: str, threads: int) -> None:
    import torch

    from nmt_core.runtime.devices import open_device, take_own_stream
    from tasks.jobs import Jobs

    def report(progress: object) -> bool:
        connection.send(("report", progress))
        return connection.recv()

    torch.set_num_threads(threads)
    take_own_stream(open_device(device))
    jobs = Jobs(device, report)
    while True:
        job, arguments = connection.recv()
        try:
            connection.send(("result", getattr(jobs, job)(*arguments)))
        except Exception as error:
            connection.send(("error", (error, traceback.format_exc())))
            if isinstance(error, torch.AcceleratorError):
                os._exit(1)  # the GPU refuses all further work from this process
        gc.collect()  # a trainer's graphs and buffers sit in reference cycles


def main(device: str, threads: str, *descriptors: str) -> None:
    follow_parent()
    import tasks.jobs  # noqa: F401 (slow, so only once we follow the parent)

    gc.freeze()  # or every collection would walk all of torch

    def lane(descriptor: int) -> None:
        try:
            serve(Connection(descriptor), device, int(threads))
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        os._exit(1)  # a lane never ends alone, or its caller would wait for ever

    for descriptor in descriptors:
        Thread(target=lane, args=[int(descriptor)]).start()


if __name__ == "__main__":
    main(*sys.argv[1:])

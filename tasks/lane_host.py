"""The process at the far end of `tasks.lanes`."""

import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Thread

from tasks.processes import follow_parent


def serve(connection: Connection, device: str) -> None:
    from tasks.jobs import Jobs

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


def main(device: str, threads: str, *descriptors: str) -> None:
    follow_parent()
    import torch

    def lane(descriptor: int) -> None:
        torch.set_num_threads(int(threads))
        with suppress(EOFError, ConnectionError):
            serve(Connection(descriptor), device)

    for descriptor in descriptors:
        Thread(target=lane, args=[int(descriptor)]).start()


if __name__ == "__main__":
    main(*sys.argv[1:])

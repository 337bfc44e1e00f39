"""Points this process at the workspace's Prefect server, and starts one if need be."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import httpx

from nmt_core.errors import RunError
from nmtsweep.ports import address, listen
from nmtsweep.services.process import SECONDS_TO_STOP, Service, Services, no_proxy
from tasks.workspace import Workspace


@contextmanager
def prefect_server(workspace: Workspace) -> Iterator[None]:
    """Point Prefect at the server of `nmtsweep up`, or else at one that lasts as long as this block."""
    with running_prefect() as is_up, ExitStack() as stack:
        if not is_up:
            services = {"prefect": address(listener := listen(0)), "login": workspace.login}
            start_prefect(workspace, "prefect-private", listener, services, stack)
            stack.enter_context(client_of(services))
        yield


@contextmanager
def running_prefect() -> Iterator[bool]:
    """Point Prefect at the server of `nmtsweep up`, and yield whether there is one."""
    if Workspace.locate().has_stores and (services := Workspace.open().services()):
        with client_of(services):
            yield True
    else:
        yield False


def start_prefect(
    workspace: Workspace, kind: str, listener: socket.socket, services: Services, stack: ExitStack
) -> Service:
    migrated = workspace.prefect_home / "migrated"
    with workspace.lock("prefect"):
        workspace.prefect_home.mkdir(exist_ok=True)
        if workspace.server:
            workspace.server.create_database("prefect")
        elif not migrated.exists():  # a first start that was killed leaves a database that cannot be migrated
            for path in workspace.prefect_home.glob("prefect.db*"):
                path.unlink()
        server = Service(workspace, kind, listener, services)
        stack.callback(server.close)
        _get_ready(workspace)
        server.wait_until_answering("/api/health")
        if not workspace.server:
            migrated.touch()
    return server


def _get_ready(workspace: Workspace) -> None:
    """Do this process's own slow imports and migrations while the server does its."""
    import flows.sweep  # noqa: F401
    from tasks.studies import studies_in
    from tasks.tracking import tracking_in

    tracking_in(workspace)
    studies_in(workspace)


@contextmanager
def client_of(services: Services) -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    os.environ["no_proxy"], url = no_proxy(services), services["prefect"]
    with temporary_settings({"api.url": f"{url}/api", "api.auth_string": services["login"], "api.key": None}):
        try:
            yield
        except httpx.TransportError as error:
            raise RunError(f"the Prefect server at {url} stopped answering. Run the command again.") from error
        finally:
            EventsWorker.drain_all(timeout=SECONDS_TO_STOP)
            APILogWorker.drain_all(timeout=SECONDS_TO_STOP)

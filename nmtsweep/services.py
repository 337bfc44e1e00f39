"""Starting and stopping Prefect, MLflow and the worker on this machine."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from flows.engine import ADDRESS
from nmt_core.errors import InputError, RunError
from nmt_core.files import staged
from nmtsweep.ports import address, is_loopback, listen
from tasks.databases import sqlite_url
from tasks.processes import start_child, stop_child
from tasks.workspace import BASE_FOLDER, USER, Workspace

_SECONDS_TO_START = 180
_SECONDS_TO_STOP = 10

Services = dict[str, str]
"""The address of each server, and the login."""


class _Service:
    """A process of `nmtsweep.servers`, on a socket that is bound here, so a taken port shows at once."""

    def __init__(self, workspace: Workspace, kind: str, listener: socket.socket | None, services: Services) -> None:
        self.kind, self._log = kind, workspace.home / "logs" / f"{kind}.log"
        self.url = services.get(kind.removesuffix("-private"), "")
        self._log.parent.mkdir(exist_ok=True)
        descriptors = [listener.fileno()] if listener else []
        with self._log.open("ab") as log:
            self._process = start_child(
                "nmtsweep.servers",
                kind,
                *descriptors,
                pass_fds=descriptors,
                cwd=workspace.home,
                env=_environment(workspace, services) | {"PREFECT_SERVER_UI_ENABLED": str(kind != "prefect-private")},
                stdout=sys.__stderr__ if kind == "trainer" else log,  # its trials are what a worker has to show
                stderr=subprocess.STDOUT,
            )
        if listener:
            listener.close()

    def require_alive(self) -> None:
        if self._process.poll() is not None:
            raise RunError(f"{self.kind} stopped." + f" Its log is {self._log}." * bool(self._log.stat().st_size))

    def wait_until_answering(self, path: str) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while time.monotonic() < deadline:
            self.require_alive()
            with suppress(httpx.TransportError):
                httpx.get(self.url + path, timeout=5, trust_env=False)
                return
            time.sleep(0.1)
        raise RunError(f"{self.kind} did not start in {_SECONDS_TO_START} s. Its log is {self._log}.")

    def close(self) -> None:
        stop_child(self._process, _SECONDS_TO_STOP)


@contextmanager
def prefect_server(workspace: Workspace) -> Iterator[None]:
    """Point Prefect at the server of `nmtsweep up`, or else at one that lasts as long as this block."""
    with running_prefect() as is_up, ExitStack() as stack:
        if not is_up:
            services = {"prefect": address(listener := listen(0)), "login": workspace.login}
            _start_prefect(workspace, "prefect-private", listener, services, stack)
            stack.enter_context(_client_of(services))
        yield


@contextmanager
def running_prefect() -> Iterator[bool]:
    """Point Prefect at the server of `nmtsweep up`, and yield whether there is one."""
    if Workspace.locate().has_stores and (services := Workspace.open().services()):
        with _client_of(services):
            yield True
    else:
        yield False


def run_services(workspace: Workspace, host: str, prefect_port: int, mlflow_port: int) -> None:
    if not (workspace.server or is_loopback(host)):
        raise InputError(f"--host {host} is for the workers of a shared installation. Set NMTSWEEP_DATABASE_URL too.")
    with workspace.claim("up", seconds=1) as free, ExitStack() as stack:
        if not free:
            raise InputError(
                f"`nmtsweep up` is already running for {'this database' if workspace.server else workspace.home}."
            )
        workspace.services_file.unlink(missing_ok=True)
        stack.callback(workspace.services_file.unlink, missing_ok=True)
        prefect_socket = stack.enter_context(listen(prefect_port, "--prefect-port", host))
        mlflow_socket = stack.enter_context(listen(mlflow_port, "--mlflow-port", host))
        addresses = {"prefect": address(prefect_socket, host), "mlflow": address(mlflow_socket, host)}
        services = {**addresses, "login": workspace.login}
        print("Starting Prefect, MLflow and a worker...", file=sys.stderr)
        mlflow = _Service(workspace, "mlflow", mlflow_socket, services)
        stack.callback(mlflow.close)
        engines = _start_engines(workspace, services, stack)
        prefect = _start_prefect(workspace, "prefect", prefect_socket, services, stack)
        stack.enter_context(_client_of(services))
        from flows.deployments import register_deployments
        from tasks.sweep_run import settle_abandoned

        register_deployments()
        stack.callback(settle_abandoned, workspace, seconds=2)
        mlflow.wait_until_answering("/health")
        if workspace.server:
            workspace.server.publish(services)
        worker = _Service(workspace, "worker", None, services | {"engines": engines.url})
        stack.callback(worker.close)
        with staged(workspace.services_file) as draft:
            draft.write_text(json.dumps(addresses))
        print(
            f"Prefect  {prefect.url}/deployments\n"
            f"MLflow   {mlflow.url}/#/experiments?workflowType=machine_learning\n"
            f"The password is in {workspace.password_file}\n"
            f"Log in to Prefect with {USER}:PASSWORD, and to MLflow as {USER} with the password.\n"
            + "Sweeps train on the machines that run `nmtsweep worker`.\n" * bool(workspace.server)
            + "Ctrl-C stops everything.",
            flush=True,
        )
        _watch([prefect, mlflow, engines, worker], lambda: _settle_if_possible(workspace))


def run_worker(workspace: Workspace) -> None:
    if not workspace.server:
        raise InputError("a worker joins a shared installation. Set NMTSWEEP_DATABASE_URL as for its `nmtsweep up`.")
    with workspace.try_lock("worker", seconds=1) as free, ExitStack() as stack:
        if not free:
            raise InputError(f"a worker already uses {workspace.home}. Give each its own NMTSWEEP_HOME.")
        services = workspace.services()
        engines = _start_engines(workspace, services, stack)
        with closing(_Service(workspace, "trainer", None, services | {"engines": engines.url})) as worker:
            print(f"Working for {services['prefect']}. Ctrl-C hands this machine's trials to the others.", flush=True)
            _watch([engines, worker], lambda: None)


def _start_engines(workspace: Workspace, services: Services, stack: ExitStack) -> _Service:
    """Its socket is in a folder that only this user can enter. The workspace's path may be too long for one."""
    path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/engines"
    listener = socket.create_server(path, family=socket.AF_UNIX)
    return stack.enter_context(closing(_Service(workspace, "engines", listener, services | {"engines": path})))


def _watch(services: list[_Service], tidy: Callable[[], None]) -> None:
    with suppress(KeyboardInterrupt):
        while True:
            for service in services:
                service.require_alive()
            tidy()
            time.sleep(1)


def _settle_if_possible(workspace: Workspace) -> None:
    """A full disk or a busy store is no reason to stop serving. The next round tries again."""
    from tasks.sweep_run import settle_abandoned

    try:
        settle_abandoned(workspace)
    except Exception as error:
        print(f"Could not tidy up after a stopped sweep ({error}). Trying again.", file=sys.stderr)
        time.sleep(_SECONDS_TO_STOP)


def _start_prefect(
    workspace: Workspace, kind: str, listener: socket.socket, services: Services, stack: ExitStack
) -> _Service:
    migrated = workspace.prefect_home / "migrated"
    with workspace.lock("prefect"):
        workspace.prefect_home.mkdir(exist_ok=True)
        if workspace.server:
            workspace.server.create_database("prefect")
        elif not migrated.exists():  # a first start that was killed leaves a database that cannot be migrated
            for path in workspace.prefect_home.glob("prefect.db*"):
                path.unlink()
        server = _Service(workspace, kind, listener, services)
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
def _client_of(services: Services) -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    os.environ["no_proxy"], url = _no_proxy(services), services["prefect"]
    with temporary_settings({"api.url": f"{url}/api", "api.auth_string": services["login"], "api.key": None}):
        try:
            yield
        except httpx.TransportError as error:
            raise RunError(f"the Prefect server at {url} stopped answering. Run the command again.") from error
        finally:
            EventsWorker.drain_all(timeout=_SECONDS_TO_STOP)
            APILogWorker.drain_all(timeout=_SECONDS_TO_STOP)


def _no_proxy(services: Services) -> str:
    """A proxy could not reach our servers, and must not see the password."""
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")).split(",")
    return ",".join(dict.fromkeys([*filter(None, hosts), urlsplit(services["prefect"]).hostname or ""]))


def _environment(workspace: Workspace, services: Services) -> dict[str, str]:
    """Ours alone: a user's own Prefect or MLflow settings would send runs elsewhere."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PREFECT_", "MLFLOW_"))}
    prefect, login, sqlite = services["prefect"], services["login"], workspace.prefect_home / "prefect.db"
    database = (
        workspace.server.url("prefect", "asyncpg") if workspace.server else sqlite_url(sqlite, "sqlite+aiosqlite")
    )
    return inherited | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "no_proxy": _no_proxy(services),
        "NMTSWEEP_HOME": str(workspace.home),
        **({ADDRESS: services["engines"]} if "engines" in services else {}),
        BASE_FOLDER: str(Path.cwd()),
        "PREFECT_HOME": str(workspace.prefect_home),
        "PREFECT_API_URL": f"{prefect}/api",
        "PREFECT_API_AUTH_STRING": login,
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": prefect,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.prefect_home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_WORKER_PREFETCH_SECONDS": "1",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_SERVER_ALLOWED_HOSTS": f"localhost:*,127.0.0.1:*,{urlsplit(services.get('mlflow', '')).netloc}",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }

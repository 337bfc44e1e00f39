"""One server or worker as a child process, and the environment that it runs in."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from flows.engine import ADDRESS
from nmt_core.errors import RunError
from tasks.databases import sqlite_url
from tasks.processes import start_child, stop_child
from tasks.workspace import BASE_FOLDER, Workspace

_SECONDS_TO_START = 180
SECONDS_TO_STOP = 10
Services = dict[str, str]
"""The address of each server, and the login."""


class Service:
    """A process of `nmtsweep.services.programs`, on a socket that is bound here, so a taken port shows at once."""

    def __init__(self, workspace: Workspace, kind: str, listener: socket.socket | None, services: Services) -> None:
        self.kind, self._log = kind, workspace.home / "logs" / f"{kind}.log"
        self.url = services.get(kind.removesuffix("-private"), "")
        self._log.parent.mkdir(exist_ok=True)
        descriptors = [listener.fileno()] if listener else []
        with self._log.open("ab") as log:
            self._process = start_child(
                "nmtsweep.services.programs",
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
        stop_child(self._process, SECONDS_TO_STOP)


def no_proxy(services: Services) -> str:
    """A proxy could not reach our servers, and must not see the password."""
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")).split(",")
    return ",".join(dict.fromkeys([*filter(None, hosts), urlsplit(services["prefect"]).hostname or ""]))


def _environment(workspace: Workspace, services: Services) -> dict[str, str]:
    """Ours alone: a user's own Prefect or MLflow settings would send runs elsewhere."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PREFECT_", "MLFLOW_"))}
    prefect = services["prefect"]
    login = services["login"]
    sqlite = workspace.prefect_home / "prefect.db"
    database = (
        workspace.server.url("prefect", "asyncpg") if workspace.server else sqlite_url(sqlite, "sqlite+aiosqlite")
    )
    return inherited | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "no_proxy": no_proxy(services),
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

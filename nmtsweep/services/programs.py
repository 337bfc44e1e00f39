"""What each service runs, in its own process."""

import asyncio
import os
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from nmtsweep.services.password_gate import PasswordGate
from nmtsweep.services.retries import Retries
from tasks.processes import follow_parent
from tasks.workspace import Workspace

_SECONDS_TO_STOP = 8


def prefect_app(private: bool) -> ASGIApp:
    """Prefect checks the password itself. A private server records runs, and has no UI or scheduler."""
    from prefect.server.api.server import create_app

    return Retries(create_app(ephemeral=private, final=True))


def mlflow_app() -> ASGIApp:
    from mlflow.server import constants

    from tasks.tracking import tracking_in

    workspace = Workspace.open()
    tracking = tracking_in(workspace)
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = tracking.uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = tracking.artifact_root
    if workspace.server:
        destination = os.environ.get("NMTSWEEP_ARTIFACTS") or str(workspace.home / "shared-artifacts")
        os.environ.update(
            {constants.SERVE_ARTIFACTS_ENV_VAR: "true", constants.ARTIFACTS_DESTINATION_ENV_VAR: destination}
        )
    from mlflow.server.fastapi_app import create_fastapi_app

    return PasswordGate(create_fastapi_app(), workspace.login)


async def work(trains: bool) -> None:
    """A trainer takes one shift at a time, since a shift fills the machine."""
    from prefect.workers.process import ProcessWorker

    from flows.deployments import POOL, TRAINING_POOL

    pool = TRAINING_POOL if trains else POOL
    name = socket.gethostname() + Workspace.locate().machine
    await ProcessWorker(work_pool_name=pool, name=name, limit=1 if trains else None).start()


def stop_soon() -> None:
    signal.alarm(_SECONDS_TO_STOP)  # which ends the process, should a graceful stop hang
    os.kill(os.getpid(), signal.SIGTERM)


def main(kind: str, descriptor: str = "") -> None:
    follow_parent(stop_soon)
    if kind == "engines":
        from flows.engine import serve

        return serve(socket.socket(fileno=int(descriptor)))
    if kind in ("worker", "trainer"):
        return asyncio.run(work(trains=kind == "trainer"))
    app = mlflow_app() if kind == "mlflow" else prefect_app(private=kind == "prefect-private")
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    return uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])

"""`nmtsweep up` and `nmtsweep worker`: the services of this machine, run until they are interrupted."""

import json
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from nmt_core.errors import InputError
from nmt_core.files import staged
from nmtsweep.ports import address, is_loopback, listen
from nmtsweep.services.prefect_server import client_of, start_prefect
from nmtsweep.services.process import Service, Services
from tasks.workspace import USER, Workspace

_SECONDS_BEFORE_RETRYING = 10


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
        mlflow = Service(workspace, "mlflow", mlflow_socket, services)
        stack.callback(mlflow.close)
        engines = _start_engines(workspace, services, stack)
        prefect = start_prefect(workspace, "prefect", prefect_socket, services, stack)
        stack.enter_context(client_of(services))
        from flows.deployments import register_deployments
        from tasks.settling import settle_abandoned

        register_deployments()
        stack.callback(settle_abandoned, workspace, seconds=2)
        mlflow.wait_until_answering("/health")
        if workspace.server:
            workspace.server.publish(services)
        worker = Service(workspace, "worker", None, services | {"engines": engines.url})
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
        with closing(Service(workspace, "trainer", None, services | {"engines": engines.url})) as worker:
            print(f"Working for {services['prefect']}. Ctrl-C hands this machine's trials to the others.", flush=True)
            _watch([engines, worker], lambda: None)


def _start_engines(workspace: Workspace, services: Services, stack: ExitStack) -> Service:
    """Its socket is in a folder that only this user can enter. The workspace's path may be too long for one."""
    path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/engines"
    listener = socket.create_server(path, family=socket.AF_UNIX)
    return stack.enter_context(closing(Service(workspace, "engines", listener, services | {"engines": path})))


def _watch(services: list[Service], tidy: Callable[[], None]) -> None:
    with suppress(KeyboardInterrupt):
        while True:
            for service in services:
                service.require_alive()
            tidy()
            time.sleep(1)


def _settle_if_possible(workspace: Workspace) -> None:
    """A full disk or a busy store is no reason to stop serving. The next round tries again."""
    from tasks.settling import settle_abandoned

    try:
        settle_abandoned(workspace)
    except Exception as error:
        print(f"Could not tidy up after a stopped sweep ({error}). Trying again.", file=sys.stderr)
        time.sleep(_SECONDS_BEFORE_RETRYING)

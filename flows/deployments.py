"""The work pool and the deployments that the Prefect UI offers."""

import shlex
import sys
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError
from tzlocal import get_localzone_name

from flows.models import evaluate_flow, promote_flow, rollback_flow
from flows.sweep import sweep_flow
from nmt_core.errors import InputError
from tasks.config import SweepConfig

POOL = "nmtsweep"


def register_deployments() -> None:
    """Making the pool here, with its template, keeps the server from fetching one from GitHub."""
    template = ProcessWorker.get_default_base_job_template()
    template["variables"]["properties"]["command"]["default"] = shlex.join(
        [sys.executable, "-P", "-m", "flows.engine"]
    )
    with get_client(sync_client=True) as client:
        client.create_work_pool(
            WorkPoolCreate(name=POOL, type="process", base_job_template=template), overwrite=True
        )
    flows: list[Flow[..., Any]] = [sweep_flow, evaluate_flow, promote_flow, rollback_flow]
    for flow in flows:
        _deploy(flow, flow.name)


def schedule_sweep(config: SweepConfig, cron: str | None) -> UUID:
    """Register a sweep as a deployment whose form is filled in. `cron` is in this machine's time zone."""
    if config.name == sweep_flow.name:
        raise InputError(f"name: {config.name} is the blank form's deployment. Choose another name.")
    try:
        schedules = [Cron(cron, timezone=get_localzone_name())] if cron else []
    except (ValueError, ValidationError):
        raise InputError(f'--cron {cron}: not a cron schedule. "0 2 * * *" is every night at two.') from None
    register_deployments()
    parameters = config.model_dump(mode="json", exclude_none=True)
    return _deploy(sweep_flow, config.name, parameters=parameters, schedules=schedules)


def _deploy(flow: Flow[..., Any], name: str, **options: Any) -> UUID:
    deployment = RunnerDeployment.from_flow(
        flow,
        name,
        description=flow.description and flow.description.partition("\n")[0],
        work_pool_name=POOL,
        entrypoint_type=EntrypointType.MODULE_PATH,
        **options,
    )
    return cast(UUID, deployment.apply())

"""The work pool and the deployments that the Prefect UI offers."""

import shlex
import sys
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker
from tzlocal import get_localzone_name

from flows.models import evaluate_flow, promote_flow, rollback_flow
from flows.shift import shift_flow
from flows.sweep import distil_flow, sweep_flow
from nmt_core.errors import InputError
from tasks.config import SweepConfig
from tasks.workspace import Workspace

POOL, TRAINING_POOL = "nmtsweep", "nmtsweep-training"
_EXAMPLES: dict[Flow[..., Any], dict[str, Any]] = {
    sweep_flow: {"name": "my-sweep", "directions": "en-de", "data": {"train": "corpus/train.{lang}"}},
    distil_flow: {"name": "my-students", "directions": "en-de", "data": {"train": "corpus/train.{lang}"}},
    evaluate_flow: {},
    promote_flow: {},
    rollback_flow: {},
}


def register_deployments() -> None:
    """One for each flow. Schedules and values that a user gave them in the UI are kept."""
    with get_client(sync_client=True) as client:
        client.create_work_pool(_pool(POOL, sys.executable), overwrite=True)
        examples = dict(_EXAMPLES)
        if Workspace.locate().server:
            examples[shift_flow] = {}
            with suppress(ObjectAlreadyExists):  # it may have been made for Kubernetes
                client.create_work_pool(_pool(TRAINING_POOL, "python3"))
        for flow, example in examples.items():
            try:
                existing = client.read_deployment_by_name(f"{flow.name}/{flow.name}")
                client.update_deployment(existing.id, DeploymentUpdate(**_definition(flow)))
            except ObjectNotFound:
                client.create_deployment(client.create_flow(flow), flow.name, parameters=example, **_definition(flow))


def schedule_sweep(config: SweepConfig, cron: str | None) -> UUID:
    """Register a sweep as a deployment whose form is filled in. `cron` is in this machine's time zone."""
    if config.name == sweep_flow.name:
        raise InputError(f"name: {config.name} is the blank form's deployment. Choose another name.")
    try:
        schedules = [CronSchedule(cron=cron, timezone=get_localzone_name())] if cron else []
    except ValueError:
        raise InputError(f'--cron {cron}: not a cron schedule. "0 2 * * *" is every night at two.') from None
    if not Workspace.locate().server:  # there they are the head's, whose Python is not ours
        register_deployments()
    with get_client(sync_client=True) as client:
        return client.create_deployment(
            client.create_flow(sweep_flow),
            config.name,
            parameters=config.model_dump(mode="json", exclude_none=True),
            schedules=[DeploymentScheduleCreate(schedule=schedule) for schedule in schedules],
            **_definition(sweep_flow),
        )


def _pool(name: str, python: str) -> WorkPoolCreate:
    """Making it here, with its template, keeps the server from fetching one from GitHub."""
    template = ProcessWorker.get_default_base_job_template()
    template["variables"]["properties"]["command"]["default"] = shlex.join([python, "-P", "-m", "flows.engine"])
    return WorkPoolCreate(name=name, type="process", base_job_template=template)


def _definition(flow: Flow[..., Any]) -> dict[str, Any]:
    form = _without_nulls(flow.parameters.model_dump_for_openapi())
    for field, shown in form["properties"].items():
        shown["title"] = field.replace("_", " ").capitalize()
    return {
        "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
        "description": (flow.description or "").partition("\n")[0],
        "work_pool_name": TRAINING_POOL if flow is shift_flow else POOL,
        "parameter_openapi_schema": form,
        "enforce_parameter_schema": True,
    }


def _without_nulls(schema: Any) -> Any:
    """The form shows an optional value as tabs named "str" and "None". This makes it a box to leave empty."""
    if not isinstance(schema, dict):
        return schema
    plain = {key: _without_nulls(value) for key, value in schema.items() if value is not None}
    match plain.get("anyOf"):
        case [value, {"type": "null"}]:
            del plain["anyOf"]
            return plain | value
    return plain

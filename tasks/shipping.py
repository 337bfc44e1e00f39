"""Takes a plan and its files to workers, which share no folder with the machine that made it."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from shutil import copyfile

from pydantic import TypeAdapter

from nmt_core.data.formats.reading import File
from nmt_core.data.sources import Sources
from nmt_core.files import file_digest
from tasks.artifacts import SERVED, Artifacts, artifacts_at
from tasks.config import SweepConfig
from tasks.planning import Plan, Planned
from tasks.tracking import Record
from tasks.workspace import Workspace

_PLAN = "plan.json"
_SHIPPED = TypeAdapter(tuple[SweepConfig, list[Planned]])


def send_plan(workspace: Workspace, record: Record, plan: Plan) -> None:
    """A file goes up once, under the digest of its content."""

    @cache
    def sent(path: Path) -> Path:
        place = Path(file_digest(path), path.name)
        if not (shelf := _shelf(workspace, place)).has(f"{path.name}.whole"):
            with shelf.writing(path.name) as draft:
                copyfile(path, draft)
            with shelf.writing(f"{path.name}.whole") as draft:
                draft.touch()
        return place

    planned = [
        replace(one, sources=one.sources and one.sources.moved(lambda file: File(file.name, sent(file.path))))
        for one in plan.directions.values()
    ]
    record.log_text(_PLAN, _SHIPPED.dump_json((plan.config, planned)).decode())


def receive_plan(record: Record) -> Plan:
    """Its files are still in the store, until `at_hand` fetches them."""
    config, planned = _SHIPPED.validate_json(record.artifacts.fetch(_PLAN, changes=True).read_bytes())
    return Plan(config, {one.direction: one for one in planned})


def at_hand(workspace: Workspace, sources: Sources) -> Sources:
    if not workspace.server:
        return sources
    return sources.moved(lambda file: File(file.name, _shelf(workspace, file.path).fetch(file.path.name)))


def _shelf(workspace: Workspace, place: Path) -> Artifacts:
    return artifacts_at(workspace, f"{SERVED}/corpora/{place.parent}")

"""The task that prepares a direction's data."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.prepared import Prepared
from nmt_core.data.sources import Sources
from tasks.announcements import announce_lines, say
from tasks.workspace import Workspace


# Prefect's cache cannot see that a file was edited, so the core's cache, keyed by content, is the only one.
@task(name="prepare", task_run_name="prepare {direction}", cache_policy=NO_CACHE)
def prepare_data(workspace: Workspace, sweep: str, data: DataConfig, direction: str) -> Prepared:
    prepared = prepare(Sources.locate(data, Direction.parse(direction), workspace.cache), workspace.cache)
    say(prepared.describe())
    announce_lines(prepared.check.describe(), f"Corpus check of {direction}", sweep, direction, "corpus-check")
    return prepared

"""The tasks that make a direction's training text: cleaning it, and what other models add to it."""

from collections.abc import Callable

from prefect import task
from prefect.cache_policies import NO_CACHE

from nmt_core.data.pool import prepare_pool
from nmt_core.data.preparation import prepare
from nmt_core.data.prepared import Prepared
from nmt_core.errors import InputError
from tasks.announcements import announce_lines, say
from tasks.lanes import JobError
from tasks.lineage import Lineage
from tasks.shipping import at_hand
from tasks.sweep_run import SweepRun


def training_text(lineage: Lineage) -> Prepared:
    run, planned = lineage.run, lineage.planned
    prepared, direction = prepare_data(run, lineage), str(planned.direction)
    if planned.config.teacher and prepared.summary.pairs["train"]:
        prepared = synthesise(run, "distil", direction, lambda: (prepared, lineage.teacher))
    if planned.sources and planned.sources.monolingual:
        sources = at_hand(run.workspace, planned.sources)
        prepared = synthesise(run, "back_translate", direction, lambda: (prepared, sources, lineage.reverse))
    return prepared


# Prefect's cache cannot see that a file was edited, so the core's cache, keyed by content, is the only one.
@task(name="prepare", task_run_name="prepare {lineage.planned.direction}", cache_policy=NO_CACHE)
def prepare_data(run: SweepRun, lineage: Lineage) -> Prepared:
    workspace, planned = run.workspace, lineage.planned
    if planned.sources:
        prepared = prepare(at_hand(workspace, planned.sources), workspace.cache, trains=planned.trains_on_pairs)
    else:
        everyone = run.plan.directions.values()
        trained, untrained = (
            [at_hand(workspace, one.sources) for one in everyone if one.sources and one.is_zero_shot == is_zero_shot]
            for is_zero_shot in (False, True)
        )
        prepared = prepare_pool(trained, untrained, workspace.cache)
    say(prepared.describe())
    direction = planned.direction
    announce_lines(
        prepared.check.describe(), f"Corpus check of {direction}", run.config.name, direction, "corpus-check"
    )
    return prepared


@task(name="synthesise", task_run_name="{job} {direction}", cache_policy=NO_CACHE)
def synthesise(run: SweepRun, job: str, direction: str, arguments: Callable[[], tuple[object, ...]]) -> Prepared:
    """`arguments` come from a function, since Prefect would search through them for futures."""
    try:
        prepared: Prepared = run.lanes.run(job, *arguments())
    except JobError as error:
        raise error.cause if isinstance(error.cause, InputError) else error from None
    say(f"{direction}: {job.replace('_', '-')}: {prepared.summary.pairs['train']:,} training pairs")
    return prepared

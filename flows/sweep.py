"""The sweep flow. Its parameters are the fields of the sweep file, and its docstring fills the run form."""

from typing import Annotated, Any, cast

from prefect import flow, tags
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed
from pydantic import Field

from flows.dispatch import dispatch
from flows.shift import take_turns
from nmt_core.config import Objective
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import MULTILINGUAL
from nmt_core.schema import Strings
from search_spaces.config import Search
from tasks.announcements import announce_links
from tasks.config import (
    ALL_CANDIDATES,
    USUAL_BUDGET,
    Budget,
    Candidate,
    Multilingual,
    Name,
    Overrides,
    Promotion,
    SweepConfig,
    Total,
    WrittenSpace,
)
from tasks.lanes import InterruptedJobError, spare_host
from tasks.planning import Plan
from tasks.report import log_report
from tasks.results import SweepResult
from tasks.settling import mark, settle, unmark
from tasks.sweep_run import SweepRun
from tasks.tracking import tracking_in
from tasks.workspace import Workspace, enter_base_folder, sweep_label

_SECONDS_TO_WAIT_FOR_LOCK = 5


class DirectionsFailedError(Exception):
    """Fails the flow run once the other directions are done."""

    def __init__(self, result: SweepResult) -> None:
        super().__init__(result.describe_failure())
        self.result = result


@flow(name="sweep", flow_run_name="{name}", persist_result=False)
def sweep_flow(
    name: Name,
    directions: Strings,
    data: DataConfig,
    space: WrittenSpace = "default",
    budget: Budget = USUAL_BUDGET,
    fixed: dict[str, Any] = {},
    promotion: Promotion = Promotion(),  # noqa: B008 (it is frozen)
    objective: Objective = "bleu",
    search: Search = Search(),  # noqa: B008
    total: Total = Total(),  # noqa: B008
    priority: float = 1.0,
    multilingual: Multilingual = Multilingual(),  # noqa: B008
    zero_shot: list[str] = [],
    candidates: list[Candidate] = ALL_CANDIDATES,
    parent: str | None = None,
    teacher: str | None = None,
    overrides: Overrides = {},
) -> State[SweepResult]:
    """Trains many models for each direction, and promotes the best if it beats the champion.

    Args:
        name: Names the sweep and its MLflow experiment. The same name again resumes or extends it.
        directions: Source and target codes, such as en-de, or a pattern over the files found, such as en-*.
        data: Parallel text. Relative paths start in the folder where the services were started.
        space: What to search: default, an architecture such as lstm or phrase, fast, students, or a space file.
        budget: For each direction, whichever ends first. Clear one to have only the other.
        fixed: Settings taken out of the search, such as {"train.max_updates": 2000}.
        promotion: What a model must show on the gate set to become the champion.
        objective: The score that trials are chosen by, and promotion is decided on.
        search: How trials are chosen and stopped.
        total: One budget for all directions, spent where the most gain is expected.
        priority: Weighs a direction's expected gain, and orders the directions. Set it in overrides.
        multilingual: One model for all the directions, swept first if it has trials or minutes.
        zero_shot: Directions or patterns whose parallel text is not trained on.
        candidates: The ways to serve a direction that compete for it.
        parent: A model to fine-tune: champion for each direction's own, a bundle folder, or an MLflow model URI.
        teacher: A model to distil, given in the same way.
        overrides: Changes for some directions, such as {"*-ja": {"budget.trials": 8}}.
    """
    return _sweep_once(SweepConfig(**locals()))


@flow(name="distil", flow_run_name="{name}", persist_result=False)
def distil_flow(
    name: Name,
    directions: Strings,
    data: DataConfig,
    max_latency_ms: Annotated[float, Field(gt=0)],
    space: WrittenSpace = "students",
    budget: Budget = USUAL_BUDGET,
    fixed: dict[str, Any] = {},
) -> State[SweepResult]:
    """Trains small students on the champion's translations, and gives the best of them the alias fast.

    Args:
        name: Names the sweep and its MLflow experiment.
        directions: Each needs a champion, which is the teacher.
        data: Parallel text. The teacher translates its training sources.
        max_latency_ms: What a student may take to translate one sentence alone.
        space: What to search: students, masked, or any other.
        budget: For each direction, whichever ends first.
        fixed: Settings taken out of the search.
    """
    promotion = Promotion(alias="fast", max_latency_ms=max_latency_ms)
    own = {"name": name, "directions": directions, "data": data, "space": space, "budget": budget, "fixed": fixed}
    return _sweep_once(
        SweepConfig.model_validate({**own, "teacher": "champion", "promotion": promotion, "candidates": ["single"]})
    )


def _sweep_once(config: SweepConfig) -> State[SweepResult]:
    workspace, config = Workspace.open(), config.anchored(enter_base_folder())
    with workspace.claim(sweep_label(config.name), _SECONDS_TO_WAIT_FOR_LOCK) as held:
        if not held:
            return Completed(name="Skipped", message=f"The sweep {config.name} is already running.")
        with spare_host(not workspace.server):
            return _sweep(workspace, config.with_locations(workspace.conceal))


def run_sweep(workspace: Workspace, config: SweepConfig) -> SweepResult:
    """Run the flow in this process, against the current Prefect server. The caller holds the sweep's lock."""
    settle(workspace, config.name)
    mark(workspace, config.name)
    try:
        with tags(sweep_label(config.name)):
            state = sweep_flow(**dict(config), return_state=True)
        if state.is_cancelled():
            raise InterruptedJobError("the sweep was cancelled. Running it again resumes it.")
        return cast(SweepResult, state.result())
    except DirectionsFailedError as failure:
        return failure.result
    finally:
        settle(workspace, config.name)


def _sweep(workspace: Workspace, config: SweepConfig) -> State[SweepResult]:
    workspace.require_room()
    settle(workspace, config.name)
    run = SweepRun.begin(workspace, Plan.of(config, workspace))
    with run.working():
        runs_page = f"experiments/{run.record.run.info.experiment_id}/runs"
        best_first = {"orderByKey": f"metrics.`dev_{config.objective}`", "orderByAsc": "false"}
        trials = tracking_in(workspace).link(runs_page, searchFilter="tags.kind = 'train'", **best_first)
        announce_links(
            {"Compare the trials": trials, "The sweep and its report": run.record.link}, config.name, "mlflow"
        )
        run.record.log_text("sweep.json", config.model_dump_json(indent=2))
        try:
            (dispatch if workspace.server else take_turns)(run)
        except InterruptedJobError:
            return Cancelled(message="Cancelled. Running the sweep again resumes it.")
        results = run.board.results()
        shared = results.pop(str(MULTILINGUAL), None)
        result = SweepResult(name=config.name, objective=config.objective, directions=results, multilingual=shared)
        log_report(workspace, run.record, result)
        run.record.end("FAILED" if result.failed else "FINISHED")
    if result.failed or workspace.server:  # a worker may have been lost on the way
        settle(workspace, config.name)
    if result.failed:
        raise DirectionsFailedError(result)
    unmark(workspace, config.name)
    return Completed(data=result)

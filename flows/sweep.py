"""The sweep flow. Its parameters are the fields of the sweep file, and its docstring fills the run form."""

from typing import Any, cast

from prefect import flow, tags
from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Cancelled, Completed

from flows.direction import NoModelError, current_sweep, direction_flow
from nmt_core.config import DataConfig, Objective, Strings
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from search_spaces.config import Search
from tasks.announcements import announce_failure, announce_links
from tasks.config import USUAL_BUDGET, Budget, Name, Overrides, Promotion, SweepConfig, WrittenSpace
from tasks.lanes import InterruptedJobError
from tasks.planning import Plan
from tasks.registry import Registry
from tasks.report import log_report
from tasks.results import DirectionResult, SweepResult
from tasks.sweep_run import SweepRun, mark, settle, unmark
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
    overrides: Overrides = {},
) -> State[SweepResult]:
    """Trains many models for each direction, and promotes the best if it beats the champion.

    Args:
        name: Names the sweep and its MLflow experiment. The same name again resumes or extends it.
        directions: Source and target codes, such as en-de, or a pattern over the files found, such as en-*.
        data: Parallel text. Relative paths start in the folder where the services were started.
        space: What to search: default, transformer, lstm, fast, or the path of a space file.
        budget: For each direction, whichever ends first. Clear one to have only the other.
        fixed: Settings taken out of the search, such as {"train.max_updates": 2000}.
        promotion: What a model must show on the gate set to become the champion.
        objective: The score that trials are chosen by, and promotion is decided on.
        search: How trials are chosen and stopped.
        overrides: Changes for some directions, such as {"*-ja": {"budget.trials": 8}}.
    """
    workspace = Workspace.open()
    config = SweepConfig(
        name=name,
        directions=directions,
        data=data,
        space=space,
        budget=budget,
        fixed=fixed,
        promotion=promotion,
        objective=objective,
        search=search,
        overrides=overrides,
    ).anchored(enter_base_folder())
    with workspace.try_lock(sweep_label(name), _SECONDS_TO_WAIT_FOR_LOCK) as held:
        if not held:
            return Completed(name="Skipped", message=f"The sweep {name} is already running.")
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
    plan = Plan.of(config, workspace)
    with SweepRun.start(workspace, config, plan) as run:
        current_sweep.set(run)
        runs_page = f"experiments/{run.record.run.info.experiment_id}/runs"
        trials = tracking_in(workspace).link(runs_page, searchFilter="tags.kind = 'train'")
        announce_links(
            {"Compare the trials": trials, "The sweep and its report": run.record.link}, config.name, "mlflow"
        )
        run.record.log_text("sweep.json", config.model_dump_json(indent=2))
        try:
            results = {str(direction): _run_direction(run, direction) for direction in plan.directions}
        except InterruptedJobError:
            return Cancelled(message="Cancelled. Running the sweep again resumes it.")
        result = SweepResult(name=config.name, objective=config.objective, directions=results)
        log_report(workspace, run.record, result)
        run.record.end("FAILED" if result.failed else "FINISHED")
    if result.failed:
        settle(workspace, config.name)
        raise DirectionsFailedError(result)
    unmark(workspace, config.name)
    return Completed(data=result)


def _run_direction(run: SweepRun, direction: Direction) -> DirectionResult:
    """A direction that breaks fails alone. A full disk or a cancellation stops them all."""
    run.require_not_cancelled()
    try:
        return cast(DirectionResult, direction_flow(run.config.name, str(direction)))
    except Exception as error:
        run.workspace.require_room(error)
        run.require_not_cancelled()
        run.renew_lanes()
        result = DirectionResult(reason=str(error), error="input" if isinstance(error, InputError) else "failure")
        if isinstance(error, NoModelError):
            result.trials, result.error = error.counts, "input" if error.bad_input else "failure"
        elif not isinstance(error, InputError):
            get_run_logger().exception(f"{direction} failed")
            result.reason = f"{type(error).__name__}: {error}"
    champion = Registry(tracking_in(run.workspace)).champion(direction)
    result.version = champion.version if champion else None
    announce_failure("direction", run.config.name, str(direction), result.reason)
    get_run_logger().error(f"{direction}: {result.reason}")
    return result

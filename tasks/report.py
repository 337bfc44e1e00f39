"""A sweep's report: one HTML page that needs no network."""

from collections.abc import Iterator
from pathlib import Path

import jinja2
from optuna import Study

from nmt_core.errors import InputError
from nmt_core.metrics import NAMES
from nmt_core.schema import suggestion
from tasks.leaderboard import leaderboard
from tasks.results import SweepResult
from tasks.studies import best_first, studies_in
from tasks.tracking import Record, Tracking
from tasks.workspace import Workspace

REPORT, RESULT = "report.html", "result.json"
_MOST_DIRECTIONS_PLOTTED = 20
_FEWEST_TRIALS_FOR_IMPORTANCE = 3
_MOST_CURVES = 40


def log_report(workspace: Workspace, record: Record, result: SweepResult) -> None:
    """Store the result and its report with the sweep's run, unless they are there already."""
    text = result.model_dump_json(indent=2)
    stored = record.artifacts.fetch(RESULT, changes=True)
    if not stored.exists() or stored.read_text(encoding="utf-8") != text:
        record.log_text(REPORT, _render(workspace, result))
        record.log_text(RESULT, text)


def stored_report(tracking: Tracking, sweep: str) -> Path:
    experiments = {experiment.name: experiment.experiment_id for experiment in tracking.experiments()}
    if sweep not in experiments:
        raise InputError(f"no sweep is named {sweep}. {suggestion(sweep, experiments)}")
    for run in tracking.runs(experiments[sweep], kind="sweep"):
        if (path := Record(tracking, run).artifacts.fetch(REPORT, changes=True)).exists():
            return path
    raise InputError(f"the sweep {sweep} has not finished yet, so it has no report.")


def _render(workspace: Workspace, result: SweepResult) -> str:
    from plotly.offline import get_plotlyjs

    names = [
        (direction, one.study) for direction, one in result.everything.items() if one.study and one.trials.complete
    ]
    studies = {direction: studies_in(workspace).open(name) for direction, name in names[:_MOST_DIRECTIONS_PLOTTED]}
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    return environment.get_template("report.html.jinja").render(
        result=result,
        names=NAMES,
        plotly=get_plotlyjs(),
        plots={direction: list(_plots(study, NAMES[result.objective])) for direction, study in studies.items()},
        leaders={direction: leaderboard(study) for direction, study in studies.items()},
    )


def _plots(study: Study, metric: str) -> Iterator[str]:
    import plotly.graph_objects as go  # these are slow to import, and a sweep needs them only at its end
    from optuna.visualization import plot_intermediate_values, plot_optimization_history, plot_param_importances

    finished = best_first(study)
    figures = {"Progress over trials": plot_optimization_history(study, target_name=f"Dev {metric}")}
    shared = set.intersection(*(set(trial.params) for trial in finished))
    if len(finished) >= _FEWEST_TRIALS_FOR_IMPORTANCE and shared and finished[0].value != finished[-1].value:
        figures["Parameter importance"] = plot_param_importances(study, params=sorted(shared))
    curves = figures["Learning curves"] = plot_intermediate_values(study)
    curves.data = curves.data[-_MOST_CURVES:]
    curves.update_layout(xaxis_title="Share of the run (%)", yaxis_title=f"Greedy {metric} on a dev sample")

    speed = figures[f"{metric} against speed"] = go.Figure()
    for architecture in sorted({trial.user_attrs["config"]["model.architecture"] for trial in finished}):
        own = [trial for trial in finished if trial.user_attrs["config"]["model.architecture"] == architecture]
        speed.add_scatter(
            x=[trial.user_attrs["result"]["sentences_per_second"] for trial in own],
            y=[trial.value for trial in own],
            text=[f"trial {trial.number}" for trial in own],
            mode="markers",
            marker_size=10,
            name=architecture,
        )
    speed.update_layout(xaxis_title="Sentences a second", yaxis_title=f"Dev {metric}", showlegend=True)
    for title, figure in figures.items():
        figure.update_layout(title=title, template="plotly_white", height=340, margin={"t": 50, "b": 40})
        yield figure.to_html(full_html=False, include_plotlyjs=False, config={"displaylogo": False})

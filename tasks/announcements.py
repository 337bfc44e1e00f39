"""What a sweep tells people: lines on standard error, and logs, artifacts and events in Prefect."""

import re
import sys
import time
from collections.abc import Mapping
from typing import Any, cast
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.events import emit_event
from prefect.logging import get_run_logger
from tqdm import tqdm

from tasks.catalogue import model_name
from tasks.decisions import Decision
from tasks.tracking import Tracking

_SECONDS_BETWEEN_UPDATES = 5


def say(message: str) -> None:
    get_run_logger().info(message)
    tqdm.write(message, file=sys.stderr)


def artifact_key(*parts: object) -> str:
    return re.sub(r"[^a-z0-9]+", "-", "-".join(map(str, parts)).lower()).strip("-")


def as_text(value: object) -> str:
    """Escaped, so that Markdown shows it as written."""
    return re.sub(r"([\\`*_\[\]<>|!&#])", r"\\\1", " ".join(str(value).split()))


class ProgressBar:
    """One bar, on the terminal and in the Prefect UI."""

    def __init__(self, label: str) -> None:
        shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        self._bar = tqdm(total=1, desc=label, bar_format=shape, leave=False, disable=None)
        self._artifact = cast(UUID, create_progress_artifact(0, description=f"Training {as_text(label)}"))
        self._updated_at = time.monotonic()

    def show(self, fraction: float, note: str = "") -> None:
        self._bar.n = fraction
        self._bar.set_postfix_str(note)
        if fraction == 1 or time.monotonic() - self._updated_at > _SECONDS_BETWEEN_UPDATES:
            self._updated_at = time.monotonic()
            update_progress_artifact(self._artifact, 100 * fraction)

    def close(self) -> None:
        self._bar.close()


def announce_table(rows: list[dict[str, Any]], description: str, *key: object) -> None:
    create_table_artifact(rows, key=artifact_key(*key), description=description)


def announce_lines(lines: list[str], description: str, *key: object) -> None:
    """As a block of code, in which nothing is markup and no address becomes a link."""
    create_markdown_artifact(
        "\n".join(f"    {line}" for line in lines), key=artifact_key(*key), description=description
    )


def announce_links(links: Mapping[str, str], *key: object) -> None:
    create_markdown_artifact(_link_list(links), key=artifact_key(*key), description="In MLflow")


def announce_decision(decision: Decision, tracking: Tracking, is_new: bool = True) -> None:
    """Show a decision. A new one is an event too: nmtsweep.model.promoted, .rejected or .rolled-back."""
    name = model_name(decision.direction)
    lines = [f"## {as_text(decision.direction)}: {decision.action}", "", f"{as_text(decision.reason)}.", ""]
    if decision.evidence:
        figures = decision.evidence.model_dump(exclude={"comparison"}, exclude_none=True)
        lines += ["| Evidence | Value |", "|---|---|"]
        lines += [
            f"| {as_text(key)} | {as_text(round(value, 2) if isinstance(value, float) else value)} |"
            for key, value in figures.items()
        ]
    if decision.version:
        route = f"models/{name}/versions/{decision.version}"
        lines += ["", _link_list({f"The {decision.alias} model, version {decision.version}": tracking.link(route)})]
    create_markdown_artifact(
        "\n".join(lines), key=artifact_key(decision.direction, "decision"), description=decision.action.capitalize()
    )
    if is_new:
        emit_event(
            f"nmtsweep.model.{artifact_key(decision.action)}",
            {"prefect.resource.id": f"nmtsweep.direction.{decision.direction}", "prefect.resource.name": name},
            payload=decision.model_dump(mode="json", exclude={"policy"}),
        )


def announce_failure(kind: str, sweep: str, direction: str, reason: str) -> None:
    """The event nmtsweep.trial.failed or nmtsweep.direction.failed."""
    emit_event(
        f"nmtsweep.{kind}.failed",
        {"prefect.resource.id": f"nmtsweep.direction.{direction}", "prefect.resource.name": direction},
        payload={"sweep": sweep, "direction": direction, "reason": reason},
    )


def _link_list(links: Mapping[str, str]) -> str:
    return "\n".join(f"- [{as_text(label)}]({address})" for label, address in links.items())

"""Flows about one model. Their docstrings fill the run forms."""

from typing import Any

from prefect import flow

from nmt_core.evaluation import Evaluation
from tasks.announcements import announce_decision, announce_table
from tasks.decisions import Decision
from tasks.models import evaluate_model, open_registry, promote_model, roll_back_direction
from tasks.workspace import enter_base_folder


@flow(name="evaluate", flow_run_name="evaluate {model}", persist_result=False)
def evaluate_flow(model: str, data: str, settings: dict[str, Any] = {}, direction: str | None = None) -> Evaluation:
    """Scores a model with BLEU and chrF.

    Args:
        model: A direction such as en-de for its champion, a bundle folder, or an MLflow model URI.
        data: A corpus, such as /data/test.{lang}.gz or /data/test.tmx.
        settings: Changes to decoding, such as {"decode.beam_size": 1}.
        direction: Which way a multilingual model translates.
    """
    enter_base_folder()
    evaluation = evaluate_model(model, data, direction, settings)
    figures = evaluation.model_dump(exclude={"translations", "by_direction"}, exclude_none=True)
    rows = [
        {"figure": key, "value": round(value, 2) if isinstance(value, float) else value}
        for key, value in figures.items()
    ]
    announce_table(rows, "Scores", "evaluation")
    return evaluation


@flow(name="promote", flow_run_name="promote {direction}", persist_result=False)
def promote_flow(direction: str, model: str, gate: str | None = None, settings: dict[str, Any] = {}) -> Decision:
    """Puts a model through the gate. It becomes the champion only if it passes.

    Args:
        direction: Source and target codes, such as en-de, or en-de@fast for that alias.
        model: An MLflow model URI such as runs:/RUN_ID/model, or a bundle folder.
        gate: A corpus to decide on. Left out, it is the gate set of the direction's last sweep.
        settings: Changes to that sweep's policy, such as {"promotion.dry_run": true}.
    """
    enter_base_folder()
    decision = promote_model(direction, model, gate, settings)
    announce_decision(decision, open_registry().tracking)
    return decision


@flow(name="rollback", flow_run_name="roll back {direction}", persist_result=False)
def rollback_flow(direction: str) -> Decision:
    """Restores the champion that the present one replaced. No sweep promotes the withdrawn model again.

    Args:
        direction: Source and target codes, such as en-de, or en-de@fast for that alias.
    """
    decision = roll_back_direction(direction)
    announce_decision(decision, open_registry().tracking)
    return decision

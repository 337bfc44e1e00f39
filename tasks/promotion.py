"""Putting a model through the gate, and taking a promotion back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nmt_core.bundle import Bundle
from nmt_core.config import Objective
from nmt_core.data.direction import Direction
from nmt_core.data.splits import Row, read_rows
from nmt_core.errors import InputError
from nmt_core.evaluation import Evaluation
from nmt_core.files import value_digest
from tasks.config import Promotion
from tasks.gate import gather_evidence, judge
from tasks.registry import Decision, Registry
from tasks.tracking import Record

GATE_FILE = "gate.tsv"

Evaluator = Callable[[Bundle, Sequence[Row]], Evaluation]


@dataclass(frozen=True)
class Challenge:
    bundle: Bundle
    gate: Sequence[Row]
    policy: Promotion
    model: str
    """What to call the challenger."""
    holder: Record | None = None
    gate_run: str | None = None
    sweep: str | None = None
    """Set when a sweep, not a person, makes the challenge."""
    objective: Objective = "bleu"


def promote(registry: Registry, challenge: Challenge, evaluate: Evaluator) -> Decision:
    """Score challenger and champion on the gate, and move the alias if the policy says so.

    A sweep's challenge is decided once: made again unchanged, it gets the recorded answer.
    """
    bundle, policy, direction = challenge.bundle, challenge.policy, challenge.bundle.direction
    with registry.locked(direction):
        champion, history = registry.champion(direction), registry.history(direction)
        serving = champion.version if champion else None
        contest = value_digest(bundle.digest, serving, challenge.gate, policy.flat(), challenge.objective)
        decision = Decision(
            direction=str(direction),
            action="rejected",
            reason="",
            version=serving,
            previous_version=serving,
            sweep=challenge.sweep,
            model=challenge.model,
            contest=contest,
            gate_run=challenge.gate_run,
            policy=policy,
            objective=challenge.objective,
        )
        if champion and champion.tags.get("digest") == bundle.digest:
            crowning = [past for past in history if past.promoted and past.version == serving]
            if challenge.sweep and crowning:
                return crowning[-1]
            return registry.commit(decision.model_copy(update={"reason": f"it is the champion, version {serving}"}))
        if challenge.sweep:
            for past in history:
                if past.contest == contest and not past.promoted:
                    return past
            if withdrawn := _rolled_back_as(registry, bundle, history):
                reason = f"it was rolled back as version {withdrawn}; only `nmtsweep promote` brings it back"
                return registry.commit(decision.model_copy(update={"reason": reason}))

        challenger = evaluate(bundle, challenge.gate)
        defender = evaluate(registry.bundle(champion), challenge.gate) if champion else None
        decision.evidence = gather_evidence(
            challenge.gate, direction.target, challenger, bundle.megabytes, defender, policy, challenge.objective
        )
        wins, decision.reason = judge(decision.evidence, policy)
        if wins and policy.dry_run:
            decision.action = "would promote"
        elif wins:
            decision.action, decision.version = ("promoted", registry.register(direction, bundle, challenge.holder))
        return registry.commit(decision)


def roll_back(registry: Registry, direction: Direction) -> Decision:
    """Restore the champion that the present one replaced."""
    with registry.locked(direction):
        champion = registry.require_champion(direction)
        former = champion.tags.get("replaced")
        if former not in {str(version.version) for version in registry.versions(direction)}:
            raise InputError(f"{direction} has no champion before version {champion.version} to go back to.")
        return registry.commit(
            Decision(
                direction=str(direction),
                action="rolled back",
                reason=f"version {champion.version} was rolled back to version {former}",
                version=former,
                previous_version=champion.version,
            )
        )


def latest_gate(registry: Registry, direction: Direction) -> tuple[list[Row], Promotion, Objective]:
    """The gate set, policy and objective of the last sweep that challenged this direction. Empty if none has."""
    for past in reversed(registry.history(direction)):
        if past.gate_run and past.policy:
            gate = read_rows(registry.tracking.record(past.gate_run).folder / GATE_FILE)
            return list(gate), past.policy.model_copy(update={"dry_run": False}), past.objective
    return [], Promotion(), "bleu"


def _rolled_back_as(registry: Registry, bundle: Bundle, history: list[Decision]) -> int | None:
    """The rolled-back version that has these weights, if there is one."""
    withdrawn = {past.previous_version for past in history if past.action == "rolled back"}
    for version in registry.versions(bundle.direction) if withdrawn else ():
        if int(version.version) in withdrawn and version.tags.get("weights") == bundle.weights_digest:
            return int(version.version)
    return None

"""Putting a model through the gate, and taking a promotion back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from nmt_core.bundle import Bundle
from nmt_core.config import Objective
from nmt_core.data.context import read_set, write_set
from nmt_core.data.direction import Direction
from nmt_core.data.splits import Row
from nmt_core.errors import InputError
from nmt_core.evaluation import Evaluation
from nmt_core.files import value_digest
from tasks.config import Alias, Promotion
from tasks.decisions import Decision, TestScores
from tasks.gate import gather_evidence, judge
from tasks.registry import Registry, replaced_tag
from tasks.tracking import Record

_SETS = "sets"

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
    tests: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """Further test sets by name. Both models are scored on them."""


def promote(registry: Registry, challenge: Challenge, evaluate: Evaluator) -> Decision:
    """Score challenger and champion on the gate, and move the alias if the policy says so.

    A sweep's challenge is decided once: made again unchanged, it gets the recorded answer.
    """
    bundle, policy, direction = challenge.bundle, challenge.policy, challenge.bundle.direction
    with registry.locked(direction):
        champion = registry.catalogue.champion(direction, policy.alias)
        history = [past for past in registry.catalogue.history(direction) if past.alias == policy.alias]
        serving = champion.version if champion else None
        contest = value_digest(
            bundle.digest, serving, challenge.gate, challenge.tests, policy.flat(), challenge.objective
        )
        decision = Decision(
            direction=str(direction),
            action="rejected",
            alias=policy.alias,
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

        serves = registry.catalogue.bundle(champion.uri) if champion else None
        challenger = evaluate(bundle, challenge.gate)
        defender = evaluate(serves, challenge.gate) if serves else None
        decision.evidence = gather_evidence(
            challenge.gate, direction.target, challenger, bundle.megabytes, defender, policy, challenge.objective
        )
        for name, rows in challenge.tests.items():
            scores = (getattr(evaluate(one, rows), challenge.objective) if one else None for one in (bundle, serves))
            decision.evidence.tests[name] = TestScores(challenger=next(scores), champion=next(scores))
        wins, decision.reason = judge(decision.evidence, policy)
        if wins and policy.dry_run:
            decision.action = "would promote"
        elif wins:
            decision.action = "promoted"
            decision.version = registry.register(direction, bundle, challenge.holder)
        return registry.commit(decision)


def roll_back(registry: Registry, direction: Direction, alias: Alias = "champion") -> Decision:
    """Restore the champion that the present one replaced."""
    with registry.locked(direction):
        champion = registry.catalogue.require_champion(direction, alias)
        former = champion.tags.get(replaced_tag(alias))
        if former not in {str(version.version) for version in registry.versions(direction)}:
            raise InputError(f"{direction} has no champion before version {champion.version} to go back to.")
        return registry.commit(
            Decision(
                direction=str(direction),
                action="rolled back",
                alias=alias,
                reason=f"version {champion.version} was rolled back to version {former}",
                version=former,
                previous_version=champion.version,
            )
        )


def store_sets(record: Record, gate: Sequence[Row], tests: Mapping[str, Sequence[Row]]) -> None:
    """For `latest_terms` to find."""
    if not record.artifacts.has(f"{_SETS}/gate.tsv"):
        with record.artifacts.writing(_SETS) as draft:
            draft.mkdir()
            for name, rows in {"gate": gate, **{f"test.{name}": rows for name, rows in tests.items()}}.items():
                write_set(draft / f"{name}.tsv", rows)


def latest_terms(registry: Registry, bundle: Bundle, model: str, alias: Alias) -> Challenge:
    """A challenge on the sets, policy and objective of the direction's last sweep. With none, its gate is empty."""
    sweeps = [past for past in registry.catalogue.history(bundle.direction) if past.gate_run and past.policy]
    for past in sorted(sweeps, key=lambda past: past.alias == alias)[-1:]:
        assert past.gate_run and past.policy
        sets = registry.tracking.record(past.gate_run).artifacts.fetch(_SETS)
        tests = {path.stem.removeprefix("test."): [*read_set(path)] for path in sorted(sets.glob("test.*.tsv"))}
        # A limit set for one alias says nothing of the other.
        policy = past.policy.model_copy(update={"dry_run": False}) if past.alias == alias else Promotion()
        return Challenge(bundle, [*read_set(sets / "gate.tsv")], policy, model, objective=past.objective, tests=tests)
    return Challenge(bundle, [], Promotion(), model)


def _rolled_back_as(registry: Registry, bundle: Bundle, history: list[Decision]) -> int | None:
    """The rolled-back version that has these weights, if there is one."""
    withdrawn = {past.previous_version for past in history if past.action == "rolled back"}
    for version in registry.versions(bundle.direction) if withdrawn else ():
        if int(version.version) in withdrawn and version.tags.get("weights") == bundle.weights_digest:
            return int(version.version)
    return None

"""Every way to serve a direction, side by side on dev. The best goes on to the gate."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from nmt_core.bundle import Bundle
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from tasks.announcements import say
from tasks.assembly import Assembly, store_winner
from tasks.campaign import Campaign
from tasks.tracking import Record
from tasks.training import log_dev_result

_MOST_BRIDGES = 3  # of each kind; a direction with models of its own tries one


class Outcome(NamedTuple):
    challenger: Record
    """A run that has the winner as its model. The caller ends it."""
    winner: str
    results: dict[str, dict[str, Any]]


def routes(campaign: Campaign) -> dict[str, Bundle]:
    """The candidates that need no training, by name."""
    direction = campaign.direction
    wanted = campaign.config.candidates
    lineage = campaign.lineage
    shared, found = lineage.multilingual, {}
    if shared and "multilingual" in wanted:
        found["zero-shot" if lineage.planned.is_zero_shot else "multilingual"] = shared.towards(direction)
    if "pivot" in wanted and lineage.planned.sources:
        found |= islice(_champion_pivots(campaign), 1 if lineage.planned.trains_on_pairs else _MOST_BRIDGES)
        if shared and lineage.planned.is_zero_shot:
            for legs in _bridges(direction, [*map(Direction.parse, shared.manifest.directions)])[:_MOST_BRIDGES]:
                found[f"multilingual pivot through {legs[0].target}"] = Bundle.pivot(*map(shared.towards, legs))
    distinct: dict[str, str] = {}  # two champions may be directions of this same multilingual model
    for name, bundle in found.items():
        distinct.setdefault(bundle.digest, name)
    return {name: found[name] for name in distinct.values()}


def _bridges(direction: Direction, known: list[Direction]) -> list[tuple[Direction, Direction]]:
    """English first, since it usually has the most text."""
    onward = {one.source for one in known if one.target == direction.target}
    bridges = {one.target for one in known if one.source == direction.source} & onward
    return [
        (Direction(direction.source, bridge), Direction(bridge, direction.target))
        for bridge in sorted(bridges, key=lambda code: (code.lower() != "en", code))
    ]


def _champion_pivots(campaign: Campaign) -> Iterator[tuple[str, Bundle]]:
    """After English, the bridges whose weaker champion scored best."""
    catalogue = campaign.tracking.catalogue
    bridges = _bridges(campaign.direction, catalogue.served())
    champions = {legs[0].target: [*map(catalogue.require_champion, legs)] for legs in bridges}

    def rank(bridge: str) -> tuple[bool, float]:
        return bridge.lower() != "en", -min(champion.gate_bleu or 0 for champion in champions[bridge])

    for bridge in sorted(champions, key=rank):
        first, second = champions[bridge]
        bundles = catalogue.bundle(first.uri), catalogue.bundle(second.uri)
        if not any(bundle.legs for bundle in bundles):
            yield f"pivot through {bridge} (versions {first.version} and {second.version})", Bundle.pivot(*bundles)


def hold_contest(campaign: Campaign, assembly: Assembly | None, others: dict[str, Bundle]) -> Outcome:
    results = {}
    if assembly:
        is_tuned = assembly.pool[0].user_attrs["config"]["train.start"] == "parent"
        results["fine-tuned" if is_tuned else "single"] = assembly.winner().user_attrs["result"]
    results |= {name: _try_route(campaign, name, bundle) for name, bundle in others.items()}
    if not results:
        source, target = campaign.direction
        raise InputError(
            f"{campaign.direction} has nothing to train on, no multilingual model, and no champions from {source} "
            f"to a bridge language and on to {target}. Add one of them."
        )
    policy, key = campaign.config.promotion, f"dev_{campaign.config.objective}"
    winner = min(results, key=lambda name: (policy.overshoot(results[name]), -results[name][key]))
    if winner not in others:
        assert assembly
        return Outcome(store_winner(assembly), winner, results)
    record = campaign.start_challenger(others[winner])
    record.log(results[winner], tags={"route": winner})
    return Outcome(record, winner, results)


def _try_route(campaign: Campaign, name: str, bundle: Bundle) -> dict[str, Any]:
    dev, title = campaign.evaluate([bundle]), f"{campaign.direction} {name}"
    record = campaign.record.start_child(title, "route", f"{campaign.name}/route/{bundle.digest}")
    record.log(tags={"route": name, "members": " ".join(str(one.run_id) for one in bundle.direct)})
    result = log_dev_result(campaign, record, dev, bundle.megabytes)
    record.end()
    say(f"{title}: {campaign.describe(campaign.score(dev))}")
    return result

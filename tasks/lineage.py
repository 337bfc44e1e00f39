"""The models that a direction builds on: its parent, its teacher, its reverse, and the multilingual model."""

from functools import cached_property

from nmt_core.bundle import Bundle
from nmt_core.data.direction import MULTILINGUAL, Direction
from nmt_core.errors import InputError
from tasks.agenda import Wave
from tasks.catalogue import model_name
from tasks.models import find_model
from tasks.planning import Planned
from tasks.registry import Registry
from tasks.sweep_run import SweepRun
from tasks.tracking import tracking_in


class Lineage:
    def __init__(self, run: SweepRun, planned: Planned) -> None:
        self.run, self.planned, self._direction = run, planned, planned.direction
        self._registry = Registry(tracking_in(run.workspace))

    @cached_property
    def multilingual(self) -> Bundle | None:
        """This sweep's, if it has one that knows both languages."""
        for result in self.run.board.results(str(MULTILINGUAL)).values():
            if result.findings:
                bundle = self._registry.catalogue.bundle_of_run(result.findings.run_id)
                return bundle if {*self._direction} <= {*bundle.manifest.languages} else None
        return None

    @cached_property
    def parent(self) -> Bundle | None:
        config = self.planned.config
        if not config.parent:
            return self.multilingual if "fine-tuned" in config.candidates else None
        if (parent := self._named(config.parent)).legs:
            raise InputError(f"parent: the {self._direction} model is a pivot, which cannot be fine-tuned.")
        return parent

    @property
    def starts(self) -> list[str]:
        """The choices of train.start."""
        config = self.planned.config
        from_scratch = "single" in config.candidates and not (config.parent or self.planned.is_zero_shot)
        return ["scratch"] * from_scratch + ["parent"] if self.parent else ["scratch"]

    @property
    def teacher(self) -> Bundle:
        return self._named(self.planned.config.teacher or "champion")

    @property
    def reverse(self) -> Bundle:
        """What translates monolingual text back. For a zero-shot direction, that is the multilingual model."""
        reverse = self._direction.reverse
        own = self.multilingual and self.multilingual.towards(reverse)
        if found := (own if self.planned.is_zero_shot else None) or self._settled_champion(reverse) or own:
            return found
        raise InputError(f"data.monolingual needs a {reverse} champion to translate it. Sweep that direction first.")

    def _named(self, model: str) -> Bundle:
        if model != "champion":
            return find_model(model, str(self._direction))
        self._registry.catalogue.require_champion(self._direction)
        champion = self._settled_champion(self._direction)
        assert champion
        return champion

    def _settled_champion(self, direction: Direction) -> Bundle | None:
        """The champion before any that this sweep made, or each night's run would build on the last and start anew."""
        catalogue = self._registry.catalogue
        if not (champion := catalogue.champion(direction)):
            return None
        versions = {str(one.version): one.tags for one in self._registry.versions(direction)}
        planned = self.run.plan.directions.get(direction)
        version = str(champion.version)
        builds_on_others = planned and (planned.wave > Wave.ORDINARY or planned is self.planned)
        while builds_on_others and (tags := versions.pop(version)).get("sweep") == self.run.config.name:
            if tags.get("replaced") not in versions:
                break
            version = tags["replaced"]
        return catalogue.bundle(f"models:/{model_name(direction)}/{version}")

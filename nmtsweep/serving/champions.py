"""The champions that are in memory, kept in step with the registry."""

import logging
import time
from collections import OrderedDict
from dataclasses import dataclass

from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.schema import Settings
from nmt_core.translator import Translator
from tasks.commands import translator_for
from tasks.registry import Registry

_FRESH_SECONDS = 0.25

_log = logging.getLogger(__name__)


@dataclass
class Serving:
    translator: Translator
    version: int
    checked_at: float


class Champions:
    def __init__(self, registry: Registry, most: int, settings: Settings) -> None:
        self._registry, self._most, self._settings = registry, most, settings
        self.loaded: OrderedDict[Direction, Serving] = OrderedDict()
        """The least recently used first."""
        self._directions: list[Direction] = []
        self._listed_at = -_FRESH_SECONDS

    def directions(self, fresh: bool = True) -> list[Direction]:
        if fresh and time.monotonic() - self._listed_at > _FRESH_SECONDS:
            self._directions, self._listed_at = self._registry.served(), time.monotonic()
        return self._directions

    def serving(self, direction: Direction) -> Serving:
        """Today's champion. If that cannot be had, the one in memory goes on. For one thread only."""
        current = self.loaded.get(direction)
        if current is None or time.monotonic() - current.checked_at > _FRESH_SECONDS:
            try:
                current = self._refreshed(direction, current)
            except Exception:
                if current is None:
                    raise
                _log.exception(f"{direction}: still serving version {current.version}")
            if current is None:
                self.loaded.pop(direction, None)
                raise InputError(f"{direction} has no champion.")
            current.checked_at, self.loaded[direction] = time.monotonic(), current
        self.loaded.move_to_end(direction)
        while len(self.loaded) > self._most:
            self.loaded.popitem(last=False)
        return current

    def _refreshed(self, direction: Direction, current: Serving | None) -> Serving | None:
        champion = self._registry.champion(direction)
        if champion is None:
            return None
        if current and current.version == champion.version:
            return current
        return Serving(translator_for(self._registry.bundle(champion), self._settings), champion.version, 0)

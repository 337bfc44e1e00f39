"""The champions that are in memory, kept in step with the registry."""

import logging
import time
from collections import OrderedDict
from dataclasses import dataclass

from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.schema import Settings
from nmt_core.translator import Translator
from tasks.catalogue import Catalogue
from tasks.config import Alias
from tasks.models import translator_for

_FRESH_SECONDS = 0.25
_MOST_DIRECTIONS = 200

_log = logging.getLogger(__name__)


@dataclass
class Serving:
    translator: Translator
    version: int
    weights: str
    """The directions of one multilingual model have the same, and count as one model."""
    checked_at: float


class Champions:
    def __init__(self, catalogue: Catalogue, most: int, settings: Settings, alias: Alias) -> None:
        """A direction with no model under the `alias` is served by its champion."""
        self._catalogue, self._most, self._settings = catalogue, most, settings
        self._aliases = list[Alias](dict.fromkeys((alias, "champion")))
        self.loaded: OrderedDict[Direction, Serving] = OrderedDict()
        """The least recently used first."""
        self._directions: list[Direction] = []
        self._listed_at = -_FRESH_SECONDS

    def directions(self, fresh: bool = True) -> list[Direction]:
        if fresh and time.monotonic() - self._listed_at > _FRESH_SECONDS:
            served = {direction for alias in self._aliases for direction in self._catalogue.served(alias)}
            self._directions, self._listed_at = sorted(served), time.monotonic()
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
        while (
            len({one.weights for one in self.loaded.values()}) > self._most
            or len(self.loaded) > _MOST_DIRECTIONS + self._most
        ):
            self.loaded.popitem(last=False)
        return current

    def _refreshed(self, direction: Direction, current: Serving | None) -> Serving | None:
        champion = next(filter(None, (self._catalogue.champion(direction, alias) for alias in self._aliases)), None)
        if champion is None:
            return None
        if current and current.version == champion.version:
            return current
        bundle = self._catalogue.bundle(champion.uri)
        return Serving(translator_for(bundle, self._settings), champion.version, bundle.weights_digest, 0)

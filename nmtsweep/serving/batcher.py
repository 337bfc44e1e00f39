"""Gathers concurrent requests into batches, and translates them on one thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from nmt_core.data.direction import Direction
from nmt_core.system import Scored
from nmt_core.text.glossary import Terms
from nmtsweep.serving.champions import Champions

_MOST_WAITING_CHARACTERS = 2_000_000
_BATCH_CHARACTERS = 50_000  # past this, other directions get a turn
_LULL_SECONDS = 0.003
_MOST_LULLS = 8


class BusyError(Exception):
    """Too much is waiting already."""


class Manner(NamedTuple):
    """Requests share a batch if they agree in this."""

    direction: Direction
    n_best: int
    terms: Terms


class Answer(NamedTuple):
    translations: list[list[Scored]]
    version: int


@dataclass(eq=False)
class _Job:
    manner: Manner
    texts: list[str]
    answer: asyncio.Future[Answer] = field(default_factory=asyncio.Future)

    @property
    def size(self) -> int:
        return sum(len(text) + 1 for text in self.texts)


class Batcher:
    def __init__(self, champions: Champions) -> None:
        self._champions, self._thread = champions, ThreadPoolExecutor(1)
        self._waiting: list[_Job] = []
        self._characters, self._crowd = 0, 0
        self._worker: asyncio.Task[None] | None = None

    async def translate(self, manner: Manner, texts: list[str]) -> Answer:
        job = _Job(manner, texts)
        if self._characters + job.size > _MOST_WAITING_CHARACTERS:
            raise BusyError
        self._waiting.append(job)
        self._characters += job.size
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(job.answer)

    async def _work(self) -> None:
        while self._waiting:
            await self._let_the_crowd_return()
            batch = self._take_batch()
            try:
                answers = await asyncio.get_running_loop().run_in_executor(self._thread, self._run, batch)
                for job, answer in zip(batch, answers, strict=True):
                    job.answer.set_result(answer)
            except Exception as error:
                for job in batch:
                    job.answer.set_exception(error)
            self._crowd = len(batch) + len(self._waiting)

    async def _let_the_crowd_return(self) -> None:
        """Clients that were just answered soon ask again. A lone client never waits."""
        for _ in range(_MOST_LULLS):
            if (before := len(self._waiting)) >= self._crowd:
                return
            await asyncio.sleep(_LULL_SECONDS)
            if len(self._waiting) == before:
                return

    def _take_batch(self) -> list[_Job]:
        batch, rest, size = list[_Job](), list[_Job](), 0
        for job in self._waiting:
            joins = job.manner == self._waiting[0].manner and size < _BATCH_CHARACTERS
            (batch if joins else rest).append(job)
            size += job.size * joins
        self._waiting, self._characters = rest, self._characters - size
        return batch

    def _run(self, batch: list[_Job]) -> list[Answer]:
        direction, count, terms = batch[0].manner
        serving = self._champions.serving(direction)
        found = serving.translator.n_best([text for job in batch for text in job.texts], terms, count)
        return [Answer(list(islice(found, len(job.texts))), serving.version) for job in batch]

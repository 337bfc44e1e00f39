"""Prefect answers 503 while SQLite has another writer. Its client then asks again, but its UI shows an error."""

import asyncio
from collections import deque
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PAUSES = [min(0.01 * 1.5**attempt, 0.5) for attempt in range(30)]  # about 11 seconds in all


class Retries:
    """Puts a request to the app again while the answer is 503."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = list[Message]()
        for pause in _PAUSES if scope["type"] == "http" else ():
            if await self._answers(scope, _replaying(received, receive), send):
                return
            await asyncio.sleep(pause)
        await self._app(scope, _replaying(received, receive) if received else receive, send)

    async def _answers(self, scope: Scope, receive: Receive, send: Send) -> bool:
        is_busy = False

        async def unless_busy(message: Message) -> None:
            nonlocal is_busy
            is_busy |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
            if not is_busy:
                await send(message)

        try:
            await self._app(dict(scope), receive, unless_busy)
        except Exception:  # Starlette raises again what it has answered
            if not is_busy:
                raise
        return not is_busy


def _replaying(received: list[Message], receive: Receive) -> Receive:
    """First what earlier attempts read, and then the rest, which is added to `received`."""
    earlier = deque(received)

    async def replay() -> Message:
        if earlier:
            return earlier.popleft()
        received.append(await receive())
        return received[-1]

    return replay

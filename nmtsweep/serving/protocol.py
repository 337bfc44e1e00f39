"""LibreTranslate's routes, as a Starlette application."""

from collections.abc import Awaitable, Callable, Mapping
from hmac import compare_digest
from http import HTTPStatus
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Message

from nmt_core.data.direction import Direction
from nmt_core.data.identification import likeliest
from nmt_core.data.languages import AmbiguousLanguageError, language_name, match
from nmt_core.errors import InputError
from nmt_core.text.glossary import Terms
from nmtsweep.serving.batcher import Batcher, BusyError, Manner
from nmtsweep.serving.champions import Champions

MOST_BYTES = 1_000_000
MOST_CHARACTERS = 100_000
_DETECTED_FROM = 2000  # characters
_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}

Fields = Mapping[str, Any]
Parsed = TypeVar("Parsed", bound=BaseModel)


class _Text(BaseModel):
    q: str | list[str]

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class _Translation(_Text):
    source: str = Field(max_length=30)
    target: str = Field(max_length=30)
    format: Literal["text", "html"] = "text"
    """Markup is kept in both."""
    alternatives: int = Field(0, ge=0, le=10)
    terms: dict[str, str] = Field({}, max_length=1000)


class Endpoint:
    def __init__(self, champions: Champions, host: str, api_key: str, terms: Callable[[Direction], Terms]) -> None:
        self._champions = champions
        self._batcher = Batcher(champions)
        self._api_key = api_key
        self._hosts = {*_LOOPBACK_NAMES, host}
        self._read_terms, self._terms = terms, dict[Direction, Terms]()

    def app(self) -> Starlette:
        routes = [
            Route("/translate", self._guarded(self._translate), methods=["POST"]),
            Route("/detect", self._guarded(self._detect), methods=["POST"]),
            # LibreTranslate's clients do not all send their key for this one.
            Route("/languages", self._guarded(self._languages, needs_key=False), methods=["GET", "POST"]),
            Route("/health", self._guarded(self._health, needs_key=False)),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _refusal, Exception: _refusal})

    def _guarded(
        self, answer: Callable[[Fields], Awaitable[Any]], needs_key: bool = True
    ) -> Callable[[Request], Awaitable[JSONResponse]]:
        async def route(request: Request) -> JSONResponse:
            # With no key, any page in the user's browser could call a loopback port.
            origins = f"//{request.headers.get('host', '')}", request.headers.get("origin", "//localhost")
            if not self._api_key and any(urlsplit(origin).hostname not in self._hosts for origin in origins):
                raise HTTPException(
                    HTTPStatus.FORBIDDEN, "Without an API key, only this machine's own names are served."
                )
            fields = await _fields(request)
            key = str(fields.get("api_key") or request.headers.get("authorization", "").removeprefix("Bearer "))
            if needs_key and self._api_key and not compare_digest(key.encode(), self._api_key.encode()):
                raise HTTPException(HTTPStatus.FORBIDDEN, "Invalid API key")
            try:
                return JSONResponse(await answer(fields))
            except (InputError, AmbiguousLanguageError) as error:
                raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None
            except BusyError:
                raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, "Too much text is waiting. Try again.") from None

        return route

    async def _translate(self, fields: Fields) -> dict[str, Any]:
        asked, answer = _parse(_Translation, fields), dict[str, Any]()

        def shaped(values: list[Any]) -> Any:
            return values[0] if isinstance(asked.q, str) else values

        source = asked.source
        if source == "auto":
            detected = await run_in_threadpool(self._detected, asked, asked.target)
            source = detected["language"]
            answer["detectedLanguage"] = shaped([detected] * len(asked.texts))
        if source.lower() == asked.target.lower():
            return answer | {"translatedText": asked.q}
        direction = _resolve(source, asked.target, self._champions.directions(fresh=False))
        direction = direction or _resolve(source, asked.target, await run_in_threadpool(self._champions.directions))
        if not direction:
            raise InputError(f"{source} to {asked.target} is not supported. /languages lists what is.")
        if direction not in self._terms:
            self._terms[direction] = await run_in_threadpool(self._read_terms, direction)
        terms = {**self._terms[direction], **asked.terms} if asked.terms else self._terms[direction]
        found, version = await self._batcher.translate(Manner(direction, 1 + asked.alternatives, terms), asked.texts)
        if asked.alternatives:
            answer["alternatives"] = shaped([[one.text for one in ranked[1:]] for ranked in found])
        texts = shaped([ranked[0].text for ranked in found])
        return {"translatedText": texts, **answer, "model": {"direction": str(direction), "version": version}}

    async def _detect(self, fields: Fields) -> list[dict[str, Any]]:
        return [await run_in_threadpool(self._detected, _parse(_Text, fields), None)]

    def _detected(self, asked: _Text, target: str | None) -> dict[str, Any]:
        """Among the languages that could be meant."""
        directions = self._champions.directions()
        if target:
            codes = [one.source for one in directions if _resolve(one.source, target, [one])]
        else:
            codes = [code for direction in directions for code in direction]
        if not codes:
            raise InputError(f"nothing translates into {target or 'any language'} yet. /languages lists what does.")
        candidates = [*dict.fromkeys([*map(_public, codes), *filter(None, [target])])]
        code, chance = likeliest(" ".join(asked.texts)[:_DETECTED_FROM], candidates)
        return {"confidence": round(100 * chance), "language": code}

    async def _languages(self, fields: Fields) -> list[dict[str, Any]]:
        targets: dict[str, list[str]] = {}
        for source, target in await run_in_threadpool(self._champions.directions):
            targets.setdefault(source, []).append(_public(target))
            targets.setdefault(target, [])
        return [
            {"code": _public(code), "name": language_name(code), "targets": targets[code]} for code in sorted(targets)
        ]

    async def _health(self, fields: Fields) -> dict[str, Any]:
        return {
            "status": "ok",
            "loaded": {str(direction): one.version for direction, one in self._champions.loaded.copy().items()},
        }


def _public(code: str) -> str:
    return code.replace("_", "-")


def _resolve(source: str, target: str, directions: list[Direction]) -> Direction | None:
    asked = Direction(source.replace("-", "_"), target.replace("-", "_"))
    if asked in directions:
        return asked
    first = match(asked.source, (one.source for one in directions), asked)
    second = match(asked.target, (one.target for one in directions if one.source == first), asked)
    return Direction(first, second) if first and second else None


def _parse(kind: type[Parsed], fields: Fields) -> Parsed:
    try:
        asked = kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"Invalid request: {problem['loc'][0]}: {problem['msg']}") from None
    if isinstance(asked, _Text) and (size := sum(map(len, asked.texts))) > MOST_CHARACTERS:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{size:,} characters are over the limit of {MOST_CHARACTERS:,}."
        )
    return asked


async def _fields(request: Request) -> Fields:
    """From the query, and from a body that is JSON or a form."""
    too_large = HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may have up to {MOST_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        if (received := received + len(message.get("body", b""))) > MOST_BYTES:
            raise too_large
        return message

    bounded = Request(request.scope, receive)
    if "json" not in request.headers.get("content-type", ""):
        async with bounded.form(max_files=0) as form:
            return {**request.query_params, **form}
    try:
        return {**request.query_params, **from_json(await bounded.body() or b"{}")}
    except (ValueError, TypeError):
        raise HTTPException(HTTPStatus.BAD_REQUEST, "Invalid request: the body is not a JSON object.") from None


async def _refusal(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    return JSONResponse({"error": "Cannot translate. The server's log says why."}, HTTPStatus.INTERNAL_SERVER_ERROR)

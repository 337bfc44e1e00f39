"""HTTP basic authentication for MLflow, whose own needs a second database and a user manager."""

from base64 import b64encode
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class PasswordGate:
    def __init__(self, app: ASGIApp, login: str) -> None:
        self._app, self._expected = app, b"Basic " + b64encode(login.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app if scope["type"] == "lifespan" else self._answer(Headers(scope=scope))
        await answer(scope, receive, send)

    def _answer(self, headers: Headers) -> ASGIApp:
        if not compare_digest(headers.get("authorization", "").encode(), self._expected):
            challenge = {"WWW-Authenticate": 'Basic realm="nmtsweep"'}
            return PlainTextResponse("This needs the workspace's password.", 401, challenge)
        # A browser that has logged in also sends the password with the requests that other pages make.
        if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
            return PlainTextResponse("Requests from other pages are refused.", 403)
        return self._app

"""Corpora by URL, kept in a cache and fetched again only when the server says they changed."""

import json
import logging
import os
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import httpx

from nmt_core.errors import InputError
from nmt_core.files import staged, value_digest

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs whole URLs, tokens included


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def without_secrets(location: str) -> str:
    """A location fit for logs: a URL loses its user, password and query."""
    if not is_url(location):
        return location
    parts = urlsplit(location)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def download(url: str, cache: Path) -> Path | None:
    """The local copy of `url`, in which ${NAME} is an environment variable. None if the server has none."""
    shown = without_secrets(url)
    path = cache / "downloads" / value_digest(url) / f"copy-{Path(urlsplit(url).path).name}"
    stamp = path.with_name("validators.json")
    headers = json.loads(stamp.read_text()) if stamp.exists() and path.exists() else {}
    try:
        with httpx.stream(
            "GET",
            os.path.expandvars(url),
            headers={**headers, "Accept-Encoding": "identity"},
            follow_redirects=True,
            timeout=60,
        ) as response:
            if response.status_code == HTTPStatus.NOT_FOUND:
                return None
            if response.status_code == HTTPStatus.NOT_MODIFIED:
                return path
            if not response.is_success:
                raise InputError(f"{shown}: the server answered {response.status_code}. Check the URL.")
            with staged(path) as draft, draft.open("wb") as file:
                file.writelines(response.iter_raw())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(
            f"{shown}: could not be downloaded ({type(error).__name__}). Check the URL and the network."
        ) from None
    validators = {ask: response.headers[got] for got, ask in _VALIDATORS.items() if got in response.headers}
    with staged(stamp) as draft:
        draft.write_text(json.dumps(validators))
    return path

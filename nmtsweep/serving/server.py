"""Binds the port and runs the endpoint."""

import gc
import os
import sys
from contextlib import suppress

import uvicorn

from nmt_core.config import RunConfig
from nmt_core.data.direction import Direction
from nmt_core.data.terms import read_terms
from nmt_core.errors import InputError
from nmt_core.schema import Settings
from nmt_core.text.glossary import Terms
from nmtsweep.ports import address, is_loopback, listen
from nmtsweep.serving.champions import Champions
from nmtsweep.serving.protocol import Endpoint
from tasks.config import Alias
from tasks.models import open_catalogue

API_KEY = "NMTSWEEP_API_KEY"


def serve(host: str, port: int, most_models: int, terms: str | None, settings: Settings, alias: Alias) -> None:
    api_key = os.environ.get(API_KEY, "")
    if not (api_key or is_loopback(host)):
        raise InputError(f"--host {host} can be reached from other machines, so it needs an API key. Set {API_KEY}.")
    if most_models < 1:
        raise InputError("--max-models must be 1 or more.")
    if other := next((key for key in settings if not key.startswith("decode.")), None):
        raise InputError(f"{other} cannot be set on a trained model. Only decode.* can.")
    RunConfig.parse(settings)

    def terms_for(direction: Direction) -> Terms:
        return read_terms(terms, direction) if terms else {}

    with listen(port, "--port", host) as listener:
        champions = Champions(open_catalogue(), most_models, settings, alias)
        app = Endpoint(champions, host, api_key, terms_for).app()
        served = champions.directions()
        gc.freeze()  # or every collection would walk all of torch and MLflow
        what = served[0] if len(served) == 1 else f"{len(served)} directions"
        print(f"Serving {what} at {address(listener)}. Ctrl-C stops it.", file=sys.stderr, flush=True)
        # No access log: a query can hold a user's text, or the key.
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=10)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])

"""The stores' databases: SQLite files in the workspace, or a shared installation's PostgreSQL."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nmt_core.files import staged
from tasks.workspace import Workspace


def sqlite_url(path: Path, driver: str = "sqlite") -> str:
    return f"{driver}:///{quote(str(path))}"


def database_url(workspace: Workspace, store: str) -> str:
    return workspace.server.url(store) if workspace.server else sqlite_url(workspace.home / f"{store}.db")


def engine_options(workspace: Workspace) -> dict[str, Any]:
    return {"pool_pre_ping": True, "pool_size": 2} if workspace.server else {"connect_args": {"timeout": 120}}


def ensure_database(workspace: Workspace, store: str, create_tables: Callable[[str], None]) -> str:
    """Make a database once, and return its URL. No library survives a race in its migrations, nor SQLite a kill."""
    path, url = workspace.home / f"{store}.db", database_url(workspace, store)
    if workspace.server:
        with workspace.claim(path.name):
            workspace.server.create_database(store)
            create_tables(url)
    elif not path.exists():
        with workspace.lock(path.name):
            if not path.exists():
                with staged(path) as draft:
                    create_tables(sqlite_url(draft))
                    with closing(sqlite3.connect(draft)) as connection:
                        connection.execute("PRAGMA journal_mode=WAL")  # so that readers never block a writer
    return url

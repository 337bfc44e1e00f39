"""The workspace's SQLite databases."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from nmt_core.files import staged
from tasks.workspace import Workspace


def database_url(path: Path, driver: str = "sqlite") -> str:
    return f"{driver}:///{quote(str(path))}"


def ensure_database(workspace: Workspace, name: str, create_tables: Callable[[str], None]) -> Path:
    """Make a database once, beside its place: neither library survives a race or a kill in its migrations."""
    path = workspace.home / name
    if not path.exists():
        with workspace.lock(name):
            if not path.exists():
                with staged(path) as draft:
                    create_tables(database_url(draft))
                    with closing(sqlite3.connect(draft)) as connection:
                        connection.execute("PRAGMA journal_mode=WAL")  # so that readers never block a writer
    return path

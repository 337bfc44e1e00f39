"""A shared installation's PostgreSQL server: its databases, its addresses, and locks that hold across machines.

A process takes its locks through one session, its lease, which the server ends after a time without a word. Every
commit first checks the lease, and a transaction may idle only for a third of that time. So nothing that a lost
worker writes can land after another has taken over.
"""

import os
import threading
import time
from contextlib import closing, suppress
from functools import cache
from typing import Any

import psycopg
from psycopg import sql
from psycopg.types.json import Json
from sqlalchemy import Engine, event, make_url
from sqlalchemy.exc import ArgumentError

from nmt_core.errors import InputError, RunError

LEASE_SECONDS = float(os.environ.get("NMTSWEEP_LEASE_SECONDS", 60))


class LostLeaseError(RunError):
    def __init__(self) -> None:
        super().__init__("this machine lost its connection to PostgreSQL, and its work has gone to others.")


class Server:
    def __init__(self, url: str) -> None:
        try:
            self._url = make_url(url).set(drivername="postgresql")
        except (ArgumentError, ValueError):
            self._url = make_url("none://")
        if not (url.startswith("postgres") and self._url.database):
            raise InputError("NMTSWEEP_DATABASE_URL: write postgresql://USER:PASSWORD@HOST/DATABASE.")
        self._guard, self._held, self._heard_at = threading.RLock(), 0, 0.0
        self._lease: psycopg.Connection[Any] | None = None
        event.listen(Engine, "commit", lambda connection: self.require_lease())

    def url(self, store: str, driver: str = "psycopg") -> str:
        """Each store has a database of its own, since each library migrates with Alembic."""
        url = self._url.set(drivername=f"postgresql+{driver}", database=f"{self._url.database}_{store}")
        if driver == "psycopg":
            url = url.update_query_dict({"options": f"-cidle_in_transaction_session_timeout={LEASE_SECONDS / 3:.0f}s"})
        elif "sslmode" in url.query:  # asyncpg's name for it
            url = url.update_query_dict({"ssl": str(url.query["sslmode"])}).difference_update_query(["sslmode"])
        return url.render_as_string(hide_password=False)

    def create_database(self, store: str) -> None:
        name = f"{self._url.database}_{store}"
        with closing(self._connect()) as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
                try:
                    connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
                except psycopg.errors.InsufficientPrivilege:
                    raise InputError(f"this user may not create the database {name}. Create it for them.") from None

    def publish(self, services: dict[str, str]) -> None:
        with closing(self._connect()) as connection, connection.transaction():
            connection.execute("CREATE TABLE IF NOT EXISTS nmtsweep_services (services json)")
            connection.execute("DELETE FROM nmtsweep_services")
            connection.execute("INSERT INTO nmtsweep_services VALUES (%s)", [Json(services)])

    def services(self) -> dict[str, str]:
        """The addresses and the login that `nmtsweep up` published last."""
        with closing(self._connect()) as connection, suppress(psycopg.errors.UndefinedTable):
            for (services,) in connection.execute("SELECT services FROM nmtsweep_services"):
                return services
        raise InputError("NMTSWEEP_DATABASE_URL has no installation yet. Run `nmtsweep up` with it first.")

    def try_lock(self, name: str) -> bool:
        with self._guard:
            if not self._held and not self._is_heard():
                self._lease = self._connect()
                self._lease.execute(f"SET idle_session_timeout = '{LEASE_SECONDS:.0f}s'".encode())
                threading.Thread(target=self._keep_alive, args=[self._lease], daemon=True).start()
            taken = self._ask("SELECT pg_try_advisory_lock(hashtextextended(%s, 0))", name)
            self._held += taken
            return taken

    def unlock(self, name: str) -> None:
        with self._guard, suppress(LostLeaseError):
            self._held -= 1
            self._ask("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", name)

    def require_lease(self) -> None:
        if self._held and time.time() - self._heard_at > LEASE_SECONDS / 2 and not self._is_heard():
            raise LostLeaseError

    def _is_heard(self) -> bool:
        with suppress(LostLeaseError):
            return self._ask("SELECT true")
        return False

    def _ask(self, query: str, *values: str) -> bool:
        with self._guard, suppress(psycopg.Error):
            asked_at = time.time()  # unlike the monotonic clock, it runs while the machine sleeps
            for (answer,) in self._lease.execute(query.encode(), values) if self._lease else ():
                self._heard_at = asked_at
                return answer
        self._heard_at = 0
        raise LostLeaseError

    def _keep_alive(self, lease: psycopg.Connection[Any]) -> None:
        while self._lease is lease and self._is_heard():
            time.sleep(LEASE_SECONDS / 10)

    def _connect(self) -> psycopg.Connection[Any]:
        address = self._url.render_as_string(hide_password=False)
        patience = round(1000 * LEASE_SECONDS)
        try:
            return psycopg.connect(address, autocommit=True, connect_timeout=20, tcp_user_timeout=patience)
        except psycopg.Error as error:
            cause = str(error).splitlines()[0]
            raise RunError(f"NMTSWEEP_DATABASE_URL: could not connect to {self._url.host}: {cause}") from None


server_at = cache(Server)

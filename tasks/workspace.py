"""The folder that holds all state. It says where things are, and never affects what a model is."""

import errno
import json
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from filelock import BaseFileLock, FileLock, Timeout

from nmt_core.data.downloads import is_url
from nmt_core.errors import InputError, RunError
from nmt_core.files import staged, value_digest

if TYPE_CHECKING:
    from tasks.postgres import Server

FORMAT_VERSION = 1
USER = "nmtsweep"
BASE_FOLDER = "NMTSWEEP_BASE_FOLDER"
_LEAST_FREE_BYTES = 32 * 2**20
_CREDENTIALS = re.compile(r"(?<=://)[^/?#]+(?=@)|(?<=[?&])([^=&]+=)?[^&]+")


def sweep_label(name: str) -> str:
    """Names a sweep's lock, and tags its runs in Prefect."""
    return f"sweep:{name}"


def enter_base_folder() -> Path:
    """Move a worker's flow run to where `nmtsweep up` was started, which is where relative paths begin.

    It cannot start there, because Prefect would import a user's own flows.py in place of ours.
    """
    os.chdir(os.environ.get(BASE_FOLDER, "."))
    return Path.cwd()


@dataclass(frozen=True)
class Workspace:
    home: Path
    database: str | None = field(default=None, repr=False)
    """The URL of a shared installation's PostgreSQL. The folder then holds only this machine's caches and drafts."""

    @classmethod
    def locate(cls) -> Self:
        """NMTSWEEP_HOME, which may not exist yet."""
        home = Path(os.environ.get("NMTSWEEP_HOME") or ".nmtsweep").expanduser().resolve()
        return cls(home, os.environ.get("NMTSWEEP_DATABASE_URL") or None)

    @classmethod
    def open(cls) -> Self:
        """NMTSWEEP_HOME, made if need be. Only its owner may enter it."""
        workspace = cls.locate()
        if not workspace.exists():
            workspace._create()
        version = json.loads(workspace._marker.read_text())["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{workspace.home} has workspace format {version}, and this version of nmtsweep reads up to "
                f"{FORMAT_VERSION}. Upgrade nmtsweep."
            )
        os.environ.setdefault("PREFECT_HOME", str(workspace.prefect_home))
        os.environ.update({path.name: path.read_text() for path in workspace._secrets.glob("NMTSWEEP_*")})
        return workspace

    def exists(self) -> bool:
        return self._marker.exists()

    @property
    def has_stores(self) -> bool:
        return bool(self.database) or self.exists()

    @property
    def server(self) -> "Server | None":
        if not self.database:
            return None
        from tasks.postgres import server_at

        return server_at(self.database)

    @property
    def machine(self) -> str:
        """Tells the machines of a shared installation apart. Empty without one."""
        return f"@{value_digest(os.uname().nodename, str(self.home))}" if self.database else ""

    def _create(self) -> None:
        self.home.mkdir(parents=True, exist_ok=True)
        status = self.home.stat()
        if status.st_uid != os.getuid() or status.st_mode & stat.S_ISVTX:
            raise InputError(f"NMTSWEEP_HOME: {self.home} is shared with other users. Name a folder of your own.")
        self.home.chmod(0o700)
        with self.lock("workspace"):
            if not self.exists():
                self._hide_from_git()
                self._keep_secret("password", secrets.token_urlsafe(24))
                with staged(self._marker) as draft:
                    draft.write_text(json.dumps({"format_version": FORMAT_VERSION}))

    def _hide_from_git(self) -> None:
        """It has passwords and users' text, and by default lies in the current folder."""
        if {path.name for path in self.home.iterdir()} == {"locks"}:  # or it would hide the user's own files too
            (self.home / ".gitignore").write_text("*\n")

    @property
    def _marker(self) -> Path:
        return self.home / "workspace.json"

    @property
    def _secrets(self) -> Path:
        return self.home / "secrets"

    @property
    def password_file(self) -> Path:
        return self._secrets / "password"

    @property
    def login(self) -> str:
        """user:password, for both UIs."""
        return f"{USER}:{self.password_file.read_text().strip()}"

    @property
    def cache(self) -> Path:
        return self.home / "cache"

    @property
    def prefect_home(self) -> Path:
        return self.home / "prefect"

    @property
    def services_file(self) -> Path:
        return self.home / "services.json"

    def scratch(self, sweep: str) -> Path:
        """Checkpoints and drafts of a sweep's unfinished work."""
        return self.home / "scratch" / sweep

    def services(self) -> dict[str, str]:
        """The addresses of `nmtsweep up` with its login, if it is running."""
        if self.server:
            return self.server.services()
        with self.try_lock("up") as free:
            if free or not self.services_file.exists():
                return {}
            return {**json.loads(self.services_file.read_text()), "login": self.login}

    def lock(self, name: str) -> BaseFileLock:
        """A lock on this machine, freed when its holder dies. A thread may take it again while holding it."""
        return FileLock(self.home / "locks" / f"{name}.lock", is_singleton=True)

    @contextmanager
    def try_lock(self, name: str, seconds: float = 0) -> Iterator[bool]:
        """Hold a lock and yield True, or yield False if another holds it for longer than `seconds`."""
        lock = self.lock(name)
        try:
            lock.acquire(timeout=seconds)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    @contextmanager
    def claim(self, name: str, seconds: float = -1) -> Iterator[bool]:
        """Like `try_lock`, across all the machines of an installation. By default it waits for ever."""
        deadline = time.monotonic() + seconds
        with self.try_lock(name, seconds) as held:
            if not (held and (server := self.server)):
                yield held
                return
            while not (held := server.try_lock(name)) and (seconds < 0 or time.monotonic() < deadline):
                time.sleep(0.02)
            try:
                yield held
            finally:
                if held:
                    server.unlock(name)

    def is_claimed(self, name: str) -> bool:
        with self.claim(name, 0) as free:
            return not free

    def conceal(self, location: str) -> str:
        """Swap a URL's password and query values for variables, whose values stay in this workspace."""

        def variable(match: re.Match[str]) -> str:
            key = match[1] or ""
            secret = match[0].removeprefix(key)
            if "{" in secret:  # {lang}, or a variable already
                return match[0]
            name = f"NMTSWEEP_SECRET_{value_digest(self.login, secret)}"
            self._keep_secret(name, secret)
            os.environ[name] = secret
            return f"{key}${{{name}}}"

        return _CREDENTIALS.sub(variable, location) if is_url(location) else location

    def _keep_secret(self, name: str, value: str) -> None:
        with staged(self._secrets / name) as draft:
            draft.touch(mode=0o600)
            draft.write_text(value)

    def require_room(self, failure: BaseException | None = None) -> None:
        """Raise if the disk is full, or if that is what caused `failure`, whatever it calls itself."""
        no_space = isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT)
        if no_space or (self.home.exists() and shutil.disk_usage(self.home).free < _LEAST_FREE_BYTES):
            raise RunError(
                f"the disk is full (workspace {self.home}). Make room and run the same command again; "
                "nothing that had finished is lost."
            ) from failure

"""A run's files in MLflow's artifact store: a folder in the workspace, or behind a shared installation's server."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit
from uuid import uuid4

from nmt_core.errors import RunError
from nmt_core.files import remove, staged
from tasks.workspace import Workspace

if TYPE_CHECKING:
    import httpx

SERVED = "mlflow-artifacts:"
MODEL, MODEL_FILE = "model", "MLmodel"


class Artifacts:
    """Each name is a file or a folder, which appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, name: str) -> bool:
        return (self._folder / name).exists()

    def fetch(self, name: str, changes: bool = False) -> Path:
        """Its place on this machine, which does not exist if it was never written. One that `changes` is read anew."""
        return self._folder / name

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        for abandoned in self._folder.glob(f".{name}.*.partial"):
            remove(abandoned)
        with staged(self._folder / name) as draft:
            yield draft
            if draft.is_dir():
                self._remove_here(name)

    def delete(self, name: str) -> None:
        self._remove_here(name)

    def _remove_here(self, name: str) -> None:
        if (path := self._folder / name).exists():
            remove(path.replace(self._folder / f".{name}.{uuid4().hex[:8]}.partial"))


class _Served(Artifacts):
    """What is fetched is kept in the workspace's cache. A model's MLmodel file goes up last, and comes down first."""

    def __init__(self, workspace: Workspace, root: str) -> None:
        super().__init__(mirror(workspace) / root)
        self._workspace, self._root = workspace, root

    def has(self, name: str) -> bool:
        parent, _, last = (f"{name}/{MODEL_FILE}" if name == MODEL else name).rpartition("/")
        return last in self._list(parent)

    def fetch(self, name: str, changes: bool = False) -> Path:
        path = self._folder / name
        if changes or not path.exists():
            with self._workspace.lock(f"fetch-{self._root.replace('/', '-')}"):
                if (changes or not path.exists()) and self.has(name):
                    with super().writing(name) as draft:
                        self._download(name, draft, self._list("")[name])
        return path

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f".{uuid4().hex}.upload"
        try:
            yield draft
            for path in sorted([draft, *draft.rglob("*")], key=lambda path: path.name == MODEL_FILE):
                if path.is_file():
                    with (
                        path.open("rb") as file,
                        self._request("PUT", Path(name, path.relative_to(draft)), content=file),
                    ):
                        pass
        finally:
            remove(draft)

    def delete(self, name: str) -> None:
        if name in self._list(""):
            for path in [Path(name, MODEL_FILE)] * (name == MODEL) + [Path(name)]:
                with self._request("DELETE", path):
                    pass
        self._remove_here(name)

    def _list(self, folder: str) -> dict[str, bool]:
        """Whether each name in it is a folder."""
        with self._request("GET", None, params={"path": f"{self._root}/{folder}".rstrip("/")}) as answer:
            answer.read()
        return {entry["path"]: entry.get("is_dir", False) for entry in answer.json().get("files", [])}

    def _download(self, name: str, to: Path, is_folder: bool) -> None:
        if is_folder:
            to.mkdir()
            for inner, inner_is_folder in self._list(name).items():
                self._download(f"{name}/{inner}", to / Path(inner).name, inner_is_folder)
        else:
            with self._request("GET", Path(name)) as answer, to.open("wb") as file:
                file.writelines(answer.iter_bytes())

    @contextmanager
    def _request(self, method: str, path: Path | None, **options: Any) -> Iterator["httpx.Response"]:
        import httpx

        route = "/api/2.0/mlflow-artifacts/artifacts" + (quote(f"/{self._root}/{path}") if path else "")
        try:
            with _client(self._workspace).stream(method, route, **options) as answer:
                yield answer.raise_for_status()
        except httpx.HTTPError as error:
            raise RunError(f"MLflow's artifact store failed: {error}. Is `nmtsweep up` running?") from None


@cache
def _client(workspace: Workspace) -> "httpx.Client":
    import httpx

    services = workspace.services()
    user, _, password = services["login"].partition(":")
    transport = httpx.HTTPTransport(retries=6)
    return httpx.Client(base_url=services["mlflow"], auth=(user, password), timeout=300, transport=transport)


def mirror(workspace: Workspace) -> Path:
    return workspace.cache / "artifacts"


def artifacts_at(workspace: Workspace, uri: str) -> Artifacts:
    path = unquote(urlsplit(uri).path)
    return _Served(workspace, path.strip("/")) if uri.startswith(SERVED) else Artifacts(Path(path))

"""The model bundle: a folder that holds all a translation needs, is written once, and has no pickle."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.files import file_digest, staged, value_digest
from nmt_core.schema import Settings, flatten

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Word = Annotated[str, Field(pattern=r"^\w+$")]


class Member(BaseModel):
    key: Word
    config: RunConfig
    vector_size: int = 0
    provenance: dict[str, Any]

    @property
    def weights(self) -> str:
        return f"members/{self.key}/weights.safetensors"


class Leg(BaseModel):
    """One direction of another bundle, pinned by the digest of its weights."""

    direction: str
    decode: DecodeConfig
    weights: Word
    run_id: Word | None
    """Where that bundle is stored, if it is not in this one's folder `legs`."""


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: Literal["ensemble", "route"] = "ensemble"
    """A single model is an ensemble of one. A route is a pivot, or one direction of a multilingual model."""
    directions: list[str] = Field(min_length=1)
    languages: list[str] = []
    """A multilingual model translates between any two of these, whether or not it trained on that direction."""
    members: list[Member] = []
    legs: list[Leg] = Field([], max_length=2)
    decode: DecodeConfig
    files: dict[Annotated[str, Field(pattern=r"^(\w+/)+\w[\w.]*$")], str] = {}
    """The SHA-256 of every other file."""

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if not (self.members or self.legs):
            raise ValueError("it has no members")
        return self


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    """As it is on disk, or narrowed to one direction or other decoding settings."""
    legs: tuple["Bundle", ...] = ()
    """Of a pivot."""
    run_id: str | None = None
    """The run that stores it."""

    @classmethod
    def open(cls, folder: Path, fetch: Callable[[str], "Bundle"] | None = None) -> "Bundle":
        """`fetch` gives the bundle that a run stores, for a route that does not hold its legs."""
        manifest = _read_manifest(folder)
        legs = [_open_leg(folder, leg, fetch) for leg in manifest.legs]
        return legs[0] if len(legs) == 1 else cls(folder, manifest, tuple(legs))

    @classmethod
    def write(cls, folder: Path, manifest: Manifest, files: Mapping[str, bytes | Path]) -> Self:
        require_vacant(folder)
        with staged(folder.absolute()) as draft:
            draft.mkdir()
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, Path):
                    shutil.copyfile(content, draft / name)
                else:
                    (draft / name).write_bytes(content)
            manifest = manifest.model_copy(update={"files": {name: file_digest(draft / name) for name in files}})
            (draft / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        return cls(folder, manifest)

    @classmethod
    def combine(cls, folder: Path, bundles: Sequence["Bundle"], decode: DecodeConfig) -> Self:
        """Write the ensemble of these bundles' members."""
        require_compatible(bundles)
        members = {member.key: member for bundle in bundles for member in bundle.manifest.members}
        files = {name: bundle.file(name) for bundle in reversed(bundles) for name in bundle.manifest.files}
        return cls.write(folder, bundles[0]._changed(members=[*members.values()], decode=decode).manifest, files)

    @classmethod
    def pivot(cls, first: "Bundle", second: "Bundle") -> Self:
        return cls(first.folder, _route([first, second]), (first, second))

    def copy(self, folder: Path) -> "Bundle":
        """Write it whole, with the legs of a pivot inside."""
        if not self.legs:
            return self.combine(folder, [self], self.manifest.decode)
        require_vacant(folder)
        with staged(folder.absolute()) as draft:
            self.refer(draft)
            for digest, leg in {leg.weights_digest: leg for leg in self.legs}.items():
                leg.copy(draft / "legs" / digest)
        return self.open(folder)

    def refer(self, folder: Path) -> None:
        """Write a route that names the runs that store the weights."""
        self.write(folder, _route(self.direct), {})

    @property
    def direct(self) -> tuple["Bundle", ...]:
        """The bundles that do the translating: a pivot's two, or this one."""
        return self.legs or (self,)

    @property
    def config(self) -> RunConfig:
        """Of the first member."""
        return self.direct[0].manifest.members[0].config

    @property
    def direction(self) -> Direction:
        if len(self.manifest.directions) > 1:
            raise InputError(f"this model translates {self._repertoire}. Say which way with --direction.")
        return Direction.parse(self.manifest.directions[0])

    def towards(self, direction: Direction) -> Self:
        if not (self.manifest.directions == [str(direction)] or {*direction} <= {*self.manifest.languages}):
            raise InputError(f"this model translates {self._repertoire}, not {direction}.")
        return self._changed(directions=[str(direction)])

    def decoding(self, settings: Settings) -> Self:
        """With `settings` laid over its decoding defaults."""
        for key in settings:
            if key.partition(".")[0] != "decode":
                raise InputError(f"{key} cannot be set on a trained model. Only decode.* can.")
        decode = RunConfig.parse(flatten({"decode": self.manifest.decode.flat()}) | flatten(settings)).decode
        return replace(self._changed(decode=decode), legs=tuple(leg.decoding(settings) for leg in self.legs))

    @property
    def digest(self) -> str:
        """Equal for two bundles with the same files, directions and decoding settings."""
        parts = [
            (one.manifest.directions, one.manifest.decode.model_dump(exclude_defaults=True)) for one in self.direct
        ]
        return value_digest(self.weights_digest, parts)

    @property
    def weights_digest(self) -> str:
        return value_digest(sorted(digest for one in self.direct for digest in one.manifest.files.values()))

    @property
    def kinship(self) -> str:
        """Equal for two bundles that can be ensembled."""
        model, files = self.config.model, self.manifest.files
        shared = [digest for name, digest in files.items() if name.startswith("tokenizer/") or model.family == "phrase"]
        return value_digest(shared, model.family, self.config.context.sentences, self.manifest.directions)

    @property
    def megabytes(self) -> float:
        paths = {one.folder / name for one in self.direct for name in one.manifest.files}
        return sum(path.stat().st_size for path in paths) / 1e6

    def file(self, name: str) -> Path:
        """The path of one of the bundle's files, checked against its digest."""
        path = self.folder / name
        if not path.is_file() or file_digest(path) != self.manifest.files.get(name):
            raise InputError(f"{path} is missing or damaged. Export the model again.")
        return path

    @property
    def _repertoire(self) -> str:
        return (
            f"between {', '.join(self.manifest.languages)}" if self.manifest.languages else self.manifest.directions[0]
        )

    def _changed(self, **fields: Any) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update=fields))


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a model bundle: it has no {MANIFEST}.")
    try:
        values = json.loads(path.read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has bundle format {values['format_version']}, and this version of nmtsweep "
                f"reads up to {FORMAT_VERSION}. Upgrade nmtsweep."
            )
        return Manifest.model_validate(values)
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
        raise InputError(f"{path} is damaged. Export the model again.") from None


def _open_leg(folder: Path, leg: Leg, fetch: Callable[[str], Bundle] | None) -> Bundle:
    inside = folder / "legs" / leg.weights
    found = fetch(leg.run_id) if fetch and leg.run_id and not inside.exists() else Bundle.open(inside)
    if found.weights_digest != leg.weights:
        raise InputError(f"{found.folder} is not the model that {folder} was made with. Export the model again.")
    return found.towards(Direction.parse(leg.direction))._changed(decode=leg.decode)


def _route(bundles: Sequence[Bundle]) -> Manifest:
    legs = [
        Leg(direction=str(one.direction), decode=one.manifest.decode, weights=one.weights_digest, run_id=one.run_id)
        for one in bundles
    ]
    direction = Direction(bundles[0].direction.source, bundles[-1].direction.target)
    return Manifest(kind="route", directions=[str(direction)], legs=legs, decode=legs[0].decode)


def require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and is never overwritten. Choose another, or remove it.")


def require_compatible(bundles: Sequence[Bundle]) -> None:
    if len({bundle.kinship for bundle in bundles}) > 1:
        raise InputError("models can only be ensembled if they share a direction, a tokenizer, a family and context.")

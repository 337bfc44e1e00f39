"""The model bundle: a folder that holds all a translation needs, is written once, and has no pickle."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from nmt_core.config import DecodeConfig, RunConfig, TokenizerConfig
from nmt_core.data.direction import Direction
from nmt_core.errors import InputError
from nmt_core.files import file_digest, staged, value_digest
from nmt_core.schema import Settings, flatten

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


class Member(BaseModel):
    key: str = Field(pattern=r"^\w+$")
    config: RunConfig
    provenance: dict[str, Any]

    @property
    def weights(self) -> str:
        return f"members/{self.key}/weights.safetensors"


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: Literal["ensemble"] = "ensemble"
    """A single model is an ensemble of one."""
    directions: list[str]
    members: list[Member] = Field(min_length=1)
    decode: DecodeConfig
    files: dict[Annotated[str, Field(pattern=r"^(\w+/)+\w[\w.]*$")], str] = {}
    """The SHA-256 of every other file."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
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
            return cls(folder, Manifest.model_validate(values))
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
            raise InputError(f"{path} is damaged. Export the model again.") from None

    @classmethod
    def write(cls, folder: Path, manifest: Manifest, files: Mapping[str, bytes | Path]) -> Self:
        require_vacant(folder)
        with staged(folder.absolute()) as draft:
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
        """Write the ensemble of these bundles' members. With one bundle, that is a copy."""
        require_compatible(bundles)
        members = {member.key: member for bundle in bundles for member in bundle.manifest.members}
        files = {name: bundle.file(name) for bundle in reversed(bundles) for name in bundle.manifest.files}
        directions = bundles[0].manifest.directions
        return cls.write(folder, Manifest(directions=directions, members=[*members.values()], decode=decode), files)

    @property
    def tokenizer_config(self) -> TokenizerConfig:
        return self.manifest.members[0].config.tokenizer

    @property
    def direction(self) -> Direction:
        return Direction.parse(self.manifest.directions[0])

    @property
    def digest(self) -> str:
        """Equal for two bundles with the same files and decoding settings."""
        return value_digest(self.weights_digest, self.manifest.decode.flat())

    @property
    def weights_digest(self) -> str:
        return value_digest(sorted(self.manifest.files.values()))

    @property
    def tokenizer_digest(self) -> str:
        return value_digest([digest for name, digest in self.manifest.files.items() if name.startswith("tokenizer/")])

    @property
    def megabytes(self) -> float:
        return sum((self.folder / name).stat().st_size for name in self.manifest.files) / 1e6

    def file(self, name: str) -> Path:
        """The path of one of the bundle's files, checked against its digest."""
        path = self.folder / name
        if not path.is_file() or file_digest(path) != self.manifest.files.get(name):
            raise InputError(f"{path} is missing or damaged. Export the model again.")
        return path

    def decoding(self, settings: Settings) -> DecodeConfig:
        """The bundle's decoding defaults with `settings` laid over them."""
        for key in settings:
            if key.partition(".")[0] != "decode":
                raise InputError(f"{key} cannot be set on a trained model. Only decode.* can.")
        return RunConfig.parse(flatten({"decode": self.manifest.decode.flat()}) | flatten(settings)).decode

    def require_direction(self, direction: Direction) -> None:
        if str(direction) not in self.manifest.directions:
            raise InputError(f"this model translates {', '.join(self.manifest.directions)}, not {direction}.")


def require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and is never overwritten. Choose another, or remove it.")


def require_compatible(bundles: Sequence[Bundle]) -> None:
    if len({(bundle.tokenizer_digest, bundle.direction) for bundle in bundles}) > 1:
        raise InputError("models can only be ensembled if they share a direction and a tokenizer.")

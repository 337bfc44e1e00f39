"""A search space: dotted config paths and their domains, some of them for one architecture only."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any, Self

from optuna.distributions import BaseDistribution
from optuna.trial import BaseTrial
from pydantic import Field

from nmt_core.config import ARCHITECTURES, RunConfig
from nmt_core.errors import InputError
from nmt_core.files import value_digest
from nmt_core.schema import Section, Settings, flatten, read_yaml, suggestion
from search_spaces.domains import DOMAIN_KEYS, Choices, Domain, Range, parse_domain
from search_spaces.encoding import Encoding

SHIPPED = {path.stem: path for path in (Path(__file__).parent / "shipped").glob("*.yaml")}
_USUAL_ASSEMBLY = Path(__file__).with_name("assembly.yaml")
ARCHITECTURE = "model.architecture"
START = "train.start"
ENSEMBLE_SIZE = "ensemble.size"

Defaults = Callable[[str], Settings]
"""Every setting's default for an architecture."""


class EnsembleConfig(Section):
    size: int = Field(1, ge=1, le=16)
    """How many of the best finished models translate together."""


class _Searchable(RunConfig):
    ensemble: EnsembleConfig = EnsembleConfig()


def plain_defaults(architecture: str) -> Settings:
    return _Searchable.parse({ARCHITECTURE: architecture}).flat()


@dataclass(frozen=True)
class Space:
    """The settings of one study.

    Optuna sees params: one that belongs to an architecture is named `lstm/model.attention`, because its
    choices may differ for another. A setting with one value is not a param.
    """

    domains: dict[str, Domain]

    def sample(self, trial: BaseTrial, defaults: Defaults) -> dict[str, Any]:
        """Settings by dotted path."""

        def choose(name: str, domain: Domain, default: Any) -> Any:
            return domain.suggest(trial, name) if _varies(domain) else domain.corners()[0]

        return self._walk(choose, defaults)[1]

    def nearest(self, wanted: Settings, defaults: Defaults) -> tuple[dict[str, Any], dict[str, Any]]:
        """The params and settings of the point closest to `wanted`, or to the defaults where it is silent."""

        def choose(name: str, domain: Domain, default: Any) -> Any:
            return domain.nearest(wanted.get(_path(name), default), default)

        return self._walk(choose, defaults)

    def distributions(self, params: Settings) -> dict[str, BaseDistribution]:
        return {name: self.domains[name].distribution() for name in params}

    def encoding(self) -> Encoding:
        architectures = self.domains[ARCHITECTURE].corners()
        active = {architecture: set(self._active(architecture).values()) for architecture in architectures}
        used = {ARCHITECTURE}.union(*active.values())
        varying = [name for name, domain in self.domains.items() if name in used and _varies(domain)]
        return Encoding({name: self.domains[name].distribution() for name in varying}, ARCHITECTURE, active)

    def starting_from(self, starts: list[str]) -> "Space":
        """With these choices of train.start, unless it names its own. A parent's shape cannot be searched."""
        domains = {START: Choices(choices=list(starts))} | self.domains if starts != ["scratch"] else self.domains
        if START in domains and domains[START].corners() == ["parent"]:
            domains = {name: one for name, one in domains.items() if name.startswith("train.")}
            domains[ARCHITECTURE] = Choices(choices=[ARCHITECTURES[0]])
        return Space(domains)

    def varying(self) -> set[str]:
        return {_path(name) for name, domain in self.domains.items() if _varies(domain)}

    @property
    def digest(self) -> str:
        return value_digest({name: [type(one).__name__, one.flat()] for name, one in self.domains.items()})

    def _active(self, architecture: str) -> dict[str, str]:
        """The name that governs each path. An architecture's own domain wins over a general one."""
        general = {name: name for name in self.domains if "/" not in name and name != ARCHITECTURE}
        return general | {_path(name): name for name in self.domains if name.startswith(f"{architecture}/")}

    def _walk(
        self, choose: Callable[[str, Domain, Any], Any], defaults: Defaults
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        architecture = RunConfig().model.architecture
        params = {}
        settings = {}
        if ARCHITECTURE in self.domains:
            architecture = choose(ARCHITECTURE, self.domains[ARCHITECTURE], architecture)
            params[ARCHITECTURE] = settings[ARCHITECTURE] = architecture
        usual = defaults(architecture)
        for path, name in self._active(architecture).items():
            params[name] = choose(name, self.domains[name], usual.get(path))
            settings[path] = self.domains[name].value(params[name], usual.get(path))
        return {name: param for name, param in params.items() if _varies(self.domains[name])}, settings

    def check(self, defaults: Defaults, origin: str = "space") -> None:
        """Validate every pair of extreme values, since no rule of the config ties more than two settings."""
        architectures = self.domains.get(ARCHITECTURE, Choices(choices=[RunConfig().model.architecture]))
        for architecture in architectures.corners():
            usual, corners = defaults(architecture), []
            for path, name in self._active(architecture).items():
                domain = self.domains[name]
                if path not in usual:
                    _Searchable.parse({**usual, path: domain.corners()[0]}, origin)
                try:
                    corners.append([(path, domain.value(one, usual[path])) for one in domain.corners()])
                except (InputError, KeyError):
                    raise InputError(f"{origin}: {path} cannot take the values given. Check them.") from None
            base = dict(usual) | dict(options[0] for options in corners)
            for options in combinations(corners, min(2, len(corners))):
                for changed in product(*options):
                    _Searchable.parse(base | dict(changed), origin)


@dataclass(frozen=True)
class Spaces:
    """One written space, as the two studies that it drives."""

    train: Space
    assemble: Space

    @classmethod
    def load(cls, space: str | Settings, fixed: Settings) -> Self:
        """`space` is a shipped space's name, a file, or a space written in place."""
        origin = f"space {space}" if isinstance(space, str) else "space"
        domains = _parse(read_space(space), origin)
        if not any(map(_assembles, domains)):
            domains |= _parse(read_yaml(_USUAL_ASSEMBLY), origin)
        fixed = flatten(fixed)
        domains = {name: domain for name, domain in domains.items() if _path(name) not in fixed}
        domains |= {path: Choices.parse({"choices": [value]}, f"fixed: {path}") for path, value in fixed.items()}
        domains[ARCHITECTURE] = _architectures_taking(fixed, domains, origin)
        spaces = cls(
            Space({name: domain for name, domain in domains.items() if not _assembles(name)}),
            Space({name: domain for name, domain in domains.items() if _assembles(name)}),
        )
        spaces.train.check(plain_defaults, origin)
        spaces.assemble.check(plain_defaults, origin)
        return spaces


def _path(name: str) -> str:
    return name.rpartition("/")[2]


def _varies(domain: Domain) -> bool:
    return len(domain.corners()) > 1


def _assembles(name: str) -> bool:
    return _path(name).startswith(("decode.", "ensemble."))


def read_space(space: str | Settings) -> Settings:
    if not isinstance(space, str):
        return space
    path = SHIPPED.get(space, Path(space))
    if not path.is_file():
        raise InputError(f"space: {space} is neither a file nor a shipped space. {suggestion(space, SHIPPED)}")
    return read_yaml(path)


def _entries(written: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in written.items():
        if isinstance(value, Mapping) and not DOMAIN_KEYS.intersection(value):
            yield from _entries(value, f"{key}/" if key in ARCHITECTURES and not prefix else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _parse(written: Settings, origin: str) -> dict[str, Domain]:
    fractions = {path for path, default in plain_defaults(ARCHITECTURES[0]).items() if isinstance(default, float)}
    domains = {}
    for name, value in _entries(written):
        if "/" in name and _assembles(name):
            raise InputError(f"{origin}: {_path(name)} applies to whole ensembles. Move it to the top level.")
        domains[name] = parse_domain(value, f"{origin}: {name}", whole_numbers=_path(name) not in fractions)
    return domains


def _architectures_taking(fixed: Settings, domains: dict[str, Domain], origin: str) -> Choices:
    """The space's architectures, less those that a fixed setting rules out."""
    implied = sorted({name.partition("/")[0] for name in domains if "/" in name}) or ARCHITECTURES[:1]
    listed = domains.get(ARCHITECTURE, Choices(choices=list(implied)))
    if isinstance(listed, Range) or not set(listed.choices) <= set(ARCHITECTURES):
        raise InputError(f"{origin}: {ARCHITECTURE} must be among {', '.join(ARCHITECTURES)}.")
    taking, refusals = [], []
    for architecture in listed.choices:
        try:
            _Searchable.parse({ARCHITECTURE: architecture, **fixed}, "fixed")
            taking.append(architecture)
        except InputError as refusal:
            refusals.append(refusal)
    if not taking:
        raise refusals[0]
    return Choices(choices=taking)

"""How config is written and read: strict models, dotted paths, YAML, and errors that name the key."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from nmt_core.errors import InputError

Settings = Mapping[str, Any]
"""Config values by dotted path, such as {"train.learning_rate": 3e-4}."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Settings, origin: str = "") -> Self:
        """Validate nested or dotted values. `origin` says where they came from, for the message."""
        try:
            return cls.model_validate(nest(values))
        except ValidationError as error:
            # A misspelt key also leaves a required one missing, and the spelling is the cause.
            problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise InputError(f"{origin}{': ' * bool(origin)}{_explain(cls, problem)}") from None

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))


def flatten(values: Settings, prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        path = f"{prefix}{key}"
        flat.update(flatten(value, f"{path}.") if isinstance(value, Mapping) else {path: value})
    return flat


def nest(values: Settings) -> dict[str, Any]:
    """Unfold dotted keys. A later key wins, and reaches inside an earlier section without changing it."""
    nested: dict[str, Any] = {}
    for path, value in values.items():
        key, dot, rest = str(path).partition(".")
        if dot:
            inner = nested.get(key)
            value = nest({**(inner if isinstance(inner, Mapping) else {}), rest: value})
        nested[key] = value
    return nested


class _Loader(yaml.SafeLoader):
    """YAML with the scalars of version 1.2: `no` is Norwegian, `3e-4` a number, `2027-01-02` a name."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin}: not YAML text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected lines of `key: value`.")
    return values


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read the KEY=VALUE arguments of --set."""
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as train.learning_rate=3e-4")
        try:
            settings[key.strip()] = parse_yaml(text, key)
        except InputError:
            settings[key.strip()] = text  # `{lang}.txt` and `*-en` are not YAML, and mean themselves
    return settings


def suggestion(word: str, known: Iterable[str]) -> str:
    if not (options := sorted(known)):
        return "There are none yet."
    close = difflib.get_close_matches(word, options, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(options)}."


def _sections(annotation: Any) -> list[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [section for argument in get_args(annotation) for section in _sections(argument)]


def _explain(root: type[Section], problem: ErrorDetails) -> str:
    # pydantic puts the tags of unions in a location; keep only the parts that are keys.
    path, sections, known = [], [root], set[str]()
    for part in map(str, problem["loc"]):
        known = {name for section in sections for name in section.model_fields}
        fields = [section.model_fields[part] for section in sections if part in section.model_fields]
        if fields:
            path.append(part)
            sections = [inner for field in fields for inner in _sections(field.annotation)]
    if problem["type"] == "extra_forbidden":
        key = str(problem["loc"][-1])
        if key in known:
            return f"{'.'.join(path)} does not apply to {problem['loc'][-2]}. Remove it."
        return f"unknown key {'.'.join([*path, key])}. {suggestion(key, known)}"
    if problem["type"] == "missing":
        return f"{'.'.join(path)} is missing. Add it."
    return f"{'.'.join(path)}{': ' * bool(path)}{problem['msg'].removeprefix('Value error, ')}"


Strings = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=Annotated[str, Field(title="One")] | Annotated[list[str], Field(title="Several")],
    ),
]

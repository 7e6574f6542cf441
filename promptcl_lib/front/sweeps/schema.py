"""Reading and validating a sweep file. Scalars remain strings, which each setting's type then parses."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ...errors import PromptCLError, suggest_name
from ..figures.names import CHARTS, METRICS
lazy from ...data.catalogue import join_stream_items

TUNING_METRICS = ["last_accuracy", "average_accuracy", "pooled_accuracy"]
MAX_FILE_BYTES = 2**20
MAX_VALUES = 1000  # in one list or mapping


def _convert_to_list(value: Any) -> Any:
    """Accept one item, or a comma-separated string, in place of a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _make_choice_validator(kind: str, choices: Iterable[str]) -> AfterValidator:
    def validate_choice(name: str) -> str:
        if name not in choices:
            raise ValueError(f"Unknown {kind} {name!r}. {suggest_name(name, choices)}")
        return name

    return AfterValidator(validate_choice)


def _reject_reserved_names(settings: dict[str, Any]) -> dict[str, Any]:
    for name in ("seed", "method", "stream"):
        if name in settings:
            raise ValueError(f"{name} is not a setting. Use the top-level key {name}s.")
    return settings


type Items[T] = Annotated[list[T], BeforeValidator(_convert_to_list), Field(min_length=1)]
type Values[T] = Annotated[list[T], Field(min_length=1, max_length=MAX_VALUES)]
type Scalar = str | None
type Settings = Annotated[
    dict[str, Scalar | Values[Scalar | Values[Scalar]]], AfterValidator(_reject_reserved_names)
]
type MetricName = Annotated[str, _make_choice_validator("metric", METRICS)]
type ChartName = Annotated[str, _make_choice_validator("figure", CHARTS)]


class Entry(BaseModel):
    """An item of `methods` or `streams`."""

    name: str
    label: str | None = None
    settings: Settings = {}
    tune: Settings = {}


class SweepFile(BaseModel):
    """The keys of a sweep file. docs/sweeps.md describes them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    methods: Items[Entry]
    streams: Items[Entry] = [Entry(name="builtin")]
    seeds: Items[str] = ["0"]
    profile: str | None = None
    settings: Settings = {}
    tune: Settings = {}
    tune_by: Annotated[str, _make_choice_validator("tune_by", TUNING_METRICS)] = "last_accuracy"
    data_dir: str | None = None
    output_dir: str | None = None
    title: str
    metrics: Items[MetricName] = ["last_accuracy"]
    figures: Annotated[list[ChartName], BeforeValidator(_convert_to_list)] = ["bars"]

    @field_validator("methods", "streams", mode="before")
    @classmethod
    def _parse_entries(cls, value: Any, info: ValidationInfo) -> list[dict[str, Any]]:
        """Convert each NAME, or {method: NAME, label: ..., SETTING: ...}, to the fields of `Entry`."""
        kind = str(info.field_name).removesuffix("s")
        optional_keys = ("label", "tune") if kind == "method" else ("label",)
        entries = []
        for item in _convert_to_list(value):
            fields = dict(item) if isinstance(item, dict) else {kind: item}
            if kind not in fields:
                raise ValueError(f"An entry of {kind}s with settings needs its name: {{{kind}: NAME, ...}}.")
            entry = {key: fields.pop(key) for key in optional_keys if key in fields}
            name = fields.pop(kind)
            if kind == "stream" and isinstance(name, list):
                name = join_stream_items(name)
            entries.append(entry | {"name": name, "settings": fields})
        return entries

    @model_validator(mode="after")
    def _add_profile_to_settings(self) -> SweepFile:
        if self.profile is not None:
            if "profile" in self.settings:
                raise ValueError("The key 'profile' is repeated under settings.")
            self.settings["profile"] = self.profile
        return self


class Sweep(SweepFile):
    """A validated sweep file, and its path."""

    path: Path


class _StringLoader(yaml.SafeLoader):
    """Loads scalars as strings, and rejects repeated keys.

    SafeLoader reads `no` as False, `007` as 7 and `1e-3` as a string, and keeps the last of two equal keys.
    """

    yaml_implicit_resolvers: ClassVar[dict[str | None, list[Any]]] = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen_keys:
                raise PromptCLError(f"The key {key.value!r} is repeated on line {key.start_mark.line + 1}.")
            seen_keys.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_VALUES:  # nested merges grow exponentially
            raise PromptCLError(f"Line {node.start_mark.line + 1} has more than {MAX_VALUES:,} keys.")


def read_sweep(path: Path) -> Sweep:
    """Read the sweep file `path`. Raises PromptCLError with every error in its structure."""
    document = _load_yaml(path)
    if not isinstance(document, dict):
        raise PromptCLError(
            f"{path}: Expected keys such as `methods: [vpt, lda]`. docs/sweeps.md has an example."
        )
    # A key without a value has its default, except for these two.
    fields = {
        key: value for key, value in document.items() if value is not None or key in ("seeds", "streams")
    }
    try:
        contents = SweepFile.model_validate({"title": path.stem} | fields)
    except ValidationError as error:
        messages = dict.fromkeys(map(_format_error, error.errors()))
        raise PromptCLError(f"{path}: " + "\n".join(messages)) from None
    return Sweep.model_construct(path=path, **dict(contents))


def _load_yaml(path: Path) -> Any:
    if not path.is_file():
        raise PromptCLError(f"There is no sweep file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PromptCLError(f"{path}: A sweep file may have at most 1 MB.")
    contents = path.read_bytes()
    try:
        return yaml.load(contents, _StringLoader)  # from bytes, so that an error quotes its line
    except (yaml.YAMLError, RecursionError) as error:
        details = str(error).replace(' in "<byte string>",', "")
        if (offset := contents.find("\N{NO-BREAK SPACE}".encode())) >= 0:  # as in text copied from a web page
            line_number = contents.count(b"\n", 0, offset) + 1
            details += f"\nLine {line_number} has a no-break space, which YAML does not treat as a space."
        raise PromptCLError(f"{path} is not valid YAML in UTF-8, indented with spaces: {details}") from None
    except PromptCLError as error:
        raise PromptCLError(f"{path}: {error}") from None


def _format_error(error: Mapping[str, Any]) -> str:
    """Describe one of pydantic's errors in terms of the file's keys."""
    match error["type"], error["loc"]:
        case "value_error", _:
            return str(error["ctx"]["error"])
        case "extra_forbidden" | "invalid_key", (key,):
            return f"Unknown key {key!r}. {suggest_name(key, SweepFile.model_fields)}"
        case _, ("settings" | "tune" as key, name, *_) | (key, int(), "settings" | "tune", name, *_):
            return f"{name} in {key} needs a value, or a list of 1 to {MAX_VALUES:,} values."
        case "dict_type", (*_, key):
            return f"{key} needs `name: value` pairs."
        case "missing" | "too_short", (key,):
            return f"{key} needs at least one value."
        case _:
            return f"{error['loc'][0]} needs a single value, not a {type(error['input']).__name__}."

"""Typed settings. Field defaults are the `quick` profile; `paper` lists what that profile changes."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
lazy import yaml

from .errors import PromptCLError, suggest_name

MAX_TASKS = 1000

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Blocks = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]
# Not serialised while unset, so that it is absent from the identity of runs that do not use it.
OptionalName = Annotated[str | None, Field(min_length=1, exclude_if=lambda value: value is None)]
ClassifierName = Literal["default", "ncm", "lda", "ridge", "aligned"]
ClassOrderName = Literal["seeded", "sorted", "icarl", "numpy1993", "apg_imagenet_r"]
CLASS_ORDER_NAMES: tuple[str, ...] = get_args(ClassOrderName)
TaskCountOrSizes = Annotated[
    Annotated[int, Field(ge=1, le=MAX_TASKS), Tag("count")]
    | Annotated[tuple[Count, ...], Field(min_length=1, max_length=MAX_TASKS), Tag("sizes")],
    Discriminator(lambda value: "sizes" if isinstance(value, list | tuple) else "count"),
]


class BaseSettings(BaseModel):
    """The settings that streams and methods share."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    paper: ClassVar[dict[str, Any]] = {}

    profile: Literal["quick", "paper"] = "quick"
    seed: int = Field(0, ge=0, lt=2**32)
    eval_split: Literal["test", "val"] = "test"

    @classmethod
    def resolve(cls, overrides: Mapping[str, Any]) -> Self:
        """Apply `overrides` to the profile's defaults. Raise PromptCLError naming each invalid value."""
        reject_unknown_settings(overrides, cls.model_fields)
        values: dict[str, Any] = {}
        if overrides.get("profile") == "paper":
            for base in reversed(cls.__mro__):
                values |= vars(base).get("paper", {})
        try:
            draft = cls(**values | dict(overrides))
            for base in reversed(cls.__mro__):
                if "derive_defaults" in vars(base):
                    values |= vars(base)["derive_defaults"].__func__(cls, draft)
            return cls(**values | dict(overrides))
        except ValidationError as error:
            raise PromptCLError("\n".join(cls._format_error(details) for details in error.errors())) from None

    @classmethod
    def derive_defaults(cls, settings: Self) -> dict[str, Any]:
        """Defaults that depend on other settings. They extend a base class's, and overrides win."""
        return {}

    @classmethod
    def _format_error(cls, details: Mapping[str, Any]) -> str:
        message = details["msg"].removeprefix("Value error, ")
        if not details["loc"]:
            return f"Bad settings: {message}."
        name = details["loc"][0]
        value = details["input"]
        if isinstance(value, list | tuple) and len(value) > 20:
            return f"Bad setting {name}, a list of {len(value):,} values: {message}."
        annotation = cls.model_fields[name].annotation
        if get_origin(annotation) is Literal:
            return f"Bad setting {name}={value!r}. {suggest_name(value, map(str, get_args(annotation)))}"
        return f"Bad setting {name}={value!r}: {message}{'' if message.endswith('?') else '.'}"

    @field_validator("*", mode="before")
    @classmethod
    def _parse_setting_text(cls, value: Any, info: ValidationInfo) -> Any:
        """Papermill and the shell pass `null`, `[1,2]`, `1,2` and `1e3` as text."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation is not bool and bool not in get_args(annotation):
            raise ValueError("this setting is not a boolean")
        if get_origin(annotation) in (tuple, list):
            if isinstance(value, str):
                return _split_numbers(value)
            return value if isinstance(value, Iterable) else [value]
        if get_origin(annotation) is Literal:
            return str(value).strip().lower() if value is None or isinstance(value, str) else value
        if isinstance(value, str) and annotation is not str:
            if value.strip().lower() in ("none", "null"):
                return None
            if str not in get_args(annotation):
                with suppress(ValueError):
                    return float(value)
        return value


def _split_numbers(text: str) -> list[str]:
    return [item.strip("'\"") for item in text.strip("[]() ").replace(",", " ").split()]


def split_names(text: str) -> list[str]:
    """Parse `a, b c` or `[a, 'b, c']`. Unlike numbers, names can contain spaces, and commas if quoted."""
    text = text.strip()
    try:
        if text.startswith("["):
            return yaml.load(text, yaml.BaseLoader)  # every scalar remains a string
        return next(csv.reader([text.removesuffix(",")], skipinitialspace=True))
    except yaml.YAMLError, csv.Error, RecursionError:
        raise PromptCLError(f"{text[:60]!r} is not a list such as a,b or [a, 'b, c']") from None


def optional_path(value: object) -> Path | None:
    """Parse a notebook parameter as a path or None. Papermill passes `null` as text and `2024` as an int."""
    return None if str(value).lower() in ("", "none", "null") else Path(str(value)).expanduser()


def reject_unknown_settings(names: Iterable[str], valid: Iterable[str], owner: str = "") -> None:
    known = set(valid)
    errors = [f"Unknown setting {n!r}{owner}. {suggest_name(n, known)}" for n in names if n not in known]
    if errors:
        raise PromptCLError("\n".join(errors))


class StreamSettings(BaseSettings):
    """How datasets become tasks. docs/settings.md describes each field.

    The default caps are for named streams: `data.catalogue.resolve_stream_settings` removes them for others.
    """

    paper: ClassVar[dict[str, Any]] = {"max_train": None, "max_test": None}

    tasks: TaskCountOrSizes | None = None
    first_task: int | None = Field(None, ge=0)
    class_order: ClassOrderName | tuple[str, ...] = "seeded"  # resolve_stream_settings also reads a file
    max_tasks: Count | None = None
    repeats: int = Field(2, ge=1, le=200)
    repeat_images: bool = False
    overlap: float = Field(50, ge=0, lt=100)
    shared_labels: bool = False
    max_train: Count | None = 1000
    max_test: Count | None = 400
    val_share: float = Field(0.2, gt=0, lt=1)
    views: Literal["auto", "fixed", "upright", "whole", "photo"] = "auto"
    label_column: OptionalName = None
    pretraining_stream: OptionalName = None

    @classmethod
    def derive_defaults(cls, settings: Self) -> dict[str, Any]:
        has_uneven_tasks = settings.first_task or isinstance(settings.tasks, tuple)
        return {"max_train": None, "max_test": None} if has_uneven_tasks else {}

    @field_validator("tasks", mode="before")
    @classmethod
    def _parse_tasks(cls, value: Any) -> Any:
        """`10` is a task count. `[10]`, `10,` and `6 4` are task sizes."""
        if isinstance(value, str):
            sizes = _split_numbers(value)
            return value if sizes == [value.strip()] else sizes
        value = value.tolist() if hasattr(value, "tolist") else value  # an array or a tensor
        return list(value) if isinstance(value, Sequence) else value

    @field_validator("class_order", mode="before")
    @classmethod
    def _parse_class_order(cls, value: Any) -> Any:
        if isinstance(value, str):
            if value.strip().lower() in CLASS_ORDER_NAMES:
                return value.strip().lower()
            if "," not in value and not value.lstrip().startswith("["):
                raise ValueError(
                    f"it is not a named order, a list of class names or an existing file. "
                    f"{suggest_name(value, CLASS_ORDER_NAMES).removesuffix('.')}"
                )
            value = split_names(value)
        value = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(value, Sequence) or not value or not all(isinstance(n, str | int) for n in value):
            raise ValueError("expected a named order, a file, or a non-empty list of class names")
        names = tuple(unicodedata.normalize("NFC", str(name)).strip() for name in value)
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"the class {name!r} is listed {count} times")
        return names

    @model_validator(mode="after")
    def _check_first_task(self) -> Self:
        if self.first_task and isinstance(self.tasks, tuple):
            raise ValueError("first_task cannot be combined with a list of sizes in tasks")
        return self


class LearnerSettings(BaseSettings):
    """The settings of every method."""

    paper: ClassVar[dict[str, Any]] = {
        "backbone": "vit_base_patch16_224.augreg_in21k",
        "image_size": 224,
        "centre_crop": 0.875,
        "normalise": False,
    }

    backbone: str = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    image_size: int = Field(96, ge=16, le=1024)
    resize_mode: Literal["auto", "crop", "stretch"] = "auto"
    bit_depth: int | None = Field(None, ge=1, le=32)
    position_resize: Literal["auto", "crop", "interpolate"] = "auto"
    centre_crop: float = Field(1.0, ge=0.5, le=1)
    normalise: bool = True
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    cuda_graphs: bool = False
    eval_batch_size: Count = 64
    classifier: ClassifierName = "default"
    pretrained: bool = True
    scratch_epochs: Count | None = None

    @property
    def replacement_classifier(self) -> ClassifierName | None:
        """`classifier`, unless it is "default" or a user's method defines its own setting of that name."""
        is_library_setting = type(self).model_fields["classifier"].annotation == ClassifierName
        return self.classifier if is_library_setting and self.classifier != "default" else None

    @property
    def uses_small_scratch_vit(self) -> bool:
        """Whether the default ViT is the six-block one that `quick` trains from scratch."""
        return not self.pretrained and self.profile == "quick"

    @classmethod
    def derive_defaults(cls, settings: Self) -> dict[str, Any]:
        if settings.pretrained:
            return {}
        if settings.profile == "paper":
            return {"backbone": "scratch_apg", "normalise": True}
        return {"backbone": "scratch_small", "image_size": 32}


class TrainingSettings(LearnerSettings):
    """The settings of every method that trains by gradient descent."""

    paper: ClassVar[dict[str, Any]] = {
        "epochs": 5,
        "batch_size": 128,
        "head_learning_rate": None,
        "schedule": "constant",
        "augment": True,
        "crop_area": 0.08,
        "cached_queries": False,
    }

    epochs: Count = 2
    batch_size: Count = 32
    learning_rate: Positive = 0.03
    head_learning_rate: Positive | None = 0.003
    optimiser: Literal["adam", "adamw", "sgd"] = "adam"
    schedule: Literal["constant", "cosine"] = "cosine"
    ramp_share: float = Field(0, ge=0, lt=1)
    final_rate: float = Field(0, ge=0, le=1)
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = 1.0
    augment: bool = False
    crop_area: Fraction = 0.6
    cached_queries: bool = True


class PrefixSettings(TrainingSettings):
    """For methods whose prompt is `prompt_length` keys and as many values in each of `prompt_blocks`."""

    prompt_blocks: Blocks = (0, 1, 2, 3, 4)
    prompt_length: int = Field(8, ge=1, le=1000)


class KeySettings(PrefixSettings):
    """For methods that select such a prompt by a learned key."""

    paper: ClassVar[dict[str, Any]] = {"key_scale": 1.0}

    key_weight: NonNegative = 1.0
    key_scale: Positive = 0.1


class DeepPromptSettings(PrefixSettings):
    """For methods with a prompt in every block, and a head that is solved in closed form."""

    head_learning_rate: Positive | None = 0.001
    prompt_blocks: Blocks = tuple(range(12))
    patch_share: Fraction = 0.34
    summaries: bool = True

    @classmethod
    def derive_defaults(cls, settings: Self) -> dict[str, Any]:
        return {"prompt_blocks": tuple(range(6))} if settings.uses_small_scratch_vit else {}

"""The named streams, and the datasets that a stream reads."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import PromptCLError, suggest_name
from ..settings import MAX_TASKS, StreamSettings
from .class_orders import is_order_file, read_order_file
from .directories import unwrap_directory
from .discovery import is_dataset, list_datasets
from .in_memory import InMemorySource, is_in_memory_dataset
from .manifest_file import MANIFEST_SUFFIXES, has_task_column, is_manifest
from .prepared import is_prepared

RECURRING = ["eurosat", "fashion_mnist", "flowers102", "gtsrb", "plantvillage_tomato"]
DOMAINS = [*RECURRING, "dtd", "malaria", "mnist", "omniglot"]
FAMILIES = [["fashion_mnist", "mnist", "omniglot"], ["dtd", "flowers102", "plantvillage_tomato"]]
VTAB_FAMILIES = [  # natural, specialised, structured
    ["caltech101", "cifar", "dtd", "oxford_flowers102", "oxford_iiit_pet", "sun397", "svhn"],
    ["diabetic_retinopathy", "eurosat", "patch_camelyon", "resisc45"],
    [
        "clevr_count",
        "clevr_dist",
        "dmlab",
        "dsprites_loc",
        "dsprites_ori",
        "kitti",
        "smallnorb_azi",
        "smallnorb_ele",
    ],
]
VTAB = [name for family in VTAB_FAMILIES for name in family]
_VTAB_CORE = ["clevr_count", "diabetic_retinopathy", "oxford_flowers102", "resisc45"]
NAMED_STREAMS = {  # stream name -> dataset paths, relative to the data directory
    "builtin": [],
    "builtin_bridge": [],
    "bridge": ["eurosat"],
    **{name: [name] for name in ("cifar100", "imagenet_r", "imagenet100")},
    "domains": DOMAINS,
    "overlap": DOMAINS,
    "recurring": RECURRING,
    "vtab19": [f"vtab/{name}" for name in VTAB],
    "vtab_sim": [f"vtab/{name}" for name in VTAB],
    "vtab5": [f"vtab/{name}" for name in [*_VTAB_CORE, "dsprites_loc"]],
    "vtab_rec": [f"vtab/{name}" for name in [*_VTAB_CORE, "caltech101"]],
}
RECURRING_STREAMS = ("recurring", "vtab_rec")
OVERLAPPING_STREAMS = ("overlap", "vtab_sim")
# Stream name -> the classes of its first two tasks. They were selected on training images, so that with the
# default ViT those two tasks have a group radius near 0.33, and all three near 0.275: either side of R = 0.3.
BRIDGE_CLASSES = {
    "bridge": (
        ["AnnualCrop", "Highway", "Pasture", "PermanentCrop", "River"],
        ["Forest", "HerbaceousVegetation", "Industrial", "Residential", "SeaLake"],
    ),
    "builtin_bridge": (["letters/A", "letters/B"], ["letters/C", "letters/D"]),
}


class StreamDatasets(NamedTuple):
    """The datasets of a stream."""

    entries: list[Path | InMemorySource]  # a dataset that recurs in an explicit list has equal entries
    is_explicit: bool = False  # whether the user gave the tasks and their order, in a list or a manifest


def data_folder(data_dir: str | Path | None) -> Path:
    """Return the data directory: `data_dir`, or if that is None, $PROMPTCL_DATA or ./data."""
    if not isinstance(data_dir, str | os.PathLike | None):
        raise PromptCLError(f"data_dir must be a path, not {type(data_dir).__name__}.")
    return Path(data_dir or os.environ.get("PROMPTCL_DATA") or "data").expanduser()


def is_named_stream(name: object) -> bool:
    """Return whether `name` is a key of `NAMED_STREAMS`. A `Path` is always a user's directory."""
    return isinstance(name, str) and name in NAMED_STREAMS


def resolve_stream_settings(name: object, overrides: Mapping[str, Any]) -> StreamSettings:
    """Resolve `overrides` for the stream `name`. Only named streams cap their images by default.

    A `class_order` file is replaced by the names in it, so that a run's identity has its contents.
    """
    defaults = {} if is_named_stream(name) else {"max_train": None, "max_test": None}
    if is_order_file(overrides.get("class_order")):
        class_names = read_order_file(Path(overrides["class_order"]).expanduser())
        overrides = {**overrides, "class_order": class_names}
    return StreamSettings.resolve({**defaults, **overrides})


def split_stream_name(name: str, data_dir: str | Path | None = None) -> list[str]:
    """Return the items of `a,b,c`. The path of an existing file or directory is one item."""
    if "," not in name or _find_path(name, data_folder(data_dir)):
        return [name]
    return [item.strip() for item in name.split(",")]


def join_stream_items(items: Sequence[object]) -> str:
    """Return the text form of a list of dataset paths. One path is `a,`, because `a` is cut by class."""
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise PromptCLError("A list for the stream needs the name or the path of each dataset.")
    return ",".join(map(str, items)) + ("," if len(items) == 1 else "")


def get_stream_label(name: str) -> str:
    """Return the stream `name` without its parent directories: `a,b` for `data/a,data/b`."""
    return ",".join(Path(item).name or item for item in split_stream_name(name))


def find_datasets(
    name: object, data_dir: str | Path | None, settings: StreamSettings, notes: list[str] | None = None
) -> StreamDatasets:
    """Return the datasets of a stream, and validate `settings` against it. No image is read.

    Args:
        name: The first argument of `load_stream`. A path may be relative to the data directory.
        data_dir: See `data_folder`.
        settings: A setting that does not apply to the stream must have its default value.
        notes: If given, a message about skipped directories is appended to it. Default: None.
    """
    root = data_folder(data_dir)
    notes = [] if notes is None else notes
    is_path = isinstance(name, str | os.PathLike)
    if is_named_stream(name):
        datasets = StreamDatasets([*_find_named_datasets(str(name), root)])
    elif items := _list_items(name, root):
        datasets = StreamDatasets(_find_listed_datasets(items, root, settings, notes), is_explicit=True)
    elif isinstance(name, str | os.PathLike):
        paths = _find_user_datasets(name, root, notes)
        datasets = StreamDatasets([*paths], _defines_tasks(paths[0], settings))
    else:
        datasets = StreamDatasets([_open_in_memory(name, "dataset")])
    for setting in _list_inapplicable_settings(name if is_named_stream(name) else None, datasets, settings):
        if getattr(settings, setting) != StreamSettings.model_fields[setting].default:
            description = f"the stream {str(name)!r}" if is_path else "this stream"
            reason = ", whose tasks are given explicitly" if datasets.is_explicit else ""
            raise PromptCLError(f"The setting {setting!r} does not apply to {description}{reason}.")
    return datasets


def _list_inapplicable_settings(
    named_stream: object, datasets: StreamDatasets, settings: StreamSettings
) -> list[str]:
    entries, is_explicit = datasets
    distinct_entries = set(entries)
    is_bridge = named_stream in BRIDGE_CLASSES
    is_split_by_class = len(entries) == 1 and not is_explicit and not is_bridge
    is_shuffled = is_bridge or (len(entries) > 1 and not is_explicit)
    is_applicable = {
        "tasks": is_split_by_class,
        "first_task": is_split_by_class,
        "class_order": is_split_by_class or (is_shuffled and settings.class_order == "sorted"),
        "repeats": named_stream in RECURRING_STREAMS,
        "repeat_images": named_stream in RECURRING_STREAMS or len(distinct_entries) < len(entries),
        "overlap": named_stream in OVERLAPPING_STREAMS,
        "shared_labels": len(distinct_entries) > 1,
        "label_column": settings.label_column is not None and any(map(_has_columns, distinct_entries)),
    }
    return [setting for setting, applies in is_applicable.items() if not applies]


def _has_columns(entry: Path | InMemorySource) -> bool:
    return isinstance(entry, Path) and (is_manifest(entry) or is_prepared(unwrap_directory(entry)))


def _defines_tasks(path: Path, settings: StreamSettings) -> bool:
    return is_manifest(path) and has_task_column(path, settings.label_column)


def _list_items(name: object, root: Path) -> list[Any]:
    """Return the items of a stream that is a list of datasets, and otherwise an empty list."""
    if isinstance(name, str):
        items = split_stream_name(name, root)
        if len(items) == 1:
            return []
        if "" in items[:-1]:
            raise PromptCLError(f"Item {items.index('') + 1} of the stream {name!r} is empty.")
        return [item for item in items if item]  # without the item after a final comma
    is_path_tuple = isinstance(name, tuple) and all(isinstance(item, str | os.PathLike) for item in name)
    if isinstance(name, list | tuple) and (isinstance(name, list) or is_path_tuple):
        if not name:
            raise PromptCLError("A stream's list of datasets is empty.")
        return list(name)
    return []


def _find_listed_datasets(
    items: list[Any], root: Path, settings: StreamSettings, notes: list[str]
) -> list[Path | InMemorySource]:
    if len(items) > MAX_TASKS:
        raise PromptCLError(f"The stream lists {len(items):,} datasets. The limit is {MAX_TASKS:,} tasks.")
    entries_by_key: dict[Path | int, Path | InMemorySource] = {}
    entries = []
    for item in items:
        is_path = isinstance(item, str | os.PathLike)
        key = _find_listed_path(item, root).resolve() if is_path else id(item)
        if key not in entries_by_key:
            entries_by_key[key] = (
                _find_one_dataset(_find_listed_path(item, root), settings, notes)
                if is_path
                else _open_in_memory(item, f"dataset{len(entries_by_key) + 1}")
            )
        entries.append(entries_by_key[key])
    return entries


def _find_listed_path(item: str | os.PathLike[str], root: Path) -> Path:
    if path := _find_path(item, root):
        return path
    if is_named_stream(item) and NAMED_STREAMS[str(item)] != [item]:
        raise PromptCLError(f"{item!r} is a stream, but each item of a list must be one dataset.")
    names = [directory.name for directory in root.glob("[!.]*/")]
    raise PromptCLError(
        f"The stream lists {str(item)!r}, which is neither in the working directory nor in {root.resolve()}. "
        + (suggest_name(item, names) if names else "Name the data directory with --data-dir.")
    )


def _find_one_dataset(path: Path, settings: StreamSettings, notes: list[str]) -> Path:
    paths = _find_user_datasets(path, path.parent, notes)
    if len(paths) > 1 or _defines_tasks(paths[0], settings):
        raise PromptCLError(f"{path} has tasks of its own, but each item of a list must be one dataset.")
    # A wrapper keeps its name, as in a directory of datasets.
    return path if path.is_dir() and unwrap_directory(path) == paths[0] else paths[0]


def _open_in_memory(data: object, name: str) -> InMemorySource:
    if not is_in_memory_dataset(data):
        raise PromptCLError(
            "A stream must be a name, a path, a Dataset, a tuple (images, labels), a dict of splits or a "
            f"list of these, not {type(data).__name__}."
        )
    return InMemorySource(data, name)


def _find_path(name: str | os.PathLike[str], root: Path) -> Path | None:
    """Return the directory or else the file `name`, in the working directory or else in `root`."""
    paths = [Path(os.path.expanduser(name)), root / name] if name else []  # noqa: PTH111  (Path's can raise)
    return next(filter(Path.is_dir, paths), None) or next(filter(Path.is_file, paths), None)


def list_input_paths(name: str, data_dir: str | Path | None, settings: StreamSettings) -> list[Path] | None:
    """Return the files and directory trees that determine a stream, or None if only reading it shows them."""
    if isinstance(settings.class_order, tuple):  # it may have been read from a file
        return None
    if settings.pretraining_stream:
        own_settings = settings.model_copy(update={"pretraining_stream": None})
        own, other = (
            list_input_paths(n, data_dir, own_settings) for n in (name, settings.pretraining_stream)
        )
        return own and other and own + other
    root = data_folder(data_dir)
    if is_named_stream(name):
        return _find_named_datasets(name, root)
    # A path with commas takes precedence over its items once it exists.
    items = dict.fromkeys(item for item in (name, *split_stream_name(name, root)) if item)
    paths = [path for item in items for path in (Path(item).expanduser(), root / item)]
    return None if any(map(is_manifest, paths)) else paths


def _find_named_datasets(name: str, root: Path) -> list[Path]:
    directories = [root / relative_path for relative_path in NAMED_STREAMS[name]]
    missing_names = [
        directory.name for directory in directories if not (directory.is_dir() and is_dataset(directory))
    ]
    if not missing_names:
        return directories
    if name.startswith("vtab"):
        prepare_argument = "vtab"
    else:
        prepare_argument = missing_names[0] if len(missing_names) == 1 else "domains"
    raise PromptCLError(
        f"The stream {name!r} needs datasets that {root.resolve()} lacks: {', '.join(missing_names)}.\n"
        f"Get them with `promptcl prepare {prepare_argument}`, or name their directory with --data-dir.\n"
        "The stream 'builtin' needs no data."
    )


def _find_user_datasets(name: str | os.PathLike[str], root: Path, notes: list[str]) -> list[Path]:
    directory = _find_path(name, root)
    if directory is None:
        if Path(name).suffix.lower() in MANIFEST_SUFFIXES:
            raise PromptCLError(f"There is no manifest {str(name)!r} in {Path.cwd()} or in {root.resolve()}.")
        raise PromptCLError(
            f"{str(name)!r} is neither a stream nor a directory. {suggest_name(name, NAMED_STREAMS)}"
        )
    if is_manifest(directory):
        return [directory]
    if directory.is_file():
        raise PromptCLError(
            f"{directory} is a file, but not a manifest ({', '.join(MANIFEST_SUFFIXES)}). "
            "Save a spreadsheet as CSV. For Parquet files, name their directory."
        )
    directories = list_datasets(directory, notes)
    if len(directories) > MAX_TASKS:
        raise PromptCLError(
            f"{directory} has {len(directories):,} datasets. The limit is {MAX_TASKS:,} tasks."
        )
    return directories

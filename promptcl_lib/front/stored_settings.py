"""Adding to stored settings those that a later version introduced, so that old and new results match."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..checkpoint.migrations import EARLIER_DEFAULTS
from ..errors import PromptCLError
from ..settings import BaseSettings, LearnerSettings, StreamSettings, TrainingSettings
from ..storage.hashing import compute_fingerprint
lazy from ..registry import METHODS  # imports PyTorch

EXECUTION_SETTINGS = ("device", "eval_batch_size")
type Settings = dict[str, Any]


def complete_settings(settings: Settings, source_hash: str | None) -> Settings:
    """Return stored `settings` without EXECUTION_SETTINGS, and with all those that were added since."""
    method = settings["method"]
    is_builtin = source_hash is None and method in METHODS  # reading a result never imports a user's file
    return _add_defaults(settings, source_hash, METHODS[method].Settings if is_builtin else LearnerSettings)


class SettingsAligner:
    """Gives all stored settings of a method the same names.

    It imports the methods, and so PyTorch, only if some lack a setting that is specific to their method.
    """

    def __init__(self, all_settings: Iterable[Settings]) -> None:
        self._names_by_method: dict[str, set[str]] = defaultdict(set)
        for settings in all_settings:
            self._names_by_method[settings["method"]] |= settings.keys() - EXECUTION_SETTINGS

    def align_settings(self, settings: Settings, source_hash: str | None) -> Settings:
        """Return `settings`, an item of `all_settings`, with the names that only other items have."""
        aligned = _add_defaults(settings, source_hash, LearnerSettings)
        missing_names = self._names_by_method[settings["method"]] - aligned.keys()
        if not missing_names or source_hash is not None:
            return aligned
        if missing_names <= TrainingSettings.model_fields.keys():
            defaults = _resolve_settings(TrainingSettings, {"profile": settings["profile"]})
        else:
            defaults = complete_settings(settings, source_hash)
        return aligned | {name: defaults[name] for name in missing_names & defaults.keys()}

    def compute_key(self, settings: Settings, source_hash: str | None) -> str:
        """Hash the aligned `settings` and a user's `source_hash`, as a manifest of format 1 matches them."""
        aligned = self.align_settings(settings, source_hash)
        normalised = {name: float(value) if type(value) is int else value for name, value in aligned.items()}
        return compute_fingerprint(normalised, source_hash)


def _add_defaults(settings: Settings, source_hash: str | None, method_model: type[BaseSettings]) -> Settings:
    completed = (EARLIER_DEFAULTS.get(settings["method"], {}) if source_hash is None else {}) | settings
    for model in (StreamSettings, method_model):
        if not model.model_fields.keys() <= completed.keys():
            with suppress(PromptCLError):
                completed = _resolve_settings(model, completed) | completed
    return {name: value for name, value in completed.items() if name not in EXECUTION_SETTINGS}


def _resolve_settings(model: type[BaseSettings], settings: Settings) -> Settings:
    overrides = {name: value for name, value in settings.items() if name in model.model_fields}
    return dict(json.loads(model.resolve(overrides).model_dump_json()))

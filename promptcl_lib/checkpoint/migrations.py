"""Rewrites the header of a learner from an earlier format, before its state is unpacked.

A learner's state is `vars(self)`, so attribute names are part of the format. To rename one, increment
LEARNER_FORMAT and add an entry to RENAMED_ATTRIBUTES.
"""

from collections.abc import Collection
from typing import Any

type Header = dict[str, Any]

LEARNER_FORMAT = 3
# The format that introduced the new names -> built-in method -> old name -> new name.
RENAMED_ATTRIBUTES = {
    2: {
        "joint": {"trained_on": "trained_image_count"},
        "lae": {"slow": "offline_parameters"},
    },
}
# Format 2 holds these methods' classifiers in parts: the new attribute, its class, and what moved into it.
NESTED_ATTRIBUTES = {
    "lda": ("discriminant", "DiscriminantClassifier", ("statistics", "weight", "bias")),
    "ncm": ("nearest_mean", "NearestMeanClassifier", ("statistics",)),
    "ranpac": ("ridge", "RidgeClassifier", ("statistics", "penalty", "weight")),
}
# Built-in method -> the behaviour of learners and results that were stored before a setting existed.
EARLIER_DEFAULTS: dict[str, dict[str, Any]] = {
    "adapromptcl": {"centred_start": False},
    "grouppool": {
        "adapter": "prefix",
        "lora_scale": 4.0,
        "cosine_scale": None,
        "averaging": False,
        "mixture": False,
        "cosine_blend": False,
        "class_rank": 0,
        "heavy_tails": False,
        "pool_rank": None,
    },
    "joint": {"patch_share": 1, "summaries": False, "adapter": "prefix"},
}
# Format 1 took the centre of every image and position grid, and the high byte of every 16-bit sample.
FORMAT_1_PREPROCESSING = {"resize_mode": "crop", "bit_depth": 16, "position_resize": "crop"}


def migrate_header(header: Header, builtin_names: Collection[str]) -> Header:
    """Return `header` in the current format.

    `builtin_names` are the built-in methods that the learner's class is, or inherits from. Only their
    attributes are renamed, so a user's own attribute of the same name is unchanged.
    """
    settings = header["settings"]
    state = header["state"]
    if header["format"] == 1:
        settings = FORMAT_1_PREPROCESSING | settings
        for method in NESTED_ATTRIBUTES.keys() & set(builtin_names):
            state = _nest_classifier(state, settings, method)
    if header["format"] < 3 and "grouppool" in builtin_names:
        state = state | {"groups": [_list_group_heads(group) for group in state["groups"]]}
    for method in builtin_names:
        settings = EARLIER_DEFAULTS.get(method, {}) | settings
    for learner_format in range(header["format"] + 1, LEARNER_FORMAT + 1):
        for method in builtin_names:
            new_names = RENAMED_ATTRIBUTES.get(learner_format, {}).get(method, {})
            state = {new_names.get(name, name): value for name, value in state.items()}
    return header | {"format": LEARNER_FORMAT, "settings": settings, "state": state}


def _nest_classifier(state: dict[str, Any], settings: dict[str, Any], method: str) -> dict[str, Any]:
    attribute, kind, field_names = NESTED_ATTRIBUTES[method]
    fields = {name: value for name, value in state.items() if name in field_names}
    if method == "lda":
        fields["shrinkage"] = settings["shrinkage"]
    other_attributes = {name: value for name, value in state.items() if name not in field_names}
    return other_attributes | {attribute: {"part": kind, "fields": fields}}


def _list_group_heads(group: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, a group of `grouppool` had exactly one pool and one head."""
    fields = dict(group["fields"])
    fields["pools"] = [fields.pop("pool")]
    fields["heads"] = [fields.pop("head")]
    return group | {"fields": fields}

"""Parsing and validating settings, and the defaults of each profile."""

import json

import pytest

from promptcl_lib import PromptCLError
from promptcl_lib.experiment import Plan
from promptcl_lib.front.figures.records import select_best_trials
from promptcl_lib.front.shipped import RESULTS
from promptcl_lib.registry import METHODS


def resolve_settings(method="adapromptcl", **settings):
    return Plan.make(method, **settings).settings


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *[("augment", text, False) for text in ("false", "False", "no", "off", "0", False)],
        *[("augment", text, True) for text in ("true", "TRUE", "yes", 1)],
        *[
            ("prompt_blocks", text, [1, 2])
            for text in ("[1,2]", "1,2", "(1, 2)", "1 2", "['1', '2']", [1, 2])
        ],
        *[("prompt_blocks", text, [3]) for text in ("3", 3, "(3,)")],
        *[("max_train", text, None) for text in ("null", "None", None)],
        *[("max_train", text, 1000) for text in ("1e3", "1.0e3", 1e3, " 1000 ")],
        ("learning_rate", "1e-3", 0.001),
        ("refinement", "none", "none"),
        ("refinement", None, "none"),
    ],
)
def test_value_is_parsed_as_the_settings_type(name, value, expected):
    assert resolve_settings(**{name: value})[name] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "'epoch'.*Did you mean 'epochs'"),
        ({"method": "adaprompt"}, "Did you mean 'adapromptcl'"),
        ({"stream": "DOMAIN"}, "Did you mean 'domains'"),
        ({"stream": "domain"}, "Did you mean 'domains'"),
        ({"semantics": "warm-up"}, "semantics.*Did you mean 'warmup'"),
        ({"profile": "papr"}, "Did you mean 'paper'"),
        ({"method": "lda", "epochs": 3}, "'epochs' for the method lda"),
        ({"epochs": 0}, "epochs=0"),
        ({"epochs": "2.5"}, "epochs"),
        ({"epochs": True}, "epochs"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"learning_rate": "0,01"}, "learning_rate"),
        ({"augment": "maybe"}, "augment"),
        ({"device": "gpu"}, "device"),
        ({"repeats": 3}, "'repeats' does not apply to the stream 'builtin'"),
        ({"method": "l2p", "top_n": 11}, "top_n=11 is larger than pool_size=10"),
        ({"method": "dualprompt", "prompt_blocks": "1,2"}, "must not share"),
    ],
)
def test_error_names_the_invalid_setting(settings, message):
    with pytest.raises(PromptCLError, match=message):
        resolve_settings(**settings)


def test_profile_defaults_and_overrides():
    assert resolve_settings().items() >= {"image_size": 96, "max_train": 1000, "max_test": 400}.items()
    published = {"backbone": "vit_base_patch16_224.augreg_in21k", "image_size": 224, "max_train": None}
    published |= {"semantics": "warmup", "radius": 0.4, "neighbour_scale": 1.5, "warmup_steps": 150}
    published |= {"clustering_runs": 100, "top_counts": 2, "refine_orders": 100, "batch_size": 128}
    assert resolve_settings(profile="paper").items() >= published.items()
    assert resolve_settings(profile="paper", image_size=96)["image_size"] == 96


def test_default_radius_depends_on_semantics():
    expected_defaults = [
        ({"semantics": "frozen"}, False, 0.3),
        ({"semantics": "warmup"}, True, 0.52),
        ({"semantics": "warmup", "centred_start": "false"}, False, 0.11),
        ({"profile": "paper"}, False, 0.4),
        ({"profile": "paper", "centred_start": True}, True, 0.52),
    ]
    for overrides, centred_start, radius in expected_defaults:
        expected = {"centred_start": centred_start, "radius": radius}
        assert resolve_settings(**overrides).items() >= expected.items()
    assert resolve_settings(semantics="warmup", radius=0.25)["radius"] == 0.25


@pytest.mark.parametrize("profile", ["quick", "paper"])
@pytest.mark.parametrize("method", METHODS)
def test_resolving_settings_is_idempotent(method, profile):
    settings = resolve_settings(method, profile=profile)
    assert resolve_settings(**settings) == settings


@pytest.mark.parametrize(("file_name", "pretrained"), [("tuning.json", True), ("tuning-scratch.json", False)])
def test_quick_defaults_are_the_best_validation_trials(file_name, pretrained):
    trials = json.loads((RESULTS / file_name).read_text())
    for variant, best_trial in select_best_trials(trials).items():
        method, *assignments = variant.split()
        fixed_settings = dict(assignment.split("=") for assignment in assignments)
        defaults = resolve_settings(method, pretrained=pretrained, **fixed_settings)
        assert defaults.items() >= best_trial["settings"].items()

"""Recipes and search spaces from flags."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from gnnjax import data, train
from gnnjax.cli._sources import name_of

# What a pre-trained encoder was fed, and so must be fed again.
_INHERITED = [
    "normalize_features",
    "standardize_features",
    "context_size",
    "context_normalization",
    "role_rounds",
    "eigenvectors",
    "walk_steps",
    "identities",
]
# These decide the width of its input, and no named recipe is about them.
_VIEWS = ["structure", "smoothing_hops", "components", "keep_features"]


def recipe(
    arguments: argparse.Namespace,
    model: str,
    dataset: data.Dataset | None,
    pretrained: train.Predictor | None = None,
) -> train.Recipe:
    """Returns the recipe that the flags name. The default is the one for the data set's task."""
    name = arguments.recipe
    if name is not None and (Path(name).suffix or Path(name).name != name):
        found = train.Recipe.load(name)
        if found.model != model:
            raise ValueError(f"{name} is a recipe for {found.model}, not for {model}")
    else:
        known = name_of(arguments)
        found = train.recipe(
            model, dataclasses.replace(dataset, name=known) if dataset else known, name=name
        )
    if pretrained is not None:
        if {model, pretrained.recipe.model} != {"graph-bert"}:
            raise ValueError("--pretrained is for graph-bert, and must be a run of graph-bert")
        found = found.replace({field: getattr(pretrained.recipe, field) for field in _VIEWS})
        if name is None:
            inherited = {field: getattr(pretrained.recipe, field) for field in _INHERITED}
            found = found.replace(inherited | dict(pretrained.recipe.settings))
    found = found.replace(dict(map(setting, arguments.set)))
    found.check()
    return found


def setting(text: str) -> tuple[str, Any]:
    """Parses the NAME=VALUE of `--set`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, got {text!r}")
    return name, _value(value)


def space(text: str) -> tuple[str, Any]:
    """Parses the NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=[CHOICES] of `--vary`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(
            f"--vary takes NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=[CHOICES], got {text!r}"
        )
    return name, _value(value) if value.startswith("[") else tuple(map(_value, value.split(":")))


def _value(text: str) -> Any:
    """Parses JSON, Python's constants or a list of bare words. Anything else stays text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except json.JSONDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_value(part.strip(" '\"")) for part in text[1:-1].split(",")]
        try:
            return float(text)  # such as .5
        except ValueError:
            return text

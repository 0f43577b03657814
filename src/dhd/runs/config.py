"""A run's settings: one flat set of keys, from the loop's own and the head's options."""

import dataclasses
import json
import math
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml

from dhd.base.errors import DhdError, check_choice, did_you_mean
from dhd.base.settings import parse_setting, setting
from dhd.heads.base import Head, Task
from dhd.heads.dhd.model import DHD
from dhd.heads.registry import find_head, head_name

_PAPER = {"width": 1024, "epochs": 50}
PRESETS: dict[str, dict[str, Any]] = {
    "ut-zappos": _PAPER | {"learning_rate": 2.5e-4, "batch_size": 64, "warmup_epochs": 3},
    "cgqa": _PAPER | {"learning_rate": 1e-4, "batch_size": 64, "warmup_epochs": 5},
    "c-egoexo": _PAPER | {"learning_rate": 1.25e-4, "batch_size": 256, "warmup_epochs": 3},
}
_ALIASES = {"lr": "learning_rate"}
_PAPERS_LOOP = {"average_epochs": 0, "patience": 0, "pair_prior": False, "cuda_graph": True}
_PATIENCE_SHARE, _LEAST_PATIENCE = 1 / 4, 3

ConfigSource = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Training:
    """The settings of the loop, which every head has."""

    seed: int = setting(0, least=0, below=2**32)
    epochs: int = setting(30, least=1, most=100_000)
    batch_size: int = setting(64, least=2, most=1_000_000)
    learning_rate: float = setting(1e-3, above=0, most=1e30)
    warmup_epochs: float = setting(3.0, least=0)
    weight_decay: float = setting(0.01, least=0)
    average_epochs: float = setting(0.0, least=0)
    validation_samples: int = setting(0, least=0)
    pair_prior: bool = setting(False)
    patience: int = setting(0, least=0)
    precision: str = setting("auto", choices=("auto", "fp32", "bf16"))
    cuda_graph: bool = setting(False)
    memory_gb: float | None = setting(None, above=0, most=1e6)


RESOURCE_KEYS = ("cuda_graph", "memory_gb")
"""Settings that suit a machine rather than define an experiment; they may change on resuming."""
_MAY_BE_A_HEADS = {"validation_samples", "pair_prior", "patience"}
"""Stored runs of users' heads may have options of these names, which then hide the loop's."""


@dataclass(frozen=True)
class Config:
    """Every setting of a run, with its defaults filled in."""

    training: Training
    options: Any
    """An instance of the head's `Options`."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self.training) | dataclasses.asdict(self.options)


@dataclass(frozen=True)
class Request:
    """The run that a user asks for, checked as far as it can be without the data."""

    head: str
    head_class: type[Head]
    preset: str | None
    settings: dict[str, Any]
    kept_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What stands in for the head's defaults. A run in the folder brings its own."""

    @classmethod
    def of(cls, head: str | type[Head], preset: object, settings: Mapping[str, Any]) -> Self:
        head_class, name = find_head(head), str(preset).strip().lower()
        if name != "none":
            check_choice("preset", name, list(PRESETS))
        checked = check_settings(head_class, settings)
        return cls(head_name(head), head_class, name if name in PRESETS else None, checked)


def config_fields(head: type[Head]) -> dict[str, dataclasses.Field[Any]]:
    own = dataclasses.fields(head.Options) if dataclasses.is_dataclass(head.Options) else None
    if own is None or not all(isinstance(field.default, int | float | str | None) for field in own):
        raise DhdError(
            f"{head.__name__}.Options must be a dataclass whose fields have a number, "
            "a boolean or a string as their default."
        )
    shared = {field.name: field for field in dataclasses.fields(Training)}
    reserved = shared.keys() - _MAY_BE_A_HEADS | {"head", "preset"}
    for field in own:
        if normalize_key(field.name) in reserved:
            raise DhdError(
                f"{head.__name__}.Options has the field {field.name}, which is a setting of the "
                "training loop. Rename it, or give the loop's setting a value in defaults()."
            )
    return shared | {field.name: field for field in own}


def normalize_key(key: object) -> str:
    name = "_".join(str(key).lower().replace("-", " ").split())
    return _ALIASES.get(name, name)


def check_settings(head: type[Head], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with exact keys and typed values. Needs no data, so mistakes show at once."""
    fields = {normalize_key(name): field for name, field in config_fields(head).items()}
    checked = {}
    for key, value in settings.items():
        field = fields.get(normalize_key(key))
        if field is None:
            raise DhdError(
                f"Unknown setting {key!r}.{did_you_mean(normalize_key(key), fields)} "
                f"This head has: {', '.join(fields)}."
            )
        checked[field.name] = parse_setting(field, value)
    return checked


def build_config(head: type[Head], settings: Mapping[str, Any]) -> Config:
    values = check_settings(head, settings)
    own = {f.name: values.pop(f.name) for f in dataclasses.fields(head.Options) if f.name in values}
    return Config(Training(**values), head.Options(**own))


def resolve_config(
    head: type[Head],
    task: Task,
    preset: str | None,
    settings: Mapping[str, Any],
    kept_defaults: Mapping[str, Any] | None = None,
) -> Config:
    """The head's defaults for this data, any `kept_defaults`, the preset, the user's settings."""
    keys, own = config_fields(head), check_settings(head, settings)
    is_dhd = issubclass(head, DHD)
    chosen = check_settings(head, _PAPERS_LOOP if preset and is_dhd else head.defaults(task))
    chosen |= kept_defaults or {}
    if preset:
        chosen |= {key: value for key, value in PRESETS[preset].items() if key in keys}
    usual = {key: field.default for key, field in keys.items()} | chosen
    epochs = own.get("epochs", usual["epochs"])
    if "epochs" in own:  # keep the warm-up's share of the run
        chosen["warmup_epochs"] = round(usual["warmup_epochs"] * epochs / usual["epochs"], 6)
    if is_dhd and "width" in own and not preset:  # a wider head needs a lower rate
        chosen["learning_rate"] = usual["learning_rate"] * (usual["width"] / own["width"])
    loop = {
        "pair_prior": True,
        "patience": max(_LEAST_PATIENCE, math.ceil(_PATIENCE_SHARE * epochs)),
        # Unaveraged weights make validation so noisy that training stops at an early, lucky epoch.
        "average_epochs": epochs / 10,
    }
    loop = {key: value for key, value in loop.items() if not hasattr(head.Options, key)}
    return build_config(head, loop | chosen | own)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """`KEY=VALUE` strings as a mapping."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DhdError(f"Write a setting as KEY=VALUE, as in epochs=20, not {assignment!r}.")
        settings[normalize_key(key)] = value
    return settings


def read_config(source: ConfigSource) -> dict[str, Any]:
    """Settings with normalised keys, from a mapping or a TOML, YAML or JSON file."""
    if source is None or isinstance(source, Mapping):
        return unique_settings((source or {}).items())
    path = Path(source)
    parsers: dict[str, Any] = {
        ".toml": lambda data: tomllib.loads(data.decode("utf-8-sig")),
        ".json": partial(json.loads, object_pairs_hook=_without_repeats),
        ".yaml": partial(yaml.load, Loader=_YamlLoader),
        ".yml": partial(yaml.load, Loader=_YamlLoader),
    }
    if path.suffix.lower() not in parsers:
        raise DhdError(f"{path}: a config file's name must end in {', '.join(parsers)}.")
    if not path.is_file():
        raise DhdError(f"There is no config file {path}. Check the path.")
    try:
        settings = parsers[path.suffix.lower()](path.read_bytes()) or {}
        if not isinstance(settings, dict):
            raise DhdError("it must map keys to values, as in: epochs: 20")
        return read_config(settings)
    except DhdError as error:
        raise DhdError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise DhdError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise DhdError(f"{path} does not parse: {' '.join(str(error).split())}") from error


def unique_settings(
    items: Iterable[tuple[Any, Any]], normalize: Callable[[Any], str] = normalize_key
) -> dict[str, Any]:
    """Values by normalised key. Two values for one key are refused, however it is spelled."""
    found: dict[str, tuple[Any, Any]] = {}
    for key, value in items:
        first_key, first = found.setdefault(normalize(key), (key, value))
        if first is not value and first != value:
            raise DhdError(
                f"{normalize(key)} is given twice, as {first_key}: {first!r} and as "
                f"{key}: {value!r}. Keep one."
            )
    return {name: value for name, (_, value) in found.items()}


_without_repeats = partial(unique_settings, normalize=str)


class _YamlLoader(yaml.SafeLoader):
    """PyYAML keeps the last of a repeated key. Only one that `<<` merges in may be overridden."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        own = [pair for pair in node.value if pair[0].value != "<<"]
        mapping = super().construct_mapping(node, deep=True)
        _without_repeats((key.value, self.construct_object(value)) for key, value in own)
        return mapping

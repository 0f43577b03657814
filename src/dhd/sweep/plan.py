"""The runs of a sweep, from flags and a sweep file, checked before any data is read."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dhd.base.errors import DhdError, check_choice, did_you_mean
from dhd.heads.registry import find_head, head_name
from dhd.runs.config import Request, config_fields, normalize_key, read_config, unique_settings

MOST_RUNS = 10_000
_FILE_KEYS = ("heads", "seeds", "preset", "set", "grid", "vary", "variants", "ablation")
_FILE_SYNONYMS = {"head": "heads", "seed": "seeds", "ablations": "ablation"}
_DEFAULT_AXES: dict[str, list[Any]] = {"head": ["dhd"], "seed": [0, 1, 2]}
_ABLATIONS: dict[str, dict[str, list[Any]]] = {  # of DHD, as `vary` takes them
    "branches": {"branches": ["condition-first", "object-first", "no-context"]},
    "losses": {"alpha": [0], "sigma": [0], "beta": [0], "delta": [0], "copula_sign": ["printed"]},
    "weights": {
        "alpha": [0.5, 2, 4],
        "beta": [0.5, 2, 4],
        "sigma": [0.5, 2, 4],
        "delta": [0.1, 2, 10],
    },
}


@dataclass
class Plan:
    """Every variant at every point of the grid. `head`, `preset` and `seed` are keys too."""

    shared: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    variants: list[dict[str, Any]] = field(default_factory=list)

    def set(self, settings: Mapping[str, Any]) -> None:
        """Later calls win, here and in `cross`, so that flags override a file."""
        self.shared |= settings
        self.grid = {key: values for key, values in self.grid.items() if key not in settings}

    def cross(self, grid: Mapping[str, Any]) -> None:
        self.grid |= {key: _listed(key, values) for key, values in grid.items()}

    def vary(self, values: Mapping[str, Any]) -> None:
        """Add the unchanged head, and each value with the other keys unchanged."""
        changes = [{key: value} for key in values for value in _listed(key, values[key])]
        self.variants += [{}, *changes] if changes else []

    def ablate(self, names: Any) -> None:
        for name in (str(name).strip().lower() for name in _listed("ablation", names)):
            check_choice("ablation", name, [*_ABLATIONS, "all"])
            for key in _ABLATIONS if name == "all" else [name]:
                self.vary(_ABLATIONS[key])

    def varies(self, key: str) -> bool:
        return key in self.grid or any(key in variant for variant in self.variants)

    def requests(self) -> list[Request]:
        """A key that a head lacks is left out for that head. One that all heads lack is refused."""
        points = list(self._points())
        names = dict.fromkeys(point["head"] for point in points)
        keys = {name: list(map(normalize_key, config_fields(find_head(name)))) for name in names}
        for variant in self.variants:
            if "head" in variant:
                name = head_name(str(variant["head"]))
                _check_known(variant, {name: keys[name]})
        _check_known(dict.fromkeys(key for point in points for key in point), keys)
        return [
            Request.of(p["head"], p.get("preset"), {k: p[k] for k in p if k in keys[p["head"]]})
            for p in points
        ]

    def _points(self) -> Iterator[dict[str, Any]]:
        axes = {k: v for k, v in _DEFAULT_AXES.items() if k not in self.shared} | self.grid
        variants = self.variants or [{}]
        if (count := len(variants) * math.prod(map(len, axes.values()))) > MOST_RUNS:
            raise DhdError(
                f"This sweep has {count:,} runs, over the limit of {MOST_RUNS:,}. "
                "Use fewer values, or change one key at a time with --vary."
            )
        for variant, values in itertools.product(variants, itertools.product(*axes.values())):
            point = self.shared | dict(zip(axes, values, strict=True)) | variant
            yield point | {"head": head_name(str(point["head"]))}


def _check_known(given: Iterable[str], keys_by_head: dict[str, list[str]]) -> None:
    known = list(dict.fromkeys(key for keys in keys_by_head.values() for key in keys))
    for key in given:
        if key not in (*known, "head", "preset"):
            raise DhdError(
                f"Unknown setting {key!r} for {', '.join(keys_by_head)}."
                f"{did_you_mean(key, known)} Choose from: {', '.join(known)}."
            )


def parse_lists(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """`KEY=V1,V2` strings. A key that is given twice has the values of both."""
    lists: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, equals, values = assignment.partition("=")
        if not equals:
            raise DhdError(f"Write KEY=V1,V2, as in dropout=0.1,0.5, not {assignment!r}.")
        lists.setdefault(normalize_key(key), []).extend(_listed(key.strip(), values))
    return lists


def _listed(key: str, values: Any) -> list[Any]:
    if isinstance(values, str):
        if "," in values and ";" in values:  # 0,5;1,5 is two numbers to some and four to others
            raise DhdError(
                f"The values of {key} ({values}) mix commas and semicolons. "
                "Write decimals with a point and part the values with commas, as in 0.5,1.5."
            )
        values = [value.strip() for value in re.split("[,;]", values.strip("[] ")) if value.strip()]
    listed = list(values) if isinstance(values, list | tuple) else [values]
    if not listed:
        raise DhdError(f"There are no values for {key}. Give at least one.")
    return listed


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """A sweep file in TOML, YAML or JSON."""
    given = [(key, value) for key, value in read_config(path).items() if value is not None]
    stored = unique_settings(given, lambda key: _FILE_SYNONYMS.get(key, key))
    if not stored:
        raise DhdError(f"{path} is empty. A sweep file has {', '.join(_FILE_KEYS)}.")
    for key in stored:
        if key not in _FILE_KEYS:
            raise DhdError(
                f"{path}: unknown key {key!r}.{did_you_mean(key, _FILE_KEYS)} A sweep file has "
                f"{', '.join(_FILE_KEYS)}; a setting goes under set, grid or vary."
            )

    def mapping(key: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise DhdError(f"{path}: {key} must map settings to values, as in {{dropout: 0.1}}.")
        return read_config(value)

    plan = Plan(shared=mapping("set", stored.get("set", {})))
    axes = {"head": "heads", "seed": "seeds", "preset": "preset"}
    plan.cross({axis: stored[key] for axis, key in axes.items() if key in stored})
    plan.cross(mapping("grid", stored.get("grid", {})))
    plan.vary(mapping("vary", stored.get("vary", {})))
    if variants := stored.get("variants"):
        plan.variants += [mapping("each variant", v) for v in _listed("variants", variants)]
    if names := stored.get("ablation"):
        plan.ablate(names)
    return plan

"""The files of a sweep. docs/sweeps.md describes the format.

No file lists the others, so several commands can fill one sweep, and deleting a setting's folder
takes it out of the results.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.files import read_versioned_json, write_json
from dhd.base.progress import log
from dhd.runs.digests import json_digest
from dhd.runs.migrate import migrate_settings
from dhd.runs.schema import IDENTITY, METRICS, by_world, check_schema, record

FORMAT_VERSION = 1
DESCRIPTION = "sweep.json"
_TRIAL = "setting.json"

_CURE = "Restore it from a copy, or delete it and run the sweep again."
_DESCRIPTION_SCHEMA = record(identity=IDENTITY, data_digest=str)
_TRIAL_SCHEMA = record(head=str, preset=str | None, settings=dict, config=dict)
_OUTCOME_SCHEMA = record(seed=int, error=str | None)
_FIGURES = by_world(record(**METRICS)) | None
_SUCCESS_SCHEMA = record(val=_FIGURES, test=_FIGURES, train_seconds=float, weights_digest=str)


@dataclass(frozen=True)
class Trial:
    """One setting of one head, which each seed trains again."""

    head: str
    preset: str | None
    settings: dict[str, Any]
    """What the user gave."""
    config: dict[str, Any]
    """Every key that defines the trial, with the defaults filled in."""
    kept_defaults: dict[str, Any] = field(default_factory=dict)
    """What stood in for the head's defaults, in a sweep that an earlier release began."""

    @property
    def digest(self) -> str:
        return json_digest([self.head, self.config])[:10]

    @property
    def folder_name(self) -> str:
        return f"{re.sub(r'[^A-Za-z0-9]+', '-', self.head)[:60]}-{self.digest}"


class SweepFolder:
    """Reads and writes the files of one sweep."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def exists(self) -> bool:
        return (self.path / DESCRIPTION).is_file()

    def describe(self) -> dict[str, Any]:
        return _read(self.path / DESCRIPTION, _DESCRIPTION_SCHEMA, "Restore it from a copy.")

    def begin(self, description: dict[str, Any]) -> None:
        _write(self.path / DESCRIPTION, description)

    def recorded_trials(self) -> dict[str, Trial]:
        """By the name of their folder."""
        files = sorted(self.path.glob(f"*/{_TRIAL}"))
        return {path.parent.name: _read_trial(path) for path in files}

    def trials(self) -> Iterator[tuple[Trial, dict[Path, dict[str, Any]]]]:
        """Each trial with its outcomes by run folder, in order of seed."""
        for folder in sorted({path.parent for path in self.path.glob("*/seed-*.json")}):
            if not (folder / _TRIAL).exists():
                log.warning("%s is missing, so its runs are left out.", folder / _TRIAL)
                continue
            found = [(path, _read_outcome(path)) for path in folder.glob("seed-*.json")]
            found.sort(key=lambda entry: entry[1]["seed"])
            yield _read_trial(folder / _TRIAL), {p.with_suffix(""): outcome for p, outcome in found}


def outcome_path(run: Path) -> Path:
    return run.with_suffix(".json")


def read_outcome(run: Path) -> dict[str, Any] | None:
    is_recorded = outcome_path(run).exists() and run.with_name(_TRIAL).exists()
    return _read_outcome(outcome_path(run)) if is_recorded else None


def record_outcome(run: Path, trial: Trial, outcome: dict[str, Any]) -> None:
    if not run.with_name(_TRIAL).exists():
        _write(run.with_name(_TRIAL), asdict(trial) | {"digest": json_digest(asdict(trial))})
    _write(outcome_path(run), outcome)


def _read_trial(path: Path) -> Trial:
    stored = _read(path, _TRIAL_SCHEMA)
    keys = (*_TRIAL_SCHEMA.model_fields, "kept_defaults")
    content = {key: stored[key] for key in keys if key in stored}
    # Where no digest is stored, the folder's name still checks the config, unless it was renamed.
    named = re.search(r"-([0-9a-f]{10})$", path.parent.name)
    if "digest" in stored:
        is_whole = stored["digest"] == json_digest(content)
    else:
        is_whole = not named or named[1] == Trial(**content).digest
    if not (is_whole and stored["settings"].keys() <= stored["config"].keys()):
        raise DhdError(f"{path} is damaged (it differs from what the sweep wrote). {_CURE}")
    return Trial(**migrate_settings(content))


def _read_outcome(path: Path) -> dict[str, Any]:
    outcome = _read(path, _OUTCOME_SCHEMA)
    if outcome["error"] is None:
        check_schema(path, outcome, _SUCCESS_SCHEMA, _CURE)
    return outcome


def _read(path: Path, schema: Any, cure: str = _CURE) -> dict[str, Any]:
    stored = read_versioned_json(path, FORMAT_VERSION)
    check_schema(path, stored, schema, cure)
    return stored


def _write(path: Path, value: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **value})

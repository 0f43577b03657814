"""Going on with a sweep that an earlier release began, under other defaults."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dhd.base.errors import DhdError
from dhd.runs.config import RESOURCE_KEYS
from dhd.runs.folder import RunFolder
from dhd.sweep.folder import SweepFolder, Trial


def kept_defaults(
    stored: Iterable[Trial], head: str, preset: str | None, given: dict[str, Any]
) -> dict[str, Any]:
    """The defaults that a request had, or else its head's other rows, to compare like with like.

    There are none once `--overwrite` has trained it under today's.
    """
    alike = [trial for trial in stored if (trial.head, trial.preset) == (head, preset)]
    alike = [trial for trial in alike if trial.settings == given] or alike
    kept: dict[str, Any] = {}
    # The trial with the fewest settings wins, since a given width or length moves other defaults.
    for trial in sorted(alike, key=lambda trial: -len(trial.settings)):
        if not trial.kept_defaults:
            return {}
        chosen_by_user = trial.settings.keys() - given.keys()
        kept |= {k: v for k, v in trial.kept_defaults.items() if k not in chosen_by_user}
    return kept


def unrecorded_trials(folder: SweepFolder) -> dict[str, Trial]:
    """By folder, those interrupted in their first run. A completed config gives another name."""
    trials = {}
    for file in folder.path.glob("*/seed-*/checkpoint.safetensors"):
        with suppress(DhdError):  # training reports the damage, if it is asked for this run
            run = RunFolder(file.parent).describe()
            config = {k: v for k, v in run["config"].items() if k not in ("seed", *RESOURCE_KEYS)}
            trials[file.parents[1].name] = Trial(run["head"], None, {}, config)
    return trials

"""How long a moment is taken to last."""

from contextlib import suppress

import numpy as np

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.runs.trained import TrainedRun

DEFAULT_SECONDS = 8.0
_WHOLE_CLIP_SECONDS = 4.0  # a guess, for training clips without times


def training_seconds(run: TrainedRun) -> float:
    """How long the run's training clips typically are."""
    with suppress(DhdError):
        rows = run.open_cache().rows
        lengths = (rows.end - np.nan_to_num(rows.start))[np.equal(rows.split, "train")]
        lengths = lengths[np.isfinite(lengths)]
        return float(np.median(lengths)) if len(lengths) else _WHOLE_CLIP_SECONDS
    log.warning(
        "The cache of %s is gone, so its clips are taken to last %g s. --length says otherwise.",
        *(run.path, DEFAULT_SECONDS),
    )
    return DEFAULT_SECONDS

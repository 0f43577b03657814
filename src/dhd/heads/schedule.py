"""Training schedules that suit the amount of data."""

import math
from typing import Any

from dhd.heads.base import Task

_FEWEST_STEPS = 400


def schedule_for(
    task: Task, *, epochs: int, learning_rate: float, most_steps: int = 20_000
) -> dict[str, Any]:
    """Loop settings with `epochs` for a few thousand samples, more for fewer and fewer for more."""
    batch_size = min(max(16 * round(math.sqrt(task.samples) / 20), 64), 256)
    steps = max(1, task.samples // batch_size)
    epochs = max(epochs, math.ceil(_FEWEST_STEPS / steps))
    epochs = min(epochs, math.ceil(most_steps / steps))
    return {
        "batch_size": batch_size,
        "epochs": epochs,
        "warmup_epochs": epochs / 10,
        "learning_rate": learning_rate,
        "cuda_graph": True,
    }

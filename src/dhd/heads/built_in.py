"""What the built-in heads share: a schedule that suits the amount of data, and scaled inputs."""

import math
from typing import Any

from torch import Tensor

from dhd.heads.base import Head, Task
from dhd.heads.layers import MeanAndSlope, Standardize

_FEWEST_STEPS = 400


class BuiltInHead(Head):
    """It trains for `epochs` on a few thousand samples, longer on fewer and shorter on more."""

    epochs, learning_rate, most_steps = 30, 1e-3, 20_000

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        batch_size = min(max(16 * round(math.sqrt(task.samples) / 20), 64), 256)
        steps = max(1, task.samples // batch_size)
        epochs = max(cls.usual_epochs(task), math.ceil(_FEWEST_STEPS / steps))
        epochs = min(epochs, math.ceil(cls.most_steps / steps))
        return {
            "batch_size": batch_size,
            "epochs": epochs,
            "warmup_epochs": epochs / 10,
            "learning_rate": cls.learning_rate,
            "cuda_graph": True,
        }

    @classmethod
    def usual_epochs(cls, task: Task) -> int:
        return cls.epochs

    def calibrate(self, features: Tensor, condition: Tensor, object: Tensor) -> None:
        for layer in self.children():
            if isinstance(layer, Standardize | MeanAndSlope):
                layer.calibrate(features)

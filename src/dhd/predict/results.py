"""What prediction returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dhd.search.results import Place, score_text

PREDICTION_HEADER = ("Condition", "Object", "Score", "Pair")


@dataclass(frozen=True)
class Prediction:
    """One condition-object pair that `Run.predict` gives for a clip."""

    condition: str
    object: str
    score: float
    """The head's log-scale score, plus validation's prior and bias if the pair is unseen."""
    seen: bool
    """Whether the pair occurs in training."""


@dataclass(frozen=True)
class Explanation:
    """How strongly the parts of a clip respond to a pair's words, in logits above their mean."""

    condition: str
    object: str
    frames: dict[str, list[float]]
    """For "condition" and for "object", a number for each time step."""
    regions: dict[str, list[list[list[float]]]] | None
    """Likewise (time steps, rows, columns), from the top left. None without a grid."""


@dataclass(frozen=True)
class Event:
    """A span of a video in which `Run.predict_timeline` recognises one pair."""

    path: str
    start: float | None
    """Seconds; None for an image, like `end`."""
    end: float | None
    row: int | None
    """A row of the video in the cache, or None for media outside any."""
    predictions: list[Prediction]
    """The best pairs of the span's best window."""


def predictions_json(
    places: Sequence[Place], answers: Sequence[Sequence[Prediction]]
) -> list[dict[str, Any]]:
    return [
        place._asdict() | {"predictions": [asdict(prediction) for prediction in answer]}
        for place, answer in zip(places, answers, strict=True)
    ]


def prediction_cells(prediction: Prediction) -> tuple[str, ...]:
    pair = "seen" if prediction.seen else "unseen"
    return prediction.condition, prediction.object, score_text(prediction.score), pair

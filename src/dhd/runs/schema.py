"""The keys and types that readers of a run's JSON rely on. Further keys are allowed."""

from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from dhd.base.errors import DhdError
from dhd.encoders.identity import Identity

T = TypeVar("T")


class Stored(BaseModel):
    """A JSON object that dhd wrote."""

    model_config = ConfigDict(strict=True, defer_build=True)


class ByWorld(Stored, Generic[T]):
    """A value for each world."""

    closed: T
    open: T


class Metrics(Stored):
    """The figures of one split in one world."""

    seen: float | None
    unseen: float | None
    hm: float | None
    auc: float | None
    condition_accuracy: float
    object_accuracy: float


METRICS = tuple(Metrics.model_fields)


class DataDescription(Stored):
    """The features and the samples of a run or a sweep."""

    identity: Annotated[dict[str, Any], AfterValidator(lambda value: Identity.from_json(value))]
    data_digest: str


class _CountedMetrics(Metrics):
    seen_samples: int
    unseen_samples: int


class _Place(Stored):
    relative: str
    absolute: str


class _Result(Stored):
    bias: ByWorld[float]
    validation: ByWorld[_CountedMetrics] | None
    best_epoch: int
    train_seconds: float
    weights_digest: str


class RunDescription(DataDescription):
    """run.json"""

    head: str
    config: dict[str, Any]
    cache: _Place
    manifest: _Place | None
    result: _Result | None
    digests: dict[str, str] = Field(default_factory=dict)


class Words(Stored):
    """vocabulary.json"""

    conditions: list[str]
    objects: list[str]


class Epoch(Stored):
    """An entry of history.json."""

    epoch: int
    loss: float
    val: _CountedMetrics | None
    seconds: float


class Checkpoint(Stored):
    """The metadata of checkpoint.safetensors."""

    history: list[Epoch]
    best_epoch: int


def check_schema(path: Path, value: Any, schema: Any, cure: str) -> None:
    try:
        TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        raise DhdError(f"{path} is damaged ({where}: {first['msg']}). {cure}") from None
    except (KeyError, TypeError) as error:
        raise DhdError(f"{path} is damaged (identity is incomplete: {error}). {cure}") from None

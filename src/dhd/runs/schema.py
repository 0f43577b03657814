"""Checking that stored JSON has the keys and types that its readers rely on."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError, create_model

from dhd.base.errors import DhdError
from dhd.encoders.identity import Identity

METRICS = {
    **dict.fromkeys(("seen", "unseen", "hm", "auc"), float | None),
    **dict.fromkeys(("condition_accuracy", "object_accuracy"), float),
}
IDENTITY = Annotated[dict[str, Any], AfterValidator(lambda value: Identity.from_json(value))]


def record(**types: Any) -> Any:
    """The schema of a JSON object with these keys. Further keys are allowed."""
    fields: dict[str, Any] = {key: (kind, ...) for key, kind in types.items()}
    return create_model("object", __config__=ConfigDict(strict=True), **fields)


def by_world(schema: Any) -> Any:
    return record(closed=schema, open=schema)


def check_schema(path: Path, value: Any, schema: Any, cure: str) -> None:
    try:
        TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        raise DhdError(f"{path} is damaged ({where}: {first['msg']}). {cure}") from None
    except (KeyError, TypeError) as error:
        raise DhdError(f"{path} is damaged (identity is incomplete: {error}). {cure}") from None

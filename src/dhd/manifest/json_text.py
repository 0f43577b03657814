"""Cells that are numbers or flags in JSON and Excel files, kept as text."""

import json


class JsonText(str):
    """A value other than a string, as JSON, so that a writer can give it its type back."""

    __slots__ = ()


def json_value(cell: object) -> object:
    return json.loads(cell or "null") if isinstance(cell, JsonText) else cell

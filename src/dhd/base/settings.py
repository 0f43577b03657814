"""Settings as dataclass fields that know their valid range."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from dhd.base.errors import DhdError

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def setting(
    default: Any,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
    choices: Sequence[str] = (),
) -> Any:
    """A field of its default's type. A default of None stands for a float that may be `auto`."""
    limits = {"at least": least, "above": above, "at most": most, "below": below}
    limits = {words: limit for words, limit in limits.items() if math.isfinite(limit)}
    return dataclasses.field(default=default, metadata={"limits": limits, "choices": choices})


def parse_setting(field: dataclasses.Field[Any], value: Any) -> Any:
    """Turn typed text, or a value from a config file, into a valid value for `field`."""
    text = str(value).strip()

    def refuse(wanted: str) -> DhdError:
        return DhdError(f"The setting {field.name} must be {wanted}, not {text!r}.")

    if isinstance(field.default, bool):
        if text.lower() not in _BOOLEANS:
            raise refuse("true or false")
        return _BOOLEANS[text.lower()]
    if choices := field.metadata.get("choices"):
        if (choice := text.lower().replace("_", "-")) not in choices:
            raise refuse(f"one of {', '.join(choices)}")
        return choice
    if isinstance(field.default, str):
        return text
    if field.default is None and text.lower() in ("auto", "none"):
        return None

    whole = isinstance(field.default, int) and field.type not in (float, "float")
    limits = field.metadata.get("limits", {})
    wanted = "a whole number" if whole else "a number"
    wanted += "".join(
        f"{' and' if i else ','} {words} {limit:,.10g}"
        for i, (words, limit) in enumerate(limits.items())
    )
    try:
        number = float(text)
    except ValueError:
        raise refuse(wanted) from None
    within = (
        limits.get("at least", -math.inf) <= number <= limits.get("at most", math.inf)
        and limits.get("above", -math.inf) < number < limits.get("below", math.inf)
        and (number.is_integer() or not whole)
    )
    if not within:
        raise refuse(wanted)
    return int(number) if whole else number

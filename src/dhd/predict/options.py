"""The options of a prediction, of which the command's flags and the API's keywords are made.

Imports nothing heavy, because `dhd --help` reads it.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from dhd.base.errors import DhdError
from dhd.base.options import option
from dhd.search.request import check_top

WordSource = Iterable[str] | str | os.PathLike[str]
"""Words, one word as a `str`, or a `Path` to a file of them."""


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """Checked as far as they can be without a run."""

    top: int = option("COUNT", "How many pairs to give for each clip.", 5)
    condition: str | None = option("WORD", "Fix the condition, known or new. Predict the object.")
    object: str | None = option("WORD", "Fix the object, known or new. Predict the condition.")
    add_conditions: WordSource = option("FILE", "Conditions that training never saw.", ())
    add_objects: WordSource = option("FILE", "Objects that training never saw.", ())
    feasibility: str | os.PathLike[str] | None = option(
        "compcos|FILE", "Mask implausible pairs, by `compcos` or by a file of those to keep."
    )
    exact: bool = option("FLAG", "Score every pair, however many words are added.", False)

    def __post_init__(self) -> None:
        check_top(self.top)
        if self.condition is not None and self.object is not None:
            raise DhdError("Fix the condition or the object, not both: the other is predicted.")

"""The options of an evaluation. The command's flags and the API's keywords are made from them.

Imports nothing heavy, because `dhd --help` reads it.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from dhd.base.errors import DhdError, check_choice
from dhd.base.options import option


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    """Checked as far as they can be without a run."""

    split: Literal["train", "val", "test"] = option("CHOICE", "Which rows to judge.", "test")
    world: Literal["closed", "open"] = option(
        "CHOICE", "The candidates: the seen pairs and the split's, or every pair.", "closed"
    )
    protocol: Literal["standard", "exact"] = option(
        "CHOICE", "The sampled bias sweep of published numbers, or every bias.", "standard"
    )
    top_k: int = option("COUNT", "A sample is right if its pair is among this many.", 1)
    by: str | None = option(
        "COLUMN",
        "Also give the metrics for each value of a manifest column. `pair` shows which pairs fail, "
        "and what they are taken for.",
    )
    ci: bool = option("FLAG", "Also give 95% bootstrap intervals.", False)
    group_by: str | None = option(
        "COLUMN",
        "For intervals, draw the samples that share this column together. By default the first of "
        "video, event and path that makes ten groups.",
    )
    feasibility: str | os.PathLike[str] | None = option(
        "compcos|FILE",
        "Mask implausible pairs of the open world, by `compcos` or by a file of those to keep.",
    )
    retrieval: bool = option("FLAG", "Also give mAP and precision at k of pair queries.", False)
    drop_eps: Literal["condition", "object"] | None = option(
        "CHOICE", "Drop one eps term of DHD's score, Eq. 25."
    )
    save_scores: str | os.PathLike[str] | None = option(
        "FILE", "Write the run's score of every candidate pair, as .npz."
    )

    def __post_init__(self) -> None:
        for name in ("split", "world", "protocol"):
            check_choice(name, getattr(self, name), get_args(EvalOptions.__annotations__[name]))
        if self.group_by is not None and not self.ci:
            raise DhdError(
                "--group-by names the samples that intervals draw together. Add --ci, or use --by "
                "for the metrics of each group."
            )
        if self.feasibility is not None and self.world != "open":
            raise DhdError("Feasibility masks pairs of the open world. Add --world open.")
        if self.save_scores is not None and Path(self.save_scores).suffix.lower() != ".npz":
            raise DhdError(f"Cannot save scores as {self.save_scores}. End its name in .npz.")

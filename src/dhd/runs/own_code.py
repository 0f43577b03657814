"""Holding a user's head to the code that trained its run.

The source tells an edit. A few clips' scores tell what source cannot: a value from the command
line or the environment, a notebook's other cells, a changed library.
"""

from typing import Any

import torch
from torch import Tensor

from dhd.heads.base import Head
from dhd.heads.source import first_edit, head_source

STORED = "stored"
"""As a head's name, it asks for the copy of the code in the run."""
PROBE_CLIPS = 4
_MOST_PAIRS = 256
_TOLERANCE = 0.02  # of the scores' spread: far above what devices differ by


def edit_since(description: dict[str, Any], head: type[Head]) -> str | None:
    """How a head's source differs from a run's, if the run holds any."""
    stored = description["head_source"]
    return None if stored is None else first_edit(stored, head_source(head))


@torch.no_grad()
def probe_scores(head: Head, features: Tensor) -> Tensor:
    """(clips, pairs) for some of the training pairs."""
    device = head.seen.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        words, pairs = head.eval().encode_words(head.lexicon), head.seen.nonzero()[:_MOST_PAIRS]
        return head.pair_scores(features.to(device).float(), words, *pairs.T).float().cpu()


def scores_as_before(head: Head, features: Tensor, scores: Tensor) -> bool:
    spread = float(scores[scores.isfinite()].std(correction=0).nan_to_num())
    found = probe_scores(head, features)
    return torch.allclose(found, scores, rtol=1e-4, atol=_TOLERANCE * spread, equal_nan=True)

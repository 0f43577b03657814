"""Compositional zero-shot learning on cached video and image embeddings.

The names in `__all__` are the public API; submodules may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dhd.api.build_cache import build_cache
    from dhd.api.fit import fit
    from dhd.api.run import Run
    from dhd.api.searcher import Searcher
    from dhd.base.errors import DhdError
    from dhd.cache.reader import FeatureCache
    from dhd.encoders.base import Encoder
    from dhd.heads.base import Factors, Head, Lexicon, Task
    from dhd.media.preprocessing import Preprocessing
    from dhd.metrics.composition import CompositionMetrics

__version__ = "0.3.0"
__all__ = [
    "CompositionMetrics",
    "DhdError",
    "Encoder",
    "Factors",
    "FeatureCache",
    "Head",
    "Lexicon",
    "Preprocessing",
    "Run",
    "Searcher",
    "Task",
    "build_cache",
    "fit",
]

# Imported on first use, so that `dhd --help` does not wait for torch.
_HOMES = {
    "CompositionMetrics": "dhd.metrics.composition",
    "DhdError": "dhd.base.errors",
    "Encoder": "dhd.encoders.base",
    "Factors": "dhd.heads.base",
    "FeatureCache": "dhd.cache.reader",
    "Head": "dhd.heads.base",
    "Lexicon": "dhd.heads.base",
    "Preprocessing": "dhd.media.preprocessing",
    "Run": "dhd.api.run",
    "Searcher": "dhd.api.searcher",
    "Task": "dhd.heads.base",
    "build_cache": "dhd.api.build_cache",
    "fit": "dhd.api.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dhd' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""What search and indexing return."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Hit:
    """One clip, or one moment of a timeline, that a search found."""

    path: str
    start: float | None
    """Seconds; None where the manifest gives no time, like `end`."""
    end: float | None
    score: float
    """What the hits are ranked by: a cosine, or what a run makes of it."""
    row: int
    """The clip's row in the cache: `cache.features[row]`. For a moment, a row of its video."""
    probability: float | None = None
    """The chance that it is right. A head's hits have one only with `all` or `marks`."""


class Hits(list[Hit]):
    """A list of hits, the best first."""

    expected: float | None = None
    """About how many right hits there are that are not marked yet, listed here or not."""


@dataclass(frozen=True)
class IndexSummary:
    """The index that `Run.index` or `Searcher.index` built or brought up to date."""

    path: str
    clips: int
    """Distinct clips of the cache, or windows of a timeline, that are indexed now."""
    added: int
    """Those of them that this call indexed."""
    size_bytes: int
    kind: str
    """The FAISS index type that suits this many clips: "flat", "ivf" or "pq"."""


class Place(NamedTuple):
    """A clip's file and time span. `row` is None for media outside the cache."""

    path: str
    start: float | None
    end: float | None
    row: int | None

    def describe(self) -> str:
        row = "" if self.row is None else f"(row {self.row})"
        return " ".join(filter(None, (self.path, time_span(self.start, self.end), row)))


def score_text(score: float) -> str:
    """By significant digits, or a confident head's best scores would all read -0.000."""
    return f"{score:#.4g}"


def time_span(start: float | None, end: float | None) -> str:
    """Like "1:02.50-1:04.00"; empty for a whole file."""
    if start is None and end is None:
        return ""
    return f"{_clock(start or 0)}-{'end' if end is None else _clock(end)}"


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{hundredths / 100:05.2f}"

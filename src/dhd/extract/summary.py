"""What an extraction did, and where its time went."""

from dataclasses import dataclass, field
from typing import Any

from dhd.cache.reports import Unreadable, list_unreadable
from dhd.extract.launch import Launch

_STAGES = {
    "checking": "checking files",
    "loading": "loading encoders and embedding text",
    "encoding": "waiting for the encoder",
    "waiting_for_decoders": "waiting for decoders",
    "writing": "writing",
}


@dataclass
class ExtractionSummary:
    """The counts and timings of one process's extraction."""

    rows: int
    launch: Launch
    unit: str = "clips"
    present: int = 0
    other_rows: int = 0
    """Those that the cache has beside the manifest's, after `--add`."""
    extracted: int = 0
    """Distinct clips, or steps of timelines, that this process added."""
    frames_encoded: int = 0
    unreadable: list[Unreadable] = field(default_factory=list)
    is_last: bool = True
    """Whether every other process of the launch has finished."""
    device: str = ""
    precision: str = ""
    redone_batches: int = 0
    """Those that overflowed, and were encoded again in float32."""
    workers: int = 0
    decode_cpu_seconds: float = 0.0
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_STAGES, 0.0))

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "missing": self.rows - self.present,
            "extracted": self.extracted,
            "frames_encoded": self.frames_encoded,
            "precision": self.precision or None,
            "redone_batches": self.redone_batches,
            "unreadable": [file._asdict() for file in self.unreadable],
            "seconds": {stage: round(value, 3) for stage, value in self.seconds.items()},
        }

    def lines(self) -> list[str]:
        held = f"The cache holds {self.present:,} of {self.rows:,} rows"
        held += f", and {self.other_rows:,} that it had." if self.other_rows > 0 else "."
        if not self.frames_encoded:
            return [
                f"Nothing {'was extracted' if self.present < self.rows else 'to extract'}. {held}"
            ]
        working = sum(self.seconds[s] for s in ("encoding", "waiting_for_decoders", "writing"))
        rate = self.frames_encoded / working
        stages = ", ".join(f"{self.seconds[stage]:.1f} s {name}" for stage, name in _STAGES.items())
        return [
            f"Extracted {self.extracted:,} {self.unit} ({self.frames_encoded:,} frames, "
            f"{rate:,.{int(rate < 10)}f} a second on {self.device} in {self.precision}). "
            + f"{self.redone_batches:,} batches overflowed and were redone in float32. "
            * bool(self.redone_batches)
            + held,
            f"Time: {stages}. Decoding took {self.decode_cpu_seconds:.1f} s of CPU "
            f"in {self.workers} worker{'s' * (self.workers > 1)}.",
        ]

    def left_to_others(self) -> str | None:
        """A warning about the rows that this process never tried, if there are any."""
        count = self.rows - self.present - sum(file.rows for file in self.unreadable)
        if not count or self.launch.size == 1:
            return None
        return (
            f"The cache is incomplete: {count:,} of {self.rows:,} rows have no features yet. The "
            f"environment makes this process rank {self.launch.rank} of {self.launch.size}, so it "
            "left them to the others. If those are not running, run the command again with "
            "RANK=0 WORLD_SIZE=1."
        )

    def complaint(self) -> str:
        count = sum(file.rows for file in self.unreadable)
        return (
            f"{count:,} of {self.rows:,} rows have no features because their media could not be "
            f"read. The same command tries them again.\n{list_unreadable(self.unreadable)}"
        )

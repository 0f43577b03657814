"""What made a cache's features. Runs and indexes keep a copy, to embed new input the same way."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.encoders.migration import activations_may_differ, migrate

TEXT_KINDS = ("condition", "object", "pair")
TextEmbeddings = dict[str, dict[str, NDArray[np.float32]]]
"""Vectors by kind and text."""

_OPTIONAL = ("grid", "revision", "text_revision")
_PROBE_TOLERANCE = 3e-4  # far above what CPUs and library releases differ by
_SAME_WEIGHTS = ", which computes other features from the same weights"


@dataclass(frozen=True, kw_only=True)
class Identity:
    """An encoder whose name is "" is unknown: its embeddings were made outside dhd."""

    encoder: str = ""
    weights: str = ""
    """A digest of the weights. It decides whether two encoders are the same; the name does not."""
    revision: str = ""
    """The commit of a model on the hub. It says what to download, and is never compared."""
    preprocessing: dict[str, Any] = field(default_factory=dict)
    sampling: str = ""
    frames: int
    """Time steps in a clip's features: one for each frame, unless a clip encoder made them."""
    clip_frames: int = 0
    """The frames that a clip encoder was given, or 0 for an encoder of single frames."""
    dim: int
    grid: int = 0
    """Each time step also has `grid` x `grid` cells of `dim` local features."""
    probe: list[float] = field(default_factory=list)
    """Projections of the encoder's output for a fixed input. An old identity has none."""
    text_encoder: str = ""
    text_weights: str = ""
    text_revision: str = ""
    text_probe: list[float] = field(default_factory=list)
    prompts: dict[str, list[str]] = field(default_factory=dict)
    """Templates by kind of text. A text's embedding is the mean over them."""
    text_dim: int
    aligned: bool = False
    """Whether images and texts are embedded in one space."""

    def __hash__(self) -> int:
        return hash((self.weights, self.text_weights, self.frames, self.dim))

    @property
    def sampled_frames(self) -> int:
        """The frames to take from a clip."""
        return self.clip_frames or self.frames

    @property
    def width(self) -> int:
        """The values in a time step: its features, and then its grid's cells row by row."""
        return self.dim * (1 + self.grid**2)

    def without_grid(self) -> "Identity":
        return replace(self, grid=0)

    @property
    def has_one_model(self) -> bool:
        """Whether the text encoder is the image encoder's own text tower."""
        return bool(self.encoder) and self.text_encoder == self.encoder

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in _OPTIONAL or value}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Identity":
        """Raises KeyError for a lost key, since a default in its place would change features."""
        stored = migrate(stored)
        names = [f.name for f in fields(cls) if f.name not in _OPTIONAL or f.name in stored]
        identity = cls(**{name: stored[name] for name in names})
        sizes = ("resize", "height", "width", "crop_fraction")
        for settings, required in (
            (identity.preprocessing, (*sizes, "interpolation", "fill", "mean", "std")),
            (identity.prompts, TEXT_KINDS),
        ):
            if settings and (lost := [name for name in required if name not in settings]):
                raise KeyError(lost[0])
        return identity

    def differences(self, other: "Identity") -> list[str]:
        """Lines like "frames: 8 vs 4", ours first. Empty when the features are interchangeable."""
        ours, theirs = self._settings(), other._settings()
        found = [
            f"{name}: {ours.get(name, 'none')} vs {theirs.get(name, 'none')}"
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ]
        both = self, other
        encoders = _encoder_difference("encoder", *((i.encoder, i.weights, i.probe) for i in both))
        if not (encoders and self.has_one_model and other.has_one_model):
            texts = ((i.text_encoder, i.text_weights, i.text_probe) for i in both)
            encoders += _encoder_difference("text encoder", *texts)
        return encoders + found

    def may_differ_unseen(self, other: "Identity") -> bool:
        """Whether the encoders' activations may differ, with no probes to tell."""
        have_probes = self.probe and other.probe
        return not have_probes and activations_may_differ(self.encoder, other.encoder)

    def _settings(self) -> dict[str, Any]:
        return {
            "frames": self.sampled_frames,
            **({"time steps": self.frames} if self.clip_frames else {}),
            "features per frame": self.dim,
            **({"grid": self.grid} if self.grid else {}),
            "features per text": self.text_dim,
            "aligned": self.aligned,
            "sampling": self.sampling or "unknown",
            **self.preprocessing,
            **{f"{kind} prompts": list(texts) for kind, texts in self.prompts.items()},
        }


def probes_differ(ours: list[float], theirs: list[float]) -> bool:
    """False if either is unknown."""
    return bool(ours and theirs) and math.dist(ours, theirs) > _PROBE_TOLERANCE * math.hypot(*ours)


def _encoder_difference(role: str, *encoders: tuple[str, str, list[float]]) -> list[str]:
    """Of two encoders, each as its name, digest and probe."""
    names, digests, probes = zip(*encoders, strict=True)
    if digests[0] != digests[1]:
        return [f"{role}: {' vs '.join(map(_named, names, digests))}"]
    return [f"{role}: {' vs '.join(names)}{_SAME_WEIGHTS}"] if probes_differ(*probes) else []


def _named(name: str, weights: str) -> str:
    return f"{name} (weights {weights[:12]})" if weights else name or "unknown"

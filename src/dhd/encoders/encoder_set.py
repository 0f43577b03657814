"""A cache's image and text encoders, loaded only when needed and checked against its identity."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.encoders import own
from dhd.encoders.backends import backend_of
from dhd.encoders.base import Encoder
from dhd.encoders.choice import DEFAULT_ENCODER, DEFAULT_FRAMES, DEFAULT_TEXT_ENCODER, EncoderChoice
from dhd.encoders.hub import revision_of
from dhd.encoders.identity import Identity, TextEmbeddings, probes_differ
from dhd.encoders.migration import digest_as_stored
from dhd.encoders.names import canonical, is_own, load_encoder, local_digest, own_name
from dhd.encoders.weights import digest_of
from dhd.media.sampling import SAMPLING

if TYPE_CHECKING:
    import torch

    from dhd.encoders.probe import Probe

_NOTHING = Identity(frames=0, dim=0, text_dim=0)


class EncoderSet:
    """The encoders that a user asks for. What `choice` leaves out is taken from `stored`.

    Without `has_image_encoder`, the features were made elsewhere and only text is embedded.
    """

    def __init__(
        self,
        choice: EncoderChoice,
        stored: Identity | None = None,
        *,
        has_image_encoder: bool = True,
    ) -> None:
        self._choice, self._stored = choice, stored or _NOTHING
        stored, given = self._stored, choice.encoder
        if isinstance(given, Encoder):
            self._image_name = own_name(given)
        elif given is not None:
            self._image_name = canonical(given, stored.encoder, stored.weights)
        else:
            self._image_name = stored.encoder or (DEFAULT_ENCODER if has_image_encoder else "")

    @cached_property
    def image_encoder(self) -> Encoder:
        stored, name, encoder = self._stored, self._image_name, self._choice.encoder
        if encoder is None and is_own(name):
            encoder = own.recall(stored)
        if isinstance(encoder, Encoder):
            encoder.model.eval()
            return encoder
        log.info("Loading the encoder %s.", name)
        known = (stored.revision, stored.weights) if name == stored.encoder else ()
        return load_encoder(name, *known)

    @cached_property
    def text_encoder(self) -> Encoder:
        if self._text_name == self._image_name and self.image_encoder.encode_text:
            return self.image_encoder
        stored, name = self._stored, self._text_name
        is_default = not (self._choice.text_encoder or stored.text_encoder)
        why = " (the default; --text-encoder picks another)" * is_default
        log.info("Loading the text encoder %s%s.", name, why)
        known = (stored.text_revision, stored.text_weights) if name == stored.text_encoder else ()
        return load_encoder(name, *known, text=True)

    @property
    def checked_image_encoder(self) -> Encoder:
        """The stored identity's encoder, unless it has changed."""
        assert self.image_digest
        stored = self._stored
        # A commit holds the configuration too, and a user's encoder was probed when it was given.
        is_pinned = stored.revision and stored.revision == revision_of(self.image_encoder)
        if stored.probe and not (is_pinned or is_own(stored.encoder)):
            _check_same_output(stored.encoder, self.probe.values, stored.probe)
        return self.image_encoder

    @cached_property
    def checked_text_encoder(self) -> Encoder:
        """The same for text, in a form that loads sooner if there is one."""
        from dhd.encoders.siglip_text import stored_text_tower

        if tower := stored_text_tower(self._stored):
            return tower
        assert self.text_digest
        if not is_own(self._text_name):
            _check_same_output(self._text_name, self._text["text_probe"], self._stored.text_probe)
        return self.text_encoder

    @cached_property
    def aligned(self) -> bool:
        inherited = self._stored.aligned and not self._stored.has_one_model
        return self._text_name == self._image_name or self._choice.aligned or inherited

    @cached_property
    def frames(self) -> int:
        """How many to take from each clip."""
        if chosen := self._choice.frames or self._stored.sampled_frames:
            return chosen
        return (self.takes_clips and self.image_encoder.frames) or DEFAULT_FRAMES

    @property
    def grid(self) -> int:
        return self._stored.grid if self._choice.grid is None else self._choice.grid

    @cached_property
    def takes_clips(self) -> bool:
        if self._stored.encoder and self._stored.sampled_frames:
            return bool(self._stored.clip_frames)
        name = self._image_name
        may_take_clips = is_own(name) or backend_of(name).HAS_CLIP_ENCODERS
        return may_take_clips and bool(self.image_encoder.frames)

    @cached_property
    def probe(self) -> "Probe":
        from dhd.encoders.probe import probe_pixels

        return probe_pixels(self.image_encoder, self._image_name, self.frames, self.grid)

    def new_identity(self) -> Identity:
        return self._identity(self._image() | {"grid": self.grid})

    def imported_identity(self, *, frames: int, dim: int, is_timeline: bool = False) -> Identity:
        image: dict[str, Any] = self._image() if self._image_name else {"dim": dim}
        steps = image["frames"] if image.get("clip_frames") else frames
        frames = steps if is_timeline else frames  # its segments are cut to suit the encoder
        if (steps, image["dim"]) != (frames, dim):
            raise DhdError(
                f"These features are {frames} x {dim} a clip, but {self._image_name} gives "
                f"{steps} x {image['dim']}. Name the encoder that made them, or none."
            )
        return self._identity(image | {"frames": frames})

    def embed_texts(self, texts: dict[str, list[str]], device: "torch.device") -> TextEmbeddings:
        from dhd.encoders.runner import encode_texts

        templates, embeddings = self._named()["prompts"], {}
        for kind, words in texts.items():
            if words:
                vectors = encode_texts(self.text_encoder, templates[kind], words, device)
                embeddings[kind] = dict(zip(words, vectors, strict=True))
        return embeddings

    def check(self, where: Path, stored: Identity, *, images: bool, text: bool) -> Identity:
        """Refuse settings other than those of `stored`. Returns it under today's names and commits.

        `images` and `text` say which encoders are about to run, and so must be loaded to be sure.
        """
        asked = stored
        for settings in self._settings_in_stages(stored, images, text):
            asked = replace(asked, **settings)
            differences = stored.differences(asked)
            if not differences and stored.may_differ_unseen(asked):
                differences = [
                    f"encoder: {stored.encoder} vs {asked.encoder}, whose activation may differ"
                ]
            if differences:
                raise DhdError(
                    f"{where} was made with other settings (its own vs yours): "
                    f"{'; '.join(differences)}. Give its own, or make a new cache with yours."
                )
        if isinstance(self._choice.encoder, Encoder):
            own.remember(stored, self._choice.encoder)
        places: dict[str, Any] = {"revision": asked.revision, "text_revision": asked.text_revision}
        return replace(stored, encoder=self._image_name, text_encoder=self._text_name, **places)

    def _settings_in_stages(
        self, stored: Identity, images: bool, text: bool
    ) -> Iterator[dict[str, Any]]:
        """What is known without loading comes first, so that a mistake costs no download."""
        name, choice = self._image_name, self._choice
        if is_given := isinstance(choice.encoder, Encoder):
            yield {"encoder": name, "weights": self.image_digest}
        elif choice.encoder is not None:
            yield {"encoder": name, "weights": _digest(name, stored.encoder, stored.weights)}
        known = self._named()
        if stored.encoder:
            resize = choice.resize or stored.preprocessing["resize"]
            known |= {"preprocessing": stored.preprocessing | {"resize": resize}, "grid": self.grid}
            known["clip_frames" if stored.clip_frames else "frames"] = self.frames
        text_name = self._text_name
        if choice.text_encoder is not None:
            known["text_weights"] = _digest(text_name, stored.text_encoder, stored.text_weights)
        yield known
        images = images or is_given or name != stored.encoder
        text = text or text_name != stored.text_encoder or (images and is_own(text_name))
        yield (self._image() if images else {}) | (self._text if text else {})

    @cached_property
    def image_digest(self) -> str:
        """Of the loaded encoder. Refuses one that has changed under its stored name."""
        stored, name, encoder = self._stored, self._image_name, self.image_encoder
        if encoder.weight_files:
            digest = digest_as_stored(name, encoder.weight_files, stored.weights)
        else:
            digest = digest_of(encoder)
        if self._choice.encoder is None:
            _check_unchanged(name, digest, stored.weights)
        return digest

    @cached_property
    def text_digest(self) -> str:
        if self._text_name == self._image_name:
            return self.image_digest
        digest = digest_of(self.text_encoder)
        if self._choice.text_encoder is None and self._text_name == self._stored.text_encoder:
            _check_unchanged(self._text_name, digest, self._stored.text_weights)
        return digest

    @cached_property
    def _text_name(self) -> str:
        stored = self._stored
        if (given := self._choice.text_encoder) is not None:
            return canonical(given, stored.text_encoder, stored.text_weights)
        if not stored.has_one_model and stored.text_encoder:
            return stored.text_encoder
        is_same = self._image_name == stored.encoder and not is_own(stored.encoder)
        is_inherited = self._choice.encoder is None and stored.has_one_model
        if self._image_name and (is_same or is_inherited or self.image_encoder.encode_text):
            return self._image_name
        return DEFAULT_TEXT_ENCODER

    def _named(self) -> dict[str, Any]:
        return {
            "encoder": self._image_name,
            "text_encoder": self._text_name,
            "aligned": self.aligned,
            "sampling": SAMPLING,
            "prompts": self._choice.templates(self._stored.prompts, aligned=self.aligned),
        }

    def _image(self) -> dict[str, Any]:
        encoder, digest, probe = self.image_encoder, self.image_digest, self.probe
        assert encoder.preprocessing
        if self._choice.encoder is None:
            _check_same_output(self._image_name, probe.values, self._stored.probe)
        resize = self._choice.resize or self._stored.preprocessing.get("resize")
        return {
            "weights": digest,
            "revision": revision_of(encoder),
            "preprocessing": asdict(encoder.preprocessing.with_resize(resize)),
            "frames": probe.steps if encoder.frames else self.frames,
            "clip_frames": self.frames if encoder.frames else 0,
            "dim": probe.dim,
            "probe": probe.values,
        }

    @cached_property
    def _text(self) -> dict[str, Any]:
        from dhd.encoders.probe import probe_text

        digest, probe = self.text_digest, probe_text(self.text_encoder, self._text_name)
        return {
            "text_weights": digest,
            "text_revision": revision_of(self.text_encoder),
            "text_dim": probe.dim,
            "text_probe": probe.values,
        }

    def _identity(self, image: dict[str, Any]) -> Identity:
        identity = Identity(**self._named(), **image, **self._text)
        if identity.aligned and identity.dim != identity.text_dim:
            raise DhdError(
                f"The features have {identity.dim} values a frame, but the text of "
                f"{self._text_name} has {identity.text_dim}, so they are not in one space. Name "
                "the text tower that was trained with them, or an unaligned --text-encoder."
            )
        return identity


def _digest(name: str, stored_name: str, stored_digest: str) -> str:
    """The digest as far as it is known without a download. Another hub name counts as another."""
    return local_digest(name, stored_digest) or (stored_digest if name == stored_name else "")


def _check_same_output(name: str, now: list[float], then: list[float]) -> None:
    if probes_differ(then, now):
        raise DhdError(
            f"{name} no longer computes the features that it did, though its weights are the "
            "same. Restore its configuration, or extract and train again."
        )


def _check_unchanged(name: str, now: str, then: str) -> None:
    if then and now != then:
        raise DhdError(
            f"The weights of {name} have changed since the features were extracted (SHA-256 "
            f"{then[:12]}, now {now[:12]}). Restore them, or extract and train again."
        )

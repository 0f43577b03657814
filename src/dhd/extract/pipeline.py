"""From a manifest or a folder of media to a feature cache."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.files import WriteError
from dhd.base.locks import folder_lock
from dhd.base.progress import log
from dhd.cache import layout, reports
from dhd.cache.layout import Header
from dhd.cache.relabel import clips_of
from dhd.cache.replace_rows import store_rows
from dhd.cache.shards import Catalogue
from dhd.cache.stored_rows import read_rows
from dhd.cache.text import add_text, texts_to_add
from dhd.cache.timeline import are_stored
from dhd.cache.verify import discard_damaged_files, set_aside_damaged_files
from dhd.encoders.encoder_set import EncoderSet
from dhd.encoders.identity import Identity
from dhd.extract.arithmetic import Arithmetic
from dhd.extract.folder import is_media, read_file, read_folder
from dhd.extract.job_array import in_turns
from dhd.extract.launch import Launch, detect_launch
from dhd.extract.preflight import preflight, preflight_timelines
from dhd.extract.rate import with_rate
from dhd.extract.settings import Settings
from dhd.extract.sources import Sources
from dhd.extract.summary import ExtractionSummary
from dhd.manifest.in_memory import ManifestSource
from dhd.manifest.prompts import ANY_FOOTAGE
from dhd.manifest.read_write import read_manifest
from dhd.manifest.rows import Rows
from dhd.media.formats import sniff

_INT8 = {"precision": "int8"}


def extract(
    source: ManifestSource,
    cache: Path,
    settings: Settings,
    like: Path | None = None,
    launch: Launch | None = None,
) -> ExtractionSummary:
    try:
        with folder_lock(cache, shared=True):  # against `dhd cache compact`
            return _extract(source, cache, settings, like, launch or detect_launch())
    except WriteError as error:
        if not error.is_out_of_space:
            raise
        raise DhdError(f"{error} What was saved is kept.") from error


def _extract(
    source: ManifestSource, cache: Path, settings: Settings, like: Path | None, launch: Launch
) -> ExtractionSummary:
    began = time.perf_counter()
    header = layout.existing_header(cache)
    reports.begin(cache, launch.rank, launch.size)
    if header and header.imported:
        raise DhdError(f"{cache} holds imported features. Extract into another folder.")
    settings = settings.inheriting(header.options if header else {})
    other = layout.read_header(like) if like and (like / layout.HEADER).is_file() else None
    if other:  # the new cache may be made on a GPU, so int8 is not passed on as a demand
        unshared = {"frame_folders": None} | ({"precision": None} if other.is_int8 else {})
        settings = settings.inheriting(other.options | unshared)
    loose = _read_media(source, settings)
    if loose is not None:  # what was listed and is not there is no mistake of the user's
        settings = replace(settings, skip_missing=True)
    settings = with_rate(settings, cache, header, other, loose.path if loose else [], launch.cores)
    encoders = EncoderSet(settings, _inherited_identity(header, like))
    arithmetic = Arithmetic(cache, encoders, settings, launch.cores)
    rows = read_manifest(source) if loose is None else loose
    if header:
        _checked_identity(cache, header, encoders, images=False, text=False)
        set_aside_damaged_files(cache)

    asking = time.perf_counter()
    frames = encoders.frames  # which may take loading the encoder
    windows = bool(settings.timeline) and encoders.takes_clips
    early_loading = time.perf_counter() - asking
    may_be_misread = header is not None and not header.identity.probe  # release 0.1 stored none
    if may_be_misread and settings.add and (cache / layout.ROWS).exists():
        old = read_rows(cache).rows
        rows = _with_misread_rows(rows, old, Sources(old, cache, frames, settings, launch))
    sources = Sources(rows, cache, frames, settings, launch)
    if may_be_misread:
        sources.find_misread()
    if settings.fps:
        found = preflight_timelines(rows, sources, settings.fps, windows=windows)
    else:
        found = preflight(rows, sources)
    rows, files, failures = found.keyed.rows, found.files, found.failures
    summary = ExtractionSummary(len(rows), launch, "steps" if settings.timeline else "clips")
    checked = time.perf_counter() - early_loading

    texts = texts_to_add(cache, rows, with_pairs=encoders.aligned) if launch.rank == 0 else {}
    is_new, device = header is None, None
    if files or texts:
        from dhd.base.device import choose_device  # which imports torch

        device = choose_device(settings.device)
    only_images = not settings.timeline and set(sources.kinds.values()) <= {"image"}
    # Read again: another process may have made or changed it while this one checked files.
    if (header := layout.existing_header(cache)) is None:
        header = _new_header(encoders, arithmetic.suits_int8(other), only_images and not like)
        header = layout.create_header(cache, replace(header, fps=settings.fps))
    arithmetic.check(header)
    header.check_rate(cache, settings.fps)
    identity = _checked_identity(cache, header, encoders, images=bool(files), text=bool(texts))
    options = settings.remembered() if files else header.options
    header = _update_header(cache, header, identity, options, header.only_images and only_images)
    identity = header.identity
    sources.save()
    if is_new and launch.rank == 0 and identity.aligned and identity.text_encoder:
        texts["pair"] = [*texts.get("pair", ()), *ANY_FOOTAGE]  # or every cold search embeds them
    if device and texts:
        add_text(cache, encoders.embed_texts(texts, device))
    summary.other_rows = store_rows(cache, found.keyed, settings.fps, add=settings.add) - len(rows)
    sources.catalogue.save_index()
    loaded = time.perf_counter()

    if files:
        from dhd.extract.job import run_job

        runner = arithmetic.runner(header)
        loaded = time.perf_counter()
        for part in in_turns(files, sources.by_path, cache, launch):
            failed = run_job(part, sources.by_path, cache, runner, identity, settings, summary)
            failures |= {found.row_keys.get(key, key): reason for key, reason in failed.items()}
        summary.seconds["encoding"] = time.perf_counter() - loaded - sum(summary.seconds.values())
    summary.seconds |= {"checking": checked - began, "loading": loaded - checked}

    if settings.add:  # the other rows' media were not tried again
        tried = set(found.keyed.keys.tolist())
        failures |= {k: why for k, why in reports.read_failures(cache).items() if k not in tried}
    summary.is_last = reports.finish(cache, launch.rank, launch.size, failures)
    catalogue = Catalogue(cache)
    present = are_stored(found.keyed, settings.fps, catalogue)
    if summary.is_last:
        failures = reports.read_failures(cache)
        catalogue.save_index()
        sources.known.refresh()
        sources.known.merge_files()
        discard_damaged_files(cache)
        layout.remove_abandoned_files(cache)
    summary.present = int(present.sum())
    summary.unreadable = reports.unreadable_files(rows, found.keyed.keys, present, failures)
    if warning := summary.left_to_others():
        log.warning("%s", warning)
    return summary


def _read_media(source: ManifestSource, settings: Settings) -> Rows | None:
    """The rows of a plain folder or one media file. None for a manifest."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir():
            return read_folder(path, frame_folders=bool(settings.frame_folders), named=settings.add)
        if is_media(path.name) or (path.is_file() and sniff(str(path), "video") == "video"):
            return read_file(path)
    return None


def _with_misread_rows(rows: Rows, old: Rows, sources: Sources) -> Rows:
    """The rows to add, and then those of the cache's `old` ones that may need extracting again."""
    sources.find_misread()
    sources.save()
    paths = {path for path, s in sources.by_path.items() if s.misread > 0 or s.kind == "frames"}
    listed = set(clips_of(rows))
    numbers = [i for i, clip in enumerate(clips_of(old)) if clip[0] in paths and clip not in listed]
    return rows.followed_by(old.take(numbers))


def _inherited_identity(header: Header | None, like: Path | None) -> Identity | None:
    """The identity that fills in the settings which are not given."""
    if like is None:
        if header is None:
            return None
        # The first video that joins a cache of images decides the number of frames.
        return replace(header.identity, frames=0) if header.only_images else header.identity
    identity = layout.read_identity(like)
    if not identity.encoder:
        raise DhdError(
            f"The features of {like} were imported without naming their encoder, so they cannot "
            "be extracted alike. Give --encoder in place of --like."
        )
    return identity


def _checked_identity(
    cache: Path, header: Header, encoders: EncoderSet, *, images: bool, text: bool
) -> Identity:
    """The cache's identity under today's names, with the frames that a video would get."""
    stored = header.identity
    stored = replace(stored, frames=encoders.frames) if header.only_images else stored
    return encoders.check(cache, stored, images=images, text=text)


def _update_header(
    cache: Path, header: Header, identity: Identity, options: dict[str, Any], only_images: bool
) -> Header:
    identity = replace(identity, frames=1) if only_images else identity
    options = options | _INT8 if header.is_int8 else options
    settled = replace(header, identity=identity, only_images=only_images, options=options)
    if settled != header:
        layout.write_header(cache, settled)
    return settled


def _new_header(encoders: EncoderSet, is_int8: bool, may_have_one_frame: bool) -> Header:
    """Images alone need one frame, unless a clip encoder or a run's cache has more."""
    identity = encoders.new_identity()
    only_images = may_have_one_frame and not identity.clip_frames
    identity = replace(identity, frames=1) if only_images else identity
    return Header(identity, only_images=only_images, options=_INT8 if is_int8 else {})

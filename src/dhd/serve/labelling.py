"""From the page's rows and spans to the labels file, and back."""

from pathlib import Path
from typing import Any

import numpy as np

from dhd.base.errors import DhdError
from dhd.manifest.label_file import Change, ConflictError, overlap
from dhd.manifest.labels import Label
from dhd.manifest.rows import normalize_label
from dhd.media.clips import check_times
from dhd.search.inputs import row_location
from dhd.search.results import Place
from dhd.search.words.checks import clean_word
from dhd.serve.parameters import Edit, Edits, Span
from dhd.serve.workspace import Footage
from dhd.train.data import TrainingData

_SAME_MOMENT = 0.5  # intersection over union, as moments are judged


def place_of(footage: Footage, span: Span) -> Place:
    """A cache of clips has features only for its rows, so there the row alone decides."""
    path, cache = footage.path(span.row), footage.cache
    if cache.timeline is None:
        return row_location(cache, span.row)
    start, end = (np.nan if time is None else round(time, 6) for time in (span.start, span.end))
    check_times(path, start, end)
    seconds = float(cache.timeline.seconds[cache.videos[span.row]])
    if np.isnan(seconds):
        return Place(path, None, None, span.row)
    if start >= seconds or end > seconds + 1 / cache.timeline.fps + 0.5:
        raise DhdError(f"That span lies outside {Path(path).name}, which lasts {seconds:.2f} s.")
    return Place(path, span.start, span.end, span.row)


def label_at(footage: Footage, place: Place) -> dict[str, Any] | None:
    """A clip's label or, in a timeline, that of the span that is nearly the same."""
    asked, least = Label(*place[:3]), 1 if footage.cache.timeline is None else _SAME_MOMENT
    labels = footage.labels.of_file(place.path)
    best = max(labels, key=lambda label: (overlap(label, asked), label.labelled_at), default=None)
    if best is None or overlap(best, asked) < least - 1e-5:
        return None
    return best._asdict() | {"row": place.row}


def labels_at(footage: Footage, spans: list[Span]) -> list[dict[str, Any] | None]:
    return [label_at(footage, place_of(footage, span)) for span in spans]


def labels_of_video(footage: Footage, row: int) -> list[dict[str, Any]]:
    return _with_rows(footage, footage.labels.of_file(footage.path(row)))


def listing(footage: Footage, top: int) -> dict[str, Any]:
    summary = footage.labels.summary()
    labels = _with_rows(footage, summary.labelled_here[:top])
    return {"total": len(summary.labelled_here), "train": summary.train_rows, "labels": labels}


def save(footage: Footage, edits: Edits) -> list[dict[str, Any]]:
    """Returns the edits that undo these."""
    if edits.version != footage.version:
        raise ConflictError("The cache's rows have changed, so nothing is saved. Reload the page.")
    done = footage.labels.save([_change(footage, edit, edits.undo) for edit in edits.edits])
    return [
        edit.model_dump(include={"row", "start", "end"})
        | {"label": _words(before), "was": _words(after)}
        for edit, (before, after) in zip(edits.edits, done, strict=True)
    ]


def training_problem(footage: Footage) -> str | None:
    """Why `dhd train` would refuse the file as it is."""
    try:
        if not footage.labels.path.exists():
            return "Label a clip first: the file is made with the first label."
        if footage.labels.summary().train_rows < 2:
            return "Training needs at least two labelled rows whose split is train."
        TrainingData(footage.cache, footage.labels.path)
    except DhdError as error:
        return str(error)
    return None


def _change(footage: Footage, edit: Edit, is_undo: bool) -> Change:
    cache, label = footage.cache, Label(*place_of(footage, edit)[:3])
    was = edit.was and (normalize_label(edit.was.condition), normalize_label(edit.was.object))
    was = was if was and any(was) else None
    if edit.label is None:
        return Change(label, was, is_undo)
    words = edit.label.model_dump()
    for kind in ("condition", "object"):
        words[kind] = normalize_label(words[kind]) if is_undo else clean_word(kind, words[kind])
        if not (is_undo or cache.identity.text_encoder):  # refuses a word that cannot be trained on
            cache.embed_text(kind, [words[kind]])
    if not is_undo:
        words["split"] = _own_split(footage, edit.row, label)
    return Change(label._replace(**words), was, is_undo)


def _own_split(footage: Footage, row: int, label: Label) -> str:
    """The split that the cache gives this clip, or this very span of a timeline."""
    cache = footage.cache
    rows = [row] if cache.timeline is None else footage.clips.rows_of_file(label.path).tolist()
    same = (row for row in rows if Label(*row_location(cache, row)[:3]).span == label.span)
    return next((cache.rows.split[row] for row in same), "")


def _words(label: Label) -> dict[str, str]:
    return dict(zip(Label._fields[3:], label[3:], strict=True))


def _with_rows(footage: Footage, labels: list[Label]) -> list[dict[str, Any]]:
    """`row` is None for a clip that the cache does not list."""
    cache, rows = footage.cache, {}
    for path in {label.path for label in labels}:
        for row in reversed(footage.clips.rows_of_file(path).tolist()):
            span = Label(*row_location(cache, row)[:3]).span
            rows[path, span if cache.timeline is None else None] = row
    return [
        label._asdict()
        | {"row": rows.get((label.path, label.span if cache.timeline is None else None))}
        for label in labels
    ]

"""From the page's rows and spans to the labels file, and back."""

from typing import Any

import numpy as np

from dhd.base.errors import DhdError
from dhd.cache.timeline import misfits
from dhd.manifest.label_file import Change, Saved
from dhd.manifest.labels import Label
from dhd.media.clips import check_times
from dhd.search.inputs import row_location, segments_of
from dhd.search.results import Place
from dhd.search.words.checks import clean_word
from dhd.serve.footage import Footage
from dhd.serve.parameters import Edit, Removal, Span

Json = dict[str, Any]

_SAME_MOMENT = 0.5 - 1e-5  # intersection over union, as moments are judged


def place_of(footage: Footage, span: Span) -> Place:
    """A cache of clips has features only for its rows, so there the row alone decides."""
    path, cache = footage.path(span.row, span.key), footage.cache
    if cache.timeline is None:
        return row_location(cache, span.row)
    start, end = (np.nan if time is None else round(time, 6) for time in (span.start, span.end))
    check_times(path, start, end)
    seconds = float(cache.timeline.seconds[cache.videos[span.row]])
    if np.isnan(seconds):
        return Place(path, None, None, span.row)
    if start >= seconds or end > seconds + 1 / cache.timeline.fps + 0.5:
        raise DhdError(f"That span lies outside {footage.caption(path)}, of {seconds:.2f} s.")
    return Place(path, span.start, span.end, span.row)


def summary(footage: Footage) -> Json:
    """For the page's poll."""
    found: Json = {"file": str(footage.labels.path), "version": str(footage.labels.version())}
    try:
        with footage.labels.reading() as labelled:
            count = sum(bool(entry.label.pair) for entry in labelled.added)
        return found | {"count": count, "lost": len(footage.labels.lost())}
    except (DhdError, OSError) as error:
        return found | {"problem": str(error)}


def words(footage: Footage) -> Json:
    with footage.labels.reading() as labelled:
        used = sorted(+labelled.tally.words)
    return {kind: [w for k, w in used if k == kind and w] for kind in ("condition", "object")}


def labels_at(footage: Footage, spans: list[Span]) -> list[list[Json]]:
    """Each clip's labels. In a timeline also those of nearly the same span, the nearest first."""
    found = []
    with footage.labels.reading() as labelled:
        for span in spans:
            asked = Label(*place_of(footage, span)[:3])
            labels = [entry.label for entry in labelled.of_file(asked.path) if entry.label.pair]
            if footage.cache.timeline is None:
                labels = [label for label in labels if label.span == asked.span]
            labels = [label for label in labels if label.overlap(asked) >= _SAME_MOMENT]
            labels.sort(key=lambda label: (label.overlap(asked), label.labelled_at), reverse=True)
            found.append([_shown(footage, label, span.row) for label in labels])
    return found


def labels_of_video(footage: Footage, row: int) -> list[Json]:
    with footage.labels.reading() as labelled:
        labels = [entry.label for entry in labelled.of_file(footage.path(row)) if entry.label.pair]
    rows = _rows_by_span(footage, footage.path(row))
    return [_shown(footage, label, rows.get(label.span, rows.get(None))) for label in labels]


def listing(footage: Footage, top: int) -> Json:
    """All that the file has beyond the footage's own labels, in groups, and what it has lost."""
    with footage.labels.reading() as labelled:
        added, train = [e.label for e in reversed(labelled.added)], labelled.tally.train_rows
        unsplit = [a for a in added if a.pair and not a.split and labelled.tally.rows_with_split]
    faults = {label.id: "Its split is empty. Write train there." for label in unsplit}
    faults |= _faults(footage, added)
    sound = [label for label in added if label.pair and label.id not in faults]
    own = [label for label in sound if label.labelled_at]
    groups = {
        "faulty": [label for label in added if label.id in faults],
        "own": sorted(own, key=lambda label: label.labelled_at, reverse=True),
        "typed": [label for label in sound if not label.labelled_at],
    }
    found: Json = {
        name: {
            "total": len(labels),
            "labels": [
                _located(footage, one) | {"fault": faults.get(one.id)} for one in labels[:top]
            ],
        }
        for name, labels in groups.items()
    }
    lost = footage.labels.lost()
    shown = [_located(footage, saved) | {"now": now and now._asdict()} for saved, now in lost[:top]]
    ids = [saved.id for saved, _ in lost]
    return found | {"lost": {"total": len(lost), "labels": shown, "ids": ids}, "train": train}


def save(footage: Footage, edits: list[Edit]) -> Json:
    return _done(footage, footage.labels.save([_change(footage, edit) for edit in edits]))


def remove(footage: Footage, removals: list[Removal]) -> Json:
    """A row that training would refuse goes whole."""
    with footage.labels.reading() as labelled:
        entries = filter(None, (labelled.by_id.get(one.id) for one in removals))
        faults = _faults(footage, [entry.label for entry in entries])
    changes = [Change(Label("", None, None, id=r.id), r.version, r.id in faults) for r in removals]
    return _done(footage, footage.labels.save(changes))


def undo(footage: Footage, name: str) -> Json:
    return _done(footage, footage.labels.undo(name))


def restore(footage: Footage, ids: list[str]) -> Json:
    return _done(footage, footage.labels.restore(set(ids)))


def _change(footage: Footage, edit: Edit) -> Change:
    cache, label = footage.cache, Label(*place_of(footage, edit)[:3], id=edit.id)
    pair = {kind: clean_word(kind, getattr(edit, kind)) for kind in ("condition", "object")}
    for kind, word in () if cache.identity.text_encoder else pair.items():
        cache.embed_text(kind, [word])  # refuses a word that cannot be trained on
    # The cache may give this clip, or this very span of a timeline, a split.
    row = edit.row if cache.timeline is None else _rows_by_span(footage, label.path).get(label.span)
    split = "" if row is None else cache.rows.split[row]
    return Change(label._replace(**pair, split=split), edit.version)  # type: ignore[arg-type]


def _done(footage: Footage, saved: Saved) -> Json:
    steps = [
        {"before": _located(footage, before), "after": _located(footage, after)}
        for before, after, _ in saved.steps
    ]
    return {"name": saved.name, "steps": steps}


def _shown(footage: Footage, label: Label, row: int | None) -> Json:
    """`row` is None for a clip that the cache does not list."""
    return label._asdict() | {"version": label.version, "row": row} | footage.names(label.path, row)


def _located(footage: Footage, label: Label) -> Json:
    return _shown(footage, label, _row_of(footage, label))


def _row_of(footage: Footage, label: Label) -> int | None:
    if footage.cache.timeline is not None:
        return next(iter(footage.rows_by_path.get(label.path, ())), None)
    return _rows_by_span(footage, label.path).get(label.span)


def _rows_by_span(footage: Footage, path: str) -> dict[tuple[int, int] | None, int]:
    """A file's first row for each span. In a timeline, None has the row for all other spans."""
    cache, rows = footage.cache, footage.rows_by_path.get(path, [])
    found: dict[tuple[int, int] | None, int] = {
        Label(*row_location(cache, row)[:3]).span: row for row in reversed(rows)
    }
    return found | {None: rows[0]} if rows and cache.timeline is not None else found


def _faults(footage: Footage, labels: list[Label]) -> dict[str, str]:
    """By id, why training would refuse a row."""
    cache = footage.cache
    spans = {path: _rows_by_span(footage, path) for path in {label.path for label in labels}}
    rows = [spans[label.path].get(label.span, spans[label.path].get(None)) for label in labels]
    found = [(label, row) for label, row in zip(labels, rows, strict=True) if row is not None]
    faults = {
        label.id: "The cache has no clip with these times."
        if spans[label.path]
        else "The cache lacks this file."
        for label, row in zip(labels, rows, strict=True)
        if row is None
    }
    if cache.timeline is not None and found:
        start, end = np.array([label[1:3] for label, _ in found], np.float64).T
        cut = segments_of(cache, np.array([row for _, row in found]), start, end).keyed
        assert cut.seconds is not None
        for i in misfits(cut.rows, cut.seconds, cache.timeline.fps).tolist():
            faults[found[i][0].id] = f"It lies outside the video, of {cut.seconds[i]:.2f} s."
    return faults

"""A run rereads its `--manifest`, which the release that trained it may have read otherwise."""

from dataclasses import replace

import numpy as np
import pytest
from support.synthetic import labels, make_cache

import dhd
from dhd.cache.stored_rows import write_rows
from dhd.manifest.rows import normalize_label


def train_as_an_early_release(folder, rows, header="start,end", short_row=False):
    """It took every cell for a label, and only `start` and `end` for times."""
    cache = make_cache(folder / "cache", rows)
    stored = cache.rows
    if header == "start,duration":
        write_rows(cache.path, replace(cache.keyed, rows=replace(stored, end=stored.end * np.nan)))
    clips = zip(stored.path, stored.start, stored.end, rows, strict=True)
    lines = [",".join(map(str, (*clip, *row))) for *clip, row in clips]
    lines += [lines[0].rsplit(",", 1)[0]] * short_row
    manifest = folder / "labels.csv"
    manifest.write_text("\n".join([f"path,{header},verb,noun,split", *lines]))
    with pytest.MonkeyPatch.context() as patch:
        for name, function in {
            "table._refuse_shifted_rows": lambda *_: None,
            "read_write.with_times": lambda table, _: table,
            "read_write.refuse_unread_times": lambda *_: None,
            "read_write.read_label": lambda cell, *_: normalize_label(cell),
            "read_write.spelled_alike": lambda labels, *_: labels,
        }.items():
            patch.setattr(f"dhd.manifest.{name}", function)
        return dhd.fit(
            cache.path, folder / "run", head="linear", manifest=manifest, config={"epochs": 1}
        )


@pytest.mark.parametrize(
    ("conditions", "options"),
    [
        (("none", "n/a", "open;lift", "pick up", "pick-up"), {}),
        (("open", "shut", "lift"), {"header": "start,duration"}),
        (("open", "shut", "lift"), {"short_row": True}),
    ],
)
def test_it_has_the_labels_and_clips_that_it_trained_with(tmp_path, conditions, options):
    run = train_as_an_early_release(tmp_path, labels(conditions), **options)
    opened = dhd.Run.load(run.path)
    assert opened.open_cache().rows.condition == run.open_cache().rows.condition
    assert np.array_equal(opened.open_cache().keys, run.open_cache().keys)


def test_added_rows_take_the_spelling_that_the_run_knows(tmp_path):
    run = train_as_an_early_release(tmp_path, labels(("pick up", "shut", "lift")))
    manifest = tmp_path / "labels.csv"
    manifest.write_text(manifest.read_text().replace("pick up", "pick-up"))
    assert dhd.Run.load(run.path).evaluate().auc == run.evaluate().auc

"""Columns such as `time_start` cut clips, unless they only say where the files were cut from."""

import numpy as np
import pytest
from support.media import write_frames, write_manifest

import dhd


def kinetics(folder, paths, starts):
    label = {"verb": "open", "noun": "door", "split": "train"}
    rows = [
        {"path": path, "time_start": start, "time_end": start + 4} | label
        for path, start in zip(paths, starts, strict=True)
    ]
    return write_manifest(folder / "kinetics.csv", rows)


@pytest.mark.parametrize("command", ["extract", "import"])
def test_files_that_are_cut_already_are_taken_whole(tmp_path, cli, extract, clip, rows, command):
    write_frames(tmp_path / "data/frames", ["1.png", "2.png"])
    manifest = kinetics(tmp_path / "data", ["take0.mp4", "take1.mp4", "frames"], [0, 100, 30])
    cli("data", "stats", manifest)
    if command == "extract":
        assert "each file is taken whole" in extract(manifest).stderr
    else:
        np.save(tmp_path / "f.npy", np.eye(3))
        flags = "-o", tmp_path / "cache", "--text-encoder", clip
        cli("cache", "import", manifest, tmp_path / "f.npy", *flags)
    cache = dhd.FeatureCache(tmp_path / "cache")
    assert cache.present.all()
    assert np.isnan(cache.rows.start).all()
    assert cache.rows.column("time_start") == ["0", "100", "30"]
    np.testing.assert_array_equal(cache.relabelled(manifest).keys, cache.keys)


@pytest.mark.parametrize(
    ("paths", "starts"),
    [(["take0.mp4"] * 2, [100, 200]), (["take0.mp4", "take1.mp4", "take2.mp4"], [0, 0, 100])],
)
def test_otherwise_the_error_names_the_columns(tmp_path, extract, rows, paths, starts):
    message = extract(kinetics(tmp_path / "data", paths, starts), fails=True).stderr
    assert "outside the video" in message
    assert "'time_start', 'time_end'" in message


def test_a_cache_that_was_made_without_the_times_is_refused(tmp_path, extract, rows, monkeypatch):
    manifest = kinetics(tmp_path / "data", ["take0.mp4"] * 2, [0, 1])
    with monkeypatch.context() as patch:
        patch.setattr("dhd.manifest.read_write.with_times", lambda table, _: table)
        patch.setattr("dhd.manifest.read_write.refuse_unread_times", lambda *_: None)
        extract(manifest)
    for given in (manifest, None):
        with pytest.raises(dhd.DhdError, match=r"without .*times.*'time_start'.* again"):
            dhd.fit(tmp_path / "cache", tmp_path / "run", manifest=given)
    extract(manifest)
    assert dhd.FeatureCache(tmp_path / "cache").relabelled(manifest).rows.start.tolist() == [0, 1]

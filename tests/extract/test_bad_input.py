"""Mistakes are named before the long work; unreadable media are listed and never become zeros."""

import json
import math
import shutil

import numpy as np
import pytest
from support.media import write_manifest, write_video

import dhd
from dhd.encoders.identity import Identity
from dhd.encoders.stored import embed_text
from dhd.extract.embed import embed_clips
from dhd.media.thumbnails import clip_frames


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"path": "gone.mp4"}, "row 14: there is no file"),
        ({"path": "take0.mp4", "start": 4, "end": 4.2}, "from 4 s to 4.2 s lies outside the video"),
        ({"path": "take0.mp4", "start": 3, "end": 9}, "which lasts 4.00 s"),
        ({"path": "take0.mp4", "start": 30}, "row 14"),
        ({"path": "frames", "start": 0, "end": 1}, "no clock"),
    ],
)
def test_a_bad_row_stops_before_any_work(tmp_path, extract, manifest, rows, row, message):
    (manifest.parent / "frames").mkdir()
    (manifest.parent / "frames/1.png").touch()
    result = extract(write_manifest(manifest, [*rows, row]), fails=True)
    assert message in result.stderr
    assert "Loading" not in result.stderr
    assert not (tmp_path / "cache/cache.json").exists()


def test_segments_that_overshoot_end_with_the_video(tmp_path, extract, manifest, rows, unbroken):
    late = [rows[3] | {"end": 4.3}, rows[3] | {"end": 5.7}, rows[7] | {"end": 4.8}]
    assert extract(write_manifest(manifest, late)).stderr.count("2 segments end after") == 1
    cache = dhd.FeatureCache(tmp_path / "cache")
    np.testing.assert_array_equal(cache.features[1:], unbroken[[3, 7]])
    assert cache.rows.end.tolist() == [4.3, 5.7, 4.8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--encoder", "ViT-B-33:openai"), "Did you mean 'ViT-B-32'"),
        (("--encoder", "ViT-B-32"), "names no published weights"),
        (("--encoder", "timm:resnett18"), "timm has no model"),
        (("--encoder", "local-dir:no/such/folder"), "does not exist"),
        (("--frames", 0), "frames must be"),
        (("--frames", 10**9), "frames must be"),
        (("--device", "abacus"), "Unknown device"),
        (("--pair-prompt", "a photo"), "needs {}"),
    ],
)
def test_bad_options(tmp_path, extract, manifest, options, message):
    assert message in extract(manifest, *options, fails=True).stderr
    assert not (tmp_path / "cache/cache.json").exists()


def test_weights_that_cannot_be_downloaded(tmp_path, cli, manifest, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    message = cli("extract", manifest, "-o", tmp_path / "cache", fails=True).stderr
    assert "hf:google/siglip2-base-patch16-224 could not be downloaded" in message


def test_a_model_folder_without_weights_is_never_run(tmp_path, extract, manifest, clip):
    folder = shutil.copytree(clip.removeprefix("local-dir:"), tmp_path / "model")
    weights = folder / "open_clip_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    arguments = (manifest, "--encoder", f"local-dir:{folder}")
    assert "could not be downloaded or loaded" in extract(*arguments, fails=True).stderr
    weights.unlink()
    assert "holds no weights" in extract(*arguments, fails=True).stderr


def test_outputs_that_are_not_caches_are_left_alone(tmp_path, extract, manifest):
    assert "holds other files" in extract(manifest, output=manifest.parent, fails=True).stderr
    assert "is a file" in extract(manifest.parent, output=manifest, fails=True).stderr
    (tmp_path / "empty").mkdir()
    assert "no videos or images" in extract(tmp_path / "empty", fails=True).stderr
    assert "There is no file" in extract(manifest.with_name("take9.mp4"), fails=True).stderr


def test_unreadable_media_are_listed_and_tried_again(
    tmp_path, cli, extract, manifest, rows, unbroken
):
    take = manifest.with_name("take1.mp4")
    good = take.read_bytes()
    take.write_bytes(good[:200])
    manifest.with_name("photo.jpg").write_text("<html>404</html>")
    write_manifest(manifest, [*rows, {"path": "photo.jpg"}, {"path": "gone.mp4"}])

    for _ in range(2):
        message = extract(manifest, "--skip-missing", fails=True).stderr
        assert "6 of 14 rows have no features" in message
        assert "take1.mp4 (4 rows): " in message
        assert "photo.jpg: it is not an image" in message
        assert "gone.mp4: No such file" in message
    cache = dhd.FeatureCache(tmp_path / "cache")
    assert np.flatnonzero(~cache.present).tolist() == [4, 5, 6, 7, 12, 13]
    with pytest.raises(dhd.DhdError, match=r"take1\.mp4 \(row 7"):
        cache.features[[0, 5]]
    info = json.loads(cli("cache", "info", cache.path, "--json").stdout)
    assert (info["missing"], len(info["unreadable"])) == (6, 3)
    assert "photo.jpg" in cli("cache", "info", cache.path).stdout
    assert "6 rows lack features" in cli("cache", "verify", cache.path).stdout

    take.write_bytes(good)
    assert json.loads(extract(write_manifest(manifest, rows), "--json").stdout)["extracted"] == 4
    np.testing.assert_array_equal(dhd.FeatureCache(cache.path).features[:], unbroken)


def test_new_input_is_checked_too(tmp_path):
    video = str(write_video(tmp_path / "a.mp4"))
    (tmp_path / "b.mp4").write_text("no video")
    for arguments, message in [
        ((video, 5, 6), "outside the video"),
        ((video, 2, 1), "cannot run from 2 s to 1 s"),
        ((str(tmp_path / "b.mp4"), math.nan, math.nan), "Cannot read"),
        ((str(tmp_path / "gone.mp4"), 0, 1), "is not there"),
    ]:
        with pytest.raises(dhd.DhdError, match=message):
            clip_frames(*arguments, count=2, height=8)
    unknown = Identity(frames=8, dim=4, text_dim=4)
    with pytest.raises(dhd.DhdError, match="without naming their encoder"):
        embed_clips(unknown, [(video, 0, 1)])
    with pytest.raises(dhd.DhdError, match="no embedding for the object 'door'"):
        embed_text(unknown, "object", ["door"])

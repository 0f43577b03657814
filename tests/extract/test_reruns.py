"""Running `dhd extract` again: finished work is kept, and only what changed is done."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.encoders import tiny_clip
from support.media import write_animation, write_frames, write_manifest, write_video

import dhd
from dhd.extract import embed, sources
from dhd.media import fingerprints
from dhd.media.frame_folders import natural_key


def extracted(extract, *arguments, **options):
    return json.loads(extract(*arguments, "--json", **options).stdout)["extracted"]


def file_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_finished_cache_is_left_untouched(tmp_path, extract, manifest, monkeypatch):
    assert "waiting for the encoder" in extract(manifest).stdout
    before = file_times(tmp_path / "cache")
    monkeypatch.chdir(manifest.parent)
    assert "Nothing to extract" in extract(manifest.name).stdout
    assert file_times(tmp_path / "cache") == before


def test_new_rows_and_labels_extract_only_new_clips(tmp_path, extract, manifest, rows, unbroken):
    assert extracted(extract, write_manifest(manifest, rows[:7])) == 7
    relabelled = [row | {"condition": "shake", "split": "test"} for row in rows[::-1]]
    assert extracted(extract, write_manifest(manifest, relabelled)) == 5
    cache = dhd.FeatureCache(tmp_path / "cache")
    np.testing.assert_array_equal(cache.features[:], unbroken[::-1])
    assert set(cache.rows.split) == {"test"}
    assert "shake" in dhd.cache.text.read_text(cache.path)["condition"]


def test_a_changed_file_is_extracted_again_but_a_touched_one_is_not(extract, manifest, finished):
    before = dhd.FeatureCache(finished)
    changed = manifest.with_name("take1.mp4")
    old = changed.stat()
    write_video(changed, 40, seed=9)
    os.utime(changed, ns=(old.st_atime_ns, old.st_mtime_ns))
    manifest.with_name("take0.mp4").touch()

    assert extracted(extract, manifest) == 4
    after = dhd.FeatureCache(finished)
    expected = [False] * 4 + [True] * 4 + [False] * 4
    assert (after.keys != before.keys).tolist() == expected
    assert (after.features[:] != before.features[:]).any(axis=(1, 2)).tolist() == expected


def test_data_cache_and_model_can_all_be_moved(tmp_path, extract, finished, clip):
    before = dhd.FeatureCache(finished)
    for name in ("data", "cache"):
        shutil.copytree(tmp_path / name, tmp_path / "new" / name, copy_function=shutil.copyfile)
        shutil.rmtree(tmp_path / name)
    moved = dhd.FeatureCache(tmp_path / "new/cache")
    assert moved.rows.path[0] == str(tmp_path / "new/data/take0.mp4")
    np.testing.assert_array_equal(moved.keys, before.keys)

    model = f"local-dir:{shutil.copytree(clip.removeprefix('local-dir:'), tmp_path / 'model')}"
    arguments = (tmp_path / "new/data/manifest.csv", "--encoder", model)
    assert extracted(extract, *arguments, output=moved.path) == 0
    identity = dhd.FeatureCache(moved.path).identity
    assert (identity.encoder, identity.differences(before.identity)) == (model, [])


def test_features_outlive_their_media(tmp_path, extract, manifest, rows, finished, unbroken):
    manifest.with_name("take0.mp4").unlink()
    assert extracted(extract, write_manifest(manifest, rows[2:])) == 0
    np.testing.assert_array_equal(dhd.FeatureCache(tmp_path / "cache").features[:], unbroken[2:])


def test_relabelling_finds_clips_of_earlier_manifests_and_copied_files(
    tmp_path, extract, manifest, rows, finished, unbroken
):
    extract(write_manifest(manifest, rows[:2]))
    cache = dhd.FeatureCache(tmp_path / "cache")
    shutil.copyfile(manifest.with_name("take2.mp4"), tmp_path / "copy.mp4")
    other = write_manifest(manifest, [rows[5], rows[9] | {"path": "../copy.mp4"}])
    np.testing.assert_array_equal(cache.relabelled(other).features[:], unbroken[[5, 9]])

    write_video(tmp_path / "elsewhere/take0.mp4", 40, seed=7)
    with pytest.raises(dhd.DhdError, match="never extracted"):
        cache.relabelled(write_manifest(tmp_path / "elsewhere/manifest.csv", rows[:1]))


def test_other_settings_are_refused_with_the_difference(
    tmp_path, extract, manifest, finished, sentences
):
    before = file_times(tmp_path / "cache")
    for options, difference in [
        (("--frames", 4), "frames: 8 vs 4"),
        (("--resize", "pad"), "resize: crop vs pad"),
        (("--object-prompt", "a {}"), "object prompts: ['{}'] vs ['a {}']"),
        (("--text-encoder", sentences), "text encoder: local-dir:"),
        (("--encoder", "timm:resnet18.a1_in1k"), "vs timm:resnet18.a1_in1k"),
        (("--encoder", tiny_clip(tmp_path / "other", seed=1)), "other (weights"),
    ]:
        assert difference in extract(manifest, *options, fails=True).stderr
    assert file_times(tmp_path / "cache") == before


def test_weights_replaced_in_place_are_noticed(tmp_path, extract, manifest):
    model = tiny_clip(tmp_path / "model")
    extract(manifest, "--encoder", model)
    tiny_clip(tmp_path / "model", seed=1)
    assert "other settings" in extract(manifest, "--encoder", model, fails=True).stderr
    cache = dhd.FeatureCache(tmp_path / "cache")
    with pytest.raises(dhd.DhdError, match="have changed"):
        embed.embed_clips(cache.identity, [(cache.rows.path[0], 0, 1)])
    with pytest.raises(dhd.DhdError, match="have changed"):
        cache.embed_text("object", ["window"])


def test_text_of_an_unknown_encoder_is_not_reused(extract, manifest, finished):
    (finished / "cache.json").unlink()
    shutil.rmtree(finished / "shards")
    assert "no cache.json to say what made them" in extract(manifest, fails=True).stderr


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("pattern", "harm", "redone"),
    [
        ("shards/*.h5", flip_a_bit, 12),
        ("shards/*.h5", os.remove, 12),
        ("text/*.h5", flip_a_bit, 0),
        ("text", shutil.rmtree, 0),
        ("rows.h5", cut_short, 0),
        ("rows.h5", os.remove, 0),
    ],
)
def test_verify_names_damage_and_extract_mends_it(
    tmp_path, cli, extract, manifest, finished, unbroken, pattern, harm, redone
):
    (victim,) = (tmp_path / "cache").glob(pattern)
    harm(victim)
    for _ in range(2):
        assert str(victim) in cli("cache", "verify", tmp_path / "cache", fails=True).stderr
    assert extracted(extract, manifest) == redone
    assert json.loads(cli("cache", "verify", tmp_path / "cache", "--json").stdout)["ok"]
    np.testing.assert_array_equal(dhd.FeatureCache(tmp_path / "cache").features[:], unbroken)


def test_extract_mends_cut_files_without_verify(tmp_path, extract, manifest, finished, unbroken):
    for path in (tmp_path / "cache").rglob("*.h5"):
        cut_short(path)
    assert extracted(extract, manifest) == 12
    np.testing.assert_array_equal(dhd.FeatureCache(tmp_path / "cache").features[:], unbroken)


def in_natural_order(folder, _):
    return sorted(map(str, Path(folder).iterdir()), key=natural_key)


def test_misread_files_keep_their_features_until_they_are_redone(tmp_path, extract, monkeypatch):
    data = tmp_path / "data"
    write_frames(data / "timed", ["0.25.png", "0.5.png", "0.75.png", "1.png"])
    write_frames(data / "plain", ["1.bmp", "2.bmp", "3.bmp", "4.bmp"])
    write_animation(data / "moving.png", range(4))
    manifest = write_manifest(
        data / "m.csv", [{"path": p} for p in ("timed", "moving.png", "plain")]
    )
    with monkeypatch.context() as patch:  # as the first release chose keys and kinds
        patch.setattr(fingerprints, "sampled_frame_files", in_natural_order)
        patch.setattr(sources, "content_kind", lambda _, by_suffix: by_suffix)
        extract(manifest, "--frames", 4)
    old, times = dhd.FeatureCache(tmp_path / "cache"), file_times(tmp_path / "cache")
    assert extracted(extract, manifest) == 0
    assert file_times(tmp_path / "cache") == times
    manifest = data.rename(tmp_path / "moved") / "m.csv"
    assert extracted(extract, manifest) == 0

    assert "matches --redo '*.gif'" in extract(manifest, "--redo", "*.gif", fails=True).stderr
    redo = ("--redo", "*.png", "--redo", "moved/timed/")
    assert [extracted(extract, manifest, *options) for options in (redo, redo, ())] == [2, 0, 0]
    new = dhd.FeatureCache(tmp_path / "cache")
    assert (new.keys != old.keys).tolist() == [True, True, False]  # so that indexes take them in
    np.testing.assert_array_equal(new.features[:2], new.features[[2, 2]])
    assert not np.array_equal(old.features[1], new.features[1])
    copy = shutil.copy(manifest.with_name("moving.png"), tmp_path / "copy.png")
    assert new.relabelled([{"path": copy}]).keys.tolist() == [new.keys[1]]


def test_an_old_cache_of_images_keeps_its_one_frame(tmp_path, extract, monkeypatch):
    (tmp_path / "data").mkdir()
    write_animation(tmp_path / "data/moving.webp", range(4))
    with monkeypatch.context() as patch:
        patch.setattr(sources, "content_kind", lambda _, by_suffix: by_suffix)
        extract(tmp_path / "data")
    assert extracted(extract, tmp_path / "data") == 0
    assert dhd.FeatureCache(tmp_path / "cache").identity.frames == 1
    extract(tmp_path / "data", output=tmp_path / "new")
    assert dhd.FeatureCache(tmp_path / "new").identity.frames == 8

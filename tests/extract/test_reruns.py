"""Running `dhd extract` again: finished work is kept, and only what changed is done."""

import json
import os
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.encoders import tiny_clip
from support.media import (
    DecodesInThisProcess,
    write_animation,
    write_frames,
    write_manifest,
    write_video,
)

import dhd
from dhd.extract import embed, job, sources
from dhd.media import fingerprints, sampling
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


@pytest.fixture
def as_first_release(tmp_path, extract, monkeypatch):
    """Extracts with its keys and kinds, and leaves the cache without probes, as it did."""

    def run(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(fingerprints, "sampled_frame_files", in_natural_order)
            patch.setattr(sources, "content_kind", lambda _, by_suffix: by_suffix)
            patch.setattr(sampling, "sampled_frame_files", in_natural_order)
            patch.setattr(job, "DecodePool", DecodesInThisProcess)
            extract(*arguments, **options)
        header = json.loads((tmp_path / "cache/cache.json").read_bytes())
        del header["identity"]["probe"], header["identity"]["text_probe"]
        (tmp_path / "cache/cache.json").write_text(json.dumps(header))
        return dhd.FeatureCache(tmp_path / "cache")

    return run


def test_what_the_first_release_misread_is_redone_unasked(tmp_path, extract, as_first_release):
    data = tmp_path / "data"
    part = write_video(data / "plain.ts", 10).read_bytes()
    (data / "joined.ts").write_bytes(part + part)
    Image.fromarray(np.full((8, 8), 1.5, np.float32)).save(data / "float.tif")
    Image.new("RGB", (8, 8)).save(data / "plain.tif")
    misread = [
        write_frames(data / "timed", ["0.25.png", "0.5.png", "0.75.png", "1.png"]),
        write_animation(data / "moving.png", range(4)),
        write_video(data / "hdr.mp4", 4, tags={"color_trc": 18}),
        write_video(data / "wide.mp4", 4, tags={"sample_aspect_ratio": Fraction(2)}),
        write_video(data / "late.mkv", 4, times=[1, 1.1, 1.2, 1.3], sound_seconds=2),
        data / "joined.ts",
        data / "float.tif",
        write_frames(data / "two", ["a1.jpg", "a2.jpg", "b1.jpg", "b2.jpg"]),
    ]
    right = [
        write_frames(data / "plain", ["1.bmp", "2.bmp", "3.bmp", "4.bmp"]),
        write_video(data / "plain.mp4", 4),
        data / "plain.ts",
        data / "plain.tif",
    ]
    manifest = write_manifest(data / "m.csv", [{"path": path.name} for path in misread + right])
    old = as_first_release(manifest, "--frames", 4)

    result = extract(manifest, "--json", fails=True)
    assert "several series" in result.stderr
    new, times = dhd.FeatureCache(old.path), file_times(old.path / "sources")
    assert (new.keys != old.keys).tolist() == [True] * len(misread) + [False] * len(right)
    assert json.loads(result.stdout)["extracted"] == len(misread) - 1
    np.testing.assert_array_equal(new.features[:2], new.features[[len(misread)] * 2])
    assert extracted(extract, manifest, fails=True) == 0
    assert file_times(old.path / "sources") == times
    copy = shutil.copy(data / "moving.png", tmp_path / "copy.png")
    assert new.relabelled([{"path": copy}]).keys.tolist() == [new.keys[1]]


def test_adding_to_a_first_release_cache_redoes_its_rows(tmp_path, extract, as_first_release):
    (tmp_path / "data").mkdir()
    write_animation(tmp_path / "data/moving.webp", range(4))
    assert as_first_release(tmp_path / "data").identity.frames == 1
    assert extracted(extract, write_frames(tmp_path / "more", ["1.png"]), "--add") == 2
    cache = dhd.FeatureCache(tmp_path / "cache")
    assert [len(np.unique(clip, axis=0)) for clip in cache.features] == [4, 1]

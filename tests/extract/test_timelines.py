"""Whole videos as steps at a steady rate, extracted or imported, and segments cut out of them."""

import json
import shutil
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from my_encoder import ENCODER as CLIP_ENCODER
from PIL import Image
from support.media import frame_number, numbered_frame, write_manifest, write_video
from support.synthetic import labels, quick_config

import dhd
from dhd.base.progress import progress
from dhd.cache import shards
from dhd.extract.embed import embed_clips
from dhd.extract.launch import Launch
from dhd.extract.pipeline import extract as run_extraction
from dhd.extract.settings import Settings
from dhd.media.pool import DecodePool
from dhd.media.worker import DurationTask


def number_frames(pixels):
    images = (pixels * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return torch.tensor([[frame_number(Image.fromarray(image)), 1.0] for image in images])


COUNTER = dhd.Encoder(
    model=torch.nn.Identity(),
    preprocessing=dhd.Preprocessing(
        height=48, width=64, mean=[0] * 3, std=[1] * 3, resize="squash"
    ),
    encode_pixels=number_frames,
    encode_text=lambda texts, _: torch.tensor([[len(text), 1.0] for text in texts]),
)
"""Its first feature is the number of the frame."""


def steps_of(cache, row=0):
    video = cache.videos[row]
    return cache.read_steps(np.arange(*cache.timeline.starts[video : video + 2]))


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """40.3 s at 10 frames a second."""
    frames = (numbered_frame(number % 200) for number in range(403))
    return write_video(tmp_path_factory.mktemp("long") / "long.mp4", frames)


NUMBERS = [(5 * step + 2) % 200 for step in range(81)]


def test_each_step_is_the_frame_at_its_middle_and_is_stored_once(tmp_path, long_video, cli):
    folder = tmp_path / "videos"
    write_video(folder / "b.mp4", 1)
    Image.fromarray(numbered_frame(9)).save(folder / "c.png")
    for name in ("a.mp4", "copy.mp4"):
        (folder / name).write_bytes(long_video.read_bytes())
    summary = run_extraction(folder, tmp_path / "cache", Settings(encoder=COUNTER, fps=2))
    cache = dhd.FeatureCache(tmp_path / "cache")
    assert [steps_of(cache, row)[:, 0].tolist() for row in range(4)] == [NUMBERS, [0], [9], NUMBERS]
    assert (
        summary.frames_encoded == summary.extracted == shards.Catalogue(cache.path).starts[-1] == 83
    )
    facts = json.loads(cli("cache", "info", cache.path, "--json").stdout)
    assert facts["timeline"] == {"fps": 2, "videos": 3, "steps": 83, "seconds": 40.4}
    assert (facts["format_version"], facts["missing"]) == (2, 0)

    # Labels need neither the media nor the encoder, and the cache remembers that it is a timeline.
    for path in folder.iterdir():
        path.unlink()
    labelled = [{"path": folder / "a.mp4", "start": 2, "end": 6, "condition": "a", "object": "b"}]
    assert cache.relabelled(labelled).features[0][:, 0].tolist() == NUMBERS[4:12]
    assert dhd.build_cache(labelled, cache.path).features[0][:, 0].tolist() == NUMBERS[4:12]
    with pytest.raises(dhd.DhdError, match=r"row 2 .*outside the video, which lasts 40\.30 s"):
        cache.relabelled([labelled[0] | {"start": 2000, "end": 6000}])
    with pytest.raises(dhd.DhdError, match="at --fps 2, not timelines at --fps 1"):
        dhd.build_cache(labelled, cache.path, fps=1)


def test_ranks_and_workers_share_one_video_and_a_rerun_fills_the_gaps(
    tmp_path, long_video, cli, caplog
):
    settings, path = Settings(encoder=COUNTER, fps=2, workers=2), tmp_path / "cache"
    first = run_extraction(long_video, path, settings, launch=Launch(1, 2))
    assert (first.extracted, first.present) == (17, 0)
    assert "1 rows have no features" in cli("cache", "verify", path, fails=True).stderr
    hits = dhd.Searcher(path).search("anything", top=20)
    assert min(hit.start for hit in hits) >= 32
    assert "Only 0.1 of 0.7 minutes of video (20%) are stored so far" in caplog.text
    assert run_extraction(long_video, path, settings).extracted == 64
    assert steps_of(dhd.FeatureCache(path))[:, 0].tolist() == NUMBERS
    dense = Settings(encoder=COUNTER, timeline=True, fps=4, workers=2)
    assert run_extraction(long_video, tmp_path / "dense", dense).workers == 2


def test_a_clip_encoders_step_is_a_window(tmp_path, long_video, sentences):
    cache = dhd.build_cache(
        long_video,
        tmp_path / "cache",
        encoder=CLIP_ENCODER,
        text_encoder=sentences,
        timeline=True,
        fps=0.25,
    )
    windows = embed_clips(cache.identity, [(str(long_video), 4 * i, 4 * i + 4) for i in range(10)])
    np.testing.assert_allclose(steps_of(cache), windows.mean(1), atol=2e-3)
    assert cache.features[0].shape == windows[0].shape


def test_loose_media_become_a_timeline_if_a_video_is_too_long_for_a_clip(tmp_path, long_video):
    def rate(source, name, **options):
        timeline = dhd.build_cache(source, tmp_path / name, encoder=COUNTER, **options).timeline
        return timeline and timeline.fps

    short = write_video(tmp_path / "videos/short.mp4")
    (tmp_path / "videos/bad.mp4").write_bytes(b"not a video")
    assert rate(short.parent, "clips") is None
    shutil.copy(long_video, short.parent)
    assert rate(short.parent, "folder") == 1
    assert steps_of(dhd.FeatureCache(tmp_path / "folder"), 1)[:3, 0].tolist() == [5, 15, 25]
    assert rate([{"path": long_video}], "manifest") is None
    # A cache keeps its kind.
    assert (rate(short.parent, "clips"), rate(short, "folder", add=True)) == (None, 1)
    with pytest.raises(dhd.DhdError, match="holds timelines at --fps 1, not clips"):
        rate(short, "folder", timeline=False)


def test_a_stop_inside_a_still_stretch_changes_nothing(tmp_path):
    numbers = [0] * 30 + [1] * 300 + [2, 3, 4, 5] + [6] * 40
    video = write_video(tmp_path / "a.mp4", map(numbered_frame, numbers), fps=4)
    settings, path = Settings(encoder=COUNTER, workers=1), tmp_path / "cache"
    assert run_extraction(video, path, settings).frames_encoded == 5  # with a stretch's first
    cache = dhd.FeatureCache(path)
    whole, keys = steps_of(cache), cache.timeline.step_keys()
    assert whole[:, 0].tolist() == [0] * 7 + [1] * 75 + [2] + [6] * 11

    shutil.rmtree(path / "shards")
    shards.write_shard(path, keys[:40], whole[:40, None])
    summary = run_extraction(video, path, settings)
    assert (summary.extracted, summary.frames_encoded) == (54, 4)
    np.testing.assert_array_equal(steps_of(dhd.FeatureCache(path)), whole)
    assert shards.Catalogue(path).starts[-1] == len(whole)


def test_progress_gives_the_footage_done_its_speed_and_the_time_left(monkeypatch, caplog):
    clock = iter([0, 90, 90, 90])
    monkeypatch.setattr("dhd.base.progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    with caplog.at_level("INFO"), progress("Extracting", 14400, fps=2) as advance:
        advance(3600)
    assert "0.50 of 2.00 hours of video, 20.0x real time, 0:04:30 left" in caplog.text


def test_a_long_video_taken_as_one_clip_gets_a_warning(tmp_path, long_video, caplog):
    cache = dhd.build_cache(long_video, tmp_path / "cache", encoder=COUNTER, timeline=False)
    assert "long.mp4 lasts 40 s, but is taken as one clip of 8 frames" in caplog.text
    caplog.clear()
    embed_clips(cache.identity, [(str(long_video), 1, 39)])
    assert "--timeline" not in caplog.text
    embed_clips(cache.identity, [(str(long_video), np.nan, np.nan)])
    assert "--timeline" in caplog.text
    with pytest.raises(dhd.DhdError, match="holds clips, not timelines"):
        dhd.build_cache(long_video, cache.path, timeline=True)
    with pytest.raises(dhd.DhdError, match="holds clips, not timelines at --fps 2"):
        dhd.build_cache(long_video, cache.path, fps=2)
    with pytest.raises(dhd.DhdError, match="Add --timeline"):
        dhd.build_cache([{"path": long_video}], tmp_path / "new", fps=2)


def test_a_video_that_cannot_be_measured_never_passes_for_an_image(tmp_path, monkeypatch):
    video = write_video(tmp_path / "a.mp4", 40)
    cache = dhd.build_cache(video, tmp_path / "cache", encoder=COUNTER, fps=2)
    segment = [{"path": video, "start": 3.6, "end": 3.9, "condition": "open"}]
    dhd.build_cache(segment, cache.path, add=True)
    with monkeypatch.context() as failing:
        failing.setattr(DecodePool, "answers", lambda _: [(DurationTask(str(video), 0), "stale")])
        video.touch()
        assert len(dhd.build_cache(video, cache.path, add=True).timeline) == 8
        shutil.rmtree(cache.path / "sources")
        assert not dhd.build_cache(video, cache.path).present.any()
    assert len(dhd.build_cache(segment, cache.path).timeline) == 8
    with pytest.raises(dhd.DhdError, match=r"outside the video, which lasts 1\.00 s"):
        dhd.build_cache(write_video(video, 10), cache.path, add=True)


def test_an_unreadable_video_costs_only_itself(tmp_path, extract, cli):
    write_video(tmp_path / "videos/good.mp4")
    (tmp_path / "videos/bad.mp4").write_bytes(b"not a video")
    assert "bad.mp4: " in extract(tmp_path / "videos", "--timeline", fails=True).stderr
    assert dhd.FeatureCache(tmp_path / "cache").present.tolist() == [False, True]
    assert "1 rows lack features" in cli("cache", "verify", tmp_path / "cache").stdout


def test_segments_of_a_timeline_are_the_imported_clips_and_train_alike(tmp_path, cli, sentences):
    rng = np.random.default_rng(0)
    takes = {f"take{i}": rng.normal(size=(rng.integers(1, 90), 12)) for i in range(9)}
    np.savez(tmp_path / "takes.npz", **takes)
    rows = []
    for condition, obj, split in labels():
        name = rng.choice(list(takes))
        start, end = np.sort(rng.uniform(0, len(takes[name]) / 1.875, 2))
        times = {"start": start, "end": end + 0.3} if rng.random() < 0.9 else {}
        rows.append(
            {"path": f"{name}.mp4", "condition": condition, "object": obj, "split": split} | times
        )
    rows = [row | {"split_protocol": "overlapping"} for row in rows]
    manifest = write_manifest(tmp_path / "labels.csv", rows)
    videos = write_manifest(tmp_path / "takes.csv", [{"path": f"{name}.mp4"} for name in takes])
    common = (tmp_path / "takes.npz", "--fps", "30/16", "--text-encoder", sentences)
    cli("cache", "import", manifest, *common, "-o", tmp_path / "clips")
    with patch("dhd.extract.imported.importer._VALUES_PER_READ", 100):
        cli("cache", "import", videos, *common, "-o", tmp_path / "timeline", "--timeline")
    clips, timeline = (dhd.FeatureCache(tmp_path / name) for name in ("clips", "timeline"))
    np.testing.assert_array_equal(timeline.relabelled(manifest).features[:], clips.features[:])

    options = {"head": "linear", "config": quick_config("linear", epochs=2), "device": "cpu"}
    cut = dhd.fit(timeline, tmp_path / "cut", manifest=manifest, **options)
    whole = dhd.fit(clips, tmp_path / "whole", **options)
    assert cut.evaluate().to_json() == whole.evaluate().to_json()
    assert cut.weights_digest == whole.weights_digest

    # What is exported comes back the same, and --add takes the cache's own settings.
    for name in ("rows.csv", "steps.npz"):
        cli("cache", "export", timeline.path, "-o", tmp_path / name)
    np.testing.assert_array_equal(
        np.load(tmp_path / "steps.npz")["take3.mp4"], takes["take3"].astype("f2")
    )
    cli("cache", "import", manifest, tmp_path / "steps.npz", "-o", timeline.path, "--add")
    grown = dhd.FeatureCache(timeline.path)
    assert grown.rows.path[:9] == timeline.rows.path
    assert sum(map(bool, grown.rows.condition)) == len(rows)
    assert shards.Catalogue(grown.path).starts[-1] == sum(map(len, takes.values()))
    result = cli(
        "cache", "import", videos, common[0], "-o", tmp_path / "x", "--timeline", fails=True
    )
    assert "--timeline needs --fps" in result.stderr
    too_fast = ("-o", tmp_path / "x", "--timeline", "--fps", 1000)
    assert "limit of 240" in cli("cache", "import", videos, common[0], *too_fast, fails=True).stderr

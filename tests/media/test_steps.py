"""Which frame a timeline's step gets: shared while still, an event's, or one near a keyframe."""

from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.media import frame_number, numbered_frame, write_video

from dhd.media.decoders import open_video, skipping, streams
from dhd.media.sampling import Clip, MediaFile, sample

FPS = 12


def steps(path, count, *, stretch=8, first=0, decoder="av"):
    """Each step's image, at one a second."""
    clips = [Clip(i, i, i + stretch, stretch) for i in range(first, count, stretch)]
    found = sample(MediaFile(str(path), "video", clips), 8, decoder)
    return [image for image, uses in found for _ in uses]


def room(seconds, events=(), light=lambda time: 0, noise=6):
    """A fixed camera. An event is (start, end, side in pixels, contrast)."""
    random = np.random.default_rng(0)
    blobs = Image.fromarray(random.integers(60, 170, (9, 16, 3), np.uint8))
    scene, grain = np.asarray(blobs.resize((320, 180))), random.normal(0, noise, (280, 320, 3))
    for time in np.arange(seconds * FPS) / FPS:
        pixels = scene + grain[random.integers(100) :][:180] + light(time)
        for start, end, side, contrast in events:
            pixels[90 : 90 + side, 200 : 200 + side] += contrast * (start <= time < end)
        yield pixels.clip(0, 255).astype(np.uint8)


def showing_the_event(images):
    levels = np.array([np.asarray(image, float) for image in images])
    spot = levels[:, 90:94, 200:204].mean((1, 2, 3)) - levels[:, :60].mean((1, 2, 3))
    return np.flatnonzero(spot > spot.min() + 10).tolist()


@pytest.mark.parametrize("decoder", ["av", "decord"])
def test_a_still_noisy_scene_has_one_frame_a_stretch(tmp_path, decoder):
    pytest.importorskip(decoder)
    images = steps(write_video(tmp_path / "a.mp4", room(16), fps=FPS), 16, decoder=decoder)
    assert [len(images), len(set(map(id, images)))] == [16, 2]


@pytest.mark.parametrize(("side", "contrast"), [(4, 80), (24, 16)], ids=["small", "faint"])
def test_an_event_of_a_quarter_second_is_taken_wherever_it_falls(tmp_path, side, contrast):
    starts = [0, 2.2, 4.2, 6.0, 8.2, 12.45, 15.7, 20.9]  # also at the ends of stretches
    events = [(start, start + 0.26, side, contrast) for start in starts]
    images = steps(write_video(tmp_path / "a.mp4", room(24, events), fps=FPS), 24)
    assert showing_the_event(images) == [0, 2, 4, 6, 8, 12, 15, 21]


def test_neither_a_clock_nor_motion_just_before_hides_an_event(tmp_path):
    def footage():
        events = [(2.55, 3.45, 30, 60), (6.6, 7, 30, 60), (10.05, 10.45, 30, 60)]
        for number, pixels in enumerate(room(16, events)):
            image = Image.fromarray(np.roll(pixels, 9 * min(number - 2 * FPS, 0), 1))
            ImageDraw.Draw(image).text(
                (8, 160), f"12:00:{number // FPS:02}", "white", stroke_width=1, stroke_fill="black"
            )
            yield np.asarray(image)

    images = steps(write_video(tmp_path / "a.mp4", footage(), fps=FPS), 16)
    assert showing_the_event(images[2:]) == [3 - 2, 6 - 2, 10 - 2]


def test_a_flash_of_light_is_an_event(tmp_path):
    footage = room(8, light=lambda time: 40 * (4.7 < time < 5))
    images = steps(write_video(tmp_path / "a.mp4", footage, fps=FPS), 8)
    light = np.array([np.mean(image) for image in images])
    assert np.flatnonzero(light > light.min() + 20).tolist() == [4]


def test_slowly_changing_light_adds_up_and_hides_no_event(tmp_path):
    events = [(second + 0.2, second + 0.45, 12, 70) for second in (5, 10, 14)]
    video = write_video(tmp_path / "a.mp4", room(16, events, lambda time: 3 * time), fps=FPS)
    images = steps(video, 16, stretch=16)
    assert showing_the_event(images) == [5, 10, 14]
    light = np.array([np.asarray(image)[:60].mean() for image in images])
    assert np.abs(light - light[0] - 3 * np.arange(16)).max() < 10


@pytest.mark.parametrize(
    ("name", "group", "expected"),
    [
        ("a.mp4", 24, [12, 24, 36, 48, 60]),
        ("a.ts", 24, [12, 24, 36, 48, 60]),
        ("a.mkv", 36, [12, 24, 36, 48, 60]),
        ("a.mp4", 35, [18, 30, 42, 54, 66]),
        ("a.mp4", 30, [18, 30, 42, 54, 66]),
        ("a.mp4", 1, [18, 30, 42, 54, 66]),
        ("a.mp4", 100, [18, 30, 42, 54, 66]),
    ],
)
def test_a_large_video_is_sampled_in_step_with_frequent_keyframes(
    tmp_path, monkeypatch, name, group, expected
):
    monkeypatch.setattr(skipping, "_LARGE_PIXELS", 0)
    options = {"g": str(group), "bf": "2", "sc_threshold": "0", "preset": "veryfast"}
    video = write_video(tmp_path / name, 41 * FPS, fps=FPS, options=options)
    numbers = [frame_number(image) for image in steps(video, 40)]
    assert numbers[1:6] == expected
    assert [number // FPS for number in numbers] == list(range(40))
    assert [frame_number(image) for image in steps(video, 40, first=32)] == numbers[32:]


def test_a_stretch_is_the_same_alone_as_after_others(tmp_path, monkeypatch):
    monkeypatch.setattr(skipping, "_LARGE_PIXELS", 0)
    random = np.random.default_rng(0)
    numbers = np.cumsum(random.random(49 * FPS) < random.choice([0, 0.1, 1], 49).repeat(FPS))
    options = {"g": "23", "bf": "3", "preset": "veryfast"}
    video = write_video(tmp_path / "a.mp4", map(numbered_frame, numbers), fps=FPS, options=options)
    alone = [i for n in range(0, 48, 4) for i in steps(video, n + 4, stretch=4, first=n)]
    assert [i.tobytes() for i in alone] == [i.tobytes() for i in steps(video, 48, stretch=4)]


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
@pytest.mark.parametrize("layers", [0, 3])
def test_hevc_leaves_out_frames_only_where_none_refers_to_them(
    tmp_path, monkeypatch, suffix, layers
):
    parameters = f"log-level=0:pools=0:bframes=3:b-adapt=0:scenecut=0:temporal-layers={layers}"
    video = write_video(
        tmp_path / f"a.{suffix}", 60, codec="libx265", options={"x265-params": parameters}
    )
    decoded, next_frame = [], skipping.SkippingReader._next_frame
    monkeypatch.setattr(
        skipping.SkippingReader, "_next_frame", lambda s: decoded.append(1) or next_frame(s)
    )
    with closing(open_video(str(video))) as opened:
        assert [frame_number(i) for i in opened.frames_at([1.75, 5.95])] == [17, 59]
    assert (len(decoded) < 40) == (layers == 0)
    stream = streams.Stream(str(video))
    with stream.container:
        assert stream.may_skip_frames() == (layers == 0)


def test_a_large_frame_is_shrunk_on_its_way_to_rgb(tmp_path):
    pixels = np.asarray(Image.fromarray(next(room(1, noise=0))).resize((1280, 720)))
    with closing(open_video(str(write_video(tmp_path / "a.mp4", [pixels], rotation=90)))) as video:
        whole, shrunk = (video.frame_at(0).image(side) for side in (None, 336))
    assert (whole.size, shrunk.size) == ((1280, 720), (640, 360))
    assert np.abs(np.asarray(whole.reduce(2), int) - np.asarray(shrunk)).mean() < 2

"""The contract of every decoder, on videos whose frames show their own numbers."""

from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from support.media import frame_number, numbered_frame, write_animation, write_video

from dhd.base.errors import DhdError
from dhd.media.decoders import open_video, sequential, skipping, streams
from dhd.media.worker import video_duration

STEADY = np.arange(60) / 10
VARIABLE = np.cumsum([0, *np.random.default_rng(0).choice([0.04, 0.1, 0.5], 59)])

VIDEOS = {
    "h264.mp4": {},
    "open-gop.mp4": {"options": {"x264-params": "open-gop=1:keyint=12:bframes=3:scenecut=0"}},
    "one-keyframe.mp4": {"options": {"g": "1000", "sc_threshold": "0"}},
    "late.mp4": {"times": STEADY + 8.25},
    "late.mkv": {"times": STEADY + 8.25},
    "variable.mp4": {"times": VARIABLE},
    "late-variable.mkv": {"times": VARIABLE + 3},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "mpeg4.avi": {"codec": "mpeg4"},
    "turned-90.mp4": {"rotation": 90},
    "turned-180.mp4": {"rotation": 180},
    "turned-270.mp4": {"rotation": -90},
}
ONLY_PYAV = {
    "mirrored.mp4": {"mirror": True},
    "reordered.avi": {},
    "raw.h264": {},
    "stream.ts": {},
    "program.mpg": {  # FFmpeg writes wrong times when several frames share a pack
        "codec": "mpeg2video",
        "options": {"bf": "2"},
        "size": (320, 240),
        "container_options": {"packetsize": "128"},
    },
    "refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=12:scenecut=0"}},
    "ten-bit.mp4": {"pixel_format": "yuv420p10le"},
    "odd.mp4": {"pixel_format": "yuv444p", "size": (65, 49)},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=12:log-level=0:pools=0"}},
    "animated.gif": {"codec": "gif", "pixel_format": "rgb8"},
}


@pytest.fixture(params=["av", "decord"])
def decoder(request):
    pytest.importorskip(request.param)
    return request.param


def numbers_at(path, times, decoder="av"):
    with closing(open_video(str(path), decoder)) as video:
        return [f if isinstance(f, DhdError) else frame_number(f) for f in video.frames_at(times)]


def on_show(starts, times):
    return (np.searchsorted(starts - starts[0], np.add(times, 1e-6), "right") - 1).tolist()


@pytest.mark.parametrize(
    ("decoder", "name"),
    [*(("av", name) for name in VIDEOS | ONLY_PYAV), *(("decord", name) for name in VIDEOS)],
)
def test_gives_the_upright_frame_on_show(tmp_path, decoder, name):
    pytest.importorskip(decoder)
    recipe = (VIDEOS | ONLY_PYAV)[name]
    path, starts = write_video(tmp_path / name, 60, **recipe), recipe.get("times", STEADY)
    length = starts[-1] - starts[0]
    random = np.random.default_rng(0)
    exactly_on_frames = (starts - starts[0]).tolist()
    for times in [exactly_on_frames, *(sorted(random.uniform(0, length, n)) for n in (1, 3, 90))]:
        assert numbers_at(path, times, decoder) == on_show(starts, times)
    with closing(open_video(str(path), decoder)) as video:
        assert video.duration() == pytest.approx(length + 0.1, abs=0.41 if "var" in name else 0.01)
        assert next(video.frames_at([0])).size == recipe.get("size", (64, 48))
    assert length <= video_duration(str(path), needed=length) <= length + 0.6


@pytest.mark.parametrize("name", ["variable.mp4", "mpeg4.avi"])
def test_tells_when_the_next_frame_starts(tmp_path, decoder, name):
    starts = VIDEOS[name].get("times", STEADY)
    with closing(open_video(str(write_video(tmp_path / name, 60, **VIDEOS[name])), decoder)) as v:
        for time, following in zip(starts, [*starts[1:], np.inf], strict=True):
            v.frame_at(time)
            assert v.next_start() == pytest.approx(following, abs=1e-4)


def test_frames_trimmed_off_the_start_do_not_count(tmp_path, decoder):
    path = write_video(tmp_path / "a.mp4", 60, times=STEADY - 0.5)  # as `ffmpeg -ss -c copy` does
    assert numbers_at(path, [0, 0.75, 3.05, 5.45], decoder) == [5, 12, 35, 59]
    assert numbers_at(path, [4.45], decoder) == [49]


def test_times_on_one_frame_share_it(tmp_path, decoder):
    with closing(open_video(str(write_video(tmp_path / "a.mp4")), decoder)) as video:
        first, second, third = video.frames_at([0.51, 0.59, 0.61])
    assert first is second
    assert second is not third


def test_the_last_frame_stays_on_show_only_briefly(tmp_path, decoder):
    last, beyond = numbers_at(write_video(tmp_path / "a.mp4", 30), [3.2, 3.6], decoder)
    assert last == 29
    assert "ends at 3.00 s" in str(beyond)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_long_gaps_are_skipped(tmp_path, monkeypatch, suffix):
    path = write_video(tmp_path / f"long.{suffix}", 1500, size=(32, 32))
    # MPEG-TS is read through, to find where its clock jumps, but is not decoded either.
    step, steps = "_next_frame" if suffix == "ts" else "_take", []
    run = getattr(skipping.SkippingReader, step)
    monkeypatch.setattr(skipping.SkippingReader, step, lambda s: steps.append(1) or run(s))
    monkeypatch.setattr(sequential.SequentialReader, "_timeline", None)
    assert numbers_at(path, [0.55, 70.05, 70.95, 149.95]) == [5, 700, 709, 1499]
    assert len(steps) < 350


@pytest.mark.parametrize("name", ["h264.mp4", "one-keyframe.mp4", "late-variable.mkv", "stream.ts"])
def test_a_file_longer_than_the_read_ahead_gives_the_same(tmp_path, monkeypatch, name):
    monkeypatch.setattr(skipping, "_QUEUE_PACKETS", 0)
    monkeypatch.setattr(sequential.SequentialReader, "_timeline", None)
    starts = np.arange(400) / 10 + (3 if "late" in name else 0)
    recipe = (VIDEOS | ONLY_PYAV)[name] | {"times": starts}
    path, times = write_video(tmp_path / name, 400, size=(32, 32), **recipe), [0, 15.02, 15.3, 39.9]
    with closing(open_video(str(path))) as video:
        assert video.duration() == pytest.approx(40, abs=0.11)
        assert [frame_number(frame) for frame in video.frames_at(times)] == on_show(starts, times)


def packet_positions(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def test_a_header_that_claims_too_many_frames_is_not_believed(tmp_path):
    flat = {"g": "12", "bf": "0"}
    path = write_video(
        tmp_path / "a.mp4", 60, options=flat, container_options={"movflags": "faststart"}
    )
    path.write_bytes(path.read_bytes()[: packet_positions(path)[30][0]])
    with closing(open_video(str(path))) as video:
        assert video.duration() == pytest.approx(3)
    inside, beyond = numbers_at(path, [2.95, 5])
    assert inside == 29
    assert isinstance(beyond, DhdError)


def test_damage_costs_only_the_frames_up_to_the_next_keyframe(tmp_path):
    path = write_video(tmp_path / "a.mp4", 60, options={"g": "12", "bf": "0", "sc_threshold": "0"})
    content, (position, size) = bytearray(path.read_bytes()), packet_positions(path)[28]
    content[position : position + size] = b"\xff" * size
    path.write_bytes(content)
    before, lost, after = numbers_at(path, [2.75, 3.05, 3.65])
    assert (before, after) == (27, 36)
    assert "damaged after 2.80 s" in str(lost)


@pytest.mark.parametrize(
    ("suffix", "codec", "starts"),
    [
        ("ts", "libx264", (1, 3601)),
        ("ts", "libx264", (1, 55, 500)),  # less than a later time asked for, which a seek would hit
        ("ts", "libx264", (50, 1, 1)),
        ("m2ts", "mpeg2video", (1, 200)),
        ("mpg", "mpeg2video", (1, 900)),
    ],
)
def test_a_jump_of_the_clock_takes_no_time(tmp_path, monkeypatch, decoder, suffix, codec, starts):
    monkeypatch.setattr(skipping, "_QUEUE_PACKETS", 0)
    path, count = tmp_path / f"joined.{suffix}", 150 * len(starts)
    with path.open("wb") as joined:
        for part, start in enumerate(starts):
            frames = [numbered_frame(150 * part + number, (32, 32)) for number in range(150)]
            recipe = {"codec": codec, "fps": 5, "times": start + np.arange(150) / 5}
            if codec == "mpeg2video":  # which allows only some time bases
                recipe = {
                    "codec": codec,
                    "fps": 5,
                    "container_options": {"output_ts_offset": str(start)},
                }
            joined.write(write_video(tmp_path / f"part.{suffix}", frames, **recipe).read_bytes())
    for numbers in ([3, 149, 150, 200], [count - 2]):
        assert numbers_at(path, [number / 5 + 0.1 for number in numbers], decoder) == numbers
    assert video_duration(str(path), needed=1) == pytest.approx(count / 5, abs=0.01)


@pytest.mark.parametrize("skips", [True, False])
@pytest.mark.parametrize(("name", "delay"), [("a.mp4", 1.5), ("a.mkv", 12), ("a.ts", 0.7)])
def test_times_count_from_the_earliest_stream(tmp_path, monkeypatch, decoder, name, delay, skips):
    monkeypatch.setattr(streams.Stream, "stores_no_display_times", lambda *_: not skips)
    path = write_video(tmp_path / name, 60, times=STEADY + delay, sound_seconds=2)
    assert numbers_at(path, [0.2, delay + 1.05, delay + 5.95], decoder) == [0, 10, 59]
    assert video_duration(str(path), needed=99) == pytest.approx(delay + 6, abs=0.11)


def test_a_delay_that_muxers_add_is_ignored(tmp_path):
    path = write_video(tmp_path / "a.mkv", 60, times=STEADY + 0.064, sound_seconds=1)
    assert numbers_at(path, [1.01]) == [10]


def first_frame(path, decoder):
    with closing(open_video(str(path), decoder)) as video:
        return next(video.frames_at([0]))


@pytest.mark.parametrize(
    ("name", "recipe", "aspect", "shown"),
    [
        ("dv.mkv", {}, Fraction(4, 3), (85, 48)),
        ("narrow.avi", {"codec": "mpeg4"}, Fraction(1, 2), (32, 48)),
        ("turned.mp4", {"rotation": 90}, Fraction(2), (64, 96)),
        ("rounded.mp4", {"size": (200, 112)}, Fraction(224, 225), (200, 112)),
    ],
)
def test_pixels_that_are_not_square_are_stretched(tmp_path, decoder, name, recipe, aspect, shown):
    path = write_video(tmp_path / name, 2, tags={"sample_aspect_ratio": aspect}, **recipe)
    assert first_frame(path, decoder).size == shown


COLOURS = np.array([[200, 60, 50], [70, 170, 80], [60, 80, 190], [40, 40, 40], [215, 215, 215]])


def write_colours(path, signal, weights, **tags):
    """Stripes of R'G'B' values from 0 to 1, as 10-bit YUV with these weights of red and blue."""
    red, blue = weights
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = [(signal[:, 2] - luma) / (2 - 2 * blue), (signal[:, 0] - luma) / (2 - 2 * red)]
    planes = np.array([64 + 876 * luma, *(512 + 896 * plane for plane in chroma)]).round()
    stripes = planes.astype(np.uint16)[:, None].repeat(16, axis=1).repeat(16, axis=2)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "1"})
        stream.height, stream.width, stream.pix_fmt = 16, 16 * len(signal), "yuv444p10le"
        frame = av.VideoFrame(stream.width, 16, "yuv444p10le")
        for plane, values in zip(frame.planes, stripes, strict=True):
            plane.update(np.pad(values, ((0, 0), (0, plane.line_size // 2 - stream.width))))
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def stripe_colours(path, decoder):
    return np.asarray(first_frame(path, decoder))[8, 8::16].astype(int)


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_is_converted_to_sdr(tmp_path, decoder, transfer):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (COLOURS / 255) ** 2.4 @ np.transpose(to_bt2020)
    if transfer == "pq":
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[:, None] ** (-1 / 6)
        upper = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16 if transfer == "pq" else 18}
    path = write_colours(tmp_path / "a.mkv", signal, (0.2627, 0.0593), **tags)
    assert np.abs(stripe_colours(path, decoder) - COLOURS).max() <= 10


@pytest.mark.parametrize(
    ("matrix", "primaries", "weights"),
    [
        (10, 9, (0.2627, 0.0593)),
        (12, 9, (0.2627, 0.0593)),
        (13, 1, (0.2126, 0.0722)),
        (12, 6, (0.299, 0.114)),
        (3, 2, (0.299, 0.114)),
    ],
)
def test_a_rare_colour_matrix_gives_way_to_the_nearest(
    tmp_path, decoder, matrix, primaries, weights
):
    tags = {"colorspace": matrix, "color_primaries": primaries}
    path = write_colours(tmp_path / "a.mkv", COLOURS / 255, weights, **tags)
    assert np.abs(stripe_colours(path, decoder) - COLOURS).max() <= 2


@pytest.mark.parametrize(("width", "weights"), [(80, (0.299, 0.114)), (1280, (0.2126, 0.0722))])
def test_without_a_colour_matrix_the_size_decides(tmp_path, decoder, width, weights):
    colours = np.tile(COLOURS, (width // 80, 1))
    path = write_colours(tmp_path / "a.mkv", colours / 255, weights)
    assert np.abs(stripe_colours(path, decoder) - colours).max() <= 2


@pytest.mark.parametrize("name", ["a.webp", "a.png"])
def test_an_animated_picture_plays_by_its_frames_durations(tmp_path, decoder, name):
    path = write_animation(tmp_path / name, [7, 8, 9], [100, 1000, 400])
    assert numbers_at(path, [0, 0.1, 1.05, 1.1, 1.9], decoder) == [7, 8, 8, 9, 9]
    assert "ends at 1.50 s" in str(numbers_at(path, [2.1], decoder)[0])
    assert video_duration(str(path), needed=1) == pytest.approx(1.5)


def test_the_default_image_of_a_png_is_no_frame(tmp_path):
    path = write_animation(tmp_path / "a.png", [99, 1, 2], default_image=True)
    assert numbers_at(path, [0.05, 0.15]) == [1, 2]

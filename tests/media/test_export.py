"""An exported span shows and sounds as a player would play it."""

from fractions import Fraction
from itertools import groupby

import av
import numpy as np
import pytest
from av.stream import Disposition
from support.media import frame_number, numbered_frame, write_video

from dhd.base.errors import DhdError
from dhd.media.export import export_clip
from dhd.media.playback import playback
from dhd.media.thumbnails import clip_frames

HEVC = {"codec": "libx265", "options": {"x265-params": "log-level=0:pools=0"}}


def cut(source, start, end, longest_side=0):
    export_clip(str(source), start, end, output := source.with_name("cut.mp4"), longest_side)
    return output


def frames_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def numbers_of(path):
    return [number for number, _ in groupby(frame_number(f.to_image()) for f in frames_of(path))]


def seconds_of(path):
    with av.open(str(path)) as container:
        return container.duration / av.time_base


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("longest_side", [0, 960])
def test_frames_of_a_variable_rate_keep_their_times(tmp_path, name, longest_side):
    times = [0, *(20 + np.arange(60) / 50), 60, 60.1]
    output = cut(write_video(tmp_path / name, 63, times=times), 19, 25, longest_side)
    frames = frames_of(output)
    assert numbers_of(output) == list(range(61))
    assert [f.time for f in frames[1:61]] == pytest.approx(np.subtract(times[1:61], 19))
    assert frames[-1].time > 5.9
    assert seconds_of(output) == pytest.approx(6)


def test_only_a_preview_drops_frames_that_no_screen_shows(tmp_path):
    source = write_video(tmp_path / "a.mp4", 240, fps=240)
    assert numbers_of(cut(source, 0.5, 1)) == list(range(120, 240))
    assert 30 <= len(numbers_of(cut(source, 0.5, 1, 960))) < 40


def test_damage_is_played_over_but_a_lost_end_is_refused(tmp_path):
    flat = {"g": "12", "bf": "0", "sc_threshold": "0"}
    source = write_video(
        tmp_path / "a.mp4", 60, options=flat, container_options={"movflags": "faststart"}
    )
    with av.open(str(source)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux()]
    content, (position, size) = bytearray(source.read_bytes()), packets[28]
    content[position : position + size] = b"\xff" * size
    source.write_bytes(content[: packets[45][0]])
    assert numbers_of(cut(source, 2.5, 3.8)) == [25, 26, 27, 36, 37]
    with pytest.raises(DhdError, match="damaged"):
        cut(source, 3, 3.5)
    with pytest.raises(DhdError, match=r"ends at 4\.50 s"):
        cut(source, 4, 6)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_are_upright_and_square_pixelled(tmp_path, rotation, mirror):
    stretch = {"sample_aspect_ratio": Fraction(2)}
    source = write_video(tmp_path / "a.mp4", 9, rotation=rotation, mirror=mirror, tags=stretch)
    (shown,) = clip_frames(str(source), 0.7, 0.8, count=1, height=48)
    (frame,) = frames_of(cut(source, 0.7, 0.8, 48))
    assert (frame.width, frame.height) == ((32, 48) if rotation % 180 else (48, 18))
    assert frame_number(frame.to_image()) == frame_number(shown)


def test_a_change_of_size_keeps_each_picture_its_shape(tmp_path):
    def part(name, size, aspect):
        white, tags = np.full((*size[::-1], 3), 255, np.uint8), {"sample_aspect_ratio": aspect}
        return write_video(tmp_path / name, [white] * 10, tags=tags)

    parts = part("a.ts", (96, 48), 1), part("b.ts", (48, 48), 2), part("c.ts", (32, 32), 1)
    frames = frames_of(cut(joined(tmp_path / "all.ts", *parts), 0, 3))
    white_widths = [(f.to_ndarray(format="gray")[24] > 128).sum() for f in frames[5::10]]
    assert white_widths == [96, 96, 48]


def test_interlaced_frames_lose_their_combs(tmp_path):
    pictures = np.zeros((10, 48, 128, 3), np.uint8)
    for field in range(20):
        pictures[field // 2, field % 2 :: 2, 6 * field : 6 * field + 12] = 255
    options = {"x264-params": "interlaced=1:tff=1", "crf": "5"}
    source = write_video(tmp_path / "a.m2ts", pictures, options=options)

    def combs(path):
        grey = np.array([frame.to_ndarray(format="gray") for frame in frames_of(path)], float)
        return len(grey), np.abs(np.diff(grey, axis=1)).mean()

    assert combs(source)[1] > 15
    assert combs(cut(source, 0.2, 0.8)) == (6, pytest.approx(0, abs=1))


RED = (200, 60, 50)


@pytest.mark.parametrize(
    ("size", "matrix", "tags"),
    [
        ((1280, 720), "ITU709", {}),
        ((1280, 16), "ITU709", {}),
        ((16, 720), "ITU709", {}),
        ((720, 576), "ITU601", {}),
        ((1280, 16), "ITU601", {"colorspace": 6}),
        ((64, 48), "ITU709", {"colorspace": 1, "color_range": 2}),
        ((64, 48), "BT2020", {"color_primaries": 9}),
    ],
)
def test_colours_are_a_players_and_are_tagged(tmp_path, size, matrix, tags):
    frame = av.VideoFrame.from_ndarray(np.full((*size[::-1], 3), RED, np.uint8)).reformat(
        format="yuv420p", dst_colorspace=matrix, dst_color_range=tags.get("color_range", 1)
    )
    with av.open(str(source := tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, width=size[0], height=size[1], **tags)
        container.mux([*stream.encode(frame), *stream.encode()])
    (seen,) = clip_frames(str(source), 0, 0.1, count=1, height=16)
    assert seen.getpixel((0, 8)) == pytest.approx(RED, abs=3)
    for longest_side in (0, 320):
        (frame,) = frames_of(cut(source, 0, 0.1, longest_side))
        assert 2 not in (frame.colorspace, frame.color_primaries, frame.color_trc)
        assert frame.color_range == 1
        assert frame.to_image().getpixel((2, 2)) == pytest.approx(RED, abs=4)


def test_hdr_is_exported_as_the_encoder_sees_it(tmp_path):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    source = write_video(tmp_path / "a.mp4", [np.full((48, 64, 3), RED, np.uint8)], tags=tags)
    (seen,) = clip_frames(str(source), 0, 0.1, count=1, height=16)
    (frame,) = frames_of(cut(source, 0, 0.1, 32))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (1, 1, 1)
    assert frame.to_image().getpixel((8, 8)) == pytest.approx(seen.getpixel((8, 8)), abs=4)


def write_tones(path, seconds, *tracks, codec="aac", rate=48_000, layout="stereo", clock=0):
    """A video whose tracks hold a tone of 100 * n Hz for each n, a second each. 0 is a gap.

    The last track is the default one.
    """
    options = {"output_ts_offset": str(clock), "max_interleave_delta": "0"}
    with av.open(str(path), "w", container_options=options) as container:
        is_mpeg = path.suffix in (".mpg", ".vob")
        video = container.add_stream("mpeg2video" if is_mpeg else "libx264", 25)
        video.width, video.height, video.gop_size = 64, 48, 12
        sounds = [container.add_stream(codec, rate, layout=layout) for _ in tracks]
        sounds[-1].disposition = Disposition.default
        for number in range(25 * seconds):
            container.mux(video.encode(av.VideoFrame.from_ndarray(numbered_frame(number))))
        container.mux(video.encode())
        for sound, tones in zip(sounds, tracks, strict=True):
            wave = np.sin(2 * np.pi * np.cumsum(np.repeat(tones, rate)) * 100 / rate) * 0.8
            planes = np.tile(wave.astype(np.float32), (sound.layout.nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
            frame.sample_rate, frame.pts = rate, 0
            for packet in [*sound.encode(frame), *sound.encode()]:
                if tones[min(max(int(packet.pts * packet.time_base), 0), len(tones) - 1)]:
                    container.mux(packet)
    return path


def tones_of(path):
    """The n of each second, heard a tenth of a second after its start and before its end."""
    with av.open(str(path)) as container:
        wave = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    level = np.percentile(np.abs(wave), 99)
    assert level == pytest.approx(0.8, abs=0.1) or level < 0.01  # the source's, or silence
    seconds = wave[: len(wave) // 48_000 * 48_000].reshape(-1, 100, 480)
    early, late = (
        [int(row.argmax()) if row.max() > 50 else 0 for row in np.abs(np.fft.rfft(seconds[:, at]))]
        for at in (10, 89)
    )
    assert early == late
    return early


@pytest.mark.parametrize(
    ("name", "tones", "recipe"),
    [
        ("gap.mkv", [3, 4, 0, 0, 7, 8], {}),
        ("gap.ts", [3, 4, 0, 0, 7, 8], {"codec": "mp2"}),
        ("late.mkv", [0, 0, 0, 6, 7, 8], {"codec": "flac"}),
        ("early-end.mp4", [3, 4, 5], {"rate": 8000, "layout": "mono"}),
        ("program.mpg", [3, 4, 5, 6, 7, 8], {"codec": "mp2"}),
        ("surround.vob", [3, 4, 5, 6, 7, 8], {"codec": "ac3", "layout": "5.1"}),
        ("plain.avi", [3, 4, 5, 6, 7, 8], {"codec": "pcm_s16le", "rate": 22_050}),
    ],
)
def test_the_sound_stays_with_its_frames(tmp_path, name, tones, recipe):
    source, tones = write_tones(tmp_path / name, 6, tones, **recipe), [*tones, 0, 0, 0]
    for start, end in ((1, 5), (3, 4)):
        assert tones_of(cut(source, start, end)) == tones[start:end]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sound_is_found_late_in_a_file(tmp_path, name):
    source = write_tones(tmp_path / name, 16, [0] * 12 + [3, 4, 5, 6], rate=24_000, layout="mono")
    assert tones_of(cut(source, 11, 15)) == [0, 3, 4, 5]


def test_the_default_track_is_played(tmp_path):
    source = write_tones(tmp_path / "a.mkv", 2, [3, 3], [5, 6], rate=8000)
    assert tones_of(cut(source, 0, 2)) == [5, 6]
    assert playback(str(write_tones(tmp_path / "a.mp4", 1, [3], [5], rate=8000)))[1] is None


@pytest.mark.parametrize(
    ("suffix", "clocks"), [("ts", (1, 1, 1)), ("ts", (900, 1, 500)), ("mpg", (1, 900, 1))]
)
def test_joined_recordings_keep_their_sound(tmp_path, suffix, clocks):
    recipes = {}, {"rate": 32_000, "layout": "mono"}, {"rate": 44_100}
    parts = [
        write_tones(tmp_path / f"{n}.{suffix}", 3, [n, n + 1, n + 2], codec="mp2", clock=c, **r)
        for n, c, r in zip((3, 6, 9), clocks, recipes, strict=True)
    ]
    source = joined(tmp_path / f"joined.{suffix}", *parts)
    assert tones_of(cut(source, 1, 8)) == [4, 5, 6, 7, 8, 9, 10]
    assert tones_of(cut(source, 7, 9)) == [10, 11]


def test_a_conversion_can_be_abandoned(tmp_path):
    source, beats = write_video(tmp_path / "a.mp4", 200), iter(range(60))

    def heartbeat():
        if next(beats, None) is None:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        export_clip(str(source), 0, 20, tmp_path / "cut.mp4", heartbeat=heartbeat)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("name", "recipe", "media_type"),
    [
        ("a.mp4", {"sound_seconds": 1}, 'video/mp4; codecs="avc1.640028, opus"'),
        ("a.webm", {"codec": "libvpx-vp9"}, 'video/webm; codecs="vp09.00.40.08"'),
        ("a.mp4", {"codec": "libsvtav1", "size": (64, 64)}, 'video/mp4; codecs="av01.0.08M.08"'),
        ("a.mp4", HEVC, 'video/mp4; codecs="hev1.1.6.L120.90"'),
        ("a.mp4", {"pixel_format": "yuv420p10le"}, None),
        ("a.mp4", {"options": {"flags": "+ildct"}}, None),
        ("a.mp4", {"tags": {"color_trc": 18}}, None),
        ("a.mkv", {}, None),
    ],
)
def test_a_browser_is_told_the_codecs(tmp_path, name, recipe, media_type):
    assert playback(str(write_video(tmp_path / name, 3, **recipe))).media_type == media_type

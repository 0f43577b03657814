"""An exported span shows and sounds as a player would play it."""

import pytest
from support.media import write_video

from dhd.media.export import export_clip
from dhd.media.playback import playback

HEVC = {"codec": "libx265", "options": {"x265-params": "log-level=0:pools=0"}}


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

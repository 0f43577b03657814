"""Folders of footage as a NAS or a camcorder leaves them."""

import json
import os
from pathlib import Path

import av
import numpy as np
from support.media import write_video

import dhd


def write_sound_with_cover(path):
    with av.open(str(path), "w") as container:
        sound, cover = container.add_stream("aac", rate=8000), container.add_stream("png")
        cover.width, cover.height, cover.pix_fmt = 16, 16, "rgb24"
        cover.disposition = av.stream.Disposition.attached_pic
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
        silence.sample_rate = 8000
        picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
        container.mux([*cover.encode(picture), *cover.encode()])
        container.mux([*sound.encode(silence), *sound.encode()])


def test_a_folder_gives_its_footage_and_nothing_else(tmp_path, extract):
    folder = tmp_path / "footage"
    video = write_video(folder / "june/ferry.mp4", 10).read_bytes()
    previews = ("june/@eaDir/ferry.mp4/FILM_M.mp4", "PRIVATE/M4ROOT/SUB/C1S03.MP4", "GL01.LRV")
    previews += ("MISC/THM/100/DJI_1.jpg", "a.fcpbundle/June/Transcoded Media/Proxy Media/a.mov")
    for name in (*previews, "#recycle/a.mp4", "$Recycle.Bin/S-1/a.mp4", "#snapshot/1/a.mp4"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(video)
    write_video(folder / "dawn.h264", 10)
    write_video(folder / "a.mpg", 25, fps=25, codec="mpeg2video").rename(folder / "MOV004.MOD")
    write_sound_with_cover(folder / "interview.mp4")
    (folder / "archive.mp4").symlink_to(tmp_path / "unplugged/archive.mp4")
    (folder / "loop").symlink_to("loop")

    summary = json.loads(extract(folder, "--timeline", "--json", fails=True).stdout)
    reasons = {Path(file["path"]).name: file["reason"] for file in summary["unreadable"]}
    assert reasons.keys() == {"archive.mp4", "interview.mp4"}
    assert "unplugged" in reasons["archive.mp4"]
    assert "no video stream" in reasons["interview.mp4"]
    cache = dhd.FeatureCache(tmp_path / "cache")
    found = [Path(path).name for path in np.array(cache.rows.path)[cache.present]]
    assert found == ["dawn.h264", "MOV004.MOD", "ferry.mp4"]
    assert "holds 1 of 1 rows" in extract(folder / "GL01.LRV", "--add").stdout


def test_a_name_that_is_not_utf_8_is_shown_or_named_as_the_cause(tmp_path, cli, extract):
    video = write_video(tmp_path / "footage/a.mp4", 4)
    video.rename(video.with_name(os.fsdecode(b"f\xeate.mp4")))
    extract(video.parent)
    cache = tmp_path / "cache"
    assert "te.mp4" in cli("search", cache, "a lake", "--device", "cpu").stdout
    for output in (tmp_path / "a.csv", tmp_path / "a.xlsx"):
        assert "not UTF-8" in cli("cache", "export", cache, "-o", output, fails=True).stderr

"""Footage for the timeline benchmarks, made from a real video by the `ffmpeg` program."""

import subprocess

SEGMENT_SECONDS = 8
CODECS = {
    "h264": ["-c:v", "libx264", "-preset", "veryfast", "-sc_threshold", "0"],
    "hevc": ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "scenecut=0:log-level=0"],
}


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def segment(
    source,
    folder,
    *,
    height=720,
    codec="h264",
    keyframes=2,
    b_frames=True,
    still=False,
    steady_rate=True,
):
    """Eight seconds as a camera stores them: 30 a second, with sensor noise, at 4 Mbit/s for 720p.

    A `still` one keeps showing the first frame. Without `steady_rate` it has the codec's default
    quality, for which a still scene takes few bits.
    """
    path = (
        folder
        / f"{height}-{codec}-{keyframes}-{b_frames}-{still}{'' if steady_rate else '-crf'}.mp4"
    )
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        motion = "trim=end_frame=1,loop=-1:1,setpts=N/30/TB" if still else "framerate=30:scene=100"
        filters = f"{motion},scale={height * 16 // 9}:{height},format=yuv420p,noise=alls=8:allf=t"
        ffmpeg(
            *("-stream_loop", 0 if still else -1, "-i", source, "-t", SEGMENT_SECONDS, "-an"),
            *("-vf", filters, "-r", 30, *CODECS[codec], "-g", 30 * keyframes),
            *(() if b_frames else ("-bf", 0)),
            *(("-b:v", f"{4 * (height / 720) ** 1.7:.1f}M") if steady_rate else ()),
            path.with_suffix(".part.mp4"),
        )
        path.with_suffix(".part.mp4").rename(path)
    return path


def joined(segments, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    listing = path.with_name(f".{path.stem}.txt")
    listing.write_text("".join(f"file '{part.resolve()}'\n" for part in segments))
    ffmpeg("-f", "concat", "-safe", 0, "-i", listing, "-c", "copy", path)
    return path

"""Generated media. Every frame has its own number drawn in, which `frame_number` reads back."""

import csv
import struct
from fractions import Fraction

import av
import numpy as np
from PIL import Image

_BITS = 16


def numbered_frame(number, size=(64, 48), seed=0):
    """(height, width, 3) uint8: the number as a 4 x 4 grid of bits, beside colours by `seed`."""
    width, height = size
    bits = np.array([(number >> bit) & 1 for bit in range(_BITS)]).reshape(4, 4)
    grid = bits[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]
    tint = np.random.default_rng(seed).integers(0, 60, 3)
    return (grid[..., None] * 190 + tint).astype(np.uint8)


def frame_number(image):
    """The number in an upright, uncropped `numbered_frame` of any size."""
    grey = np.asarray(image).mean(axis=2)
    rows, columns = ((np.arange(4) * 2 + 1) * side // 8 for side in grey.shape)
    bits = (grey[rows][:, columns] > 125).ravel()
    return sum(int(on) << bit for bit, on in enumerate(bits))


def write_video(
    path,
    frames=30,
    *,
    fps=10,
    size=(64, 48),
    seed=0,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    options=None,
    container_options=None,
    rotation=0,
    mirror=False,
    tags=None,
    sound_seconds=0,
):
    """Write `frames` numbered frames, or the given RGB arrays, and return the path.

    `times` gives each frame's start in seconds, for late starts and variable rates. With
    `rotation` or `mirror`, frames are stored turned and the file says how to show them upright.
    `tags` are attributes of the codec, and sound begins at time 0.
    """
    if isinstance(frames, int):
        frames = (numbered_frame(number, size, seed) for number in range(frames))
    if options is None:
        options = {"g": "12", "bf": "2", "preset": "veryfast"} if codec == "libx264" else {}
    if codec == "libx264":  # its AVX-512 code otherwise lets uninitialised memory alter the output
        parameters = filter(None, [options.get("x264-params"), "cpu-independent=1"])
        options = options | {"x264-params": ":".join(parameters)}
    path.parent.mkdir(parents=True, exist_ok=True)
    container_options = (container_options or {}) | {
        "max_interleave_delta": "0"
    }  # sound comes last
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=fps, options=options)
        stream.pix_fmt = pixel_format
        stream.codec_context.thread_count = 1
        tick = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
        stream.codec_context.time_base = tick
        for name, value in (tags or {}).items():
            setattr(stream.codec_context, name, value)
        sound = container.add_stream("libopus", rate=48000) if sound_seconds else None
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for number, pixels in enumerate(frames):
            stored = np.rot90(pixels[:, ::-1] if mirror else pixels, -rotation // 90)
            if number == 0:
                stream.height, stream.width = stored.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored), format="rgb24")
            frame.pts = number if times is None else round(times[number] * 1000)
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            samples = np.zeros((1, 48000 * sound_seconds), np.int16)
            silence = av.AudioFrame.from_ndarray(samples, layout="mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
    return path


def write_animation(path, numbers, milliseconds=100, **options):
    first, *others = (Image.fromarray(numbered_frame(number)) for number in numbers)
    first.save(path, save_all=True, append_images=others, duration=milliseconds, **options)
    return path


def write_heic(path, pixels, quarter_turns=0):
    """One HEVC frame in HEIF's boxes, since pi-heif only decodes."""

    def box(name, *parts, version=None):
        body = (b"" if version is None else bytes([version, 0, 0, 0])) + b"".join(parts)
        return struct.pack(">I4s", 8 + len(body), name) + body

    stored = np.rot90(pixels, -quarter_turns)
    options = {"x265-params": "log-level=0:pools=0:bframes=0"}
    video = write_video(path.with_suffix(".hevc.mp4"), [stored], codec="libx265", options=options)
    with av.open(str(video)) as container:
        config = container.streams.video[0].codec_context.extradata
        frame = bytes(next(container.demux()))
    video.unlink()
    head = box(b"ftyp", b"heic\0\0\0\0mif1heic")
    size = box(b"ispe", struct.pack(">II", *stored.shape[1::-1]), version=0)
    properties = box(b"ipco", box(b"hvcC", config), size, box(b"irot", bytes([quarter_turns])))
    links = box(b"ipma", struct.pack(">IH4B", 1, 1, 3, 0x81, 2, 0x83), version=0)
    place = struct.pack(">BBHHHHII", 0x44, 0, 1, 1, 0, 1, len(head) + 8, len(frame))
    meta = [
        box(b"hdlr", bytes(4), b"pict", bytes(13), version=0),
        box(b"pitm", b"\0\1", version=0),
        box(b"iloc", place, version=0),
        box(b"iinf", b"\0\1", box(b"infe", b"\0\1\0\0hvc1\0", version=2), version=0),
        box(b"iprp", properties, links),
    ]
    path.write_bytes(head + box(b"mdat", frame) + box(b"meta", *meta, version=0))
    return path


def write_frames(folder, names):
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        Image.fromarray(numbered_frame(number)).save(folder / name)
    return folder


def write_manifest(path, rows):
    """Write dicts as a CSV file, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


class DecodesInThisProcess:
    """Spares each of hundreds of extractions the start of a worker."""

    waited_seconds = 0

    def __init__(self, tasks, **_):
        self._tasks = tasks

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def answers(self, while_waiting):
        return ((task, answer) for task in self._tasks for answer in task.run(lambda: None))


def write_takes(folder, takes=3, clips=4):
    """Takes of one-second labelled clips at 10 frames a second. Returns the manifest's rows."""
    rows = []
    for take in range(takes):
        write_video(folder / f"take{take}.mp4", 10 * clips, seed=take)
        rows += [
            {
                "path": f"take{take}.mp4",
                "start": clip,
                "end": clip + 1,
                "condition": ("open", "close")[clip % 2],
                "object": ("door", "jar", "box")[take % 3],
                "split": "train",
            }
            for clip in range(clips)
        ]
    return rows

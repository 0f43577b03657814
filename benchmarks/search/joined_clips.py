"""Join BridgeData's robot clips into one long video, with a table of their tasks as moments.

python -m benchmarks.search.joined_clips CLIPS FOLDER
dhd extract FOLDER/videos -o CACHE
dhd eval CACHE --moments FOLDER/moments.csv
"""

import argparse
import re
from contextlib import closing
from pathlib import Path

import av

from dhd.manifest.read_write import write_manifest
from dhd.media.decoders import open_video

FPS, SIZE = 10, (320, 240)
# A file's name is its source and scene, and then the task if it has a single one.
TASK = re.compile(
    r"_((?:put|pick|flip|turn|close|fold|sweep|stack|set)_[a-zA-Z_]+?)(_pnp)?(_\d+)?$"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    (arguments.folder / "videos").mkdir(parents=True, exist_ok=True)
    moments, done = [], 0
    with av.open(str(arguments.folder / "videos/robot.mp4"), "w") as container:
        stream = container.add_stream("libx264", FPS, width=SIZE[0], height=SIZE[1])
        for path in sorted(arguments.clips.glob("*.mp4")):
            with closing(open_video(str(path))) as video:
                count = round(video.duration() * FPS)
                for image in video.frames_at([(i + 0.5) / FPS for i in range(count)]):
                    container.mux(stream.encode(av.VideoFrame.from_image(image.resize(SIZE))))
            if task := TASK.search(path.stem):
                text = task[1].replace("_", " ")
                moments.append(("videos/robot.mp4", done / FPS, (done + count) / FPS, text))
            done += count
        container.mux(stream.encode())
    columns = zip(("path", "start", "end", "text"), zip(*moments, strict=True), strict=True)
    write_manifest(arguments.folder / "moments.csv", dict(columns))
    print(f"{done / FPS:.0f} s, with {len(moments)} tasks")


if __name__ == "__main__":
    main()

"""Moments found within their videos at lower rates, made by thinning one timeline.

python -m benchmarks.search.timeline_rate TIMELINE MOMENTS.csv --every 1 2 3 [--lengths 8 2]

Where the steps happen to fall moves the figures of a small set by several moments. So each is the
mean over all the offsets that the timeline allows.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import dhd
from benchmarks.search.moments import steps_of
from dhd.cache.writer import write_timelines
from dhd.search.engine import Engine
from dhd.search.moment_recall import Moments
from dhd.search.moments.boundaries import iou
from dhd.search.request import SearchRequest


def thinned(cache, every, offset, folder):
    """As if each video began `offset` steps later: of each few steps, the middle one."""

    def steps(row):
        dense = steps_of(cache, cache.videos[row])
        middles = offset + every // 2 + every * np.arange(max(1, round(len(dense) / every)))
        return [dense[middles.clip(0, len(dense) - 1)]]

    rows, fps = cache.rows.without_times(), cache.timeline.fps / every
    thin = write_timelines(folder, cache.identity, fps, rows, steps, {})
    thin.embed_text = cache.embed_text  # which remembers the sentences
    return Engine(thin, torch.device("cpu"))


def overlaps(engine, cache, moments, length, shift):
    own, spans = dict(zip(cache.videos.tolist(), engine.cache.videos.tolist(), strict=True)), []
    for video, text in zip(moments.videos.tolist(), moments.texts, strict=True):
        scorer = engine.scorer(SearchRequest(text, length=length or None))
        hits = engine.find(scorer, engine.clips.select().only(own[video]), 1, exact=True)
        spans.append((hits[0].start + shift, hits[0].end + shift) if hits else (0, 0))
    return iou(*np.transpose(spans), moments.rows.start, moments.rows.end)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timeline", type=Path)
    parser.add_argument("moments", type=Path)
    parser.add_argument("--every", type=int, nargs="+", required=True)
    parser.add_argument("--lengths", type=float, nargs="+", default=[0], help="0 is the default")
    parser.add_argument("--split", default="val")
    options = parser.parse_args()
    cache = dhd.FeatureCache(options.timeline)
    moments, fps = Moments(options.moments, cache, options.split), cache.timeline.fps
    cache.embed_text("pair", moments.texts)
    for every in options.every:
        found = []
        for offset in range(-(every // 2), every - every // 2):
            with TemporaryDirectory() as folder:
                given = thinned(cache, every, offset, Path(folder)), cache, moments
                found.append([overlaps(*given, length, offset / fps) for length in options.lengths])
        for length, ious in zip(options.lengths, np.swapaxes(found, 0, 1), strict=True):
            right = (ious >= 0.5).sum(1)
            print(
                f"{fps / every:.3g} a second, length {length:g}: {right.mean():.1f} of "
                f"{len(moments.texts)} ({right.min()} to {right.max()}) at IoU 0.5, which is "
                f"{right.mean() / len(moments.texts):.1%}. Mean IoU {ious.mean():.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()

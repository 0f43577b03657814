"""Moment search with no training on a real timeline: against a sliding window, with time reversed,
and through a coded index.

python -m benchmarks.search.moments TIMELINE MOMENTS.csv [--split test]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import dhd
from benchmarks.shared.runs import recall
from dhd.cache.writer import write_timelines
from dhd.manifest.read_write import write_manifest
from dhd.search.engine import Engine
from dhd.search.index import base
from dhd.search.moment_recall import IOUS, Moments, moment_recall
from dhd.search.moments.boundaries import iou

CPU = torch.device("cpu")


def steps_of(cache, video):
    return cache.read_steps(np.arange(*cache.timeline.starts[video : video + 2]))


def sliding_window(cache, moments):
    """Each query's IoU for the 8 s with the best mean cosine."""
    fps, spans = cache.timeline.fps, []
    for video, query in zip(moments.videos, cache.embed_text("pair", moments.texts), strict=True):
        steps = steps_of(cache, video).astype(np.float32)
        size = min(len(steps), round(8 * fps))
        cosines = steps @ query / np.linalg.norm(steps, axis=1)
        first = np.convolve(cosines, np.ones(size), "valid").argmax()
        spans.append((first / fps, (first + size) / fps))
    return iou(*np.transpose(spans), moments.rows.start, moments.rows.end)


def reversed_copy(cache, moments, folder):
    """The timeline and the table with time running backwards."""
    timeline, videos = cache.timeline, cache.videos
    copy = write_timelines(
        folder / "cache",
        cache.identity,
        timeline.fps,
        cache.rows.without_times(),
        lambda row: [steps_of(cache, videos[row])[::-1]],
        cache._text,
    )
    seconds, rows = timeline.counts[moments.videos] / timeline.fps, moments.rows
    columns = {"path": rows.path, "text": moments.texts}
    columns |= {"start": (seconds - rows.end).clip(0), "end": seconds - rows.start}
    write_manifest(folder / "moments.csv", columns)
    return copy, folder / "moments.csv"


def show(name, result):
    recalls = " / ".join(f"{value:.1f}" for value in result["recall_at_iou"].values())
    print(f"{name}: recall at IoU {IOUS} {recalls}, mean IoU {result['mean_iou']:.1f}")
    print(f"  {result.get('collection', '')}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timeline", type=Path)
    parser.add_argument("moments", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    cache = dhd.FeatureCache(arguments.timeline)
    moments = Moments(arguments.moments, cache, arguments.split)
    show("dhd", moment_recall(Engine(cache, CPU), arguments.moments, arguments.split, None))
    ious = sliding_window(cache, moments)
    recalls = {least: 100 * (ious >= least).mean() for least in IOUS}
    show("Sliding window", {"recall_at_iou": recalls, "mean_iou": 100 * ious.mean()})

    with TemporaryDirectory() as folder:
        copy, table = reversed_copy(cache, moments, Path(folder))
        show("Reversed", moment_recall(Engine(copy, CPU), table, arguments.split, None))
        base.MIN_QUANTIZED = 0  # codes, as a larger cache would get
        searcher, texts = dhd.Searcher(copy), sorted(set(moments.texts))[::10]
        summary = searcher.index()
        found, exact = (
            [
                [(h.path, h.start, h.end) for h in searcher.search(text, exact=exact)]
                for text in texts
            ]
            for exact in (False, True)
        )
        print(f"A {summary.kind} index of {summary.clips:,} blocks, {len(texts)} queries:", end=" ")
        print(f"recall@10 {recall(found, exact):.3f}")


if __name__ == "__main__":
    main()

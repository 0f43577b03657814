"""A timeline whose labelled rows are the truth by which hits are marked."""

import logging
import zlib
from collections import defaultdict
from pathlib import Path

import dhd
from dhd.manifest.prompts import Prompter
from dhd.manifest.vocabulary import Vocabulary

COMMON = 60  # events of a pair


class Events:
    def __init__(self, cache, manifest):
        logging.getLogger("dhd").setLevel(logging.ERROR)
        self.cache = dhd.FeatureCache(cache)
        rows = self.cache.relabelled(manifest).rows
        self.of = defaultdict(lambda: defaultdict(list))
        """By pair and video, the spans."""
        for path, start, end, *pair in zip(
            rows.path, rows.start, rows.end, rows.condition, rows.object, strict=True
        ):
            self.of[tuple(pair)][path].append((float(start), float(end)))
        self.pairs = sorted(self.of)
        prompter = Prompter(Vocabulary.of_pairs(self.pairs))
        self.sentence = {pair: prompter.pair(*pair) for pair in self.pairs}

    def count(self, pair):
        return sum(map(len, self.of[pair].values()))

    def common(self, half):
        """Constants were chosen on the "val" half of the common pairs."""
        pairs = [pair for pair in self.pairs if self.count(pair) >= COMMON]
        return {"val": pairs[::2], "test": pairs[1::2], "all": pairs}[half]

    def shown(self, pair, hit):
        """The event that a hit overlaps most, if by half of the shorter of the two."""
        shares = {
            (hit.path, start): (min(end, hit.end) - max(start, hit.start))
            / min(end - start, hit.end - hit.start)
            for start, end in self.of[pair].get(hit.path, ())
        }
        return max(shares, key=shares.get) if max(shares.values(), default=0) >= 0.5 else None

    def found(self, pair, hits):
        return len({self.shown(pair, hit) for hit in hits} - {None})

    def marks(self, pair, hits):
        return [
            {
                "path": h.path,
                "start": h.start,
                "end": h.end,
                "relevant": int(bool(self.shown(pair, h))),
            }
            for h in hits
        ]

    def labels(self, pairs):
        return [
            {"path": path, "start": start, "end": end, "condition": pair[0], "object": pair[1]}
            for pair in pairs
            for path, spans in self.of[pair].items()
            for start, end in spans
        ]


def third_of(path):
    """Videos of the third 0 are for test, and those of the third 1 for val."""
    return zlib.crc32(Path(path).stem.encode()) % 3

"""A cache's statistics, for `dhd cache info`."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from dhd.cache.layout import read_header
from dhd.cache.reader import FeatureCache
from dhd.cache.replace_rows import kept_rows
from dhd.cache.reports import read_failures, unreadable_files
from dhd.cache.shards import Catalogue
from dhd.manifest.rows import SPLITS


def describe(path: Path) -> dict[str, Any]:
    cache, catalogue = FeatureCache(path), Catalogue(path)
    rows, splits = cache.rows, Counter(cache.rows.split)
    unreadable = unreadable_files(rows, cache.keyed.keys, cache.complete, read_failures(path))
    footage = None
    if (timeline := cache.timeline) is not None:
        footage = {"fps": timeline.fps, "videos": len(timeline.keys), "steps": len(timeline)}
        footage["seconds"] = round(float(np.nansum(timeline.seconds)), 3)
    return {
        "format_version": read_header(path).format_version,
        "manifest": rows.source,
        "rows": len(cache),
        "missing": int((~cache.complete).sum()),
        "frames": cache.identity.frames,
        "dim": cache.identity.dim,
        "grid": cache.grid_size,
        "splits": {split: splits[split] for split in SPLITS if splits[split]},
        "conditions": len(set(rows.condition) - {""}),
        "objects": len(set(rows.object) - {""}),
        "pairs": sum(map(all, set(zip(rows.condition, rows.object, strict=True)))),
        "shards": len(catalogue.shards),
        "bytes": catalogue.size,
        "identity": cache.with_grid().identity.to_json(),
        "unreadable": [file._asdict() for file in unreadable],
        "timeline": footage,
        "replaced": list(kept_rows(path)),
    }

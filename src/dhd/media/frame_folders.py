"""Which images of a folder are a clip's frames, and in what order."""

import os
import re
from collections import defaultdict
from decimal import Decimal
from itertools import combinations, pairwise

from dhd.base.errors import DhdError, some

_IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"}
)
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_WHOLE = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_DOTTED_COUNTER = re.compile(r"[0-9]\.(?:[0-9]+\.[0-9]|[1-9][0-9]*0(?![0-9]))")  # 1.2.3, take1.10
_CAMERA = re.compile(r"(?<![a-z])(?:cam|camera|view)[-_ ]?[0-9]{1,2}(?![0-9])")
_NOT_COLOUR = re.compile(
    r"(?<![a-z])(?:(?:opt|optical)?flow[xyuv]?|depth|disparity|mask|seg|segmentation|label"
    r"|ir|infrared|thermal)s?(?![a-z])"
)
_STRAY_SHARE = 0.25  # of the longest series


class SeveralSeriesError(DhdError):
    """A folder holds the frames of more than one clip."""


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in _IMAGE_SUFFIXES


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2.jpg before 10.jpg."""
    parts = _WHOLE.split(name.lower())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def middles(length: int, count: int) -> list[int]:
    """Of `length` frames, those at the middles of `count` equal parts."""
    return [(2 * i + 1) * length // (2 * count) for i in range(count)]


def frame_names(folder: str) -> list[str]:
    names = [n for n in os.listdir(folder) if is_image(n) and n[0] != "."]  # noqa: PTH208
    if not names:
        raise DhdError("the folder holds no images")
    return names


def sampled_frame_files(folder: str, count: int) -> list[str]:
    names = frame_names(folder)
    # Parsing every name would take most of a rerun's time, and their few shapes mostly suffice.
    shapes = set("/".join(names).translate(_DIGITS_TO_ZERO).split("/"))
    if len({_DECIMAL.sub("#", shape) for shape in shapes}) > 1 or _CAMERA.search(names[0].lower()):
        names = _colour_series(names)
    if len(shapes) == 1:
        names.sort()
    elif "0.0" not in "/".join(shapes) or _dots_count(names):
        names.sort(key=natural_key)
    else:
        names.sort(key=_decimal_key)
    return [f"{folder}/{names[i]}" for i in middles(len(names), count)]


def _dots_count(names: list[str]) -> bool:
    """Whether the digits after a dot are a counter, as in take3.9 and take3.10, or a fraction."""
    common = os.path.commonprefix(names)  # noqa: RUF071 (of names, not of paths)
    rests = [name[len(common.rstrip("0123456789.")) :] for name in names]  # as after a date
    if _DOTTED_COUNTER.search("/".join(rests)):
        return True
    found = [re.match(r"[0-9]+\.([1-9][0-9]*)", rest) for rest in rests]
    counts = sorted(int(match[1]) for match in found if match)
    is_even = len({later - earlier for earlier, later in pairwise(counts)}) == 1
    return len(counts) == len(names) > 2 and is_even and bool(re.search(r"[0-9]\.[0-9]*$", common))


def _decimal_key(name: str) -> tuple[list[str | Decimal], str]:
    """Sorts 0.25.jpg before 0.5.jpg."""
    parts = _DECIMAL.split(name.lower())
    return [Decimal(part) if i % 2 else part for i, part in enumerate(parts)], name


def _colour_series(names: list[str]) -> list[str]:
    """The names without stray pictures, and without series such as flow_x_#.jpg.

    Series that go on from one another are one clip. Those that run side by side are refused.
    """
    series: dict[str, list[str]] = defaultdict(list)
    numbers: dict[str, set[tuple[Decimal, ...]]] = defaultdict(set)
    for name in names:
        pattern, frame_numbers = _pattern_and_numbers(name.lower())
        series[pattern].append(name)
        numbers[pattern].add(frame_numbers)
    spans = {pattern: (min(found), max(found)) for pattern, found in numbers.items()}
    longest = max(map(len, series.values()))

    def overlap(a: str, b: str) -> bool:
        return spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]

    def side_by_side(a: str, b: str) -> bool:
        # A word after the number, as in 5_walk.jpg and 6_fall.jpg, leaves the frames in order.
        sorts_apart = a.partition("#")[0] != b.partition("#")[0]
        return bool(numbers[a] & numbers[b]) or (sorts_apart and overlap(a, b))

    kept = [pattern for pattern in series if "#" in pattern or longest < 3]
    colour = [pattern for pattern in kept if not _NOT_COLOUR.search(pattern)]
    if 2 * sum(len(series[pattern]) for pattern in colour) >= longest:
        others = set(kept).difference(colour)
        kept = [p for p in kept if p not in others or not any(overlap(p, c) for c in colour)]
    main = max(kept, key=lambda pattern: len(series[pattern]))
    most_strays = _STRAY_SHARE * len(series[main])
    kept = [p for p in kept if len(series[p]) > most_strays or not numbers[p] & numbers[main]]
    long = sorted(pattern for pattern in kept if len(series[pattern]) > 1)
    if any(side_by_side(a, b) for a, b in combinations(long, 2)):
        raise SeveralSeriesError(
            f"the folder holds several series of frames ({some(long)}), so give each its own folder"
        )
    return [name for pattern in kept for name in series[pattern]]


def _pattern_and_numbers(name: str) -> tuple[str, tuple[Decimal, ...]]:
    """The name with # for each number. A camera's number stays, if the name has another."""
    camera = _CAMERA.search(name)
    parts = name.partition(camera[0]) if camera else (name, "", "")
    if not _DECIMAL.search(parts[0] + parts[2]):
        parts = (name, "", "")
    pattern = _DECIMAL.sub("#", parts[0]) + parts[1] + _DECIMAL.sub("#", parts[2])
    return pattern, tuple(map(Decimal, _DECIMAL.findall(f"{parts[0]} {parts[2]}")))

"""Compositional splits, made as C-EgoExo's were (Jiang et al., CVPR 2025).

Rows that must stay together form a unit, and whole units are placed. A pair is unseen when all
of its units are in val, or all in test.
"""

import random
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.datasets.groups import EVENT, RECORDINGS, clip_keys, column_keys, file_keys, has_column
from dhd.manifest.rows import SPLITS, Rows

Pair = tuple[str, str]

_UNSEEN_SHARE = 1 / 3  # of all pairs
_HELD_OUT = {"val": 3 / 7, "test": 4 / 7}
# Unseen pairs may fill this much of val and of test, so that seen accuracy can be measured too.
_UNSEEN_ROOM = 0.8
# A long tail's head pairs would use up that room at once, so it opens as pairs are added.
_ROOM_AT_FIRST = 0.25
_MOST_VIEWS = 10  # of one event, in the mean; more suggests that the column names kinds of event
_STRETCHES = 21  # enough to share out, and few enough that neighbouring clips mostly stay together
_MOST_FOR_TRAIN = 0.85  # of the seen pairs' spare samples


@dataclass(eq=False, slots=True)
class _Unit:
    """Rows that must go to the same split."""

    rows: list[int]
    pairs: list[Pair]
    split: str = ""


@dataclass(frozen=True)
class _Attempt:
    """A split, with what tells whether it serves."""

    splits: list[str]
    units: int
    wanted: dict[str, int]
    pairs: dict[str, set[Pair]]

    @property
    def short_of_unseen(self) -> dict[str, int]:
        """The unseen pairs of each split that has under half of those wanted."""
        counts = {split: len(self.pairs[split] - self.pairs["train"]) for split in self.wanted}
        return {split: count for split, count in counts.items() if count < self.wanted[split] / 2}

    @property
    def merit(self) -> tuple[bool, bool]:
        """Whether each split has rows, and whether val and test have seen and unseen pairs."""
        train, *others = self.pairs.values()
        return all(self.pairs.values()), all(pairs & train and pairs - train for pairs in others)


def split_rows(
    rows: Rows,
    *,
    seed: int = 0,
    group_by: Sequence[str] = (),
    train_share: float = 0.48,
    drop_conflicts: bool | None = None,
    paper: bool = False,
) -> list[str]:
    """Each row's split. A row that lacks a label, or that is in the way, gets ""."""
    if not 0 < train_share < 1:
        raise DhdError(f"The train share is {train_share}. Give a number between 0 and 1.")
    pairs = zip(rows.condition, rows.object, strict=True)
    pair_of = {row: pair for row, pair in enumerate(pairs) if all(pair)}
    if not pair_of:
        raise DhdError(
            f"No row of {rows.source} has both a condition and an object. Add those columns; "
            "`dhd data label` makes them from captions."
        )

    def columns(*names: str) -> list[list[Hashable]]:
        return [column_keys(rows, name) for name in names if has_column(rows, name)]

    files = file_keys(rows)
    events = [clip_keys(rows, files), *columns(EVENT)]
    groups = [column_keys(rows, name) for name in group_by]
    recordings = [] if paper else [files, *columns(*RECORDINGS)]
    drop_conflicts = not paper if drop_conflicts is None else drop_conflicts
    attempt = partial(_attempt, events, seed, train_share, drop_conflicts)
    best = attempt(pair_of, groups + recordings)
    if recordings and not all(best.merit):
        stretches = _stretches(rows, _units(pair_of, recordings))
        within = {row: pair for row, pair in pair_of.items() if stretches[row] is not None}
        if within and (by_time := attempt(within, [*groups, stretches])).merit > best.merit:
            log.info("There are too few videos to keep them whole, so they are split by time.")
            best = by_time

    cure = "A pair can be unseen only if it has two samples and its words are in other pairs too."
    event_count = len(_units(pair_of, events))
    or_drop = "" if drop_conflicts else " Or pass --drop-conflicts."
    if group_by:
        cure = f"Group by a finer column.{or_drop}"
    elif has_column(rows, EVENT) and len(pair_of) > _MOST_VIEWS * event_count:
        cure = (
            f"Rows with one value of {EVENT!r} are views of one moment, and stay together. "
            "Rename that column if it holds something else."
        )
    elif best.units < event_count:
        cure = (
            "The rows of one file, video or take stay together. Label more videos, or give the "
            f"rows a start and an end, by which a video can be split.{or_drop}"
        )
    if empty := [split for split in SPLITS if not best.pairs[split]]:
        raise DhdError(
            f"{rows.source} has too few samples to split: {len(pair_of):,} labelled rows, in "
            f"{best.units:,} groups that stay whole, leave none for {' or '.join(empty)} once "
            f"train has every word. {cure}"
        )
    for split, count in best.short_of_unseen.items():
        log.warning("%s has %d unseen pairs, not %d. %s", split, count, best.wanted[split], cure)
    if dropped := sum(not best.splits[row] for row in pair_of):
        log.info(
            "%s labelled rows get no split: they would put an unseen pair, or the same footage, "
            "into two.",
            f"{dropped:,}",
        )
    return best.splits


def _attempt(
    event_keys: list[list[Hashable]],
    seed: int,
    train_share: float,
    drop_conflicts: bool,
    pair_of: dict[int, Pair],
    group_keys: list[list[Hashable]],
) -> _Attempt:
    events, units = _units(pair_of, event_keys), _units(pair_of, event_keys + group_keys)
    event_counts = Counter(pair for event in events for pair in event.pairs)
    repeated = sorted(pair for pair, count in event_counts.items() if count > 1)
    has_groups, row_count = len(units) < len(events), len(event_keys[0])

    generator = random.Random(seed)
    generator.shuffle(units)
    generator.shuffle(repeated)
    if not has_groups:  # nearly every large group has some pair with a single sample
        for unit in units:
            if any(event_counts[pair] == 1 for pair in unit.pairs):
                unit.split = "train"
    unseen = min(round(len(event_counts) * _UNSEEN_SHARE), len(repeated))
    wanted = {split: max(1, round(unseen * share)) for split, share in _HELD_OUT.items()}
    hold_out = _HoldOut(units, wanted, held_out_samples=(1 - train_share) * len(pair_of))
    hold_out.choose_pairs(repeated)
    if has_groups:
        hold_out.choose_units(units)
    _place_seen(units, train_share * len(pair_of))

    def judged(splits: list[str]) -> _Attempt:
        pairs = {s: {pair for row, pair in pair_of.items() if splits[row] == s} for s in SPLITS}
        return _Attempt(splits, len(units), wanted, pairs)

    whole = judged(_row_splits(units, row_count))
    if not (drop_conflicts and has_groups and (whole.short_of_unseen or not all(whole.merit))):
        return whole
    shares = {s: share * (1 - train_share) for s, share in _HELD_OUT.items()}
    _share_out(units, {"train": train_share} | shares)
    shared_out = _row_splits(units, row_count)
    _train_on_every_word(units)
    with_every_word = _row_splits(units, row_count)
    for splits in (with_every_word, shared_out):
        _drop_conflicts(splits, pair_of, repeated, wanted)
    attempts = judged(with_every_word), judged(shared_out), whole
    return max(attempts, key=lambda attempt: (attempt.merit, not attempt.short_of_unseen))


def _stretches(rows: Rows, recordings: list[_Unit]) -> list[Hashable]:
    """Equal for rows within one stretch of a recording's time. None for a row across two."""
    start, end = np.nan_to_num(rows.start), np.nan_to_num(rows.end, nan=np.inf)
    size = max(1, sum(len(recording.rows) for recording in recordings) // _STRETCHES)
    keys: list[Hashable] = [None] * len(rows)
    for number, recording in enumerate(recordings):
        cuts = np.sort(start[recording.rows])[size::size].tolist()
        for row in recording.rows:
            if (stretch := bisect_right(cuts, start[row])) >= bisect_left(cuts, end[row]):
                keys[row] = (number, stretch)
    return keys


def _units(pair_of: dict[int, Pair], keyings: list[list[Hashable]]) -> list[_Unit]:
    """The labelled rows, joined wherever a chain of shared keys links them."""
    linked = DisjointSet(range(len(keyings[0])))
    for keys in keyings:
        first: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            if key is not None and first.setdefault(key, row) != row:
                linked.merge(first[key], row)
    members = defaultdict(list)
    for row in pair_of:
        members[linked[row]].append(row)
    return [_Unit(rows, list({pair_of[row]: None for row in rows})) for rows in members.values()]


def _row_splits(units: list[_Unit], count: int) -> list[str]:
    split_of = {row: unit.split for unit in units for row in unit.rows}
    return [split_of.get(row, "") for row in range(count)]


def _primitives(pair: Pair) -> tuple[Pair, Pair]:
    """Keys for a pair's two words, which differ even where a word is both condition and object."""
    return (pair[0], ""), ("", pair[1])


class _HoldOut:
    """Chooses the unseen pairs, by giving all of a pair's units to val or to test."""

    def __init__(self, units: list[_Unit], wanted: dict[str, int], held_out_samples: float) -> None:
        self.wanted = wanted
        self.room = {split: held_out_samples * share for split, share in _HELD_OUT.items()}
        self.units_of: defaultdict[Pair, list[_Unit]] = defaultdict(list)
        for unit in units:
            for pair in unit.pairs:
                self.units_of[pair].append(unit)
        self.trainable_units = {pair: len(units) for pair, units in self.units_of.items()}
        self.seen_pairs_of = Counter(word for pair in self.units_of for word in _primitives(pair))
        self.present: dict[str, set[Pair]] = {split: set() for split in _HELD_OUT}
        self.unseen = dict.fromkeys(_HELD_OUT, 0)
        self.samples = dict.fromkeys(_HELD_OUT, 0)

    def choose_pairs(self, candidates: list[Pair]) -> None:
        smallest_first = sorted(candidates, key=lambda pair: len(self.units_of[pair]))
        for pairs, paced in ((candidates, True), (smallest_first, False)):
            for pair in pairs:
                for split, progress in self._in_need():
                    opened = _ROOM_AT_FIRST + (1 - _ROOM_AT_FIRST) * progress if paced else 1
                    if self._hold_out(self.units_of[pair], split, opened * _UNSEEN_ROOM):
                        break
        # To have one unseen pair matters more than the proportions.
        for split in self.wanted:
            for pair in smallest_first:
                if self.unseen[split] or self._hold_out(self.units_of[pair], split, fill=2):
                    break

    def choose_units(self, units: list[_Unit]) -> None:
        """Large groups hold few pairs whole, but each brings its own rare ones."""
        for unit in units:
            for split, _ in self._in_need():
                if self._hold_out([unit], split, fill=1 if self.samples[split] else 2):
                    break

    def _in_need(self) -> list[tuple[str, float]]:
        """The splits that lack unseen pairs, neediest first, and how far one more takes each."""
        splits = sorted(
            self.wanted, key=lambda s: (self.unseen[s] / self.wanted[s], self.samples[s])
        )
        progress = {split: (self.unseen[split] + 1) / self.wanted[split] for split in splits}
        return [(split, progress[split]) for split in splits if progress[split] <= 1]

    def _hold_out(self, units: list[_Unit], split: str, fill: float) -> bool:
        """Move `units` to `split`, unless that breaks a rule or fills its room past `fill`."""
        if any(unit.split not in ("", split) for unit in units):
            return False
        moving = [unit for unit in units if not unit.split]
        samples = sum(len(unit.rows) for unit in moving)
        if not moving or self.samples[split] + samples > fill * self.room[split]:
            return False
        leaving = Counter(other for unit in moving for other in unit.pairs)
        unseen = [other for other, count in leaving.items() if count == self.trainable_units[other]]
        words = Counter(word for other in unseen for word in _primitives(other))
        elsewhere = self.present["test" if split == "val" else "val"]
        if any(count == self.seen_pairs_of[word] for word, count in words.items()):
            return False
        if not elsewhere.isdisjoint(unseen):
            return False
        for unit in moving:
            unit.split = split
        for other, count in leaving.items():
            self.trainable_units[other] -= count
        self.seen_pairs_of.subtract(words)
        self.present[split].update(leaving)
        self.unseen[split] += len(unseen)
        self.samples[split] += samples
        return True


def _place_seen(units: list[_Unit], train_samples: float) -> None:
    """Give train a unit of every seen pair, then share out the units that are left."""
    trained = {pair for unit in units if unit.split == "train" for pair in unit.pairs}
    for unit in units:
        if not unit.split and not trained.issuperset(unit.pairs):
            unit.split = "train"
            trained.update(unit.pairs)
    spare = [unit for unit in units if not unit.split]
    spare_samples = sum(len(unit.rows) for unit in spare)
    lacking = train_samples - sum(len(unit.rows) for unit in units if unit.split == "train")
    for_train = min(lacking, _MOST_FOR_TRAIN * spare_samples)
    quotas = {s: share * (spare_samples - max(for_train, 0)) for s, share in _HELD_OUT.items()}
    if for_train > 0:
        quotas["train"] = for_train
    _share_out(spare, quotas)


def _share_out(units: list[_Unit], quotas: dict[str, float]) -> None:
    placed = dict.fromkeys(quotas, 0)
    for unit in units:
        unit.split = min(quotas, key=lambda split: placed[split] / quotas[split])
        placed[unit.split] += len(unit.rows)


def _train_on_every_word(units: list[_Unit]) -> None:
    trained: set[Pair] = set()
    for unit in sorted(units, key=lambda unit: unit.split != "train"):
        if not trained.issuperset(words := {w for pair in unit.pairs for w in _primitives(pair)}):
            unit.split = "train"
            trained |= words


def _drop_conflicts(
    splits: list[str], pair_of: dict[int, Pair], candidates: list[Pair], wanted: dict[str, int]
) -> None:
    """Make pairs unseen by clearing their rows in all splits but one."""
    rows_of = defaultdict(list)
    for row, pair in pair_of.items():
        rows_of[pair].append(row)
    seen = {pair for row, pair in pair_of.items() if splits[row] == "train"}
    seen_pairs_of = Counter(word for pair in seen for word in _primitives(pair))
    unseen = dict.fromkeys(wanted, 0)

    def keep_only(pair: Pair, choices: list[str]) -> None:
        split = min(choices, key=lambda s: unseen[s] / wanted[s], default="")
        for row in rows_of[pair]:
            if splits[row] != split:
                splits[row] = ""
        if split:
            unseen[split] += 1

    for pair, rows in rows_of.items():
        if pair not in seen:
            learnable = all(seen_pairs_of[word] for word in _primitives(pair))
            keep_only(pair, sorted({splits[row] for row in rows}) if learnable else [])
    for pair in candidates:
        present = {splits[row] for row in rows_of[pair]}
        choices = [split for split in wanted if split in present and unseen[split] < wanted[split]]
        if choices and pair in seen and all(seen_pairs_of[w] > 1 for w in _primitives(pair)):
            keep_only(pair, choices)
            seen_pairs_of.subtract(_primitives(pair))

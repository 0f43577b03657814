import json
import random
from collections import Counter, defaultdict
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhd.base.errors import DhdError
from dhd.datasets.splits import split_rows
from dhd.manifest.read_write import read_manifest, rows_of, write_manifest
from dhd.manifest.table import Table


def long_tail(events, words, takes, seed=0, skew=1.0):
    """Columns of a manifest whose events have one or two views, now and then labelled apart."""
    generator = random.Random(seed)
    weights = [(rank + 1) ** -skew for rank in range(words)]
    samples = []
    for event in range(events):
        verb, noun, other = generator.choices([f"w{i}" for i in range(words)], weights, k=3)
        take = f"take{generator.randrange(takes)}"
        samples.append((f"{event}exo.mp4", verb, "" if event % 50 == 7 else noun, str(event), take))
        if generator.random() < 0.4:
            samples.append(
                (f"{event}ego.mp4", other if event % 9 == 0 else verb, noun, str(event), take)
            )
    names = ("path", "condition", "object", "event", "take")
    return dict(zip(names, map(list, zip(*samples, strict=True)), strict=True))


def as_rows(columns):
    return rows_of(Table("m.csv", columns, list(range(len(columns["path"])))))


def pairs_by_split(rows, splits):
    pairs = defaultdict(set)
    for split, *pair in zip(splits, rows.condition, rows.object, strict=True):
        pairs[split].add(tuple(pair))
    return pairs["train"], pairs["val"], pairs["test"]


def assert_sound(rows, splits, groups):
    train, val, test = pairs_by_split(rows, splits)
    for side in (0, 1):
        assert {pair[side] for pair in val | test} <= {pair[side] for pair in train}
    assert val & test <= train
    for column in groups:
        places = {(key, s) for key, s in zip(rows.column(column), splits, strict=True) if s}
        assert len(places) == len({key for key, _ in places})


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    events=st.integers(1, 400),
    words=st.integers(1, 14),
    takes=st.integers(1, 150),
    seed=st.integers(0, 1000),
    group_by=st.sampled_from([(), ("take",)]),
    drop_conflicts=st.booleans(),
    paper=st.booleans(),
)
def test_split_properties(events, words, takes, seed, group_by, drop_conflicts, paper):
    rows = as_rows(long_tail(events, words, takes, seed))
    options = {"seed": seed, "group_by": group_by, "drop_conflicts": drop_conflicts, "paper": paper}
    whole = group_by if paper else ("take",)
    try:
        splits = split_rows(rows, **options)
    except DhdError as error:
        assert "too few samples" in str(error)
        assert events < 100 or (whole and takes < 30)
        return
    assert_sound(rows, splits, ("event", *whole))
    assert splits == split_rows(rows, **options)
    if not drop_conflicts:
        assert [bool(split) for split in splits] == [bool(noun) for noun in rows.object]


@pytest.mark.parametrize(("skew", "seed"), [(0, 0), (1, 1), (1, 2), (1.4, 3)])
def test_proportions_are_the_papers(skew, seed):
    rows = as_rows(long_tail(6000, 30, 10, seed, skew))
    splits = split_rows(rows, seed=seed, paper=True)
    train, val, test = pairs_by_split(rows, splits)
    samples = Counter(filter(None, splits))
    assert samples["train"] / samples.total() == pytest.approx(0.48, abs=0.02)
    labels = zip(rows.condition, rows.object, strict=True)
    seen = Counter(split for split, pair in zip(splits, labels, strict=True) if pair in train)
    assert seen["val"] / seen["test"] == pytest.approx(3 / 4, abs=0.1)
    assert len(train) / len(train | val | test) == pytest.approx(2 / 3, abs=0.02)
    assert len(val - train) / len(test - train) == pytest.approx(3 / 4, abs=0.05)
    assert val & train and test & train
    counts = Counter(zip(rows.condition, rows.object, strict=True))
    assert all(pair in train for pair, count in counts.items() if count == 1 and all(pair))
    assert splits != split_rows(rows, seed=seed + 1, paper=True)


def test_groups_that_hold_every_pair_need_rows_dropped(caplog):
    rows = as_rows(long_tail(3000, 6, 8, skew=0))
    assert_sound(rows, split_rows(rows, group_by=["Take"], drop_conflicts=False), ["take"])
    assert "val has 0 unseen pairs" in caplog.text and "--drop-conflicts" in caplog.text

    splits = split_rows(rows)
    assert_sound(rows, splits, ["take"])
    train, val, test = pairs_by_split(rows, splits)
    assert (len(train), len(val - train), len(test - train)) == (24, 5, 7)


def test_copies_of_a_clip_stay_together():
    columns = long_tail(300, 6, 1)
    rows = as_rows({name: columns[name] * 2 for name in ("path", "condition", "object")})
    assert_sound(rows, split_rows(rows), ["path"])


def test_the_command_replaces_any_split_and_reports_it(cli, tmp_path):
    columns = long_tail(300, 6, 300)
    write_manifest(tmp_path / "m.csv", columns | {"Split": ["old"] * len(columns["path"])})
    result = cli("data", "split", tmp_path / "m.csv", "-o", tmp_path / "new/m.csv", "--json")
    rows = read_manifest(tmp_path / "new/m.csv")
    assert rows.split == split_rows(rows)
    assert rows.path[0] == str(tmp_path / "0exo.mp4")
    assert json.loads(result.stdout)["splits"]["val"]["samples"] == rows.split.count("val")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("path,text\na.mp4,C opens it\n", [], "dhd data label"),
        ("verb,noun\nopen,door\nshut,box\n", [], "too few samples"),
        ("verb,noun,event\n" + "open,door,party\n" * 20, [], "Rename that column"),
        ("verb,noun,video\n" + "open,door,1\n" * 20, [], "Label more videos"),
        ("verb,noun,take\nopen,door,1\n", ["--group-by", "takes"], "Did you mean 'take'"),
        ("verb,noun\nopen,door\n", ["--train-share", "48"], "between 0 and 1"),
    ],
)
def test_what_cannot_be_split(cli, tmp_path, text, flags, message):
    (tmp_path / "m.csv").write_text(text)
    result = cli("data", "split", tmp_path / "m.csv", "-o", tmp_path / "o.csv", *flags, fails=True)
    assert message in result.stderr
    assert not (tmp_path / "o.csv").exists()


def split_clips(cli, folder, paths, *flags, **columns):
    """The rows that the command makes of 600 clips of 3 s. One starts each second."""
    generator = random.Random(0)
    columns |= {"path": [paths(i) for i in range(600)], "start": range(600), "end": range(3, 603)}
    for name in ("condition", "object"):
        columns[name] = generator.choices("abcde", k=600)
    write_manifest(folder / "m.csv", columns)
    cli("data", "split", folder / "m.csv", "-o", folder / "out.csv", *flags)
    rows = read_manifest(folder / "out.csv")
    train, val, test = pairs_by_split(rows, rows.split)
    assert val - train and test - train and val & train and test & train
    assert_sound(rows, rows.split, [])
    return rows


@pytest.mark.parametrize("alias", ["same", "symlink", "hardlink", "copy", "Video", "take"])
def test_no_video_is_in_two_splits(cli, tmp_path, alias):
    for video in range(30):
        one, other = tmp_path / f"{video}-0.mp4", tmp_path / f"{video}-1.mp4"
        one.write_bytes(b"video %d" % video)
        if alias.endswith("link"):
            getattr(other, f"{alias}_to")(one)
        elif alias == "copy":
            other.write_bytes(one.read_bytes())
    videos = [i // 20 for i in range(600)]
    columns = {alias if alias in ("Video", "take") else "unheeded": videos}
    rows = split_clips(
        cli, tmp_path, lambda i: f"{i // 20}-{i % 2 * (alias != 'same')}.mp4", **columns
    )
    assert_sound(rows, rows.split, columns)


def overlap_across_splits(rows):
    clips = [clip for clip in zip(rows.start, rows.end, rows.split, strict=True) if clip[2]]
    return sum(b[0] < a[1] and a[2] != b[2] for a, b in combinations(clips, 2))


def test_one_long_take_is_split_by_time_unless_as_in_the_paper(cli, tmp_path):
    rows = split_clips(cli, tmp_path, lambda _: "take.mp4", video=["take"] * 600)
    assert not overlap_across_splits(rows)
    assert sum(map(bool, rows.split)) > 400

    rows = split_clips(cli, tmp_path, lambda _: "take.mp4", "--paper")
    assert all(rows.split) and overlap_across_splits(rows)
    assert set(rows.column("split_protocol")) == {"paper"}
    cli("data", "split", tmp_path / "out.csv", "-o", tmp_path / "out.csv")
    assert not any(read_manifest(tmp_path / "out.csv").column("split_protocol"))


def test_dropping_rows_loses_no_rare_word():
    columns = long_tail(3000, 6, 30, skew=0)
    columns["condition"][:4] = ["rare", "rarer", "rarest", "unique"]
    rows = as_rows(columns)
    splits = split_rows(rows)
    assert splits.count("") > rows.object.count("")
    assert {pair[0] for pair in pairs_by_split(rows, splits)[0]} == set(rows.condition)


def test_a_manifest_that_is_written_over_is_kept(cli, tmp_path):
    manifest, other = tmp_path / "m.csv", tmp_path / "other.csv"
    columns = long_tail(300, 6, 300)
    write_manifest(manifest, columns | {"split": ["test"] * len(columns["path"])})
    other.write_text("path,verb,noun\na.mp4,open,door\n")
    contents = {manifest.read_bytes(), other.read_bytes()}
    for output, seed in ((manifest, 0), (manifest, 1), (manifest, 1), (other, 2)):
        cli("data", "split", manifest, "-o", output, "--seed", seed)
        contents.add(output.read_bytes())
    assert sorted(file.read_bytes() for file in tmp_path.iterdir()) == sorted(contents)

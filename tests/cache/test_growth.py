"""Adding to a cache, replacing and restoring its rows, compacting and exporting it."""

import json
import os
import shlex
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from support.media import DecodesInThisProcess, write_manifest
from support.synthetic import make_cache

import dhd
from dhd.base.locks import folder_lock
from dhd.cache import checksummed_hdf5, shards, writer
from dhd.cache.compact import compact
from dhd.cache.replace_rows import kept_rows, restore
from dhd.cache.stored_rows import read_rows
from dhd.cache.verify import verify
from dhd.encoders.identity import Identity
from dhd.extract import job
from dhd.manifest.read_write import read_manifest

BRIGHTNESS = dhd.Encoder(
    model=torch.nn.Identity(),
    preprocessing=dhd.Preprocessing(height=4, width=4, mean=[0] * 3, std=[1 / 255] * 3),
    encode_pixels=lambda pixels: pixels.mean((2, 3)),
    encode_text=lambda texts, _: torch.tensor([[len(text), 1.0, 0] for text in texts]),
)
FILES = 12


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """Stop before the given change to the disk. From then on no other change happens either."""
    changes = count()

    def guarded(function):
        def call(*arguments, **options):
            # A killed process's locks end with it, but this process lives on.
            if ".lock" not in arguments[0].name and next(changes) >= step:
                raise Killed
            return function(*arguments, **options)

        return call

    with (
        patch.object(Path, "replace", guarded(Path.replace)),
        patch.object(Path, "unlink", guarded(Path.unlink)),
        suppress(Killed),
    ):
        yield


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Every feature of N.png is N."""
    monkeypatch.setattr(job, "DecodePool", DecodesInThisProcess)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for number in range(FILES):
        Image.new("RGB", (4, 4), (number,) * 3).save(tmp_path / f"{number}.png")
    return tmp_path


def store(kind, rows, cache, add, fps=1):
    if kind == "extracted":
        return dhd.build_cache(rows, cache, encoder=BRIGHTNESS, add=add, device="cpu")
    rows, identity = read_manifest(rows), Identity(frames=1, dim=3, text_dim=3)
    numbers = [int(Path(path).stem) for path in rows.path]
    if kind == "imported":
        blocks = [(np.arange(len(rows)), np.float32(numbers)[:, None, None].repeat(3, 2))]
        return writer.write_blocks(cache, identity, rows, blocks, {}, add=add)
    steps = [[np.full((number + 1, 3), number, np.float32)] for number in numbers]
    return writer.write_timelines(cache, identity, fps, rows, steps.__getitem__, {}, add=add)


def labels_of(rows):
    return {(int(Path(p).stem), c) for p, c in zip(rows.path, rows.condition, strict=True) if c}


@pytest.mark.parametrize(("seed", "kind"), [(0, "timeline"), (1, "imported"), (2, "extracted")])
def test_no_sequence_of_commands_and_kills_loses_a_label_or_a_feature(
    photos, kind, seed, monkeypatch
):
    monkeypatch.setattr(shards, "SHARD_BYTES", 48)
    rng, path = np.random.default_rng(seed), photos / "cache"

    def some_rows():
        label = rng.choice(["", "", "", "open", "close"])
        chosen = rng.choice(FILES, rng.integers(1, 6), replace=False)
        return [{"path": photos / f"{n}.png", "condition": label, "object": label} for n in chosen]

    def state():
        """Every label, and the files with features, among the rows and the replaced rows."""
        cache, labels, present = dhd.FeatureCache(path), set(), set()
        for name in ("rows.h5", *kept_rows(path).values()):
            with patch("dhd.cache.reader.read_rows", return_value=read_rows(path, name)):
                view = dhd.FeatureCache(path)
            numbers = np.array([int(Path(file).stem) for file in view.rows.path])[view.complete]
            assert (view.features[view.complete] == numbers[:, None, None]).all()
            labels |= labels_of(view.rows)
            present |= set(numbers.tolist())
        listed = {int(Path(file).stem) for file in cache.rows.path}
        return labels, present, listed

    store(kind, some_rows(), path, add=False)
    labels, present, listed = state()
    for _ in range(25):
        command, rows = rng.choice(["replace", "add", "compact", "restore"]), some_rows()
        is_finished = False
        with killed_at(rng.integers(8) if rng.random() < 0.5 else np.inf):
            if command == "compact":
                compact(path, forget_replaced=False)
            elif command != "restore":
                store(kind, rows, path, add=command == "add")
            elif kept := list(kept_rows(path)):
                restore(path, rng.choice(kept))
            is_finished = True
        before, (labels, present, listed) = (labels, present, listed), state()
        assert labels >= before[0]
        assert present >= before[1] & (listed | {number for number, _ in labels})
        assert listed >= before[2] or command == "replace"
        assert not verify(path).damaged
        if is_finished and command in ("replace", "add"):
            assert present >= {int(row["path"].stem) for row in rows}
            assert labels_of(dhd.FeatureCache(path).rows) >= labels_of(read_manifest(rows))
        if is_finished and command == "compact":
            sizes = (number + 1 if kind == "timeline" else 1 for number in present)
            assert shards.Catalogue(path).starts[-1] == sum(sizes)


def test_compaction_survives_a_kill_at_every_step(photos, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 18)
    rows = [{"path": photos / f"{number}.png"} for number in range(FILES)]
    for step in range(17):
        path = photos / f"cache{step}"
        store("imported", rows, path, add=False)
        store("imported", rows[::2], path, add=False)
        with killed_at(step):
            compact(path, forget_replaced=False)
        compact(path, forget_replaced=False)
        assert dhd.FeatureCache(path).features[:, 0, 0].tolist() == list(range(0, FILES, 2))
        assert shards.Catalogue(path).starts[-1] == FILES // 2


def test_a_new_folder_in_a_labelled_cache_warns_and_one_command_undoes_it(photos, cli, caplog):
    rows = [
        {"path": f"{n}.png", "condition": "open", "object": "jar", "View": "ego"} for n in (3, 4)
    ]
    manifest, path = write_manifest(photos / "labels.csv", rows), photos / "my cache"
    (photos / "new").mkdir()
    (photos / "7.png").rename(photos / "new/7.png")
    store("extracted", manifest, path, add=False)
    assert len(store("extracted", photos / "new", path, add=False)) == 1
    (warning,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert "replaces 2 rows" in warning
    assert "2 more are kept for replaced rows" in cli("cache", "compact", path).stdout
    cli(*shlex.split(warning.split("`")[1])[1:])
    cache = dhd.FeatureCache(path)
    assert cache.features[:, 0, 0].tolist() == [3, 4, 7]
    assert (cache.rows.condition, cache.rows.column("view")) == (
        ["open", "open", ""],
        ["ego", "ego", ""],
    )
    assert "nothing to restore" in cli("cache", "restore", path, fails=True).stderr

    caplog.clear()
    for source in (photos / "new", manifest, [{"path": photos / "3.png"}]):
        assert store("extracted", source, path, add=True).rows.condition == cache.rows.condition
    assert "WARNING" not in caplog.text
    store("extracted", photos / "new", path, add=False)
    assert "Dropped 2 clips" in cli("cache", "compact", path, "--forget-replaced").stdout
    with pytest.raises(dhd.DhdError, match="compacted since it was opened"):
        cache.features[0]


def test_a_timeline_keeps_its_replaced_videos_though_they_have_no_labels(photos):
    for number in (3, 4):
        path = store(
            "timeline", [{"path": photos / f"{number}.png"}], photos / "cache", add=False
        ).path
    assert compact(path, forget_replaced=False).dropped == 0
    restore(path, None)
    assert dhd.FeatureCache(path).features[:, 0, 0].tolist() == [3, 4]


def test_adding_follows_a_moved_file_and_keeps_the_labelled_features_of_a_changed_one(
    photos, caplog
):
    path, folder = photos / "cache", photos / "monday"
    store("extracted", [{"path": photos / "3.png", "condition": "open"}], path, add=False)
    folder.mkdir()
    (photos / "3.png").rename(folder / "3.png")
    rows = store("extracted", folder, path, add=True).rows
    assert (rows.path, rows.condition, rows.column("folder")) == (
        [str(folder / "3.png")],
        ["open"],
        ["monday"],
    )
    assert "WARNING" not in caplog.text
    (photos / "9.png").replace(folder / "3.png")
    assert store("extracted", folder, path, add=True).features[0, 0, 0] == 9
    for number in (3, 9):
        assert compact(path, forget_replaced=False).dropped == 0
        restore(path, None)
        assert dhd.FeatureCache(path).features[0, 0, 0] == number


def test_rows_taken_out_of_the_same_manifest_are_meant_to_go(photos, caplog):
    rows = [{"path": f"{n}.png", "condition": "open", "object": "jar"} for n in range(4)]
    for kept in (rows, rows[:1]):
        store("extracted", write_manifest(photos / "labels.csv", kept), photos / "cache", add=False)
    assert "WARNING" not in caplog.text
    assert compact(photos / "cache", forget_replaced=False).dropped == 3


def test_compaction_refuses_a_cache_in_use_or_with_damage(photos, cli):
    rows = [{"path": photos / f"{number}.png"} for number in range(4)]
    for kept in (rows, rows[:1]):
        path = store("imported", kept, photos / "cache", add=False).path
    with folder_lock(path, shared=True):
        assert "Another process" in cli("cache", "compact", path, fails=True).stderr
    (shard,) = (path / "shards").iterdir()
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x7f")
    assert "dhd cache verify" in cli("cache", "compact", path, fails=True).stderr


def test_the_exported_manifest_and_arrays_are_the_caches(tmp_path, cli):
    cache = make_cache(tmp_path / "cache", pairs={"test": [("open", "lid")]})
    for name in ("rows.xlsx", "features.npy", "features.npz"):
        cli("cache", "export", cache.path, "-o", tmp_path / name)
    np.testing.assert_array_equal(np.load(tmp_path / "features.npy"), cache.features[:])
    np.testing.assert_array_equal(np.load(tmp_path / "features.npz")["features"], cache.features[:])
    assert (
        "is a manifest"
        in cli("cache", "export", cache.path, "-o", tmp_path / "rows.xlsx", fails=True).stderr
    )
    plain = make_cache(tmp_path / "plain")
    cli("cache", "export", plain.path, "-o", tmp_path / "rows.csv")
    rows = read_manifest(tmp_path / "rows.csv")
    for name in ("path", "start", "end", "condition", "object", "split", "id", "extra"):
        np.testing.assert_equal(getattr(rows, name), getattr(plain.rows, name))
    assert ".npy or .npz" in cli("cache", "export", cache.path, "-o", "x.pt", fails=True).stderr


@pytest.mark.parametrize("kind", ["extracted", "timeline"])
@pytest.mark.slow
def test_a_removal_leaves_nothing_of_its_clips_wherever_it_is_killed(photos, cli, kind):
    rows = [{"path": photos / f"{n}.png", "object": "jar", "day": n % 2} for n in range(6)]
    original = store(kind, rows, photos / "cache", add=False).path
    store(kind, rows[2:], original, add=False)
    for step in count():
        path, is_whole = shutil.copytree(original, photos / f"cache{step}"), False
        command = ("cache", "remove", path, "--where", "day=1", "--json")
        with killed_at(step):
            removal, is_whole = json.loads(cli(*command).stdout), True
        if not is_whole and "1" in dhd.FeatureCache(path).rows.column("day"):
            cli(*command)
        stored = [checksummed_hdf5.read(shard)["features"] for shard in path.glob("shards/*.h5")]
        assert set(np.concatenate(stored).ravel()) == {0, 2, 4}
        assert verify(path).ok
        assert not any(b"/3.png" in file.read_bytes() for file in path.rglob("*.h5"))
        restore(path, None)
        assert dhd.FeatureCache(path).features[:, 0, 0].tolist() == [0, 2, 4]
        if is_whole:
            break
    assert [Path(path).name for path in removal["paths"]] == ["3.png", "5.png", "1.png"]
    assert (removal["rows"], removal["replaced_rows"], removal["unlisted"]) == (2, 3, 0)


def test_a_removal_takes_no_more_than_it_is_asked_to(photos, cli):
    shutil.copy(photos / "1.png", photos / "copy.png")
    (photos / "bad.png").write_text("no image")
    rows = [{"path": photos / f"{n}.png", "split": "test"} for n in (0, 1, "copy", "bad")]
    path = store("extracted", rows, photos / "cache", add=False).path
    store("extracted", [row | {"split": "train"} for row in rows], path, add=False)
    for where, refusal in [
        ((), "Say what to remove"),
        (("--where", "split=train"), "matches all"),
        (("--where", "split=test"), "Only labels that were replaced"),
        (("--where", "path=7.png"), "No row"),
    ]:
        assert refusal in cli("cache", "remove", path, *where, fails=True).stderr
    result = cli("cache", "remove", path, "--where", "path=copy.png", "--where", "path=bad.png")
    assert "identical files stay" in result.stdout
    assert dhd.FeatureCache(path).features[:, 0, 0].tolist() == [0, 1]


def test_indexes_leave_out_what_was_removed(tmp_path, cli):
    cache = make_cache(tmp_path / "cache")
    cli("cache", "export", cache.path, "-o", tmp_path / "rows.csv")
    quick = {"head": "linear", "config": {"epochs": 1}, "device": "cpu"}
    run = dhd.fit(cache, manifest=tmp_path / "rows.csv", output=tmp_path / "run", **quick)
    for target in (cache.path, run.path):
        cli("index", target, "--device", "cpu")
    word = cache.rows.object[-1]
    gone = np.array(cache.rows.object) == word
    cli("cache", "remove", cache.path, "--where", f"object={word}")
    summary = json.loads(cli("index", cache.path, "--json").stdout)
    assert (summary["clips"], summary["added"]) == ((~gone).sum(), 0)
    for target in (cache.path, run.path):
        hits = json.loads(cli("search", target, "--like-row", 0, "--top", 9999, "--json").stdout)
        assert {hit["path"] for hit in hits} == set(np.array(cache.rows.path)[~gone])


@pytest.mark.parametrize("timeline", [False, True])
def test_a_run_s_labels_may_list_removed_files_by_their_former_paths(photos, cli, timeline):
    old = photos / "old"
    old.mkdir()
    files = [shutil.move(photos / f"{n}.png", old) for n in range(6)]
    options = {"encoder": BRIGHTNESS, "device": "cpu", "timeline": timeline}
    cache = dhd.build_cache(old, photos / "cache", **options).path
    words = zip(files, ["open", "close"] * 2, ["jar", "jar", "door", "door"], strict=False)
    labels = [{"path": p, "condition": c, "object": o, "split": "train"} for p, c, o in words]
    quick = {"head": "linear", "config": {"epochs": 1}, "device": "cpu"}
    run = dhd.fit(cache, manifest=labels, output=photos / "run", **quick)
    run.index()
    dhd.build_cache(old.rename(photos / "new"), cache, add=True, **options)
    for gone, left in [("0", "12345"), ("123", "45")]:
        cli("cache", "remove", cache, *(f"--where=path={n}.png" for n in gone))
        assert {Path(hit.path).stem for hit in run.search(object="jar")} == set(left)


def test_a_video_s_steps_are_read_by_row_or_path(photos):
    rows = [{"path": photos / name} for name in ("a/2.png", "b/2.png", "a/4.png")]
    segment = rows[2] | {"start": 1, "end": 2}
    cache = store("timeline", [*rows, segment], photos / "t", add=False, fps=2)
    for video in (2, 3, "4.png", photos / "a/4.png"):
        times, features = cache.steps(video)
        assert (times.tolist(), features.tolist()) == ([0, 0.5, 1, 1.5, 2], [[4] * 3] * 5)
    for video, message in [("2.png", "could be any of"), ("9.png", "no video"), (4, "no row")]:
        with pytest.raises(dhd.DhdError, match=message):
            cache.steps(video)
    with pytest.raises(dhd.DhdError, match="holds clips"):
        store("imported", rows, photos / "clips", add=False).steps(0)

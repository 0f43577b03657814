import json
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support.media import write_manifest

import dhd
from benchmarks.shared.write_cache import write_cache
from dhd.cache import shards
from dhd.encoders.identity import Identity
from dhd.manifest.read_write import read_manifest

CELLS = [
    {
        "path": f"take{n // 10}.mp4",
        "start": n,
        "end": n + 1.5,
        "condition": "open",
        "object": "door",
    }
    | {"split": "train", "view/côté": f"caméra {n % 3}"}
    for n in range(50)
]
FEATURES = np.random.default_rng(0).normal(size=(50, 3, 4)).astype(np.float16)
TEXT = {"condition": {"open": np.ones(5)}, "object": {"door": np.arange(5.0)}}


@pytest.fixture
def rows(tmp_path):
    rows = read_manifest(write_manifest(tmp_path / "data/manifest.csv", CELLS))
    return replace(rows, pairs={"train": [("open", "door")], "val": []})


@pytest.fixture
def cache(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 7 * FEATURES[0].nbytes)
    return write_cache(tmp_path / "cache", rows, [FEATURES[:3], FEATURES[3:]], TEXT)


def test_rows_and_text_come_back(cache, rows):
    for name, column in vars(rows).items():
        np.testing.assert_equal(getattr(cache.rows, name), column)
    assert (len(cache), cache.features.shape) == (50, (50, 3, 4))
    np.testing.assert_array_equal(cache.embed_text("object", ["door"] * 2), [np.arange(5)] * 2)
    assert cache.embed_text("pair", []).shape == (0, 5)


def test_features_index_like_an_array(cache):
    random = np.random.default_rng(0)
    indices = [
        0,
        -1,
        np.int64(9),
        slice(None),
        slice(40, 5, -3),
        slice(9, 9),
        [],
        [4, 4, 3],
        (2, 1),
    ]
    indices += [random.integers(-50, 50, shape) for shape in (1, 20, 200, (4, 5))]
    indices += [random.random(50) < 0.3, (slice(5, 9), slice(None), 2)]
    for index in indices:
        np.testing.assert_array_equal(cache.features[index], FEATURES[index], strict=True)
    np.testing.assert_array_equal(np.asarray(cache.features), FEATURES)
    with pytest.raises(IndexError):
        cache.features[50]


def read_with_plain_h5py(path):
    """The recipe of docs/cache.md."""
    by_key = {}
    for shard_path in path.glob("shards/*.h5"):
        with h5py.File(shard_path) as shard:
            by_key.update(zip(shard["key"][:], shard["features"][:], strict=True))
    with h5py.File(path / "rows.h5") as rows:
        objects = rows["object/values"].asstr()[:][rows["object/codes"][:]]
        return by_key, [by_key[key] for key in rows["key"][:]], objects


def test_plain_h5py_reads_it_and_storage_order_follows_the_disk(cache):
    by_key, features, objects = read_with_plain_h5py(cache.path)
    np.testing.assert_array_equal(features, FEATURES)
    assert set(objects) == {"door"}
    on_disk = [
        key for path in sorted(cache.path.glob("shards/*")) for key in h5py.File(path)["key"][:]
    ]
    assert cache.keys[cache.storage_order(np.arange(50)[::-1])].tolist() == on_disk
    assert len(by_key) == 50


def test_it_needs_no_index_and_survives_moving_and_pickling(tmp_path, cache, monkeypatch):
    (cache.path / "index.h5").unlink()
    cache.path.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    moved = dhd.FeatureCache("moved")
    monkeypatch.chdir(tmp_path / "data")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(moved)).features[:], FEATURES)
    np.testing.assert_array_equal(moved.keys, cache.keys)


def test_a_cut_shard_gives_missing_rows_and_never_zeros(cache, caplog):
    shard = max(cache.path.glob("shards/*.h5"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(dhd.DhdError, match="cut short"):
        cache.features[:]
    reopened = dhd.FeatureCache(cache.path)
    assert shard.name in caplog.text
    assert reopened.present.sum() == 43
    np.testing.assert_array_equal(reopened.features[reopened.present], FEATURES[reopened.present])


@pytest.mark.parametrize("folder", ["data", "another machine"])
def test_relabelled_shows_the_same_features_under_other_rows(tmp_path, cache, folder):
    cells = [CELLS[n] | {"condition": "Close", "split": "test"} for n in (31, 2, 31)]
    view = cache.relabelled(write_manifest(tmp_path / folder / "other.csv", cells))
    np.testing.assert_array_equal(view.features[:], FEATURES[[31, 2, 31]])
    assert (view.rows.condition, cache.rows.condition[0]) == (["close"] * 3, "open")
    with pytest.raises(dhd.DhdError, match=r"never extracted.*row 3"):
        cache.relabelled(write_manifest(tmp_path / "data/m.csv", [cells[0], cells[1] | {"end": 9}]))


def test_keys_change_with_the_features(cache, rows):
    changed = FEATURES.copy()
    changed[7] += 1
    again = write_cache(cache.path, rows, [changed], TEXT | {"object": {"door": np.ones(5)}})
    assert np.flatnonzero(again.keys != cache.keys).tolist() == [7]
    np.testing.assert_array_equal(again.features[:], changed)
    np.testing.assert_array_equal(again.embed_text("object", ["door"]), [np.ones(5)])


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e5])
def test_values_that_float16_cannot_hold_are_refused(tmp_path, rows, value):
    features = FEATURES.astype(np.float32)
    features[8, 1, 2] = value
    with pytest.raises(dhd.DhdError, match="row 10 of"):
        write_cache(tmp_path / "cache", rows, [features], TEXT)
    with pytest.raises(dhd.DhdError, match="unfinished"):
        dhd.FeatureCache(tmp_path / "cache")


def test_what_is_not_a_readable_cache_is_named(tmp_path, cli, cache):
    assert "no such folder" in cli("cache", "info", tmp_path / "nowhere", fails=True).stderr
    assert "no cache.json" in cli("cache", "verify", tmp_path / "data", fails=True).stderr
    (cache.path / "cache.json").write_text('{"format_version": 99}')
    assert "Upgrade dhd" in cli("cache", "info", cache.path, fails=True).stderr


def test_info(cli, cache):
    info = json.loads(cli("cache", "info", cache.path, "--json").stdout)
    expected = {"rows": 50, "missing": 0, "frames": 3, "dim": 4, "pairs": 1, "shards": 8}
    assert {name: info[name] for name in expected} == expected
    assert Identity.from_json(info["identity"]) == cache.identity
    assert "50 (50 train)" in cli("cache", "info", cache.path).stdout

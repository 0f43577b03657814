"""Damaged indexes, and builds and searches at the same time."""

import json
import os
import random
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from support.footage import planted, timeline_cache
from support.retrieval import QUERIES, assert_as_scanned, scores_of

import dhd
from dhd.search.index import store
from dhd.search.index.faiss_index import VectorIndex


def damaged_contents(content, rng):
    """None is a missing file."""
    middle = rng.randrange(len(content) // 2, len(content) * 3 // 4)
    end = len(content.rstrip(b"\0")) - rng.randint(1, 2)
    yield None
    yield content[: rng.randrange(len(content))]
    yield content[:middle] + bytes(len(content) // 4) + content[middle + len(content) // 4 :]
    yield content[:end].ljust(len(content), b"\0")


def without_each_key(content):
    def paths(value):
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield (key,)
                yield from ((key, *rest) for rest in paths(value[key]))

    for *parents, key in paths(json.loads(content)):
        description = json.loads(content)
        del reduce(getitem, parents, description)[key]
        yield json.dumps(description).encode()


def fresh_answers(run):
    vars(run).pop("_engines", None)  # as in a new process
    return [scores_of(run.search(**query, top=3)) for query in QUERIES]


@pytest.mark.slow
def test_damage_to_any_file_is_named_and_changes_no_answer(released, caplog):
    run, rng = dhd.Run.load(released / "run", device="cpu"), random.Random(0)
    wanted = fresh_answers(run)
    (folder,) = (run.path / "indexes").iterdir()
    intact = shutil.copytree(folder, released / "intact")
    cases = [
        (folder / path.name, content)
        for path in sorted(intact.iterdir())
        for content in damaged_contents(path.read_bytes(), rng)
    ]
    description = folder / "index.json"
    cases.remove((description, None))  # then there simply is no index
    cases += [(description, content) for content in without_each_key(description.read_bytes())]
    for path, content in cases:
        path.unlink()
        if content is not None:
            path.write_bytes(content)
        caplog.clear()
        for found, scores in zip(fresh_answers(run), wanted, strict=True):
            assert found == pytest.approx(scores, abs=0.02), (path.name, content)
        assert f"{path} is missing or damaged" in caplog.text, content
        if rng.random() < 0.15:
            caplog.clear()
            assert run.index().added == 300
            assert f"{path} is missing or damaged" in caplog.text
            shutil.rmtree(folder.parent)
            shutil.copytree(intact, folder)
        else:
            path.unlink(missing_ok=True)
            shutil.copy(intact / path.name, path)


def test_a_lost_segment_does_not_shift_the_ids_of_faiss(run, monkeypatch, caplog):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 1)
    path = Path(run.index().path) / "index.json"
    description = json.loads(path.read_bytes())
    del description["segments"][0]
    path.write_text(json.dumps(description))
    assert_as_scanned(run)
    assert f"{path} is missing or damaged" in caplog.text
    summary = run.index()
    assert (summary.added, Path(summary.path)) == (300, path.parent)


def test_a_second_build_waits_for_the_first(run, monkeypatch, caplog):
    other, second = dhd.Run.load(run.path, device="cpu"), []

    def publish_during_another_build(*arguments):
        monkeypatch.undo()
        second.append(pool.submit(other.index))
        while not second[0].done() and "Waiting" not in caplog.text:
            time.sleep(0.01)
        return store.IndexWriter.save(*arguments)

    monkeypatch.setattr(store.IndexWriter, "save", publish_during_another_build)
    with ThreadPoolExecutor(1) as pool:
        assert (run.index().added, second[0].result().added) == (300, 0)


def test_a_read_only_run_can_be_found_up_to_date(run, monkeypatch):
    run.index()
    (run.path / ".lock").unlink()
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    assert run.index().added == 0
    assert not (run.path / ".lock").exists()


@pytest.mark.parametrize("kind", ["cache", "run"])
def test_a_read_only_folder_is_named_with_the_cure(run, small_cache, kind, cli, monkeypatch):
    monkeypatch.setattr(os, "access", lambda _, mode, **__: mode != os.W_OK)
    path = run.path if kind == "run" else small_cache.path
    assert f"{path} is read-only, so its index" in cli("index", path, fails=True).stderr


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="it reads Linux's memory map")
def test_an_index_is_not_in_memory_while_it_is_built(run, large_cache, monkeypatch):
    def resident_share():
        blocks = Path("/proc/self/smaps").read_text().split(str(run.path))[1:]
        sizes = [re.search(r"Size: +(\d+).*?Rss: +(\d+)", block, re.DOTALL) for block in blocks]
        return sum(int(size[2]) for size in sizes) / sum(int(size[1]) for size in sizes)

    shares, arrays = [], VectorIndex.arrays
    monkeypatch.setattr(
        VectorIndex, "arrays", lambda *given: shares.append(resident_share()) or arrays(*given)
    )
    run.index(cache=large_cache)
    assert max(shares) < 0.25


def test_a_damaged_index_is_given_up_after_one_warning(large_cache, tmp_path, caplog):
    searcher = dhd.Searcher(shutil.copytree(large_cache.path, tmp_path / "cache"))
    (codes,) = Path(searcher.index().path).glob("*features_faiss*")
    codes.write_bytes(codes.read_bytes()[:-1] + b"?")
    for row in range(3):
        assert searcher.search(like_row=row)[0].row == row
    assert caplog.text.count("is missing or damaged") == 1


def test_a_timeline_with_no_whole_window_yet_says_so(run, tmp_path):
    cache = timeline_cache(tmp_path / "timeline", {"a.mp4": planted(100, [])})
    run.index(cache=cache, length=4)
    partial = dhd.FeatureCache(cache.path)
    partial.timeline.positions[3:] = -1
    with pytest.raises(dhd.DhdError, match="holds too few steps yet"):
        run.search(condition="open", object="door", cache=partial, length=4)
    with pytest.raises(dhd.DhdError, match="holds too few steps yet"):
        dhd.Searcher(partial).search("open door")


def test_a_search_opens_the_index_that_replaces_the_one_it_found(run, monkeypatch, caplog):
    other, map_array = dhd.Run.load(run.path, device="cpu"), store.StoredIndex._map
    other.index()

    def map_after_a_rebuild(*arguments):
        monkeypatch.undo()
        other.index(rebuild=True)
        return map_array(*arguments)

    monkeypatch.setattr(store.StoredIndex, "_map", map_after_a_rebuild)
    assert_as_scanned(run)
    assert "damaged" not in caplog.text


def test_a_loaded_run_uses_an_index_that_is_built_later(run, scanned):
    run.search(like=7)
    dhd.Run.load(run.path, device="cpu").index()
    run.search(like=7)
    assert scanned == [300]

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.retrieval import QUERIES, assert_as_scanned, cache_with_spare_words, recall, rows_of
from support.synthetic import labels, quick_config

import dhd
from dhd.search.index import lookup, of_run, store, word_lists


def files(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).iterdir()}


def test_indexing_again_changes_nothing(cli, run):
    first = run.index()
    before = files(first.path)
    assert "300 clips (up to date)" in cli("index", run.path).stdout
    assert files(first.path) == before
    assert run.index(rebuild=True).added == 300
    assert len(files(first.path)) == len(before)


def test_new_clips_are_scanned_until_they_are_added(run, tmp_path, caplog, scanned):
    path = cache_with_spare_words(tmp_path / "growing").path
    run.index(cache=path)
    run.search("cup", cache=path)
    cache_with_spare_words(path, labels() + 30 * [("open", "door", "")])
    scanned.clear()
    assert max(rows_of(run.search(condition="open", object="door", cache=path))) >= 300
    assert "stale: 30 of 330 clips are new" in caplog.text
    assert sum(scanned) < 200
    summary = run.index(cache=path)
    assert (summary.clips, summary.added) == (330, 30)
    caplog.clear()
    assert_as_scanned(run, cache=path)
    assert "stale" not in caplog.text


def test_a_run_sees_its_own_cache_grow(tmp_path):
    cache = cache_with_spare_words(tmp_path / "cache")
    run = dhd.fit(cache, tmp_path / "run", head="zero-shot", device="cpu")
    run.index()
    cache_with_spare_words(cache.path, labels() + 5 * [("open", "door", "")])
    assert run.index().added == 5


def test_clips_that_left_the_cache_are_not_found(run, tmp_path):
    path = cache_with_spare_words(tmp_path / "shrinking").path
    run.index(cache=path)
    cache_with_spare_words(path, labels()[:200])
    assert_as_scanned(run, cache=path)
    cache_with_spare_words(path, labels()[:100])
    assert run.index(cache=path).added == 100


def test_training_again_makes_the_index_stale(run, small_cache, caplog):
    run.index()
    run = dhd.fit(
        small_cache, run.path, config=quick_config(epochs=1), overwrite=True, device="cpu"
    )
    assert_as_scanned(run)
    assert "trained again" in caplog.text
    assert run.index().added == 300


def test_the_index_survives_a_move_of_run_and_cache(run, small_cache, tmp_path):
    run.index()
    moved = dhd.Run.load(run.path.rename(tmp_path / "moved"), device="cpu")
    assert moved.index(cache=shutil.copytree(small_cache.path, tmp_path / "copy")).added == 0


def test_a_cache_that_shares_clips_leaves_the_others_index_alone(run, tmp_path):
    own = run.index()
    before = files(own.path)
    larger = cache_with_spare_words(tmp_path / "larger", labels() + 400 * [("open", "door", "")])
    other = run.index(cache=larger)
    assert (other.added, files(own.path)) == (400, before)
    assert_as_scanned(run, cache=larger)
    copy = shutil.copytree(run.open_cache().path, tmp_path / "copy")
    assert run.index(cache=copy, rebuild=True).path not in (own.path, other.path)
    assert (run.index().added, run.index(cache=larger).added) == (0, 0)


def test_an_interrupted_build_serves_and_goes_on(run, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 1)
    encode, calls = of_run._encode, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return encode(*arguments)

    monkeypatch.setattr(of_run, "_encode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run.index()
    assert_as_scanned(run)
    assert run.index().added == 300 - 256
    assert_as_scanned(run)


def test_an_index_from_a_later_release_is_left_alone(run):
    path = Path(run.index().path) / "index.json"
    path.write_text(json.dumps({"format_version": 2}))
    for call in (run.index, lambda: run.search("cup")):
        with pytest.raises(dhd.DhdError, match="Upgrade dhd"):
            call()
    assert run.search("cup", exact=True)


def test_released_inverted_lists_still_shortlist(released, scanned, caplog):
    run = dhd.Run.load(released / "run", device="cpu")
    for case in json.loads((released / "answers.json").read_bytes()):
        assert rows_of(run.search(**case["query"], top=3)) == case["rows"]
    assert max(scanned) < 50
    assert "index" not in caplog.text


@pytest.mark.usefixtures("lists_from_1000")
@pytest.mark.parametrize("head", ["dhd", "linear", "compcos"])
@pytest.mark.slow
def test_inverted_lists_find_what_a_scan_finds(fresh, head, large_cache, monkeypatch, scanned):
    monkeypatch.setattr(word_lists, "TOP_WORDS", 3)
    run = fresh(head)
    assert run.index(cache=large_cache).kind == "ivf"
    queries = [*QUERIES, {"condition": "slice", "object": "cup"}, {"condition": "lift"}]
    for query in queries:
        run.search(**query, cache=large_cache)
    assert sum(scanned) < 1000
    assert recall(run, queries, cache=large_cache) >= 0.9
    # The second filter excludes what the queries ask for.
    for where in ({"domain": ["music", "soccer"]}, {"object": ["book", "tap", "box"]}):
        assert recall(run, queries, cache=large_cache, where=where) >= 0.9
    assert recall(run, queries[1:3], cache=large_cache, top=2100) >= 0.99  # FAISS's GPU limit


@pytest.mark.usefixtures("lists_from_1000")
def test_the_type_follows_the_size_without_scoring_old_clips_again(run, tmp_path):
    steps = []
    for copies in (3, 4, 5):
        cache = cache_with_spare_words(tmp_path / "growing", copies * labels())
        summary = run.index(cache=cache)
        steps.append((summary.kind, summary.added))
        last = len(cache) - 1
        assert run.search(like=last, cache=cache, top=1)[0].row == last
    assert steps == [("flat", 900), ("ivf", 300), ("ivf", 300)]


def test_search_answers_without_faiss(run, large_cache, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "dhd.search.index.faiss_index", None)
    monkeypatch.setattr(lookup, "has_faiss", lookup.has_faiss.__wrapped__)
    monkeypatch.setattr(of_run, "has_faiss", lookup.has_faiss)
    run.index(cache=large_cache)
    assert "FAISS cannot be loaded" in caplog.text
    assert_as_scanned(run, cache=large_cache)

"""Marks, probabilities and `--all`, on timelines with planted events and on clips."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support.footage import DIM, assert_apart, spans, timeline_cache
from support.media import write_manifest
from support.retrieval import cache_with_spare_words
from support.synthetic import word_vector

import dhd
from dhd.manifest.table import read_table
from dhd.search import feedback
from dhd.search.results import Hit

DOOR = word_vector("open", DIM) + word_vector("door", DIM)
TRUE, DECOYS = range(100, 3000, 300), range(250, 3000, 300)


def footage(seed=0):
    """True events, and decoys that fit the sentence better but have something else in common."""
    steps = 0.5 * np.random.default_rng(seed).normal(size=(3000, DIM))
    for first in TRUE:
        steps[first : first + 8] += 0.5 * DOOR + 0.6 * word_vector("true", DIM)
    for first in DECOYS:
        steps[first : first + 8] += 0.7 * DOOR + 0.6 * word_vector("decoy", DIM)
    return steps.astype(np.float32)


@pytest.fixture(scope="module")
def timeline(tmp_path_factory):
    quiet = 0.5 * np.random.default_rng(1).normal(size=(600, DIM))
    return timeline_cache(tmp_path_factory.mktemp("marks"), {"a.mp4": footage(), "b.mp4": quiet})


def is_true(hit):
    return hit.path.endswith("a.mp4") and any(hit.start < t + 6 and hit.end > t + 2 for t in TRUE)


def mark(first, relevant, **more):
    return {"path": "a.mp4", "start": first, "end": first + 8, "relevant": relevant} | more


MARKS = [*(mark(t, 1) for t in TRUE[:3]), *(mark(t, 0) for t in DECOYS[:3])]


def test_marks_change_the_ranking_and_are_left_out(timeline):
    search = dhd.Searcher(timeline).search
    assert sum(map(is_true, search("open door", top=7))) <= 3
    hits = search("open door", marks=MARKS, top=50)
    assert all(map(is_true, hits[:7]))
    assert_apart([*hits, *(Hit("/footage/a.mp4", m["start"], m["end"], 0, 0) for m in MARKS)])
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits[0].probability > 0.5 > 0.2 > hits[-1].probability
    assert search("open door", marks=pd.DataFrame(MARKS), top=50) == hits
    assert search("open door", marks=[]) == search("open door")


@pytest.mark.parametrize("marks", [MARKS[:3], MARKS[3:]], ids=["right", "wrong"])
def test_marks_of_one_kind_teach_too(timeline, marks):
    search = dhd.Searcher(timeline).search
    before, after = (search("open door", marks=given, top=7) for given in ([], marks))
    assert sum(map(is_true, after)) > sum(map(is_true, before))


def test_marks_teach_the_direction_of_an_action(tmp_path):
    steps = 0.3 * np.random.default_rng(0).normal(size=(3000, DIM))
    ramp = np.linspace(-1, 1, 8)[:, None] * word_vector("motion", DIM)
    for firsts, sign in ((TRUE, 1), (DECOYS, -1)):
        for first in firsts:
            steps[first : first + 8] += DOOR + sign * ramp
    search = dhd.Searcher(timeline_cache(tmp_path, {"a.mp4": steps})).search
    assert all(map(is_true, search("open door", marks=MARKS, top=7, length=8)))


def test_the_index_gives_the_hits_of_a_scan(tmp_path):
    videos = {"a.mp4": footage(), "b.mp4": np.random.default_rng(1).normal(size=(50_000, DIM))}
    searcher = dhd.Searcher(timeline_cache(tmp_path, videos))
    searcher.index()
    for options in ({"top": 7}, {"all": True}):
        found, exact = (
            searcher.search("open door", marks=MARKS, exact=e, **options) for e in (False, True)
        )
        assert spans(found) == spans(exact)


def test_all_gives_what_is_probable_with_the_right_marks(timeline, tmp_path, cli):
    marks = [*(mark(t, 1) for t in TRUE[:5]), *(mark(t, 0) for t in DECOYS[:5])]
    file, output = write_manifest(tmp_path / "marks.csv", marks), tmp_path / "hits.csv"
    command = "search", timeline.path, "open door", "--all", "--marks", file, "--length", 8
    for _ in range(2):  # its own earlier table is replaced
        cli(*command, "-o", output)
    with output.open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    assert sorted(round(float(row["start"]), -1) for row in rows) == list(TRUE)
    assert [row["probability"] for row in rows[:5]] == 5 * ["1.0"]
    assert all(0.5 <= float(row["probability"]) < 1 for row in rows[5:])
    assert {(row["day"], row["query"]) for row in rows} == {("a", "open door")}
    assert len(json.loads(cli(*command, "--min-probability", 0.05, "--json").stdout)) > len(rows)
    assert json.loads(cli(*command, "--where", "day=b", "--json").stdout) == []
    before = file.read_bytes()
    assert "an input" in cli(*command, "-o", file, fails=True).stderr
    assert file.read_bytes() == before


def test_a_table_of_hits_becomes_marks(timeline, tmp_path, cli):
    command = "search", timeline.path, "open door"
    cli(*command, "-o", tmp_path / "hits.csv")
    table = pd.read_csv(tmp_path / "hits.csv")
    table["Relevant"] = ["yes", "No", *8 * [None]]
    table.to_csv(tmp_path / "hits.csv", sep=";", decimal=",", index=False)
    hits = json.loads(cli(*command, "--marks", tmp_path / "hits.csv", "--json", "--top", 30).stdout)
    starts = {round(hit["start"], -1) for hit in hits}
    assert [round(start, -1) in starts for start in table["start"][:3]] == [False, False, True]
    assert "does not replace it" in cli(*command, "-o", tmp_path / "hits.csv", fails=True).stderr


def test_what_is_not_there_gives_nothing(timeline):
    search = dhd.Searcher(timeline).search
    there, absent = (search("open door", all=True, where={"day": day}) for day in "ab")
    assert len(there) >= len(DECOYS)
    assert absent == []


def test_the_best_of_footage_that_fits_a_sentence_badly_is_improbable(tmp_path):
    """The same steps stand out, but all of them point away from the sentence."""
    near, far = (
        dhd.Searcher(timeline_cache(tmp_path / str(shift), {"a.mp4": footage() - shift * DOOR}))
        for shift in (0, 1)
    )
    assert len(near.search("open door", all=True)) >= len(DECOYS)
    assert far.search("open door", all=True) == []


def test_marks_count_for_their_own_query_and_the_last_verdict_wins(timeline):
    search = dhd.Searcher(timeline).search
    others = [mark(t, 1, query="peel lemon") for t in DECOYS]
    own = [row | {"query": "Open  door"} for row in MARKS]
    assert search("open door", marks=[mark(TRUE[0], 0), *others, *own]) == search(
        "open door", marks=MARKS
    )


def test_marks_belong_to_the_words_however_the_search_was_narrowed(timeline, tmp_path, cli):
    output = tmp_path / "hits.xlsx"
    cli("search", timeline.path, "open door", "--without", "peel lemon", "-o", output)
    assert set(read_table(output, ["query"]).column("query")) == {"open door"}
    search = dhd.Searcher(timeline).search
    marks = [row | {"query": "Open door."} for row in MARKS]
    assert search("open door", marks=marks) == search("open door", marks=MARKS)


def test_a_column_that_was_added_to_the_hits_is_kept(timeline, tmp_path, cli):
    command = "search", timeline.path, "open door", "-o", tmp_path / "hits.csv"
    cli(*command)
    pd.read_csv(command[-1]).assign(notes="mine").to_csv(command[-1], index=False)
    assert "does not replace it" in cli(*command, fails=True).stderr


def test_a_few_right_marks_count_among_many_wrong_ones(timeline, monkeypatch):
    monkeypatch.setattr(feedback, "_MOST_LEARNT", 8)
    wrong = [mark(t + 60, 0) for t in (*TRUE, *DECOYS[:-1])] + MARKS[3:]
    hits = dhd.Searcher(timeline).search("open door", marks=MARKS[:3] + wrong, top=5)
    assert all(map(is_true, hits))


def test_what_is_expected_leaves_out_the_marked_and_the_filtered(timeline):
    search = dhd.Searcher(timeline).search
    assert search("open door", marks=MARKS, length=8).expected == pytest.approx(7, abs=5)
    assert search("open door", marks=MARKS, where={"day": "b"}).expected < 2.5
    whole = [{"path": name, "relevant": 0} for name in ("a.mp4", "b.mp4")]
    assert search("open door", marks=whole).expected == 0


def test_right_marks_that_overlap_are_one_hit(timeline):
    marks = [mark(100, 1), mark(104, 1), mark(105, 1) | {"end": 107}]
    hits = dhd.Searcher(timeline).search("open door", marks=marks, all=True)
    assert [(hit.start, hit.end) for hit in hits if hit.probability == 1] == [(100, 112)]


def test_marks_of_removed_videos_are_skipped(timeline, tmp_path, cli):
    cache = shutil.copytree(timeline.path, tmp_path / "cache")
    cli("cache", "remove", cache, "--where", "day=b")
    search, gone = dhd.Searcher(cache).search, mark(0, 1) | {"path": "/footage/b.mp4"}
    assert search("open door", marks=[gone, *MARKS]) == search("open door", marks=MARKS)


def test_nothing_is_probable_in_still_footage(tmp_path):
    search = dhd.Searcher(timeline_cache(tmp_path, {"a.mp4": np.tile(DOOR, (300, 1))})).search
    assert search("open door", all=True) == search("open door, then open door", all=True) == []


def test_marks_of_clips(tmp_path):
    cache = cache_with_spare_words(tmp_path / "cache")
    run = dhd.fit(cache, tmp_path / "run", head="linear", config={"epochs": 1})
    for search, query in (
        (dhd.Searcher(cache).search, {"like_row": 0}),
        (run.search, {"object": "cup"}),
    ):
        hits = search(**query, top=5)
        marks = [vars(hit) | {"relevant": n % 2} for n, hit in enumerate(hits)]
        after = search(**query, marks=marks, top=1000)
        assert {hit.row for hit in after} == set(range(300)) - {hit.row for hit in hits}
        assert all(0 < hit.probability < 1 for hit in after)


def test_a_heads_probabilities_follow_the_runs_labels(trained, small_cache):
    hits = dhd.Run.load(trained("linear")).search(object="cup", all=True)
    cups = set(np.flatnonzero(np.equal(small_cache.rows.object, "cup")))
    assert len({hit.row for hit in hits} ^ cups) <= 0.25 * len(cups)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (mark(5, "maybe"), "row 3: relevant is 'maybe'. Write 1"),
        (mark(5, 1) | {"path": "c.mp4"}, "holds nothing of c.mp4"),
        (mark(4000, 1), "row 3: a.mp4 ends at 3000 s"),
        (mark(5, 1) | {"end": 2}, "row 3: the clip ends at 2 s"),
    ],
)
def test_a_bad_mark_is_named(timeline, tmp_path, cli, row, message):
    file = write_manifest(tmp_path / "marks.csv", [MARKS[0], row])
    error = cli("search", timeline.path, "open door", "--marks", file, fails=True).stderr
    assert message in error
    assert "marks.csv, row 3" in error

"""A trained head on a timeline: moments, and what happens when."""

import csv
import json
import shutil

import numpy as np
import pytest
from support.footage import (
    COLOUR_ENCODER,
    NEW_EVENTS,
    assert_apart,
    colour_video,
    planted,
    run_on_a_timeline,
    spans,
    timeline_cache,
)
from support.media import write_manifest
from support.synthetic import labels, make_cache, quick_config

import dhd
from dhd.search.moments.boundaries import _cuts, iou
from dhd.search.scorers.base import Scorer

EVENTS = NEW_EVENTS


def assert_found(found, events):
    assert len(found) == len(events)
    for span, (first, last, _) in zip(sorted(found, key=lambda s: s.start), events, strict=True):
        assert iou(span.start, span.end, first / 2, last / 2) >= 0.6


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run_on_a_timeline(tmp_path_factory.mktemp("timeline")).path.parent


NEW = {"path": "new.mp4"}


def test_the_head_ranks_moments_also_in_videos_without_labels(trained):
    run = dhd.Run.load(trained / "run")
    assert_found(run.search("opening the door", where=NEW, top=2), EVENTS[::3])
    assert_found(run.search(condition="peel", object="lemon", where=NEW, top=1), EVENTS[1:2])
    assert_found(run.search(like=("new.mp4", 10, 14), where=NEW, top=2), EVENTS[::3])
    hits = run.search("open door", top=40, cache=trained / "cache")
    assert_apart(hits)
    assert {(hit.path, hit.row) for hit in hits} == {
        ("/footage/old.mp4", 0),
        ("/footage/new.mp4", 1),
    }


def test_a_runs_index_holds_a_timelines_windows(trained, tmp_path, monkeypatch, caplog):
    clips = make_cache(tmp_path / "clips", aligned=True)
    run = dhd.fit(clips, tmp_path / "run", head="linear", config=quick_config("linear"))
    query = {"cache": shutil.copytree(trained / "cache", tmp_path / "cache"), "length": 4}
    assert run.index(**query).clips == 899 + 39
    query |= {"condition": "open", "object": "door", "top": 5}
    scanned, scan = [], Scorer.scan
    monkeypatch.setattr(
        Scorer, "scan", lambda s, c, ids: scanned.append(len(ids)) or scan(s, c, ids)
    )
    assert spans(run.search(**query)) == spans(run.search(**query, exact=True))
    assert sum(scanned[:-1]) < scanned[-1] / 3
    assert "stale" not in caplog.text


def test_a_run_of_clips_searches_a_timeline_cut_to_its_own_frames(tmp_path):
    run = dhd.fit(
        make_cache(tmp_path / "clips", frames=6, aligned=True),
        tmp_path / "run",
        head="linear",
        config=quick_config("linear"),
    )
    timeline = timeline_cache(tmp_path / "timeline", {"new.mp4": planted(160, EVENTS)}, fps=2)
    assert_found(run.search("open door", cache=timeline.path, top=2, length=4), EVENTS[::3])


def test_search_covers_the_clips_that_the_runs_manifest_left_out(tmp_path):
    cache = make_cache(tmp_path / "cache")
    rows = [
        {
            name: getattr(cache.rows, name)[row]
            for name in ("path", "start", "end", "condition", "object", "split")
        }
        for row in range(len(cache))
        if cache.rows.split[row] != "test"
    ]
    run = dhd.fit(
        cache,
        tmp_path / "run",
        head="linear",
        manifest=rows,
        config=quick_config("linear", epochs=15),
    )
    hits = run.search("open door", top=1000)
    assert sorted(spans(hits)) == sorted(spans(run.search("open door", top=1000, cache=cache)))
    other = next(hit for hit in hits if hit.row >= len(rows))
    assert spans(run.search(like=other.row, top=1)) == spans([other])
    assert run.predict(other.row)[0][0].object == "door"


def test_what_happens_when_leaves_out_the_background(trained, tmp_path, cli):
    events = dhd.Run.load(trained / "run").predict_timeline(where=NEW)
    assert_found(events, EVENTS)
    assert [f"{e.predictions[0].condition} {e.predictions[0].object}" for e in events] == [
        e[2] for e in EVENTS
    ]

    command = ("predict", trained / "run", "--cache", trained / "cache")
    one = (*command, "--where", "path=new.mp4")
    for name in ("spans.csv", "spans.vtt"):
        listed = json.loads(cli(*one, "--json", "-o", tmp_path / name).stdout)
    assert [(span["start"], span["row"]) for span in listed] == [(e.start, 1) for e in events]
    with (tmp_path / "spans.csv").open() as file:
        assert [(float(r["end"]), r["object"]) for r in csv.DictReader(file)] == [
            (e.end, e.predictions[0].object) for e in events
        ]
    assert (
        (tmp_path / "spans.vtt")
        .read_text()
        .startswith("WEBVTT\n\n00:00:10.000 --> 00:00:14.000\nopen door\n\n")
    )
    everything = json.loads(cli(*one, "--json", "--min-score=-inf").stdout)
    assert sum(span["end"] - span["start"] for span in everything) > 70
    assert "for one video" in cli(*command, "-o", tmp_path / "all.vtt", fails=True).stderr
    assert "is a manifest" in cli(*command, "-o", tmp_path / "spans.csv", fails=True).stderr
    assert "Add --timeline" in cli(*command[:2], "--row", 0, "--length", 2, fails=True).stderr


def test_what_happens_when_in_a_video_file(tmp_path, cli):
    colour_video(tmp_path / "take.mp4", [("red", 6), ("blue", 6)])
    rows = [
        {
            "path": tmp_path / "take.mp4",
            "start": i,
            "end": i + 2,
            "condition": f"<{c}>",
            "object": c,
            "split": "train",
        }
        for c, starts in (("red", range(5)), ("blue", range(6, 11)))
        for i in starts
    ]
    cache = dhd.build_cache(rows, tmp_path / "cache", encoder=COLOUR_ENCODER, frames=4)
    run = dhd.fit(cache, tmp_path / "run", head="linear", config=quick_config("linear"))
    video = colour_video(
        tmp_path / "new/long.mp4", [("green", 5), ("blue", 3), ("", 4), ("red", 6)]
    )
    (video.parent / "junk.mp4").write_bytes(b"junk")
    result = cli(
        "predict", run.path, video.parent, "--timeline", "--json", "-o", tmp_path / "long.vtt"
    )
    found = json.loads(result.stdout)
    assert [(s["row"], s["predictions"][0]["object"]) for s in found] == [
        (None, "blue"),
        (None, "red"),
    ]
    np.testing.assert_allclose(
        [(s["start"], s["end"]) for s in found], [(5, 8), (12, 18)], atol=0.5
    )
    assert "junk.mp4" in result.stderr
    assert "&lt;red&gt; red" in (tmp_path / "long.vtt").read_text()


def test_moment_recall_of_a_run(trained, tmp_path, cli):
    texts = ["a man peels the lemon.", "the"]
    rows = [{"path": "/footage/new.mp4", "start": 30, "end": 34, "text": text} for text in texts]
    file = write_manifest(tmp_path / "moments.csv", rows)
    result = cli("eval", trained / "run", "--moments", file, "--json")
    assert json.loads(result.stdout)["recall_at_iou"]["0.5"] == 50
    assert "row 3: the text names no condition or object" in result.stderr
    assert "Searching for" not in result.stderr


def test_moments_that_the_run_trained_on_are_left_out(trained, tmp_path, cli):
    start = 6 * [split for *_, split in labels()].index("train") + 1
    moment = {"start": start, "end": start + 4, "text": "peel lemon"}
    rows = [moment | {"path": f"/footage/{name}.mp4"} for name in ("old", "new")]
    command = "eval", trained / "run", "--json", "--moments"
    result = json.loads(cli(*command, write_manifest(tmp_path / "both.csv", rows)).stdout)
    assert (result["queries"], result["left_out"]) == (1, 1)
    refused = cli(*command, write_manifest(tmp_path / "old.csv", rows[:1]), fails=True)
    assert "trained on every moment" in refused.stderr


@pytest.mark.parametrize(("shot", "found"), [(1, 1), (3, 3), (4, 0)])
def test_a_few_large_changes_in_a_row_are_cuts_and_more_are_motion(shot, found):
    changes = np.array([0.02] * 5 + [0.4] * shot + [0.02] * 5)
    assert np.flatnonzero(_cuts(changes)).tolist() == list(range(5, 5 + found))

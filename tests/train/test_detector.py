"""Training on a timeline: unlabelled stretches, wrong marks, overlap, and one pair."""

import json
import shutil

import numpy as np
import pytest
import torch
from support.footage import DIM, run_on_a_timeline, spans, timeline_cache
from support.media import write_manifest
from support.synthetic import word_vector

import dhd
from dhd.cache.writer import write_timelines
from dhd.encoders.identity import Identity
from dhd.heads.detector import filtered
from dhd.manifest.read_write import read_manifest
from dhd.metrics.precision import average_precision

FIRSTS = range(50, 2000, 100)
LOOKS = {"open door": "hinge", "wash cup": "foam", "decoy": "hinge glass"}
"""What each looks like, which is not what its words say."""


def video(events, seed):
    steps = word_vector("room", DIM) + 0.4 * np.random.default_rng(seed).normal(size=(2000, DIM))
    for first, name in events:
        steps[first : first + 8] += sum(word_vector(word, DIM) for word in LOOKS[name].split())
    return steps.astype(np.float32)


def label(first, pair, path="old.mp4", split="train"):
    row = {"path": f"/footage/{path}", "start": first, "end": first + 8, "split": split}
    return row | dict(zip(("condition", "object"), pair.split(), strict=True))


def found(events):
    return [
        (round(e.start, -1), f"{e.predictions[0].condition} {e.predictions[0].object}")
        for e in events
    ]


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    """A run of one pair, of which half of the events in old.mp4 are labelled."""
    folder = tmp_path_factory.mktemp("doors")
    videos = {"old.mp4": video([(first, "open door") for first in FIRSTS], 0)}
    videos["new.mp4"] = video([(first, "open door") for first in FIRSTS[::5]], 1)
    cache = timeline_cache(folder / "cache", videos)
    return dhd.fit(cache, folder / "run", manifest=[label(t, "open door") for t in FIRSTS[::2]])


def test_one_pair_is_learnt_against_the_unlabelled_footage(doors):
    assert doors.history == []
    hits = doors.search("open door", where={"path": "new.mp4"}, top=4)
    assert sorted(round(hit.start, -1) for hit in hits) == list(FIRSTS[::5])
    events = doors.predict_timeline(where={"path": "new.mp4"})
    assert found(events) == [(first, "open door") for first in FIRSTS[::5]]


def test_a_sentence_with_no_known_word_ranks_as_the_cache_alone(doors):
    assert doors.search("peel lemon", cache=doors.find("cache")) == dhd.Searcher(
        doors.find("cache")
    ).search("peel lemon")


def test_a_known_condition_does_not_take_over_a_new_object(doors):
    bare = dhd.Searcher(doors.find("cache")).search("open book")
    assert spans(doors.search("open book")) == spans(bare)


def test_the_run_uses_the_caches_index(doors, tmp_path):
    cache = shutil.copytree(doors.find("cache"), tmp_path / "cache")
    assert doors.index(cache=cache).path == str(cache / "indexes/features")


def test_a_damaged_detector_is_named(doors, tmp_path):
    file = shutil.copytree(doors.path, tmp_path / "run") / "detector.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(dhd.DhdError, match=r"detector\.safetensors is damaged"):
        dhd.Run.load(file.parent)


def test_actions_may_overlap_and_are_judged_by_frame_map(tmp_path, cli):
    old = [(t, ("open door", "wash cup")[n % 2]) for n, t in enumerate(FIRSTS)]
    new = [(100, "open door"), (102, "wash cup"), (500, "wash cup")]
    videos = {"old.mp4": video(old, 0), "new.mp4": video(new, 1)}
    cache = timeline_cache(tmp_path / "cache", videos, aligned=False)
    rows = [*(label(*event) for event in old), *(label(*e, "new.mp4", "test") for e in new)]
    run = dhd.fit(cache, tmp_path / "run", head="linear", manifest=rows, config={"epochs": 1})
    events = run.predict_timeline(where={"path": "new.mp4"})
    assert sorted(found(events)) == [(100, "open door"), (100, "wash cup"), (500, "wash cup")]

    result = json.loads(cli("eval", run.path, "--timeline", "--json").stdout)
    assert (result["videos"], result["steps"], result["unseen"]["map"]) == (1, 2000, None)
    assert result["seen"]["chance"] == pytest.approx(100 * (8 + 16) / 2 / 2000)
    assert result["seen"]["map"] > 85
    swapped = [*rows[:-3], label(1500, "open door", "new.mp4", "test")]
    assert run.evaluate_timeline(manifest=swapped)["seen"]["map"] < 5
    assert "Frame mAP" in cli("eval", run.path, "--timeline").stdout
    assert "no val rows" in cli("eval", run.path, "--timeline", "--split", "val", fails=True).stderr


def test_marks_are_labels_and_wrong_ones_teach(tmp_path, cli):
    events = [(t, "decoy" if n % 10 == 1 else "open door") for n, t in enumerate(FIRSTS)]
    new = [(100, "open door"), (500, "decoy")]
    cache = timeline_cache(tmp_path / "c", {"old.mp4": video(events, 0), "new.mp4": video(new, 1)})
    marks = [
        {"path": "old.mp4", "start": t, "end": t + 8, "relevant": int(name != "decoy")}
        | {"query": "someone opens the door"}
        for t, name in events
    ]
    leads = []
    for name, rows in (("right", [row for row in marks if row["relevant"]]), ("both", marks)):
        file = write_manifest(tmp_path / f"{name}.csv", rows)
        cli("train", cache.path, "--marks", file, "-o", tmp_path / name)
        run = dhd.Run.load(tmp_path / name)
        assert (run.vocabulary.conditions, run.vocabulary.objects) == (("open",), ("door",))
        hits = run.search(condition="open", object="door", where={"path": "new.mp4"})
        score = {round(hit.start, -2): hit.score for hit in reversed(hits)}
        leads.append(score[100] - score[500])
    assert leads[1] > leads[0] + 0.02 > 0
    error = cli("train", cache.path, "--marks", file, "-o", tmp_path / "right", fails=True).stderr
    assert "holds another run" in error


@pytest.mark.parametrize(
    ("query", "pair"),
    [
        ("Opening fridges.", ("open", "fridge")),
        ("a dirty sink full of toys", ("shows", "a dirty sink full of toys")),
        ("someone falls", ("shows", "someone falls")),
        ("a man does not open the door", ("shows", "a man does not open the door")),
        ("a table with black beans, rice", ("shows", "a table with black beans, rice")),
    ],
)
def test_any_sentence_is_learnt_from_its_marks(doors, tmp_path, query, pair):
    cache = dhd.FeatureCache(doors.find("cache"))
    marks = [label(t, "a b") | {"relevant": 1, "query": query} for t in (*FIRSTS, FIRSTS[0] + 1)]
    cache.embed_text = lambda _, texts, device=None: np.array([word_vector(t, DIM) for t in texts])
    run = dhd.fit(cache, tmp_path / "run", marks=marks)
    assert (*run.vocabulary.conditions, *run.vocabulary.objects) == pair
    assert len(run.train_keys) == len(FIRSTS)
    hits = run.search(query, cache=cache, where={"path": "new.mp4"}, top=4)
    assert sorted(round(hit.start, -1) for hit in hits) == list(FIRSTS[::5])
    assert len(dhd.Run.load(run.path).open_cache()) == 2 + len(FIRSTS)


def test_marks_that_a_run_trained_on_do_not_lower_its_probabilities(tmp_path):
    """A detector learns its few labels' scenes, and so fits them far better than other events."""
    rng, door = np.random.default_rng(0), word_vector("door", 256)
    steps = rng.normal(size=(600, 256)).repeat(10, 0) + 0.3 * rng.normal(size=(6000, 256))
    for first in range(50, 6000, 100):
        steps[first : first + 8] += 0.2 * door
    text = {"condition": {"open": door}, "object": {"door": door}, "pair": {"open door": door}}
    identity = Identity(frames=4, dim=256, text_dim=256, aligned=True)
    rows = read_manifest([{"path": "/footage/old.mp4"}])
    cache = write_timelines(tmp_path / "cache", identity, 1, rows, lambda _: [steps], text)
    marks = [label(t, "a b") | {"relevant": 1, "query": "open door"} for t in FIRSTS[:8]]
    run = dhd.fit(cache, tmp_path / "run", marks=marks)
    assert 52 / 2 < run.search("open door", marks=marks).expected < 52 * 2


def test_marks_that_cannot_be_labels_are_named(doors, tmp_path, caplog):
    marks = [label(t, "a b") | {"relevant": 1, "query": "open door, then wash cup"} for t in FIRSTS]
    with pytest.raises(dhd.DhdError, match="at least 2 right marks"):
        dhd.fit(doors.find("cache"), tmp_path / "run", marks=marks)
    assert "are left out" in caplog.text


def test_frame_map_leaves_out_what_was_trained_on_under_any_labels(doors):
    recut = [label(first + 4, "open door", split="test") for first in FIRSTS]
    assert doors.evaluate_timeline(manifest=recut)["steps"] == 2000 - 8 * len(FIRSTS[::2])


def test_held_out_labels_and_their_videos_teach_nothing(tmp_path):
    old, detectors = [(t, "open door") for t in FIRSTS], []
    cache = timeline_cache(tmp_path / "cache", {"old.mp4": video(old, 0), "new.mp4": video(old, 1)})
    for shift in (0, 30):
        rows = [label(*event) for event in old]
        rows += [label(t + shift, "open door", "new.mp4", "test") for t in FIRSTS]
        marks = [{"path": "new.mp4", "start": 0, "end": 8, "relevant": 1, "query": "open door"}]
        run = dhd.fit(cache, tmp_path / str(shift), manifest=rows, marks=marks[:shift])
        detectors.append(run.detector)
    torch.testing.assert_close(detectors[0].learned, detectors[1].learned)


def test_a_head_that_knows_more_than_the_detector_counts(tmp_path):
    assert run_on_a_timeline(tmp_path / "plain").detector.head_weight == 0
    # Either sign of a feature shows the object, which no linear function can tell.
    rng, rows = np.random.default_rng(0), []
    steps = 0.3 * rng.normal(size=(2400, DIM))
    for number, first in enumerate(range(0, 2400, 12)):
        obj, split = ("door", "cup")[number % 2], "val" if number >= 150 else "train"
        steps[first : first + 8] += rng.choice([-1, 1]) * word_vector(obj, DIM)
        rows.append(label(first, f"open {obj}", split=split))
    cache = timeline_cache(tmp_path / "cache", {"old.mp4": steps}, aligned=False)
    settings = {"epochs": 30, "batch_size": 32, "learning_rate": 0.01}
    run = dhd.fit(cache, tmp_path / "run", head="compcos", manifest=rows, config=settings)
    assert run.detector.head_weight > 0
    assert all(round((hit.start + hit.end) / 24 - 1 / 3) % 2 for hit in run.search("open cup"))


def test_the_filters_are_means_within_each_stretch():
    rng = np.random.default_rng(0)
    values, joined = torch.from_numpy(rng.normal(size=(60, 4))), rng.random(59) > 0.05
    stretch = np.append(0, np.cumsum(~joined))

    def mean(x, before, after):
        own = [np.flatnonzero(stretch == stretch[i]) for i in range(60)]
        ends = [np.clip([i + before, i + after], own[i][0], own[i][-1]) for i in range(60)]
        return np.array([x[first : last + 1].mean() for first, last in ends])

    a, b, c, d = values.numpy().T
    expected = [mean(mean(a, -1, 1), -1, 1), mean(mean(b, -4, 4), -4, 4)]
    expected += [0.7 * (mean(c, 1, 4) - mean(c, -4, -1)), mean(d, -24, 24)]
    np.testing.assert_allclose(filtered(values, joined, 8).T, expected)


def test_average_precision_counts_ties_together():
    scores, is_right = np.array([[4, 3, 3, 1]]).T, np.array([[False, True, False, True]]).T
    assert average_precision(scores, is_right) == pytest.approx([(1 / 3 + 2 / 4) / 2])

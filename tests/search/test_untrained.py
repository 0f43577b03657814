"""Search with no run: clips, moments, the cache's own index, playable hits and moment recall."""

import json

import av
import numpy as np
import pytest
from support.footage import (
    COLOUR_ENCODER,
    COLOURS,
    DIM,
    assert_apart,
    colour_video,
    planted,
    spans,
    timeline_cache,
)
from support.media import frame_number, write_manifest, write_video
from support.synthetic import CONDITIONS, OBJECTS, make_cache, word_vector

import dhd
from dhd.media.export import export_clip
from dhd.search import centred
from dhd.search.index import base
from dhd.search.moments.boundaries import best_span
from dhd.search.scorers import cosine

TEXTS = [f"{c} {o}" for c in CONDITIONS for o in OBJECTS]


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def steady(steps, events, seed=0):
    features = planted(steps, [], seed, noise=0.1)
    for first, last, text in events:
        features[first:last] += sum(word_vector(word, DIM) for word in text.split())
    return features


@pytest.fixture
def timeline(tmp_path):
    videos = {
        "a.mp4": steady(200, [(0, 6, "open door"), (50, 70, "peel lemon"), (120, 124, "wash cup")]),
        "b.mp4": steady(90, [(30, 41, "open door"), (82, 90, "lift box")], seed=1),
        "short.mp4": steady(3, [], seed=2),
    }
    return timeline_cache(tmp_path / "cache", videos)


@pytest.mark.parametrize("resident", [0, centred.RESIDENT_VALUES])
def test_clips_are_ranked_by_the_centred_cosine(tmp_path, monkeypatch, resident):
    monkeypatch.setattr(centred, "RESIDENT_VALUES", resident)
    cache = make_cache(tmp_path / "cache", aligned=True)
    pooled = unit(unit(cache.features[:].astype(float)).mean(1))
    vectors = unit(pooled - pooled.sum(0) / (len(pooled) + 1))
    search = dhd.Searcher(cache.path).search
    for hits, query in (
        (search("Open  door"), unit(cache.embed_text("pair", ["open door"])[0])),
        (search(like=7), vectors[7]),
        (search(like=("take0.mp4", 7, 8)), vectors[7]),
    ):
        assert [hit.row for hit in hits] == np.argsort(-vectors @ query)[:10].tolist()
        np.testing.assert_allclose(
            [h.score for h in hits], np.sort(vectors @ query)[::-1][:10], atol=1e-4
        )
    hits = search("open door", where={"split": "val"}, top=1000)
    assert {hit.row for hit in hits} == set(np.flatnonzero(np.equal(cache.rows.split, "val")))


def test_an_unaligned_cache_says_what_to_do_and_takes_an_example(tmp_path, cli):
    path = make_cache(tmp_path / "cache").path
    assert "--aligned" in cli("search", path, "open door", fails=True).stderr
    assert json.loads(cli("search", path, "--like-row", 3, "--json").stdout)[0]["row"] == 3
    assert "needs a trained run" in cli("search", path, "--object", "door", fails=True).stderr
    assert "holds clips" in cli("search", path, "--like-row", 3, "--length", 2, fails=True).stderr


def test_moments_have_their_own_times_and_do_not_overlap(timeline):
    search = dhd.Searcher(timeline).search
    assert set(spans(search("open door", top=2))) == {("a.mp4", 0, 6), ("b.mp4", 30, 41)}
    assert spans(search("peel lemon", top=1)) == [("a.mp4", 50, 70)]
    assert spans(search("wash cup", top=1))[0][1:] == pytest.approx((120, 124), abs=1)
    assert spans(search("lift box", top=1)) == [("b.mp4", 82, 90)]
    assert spans(search("open door", top=1, where={"day": "a"})) == [("a.mp4", 0, 6)]
    assert set(spans(search(like=("b.mp4", 32, 38), top=2))) == {("a.mp4", 0, 6), ("b.mp4", 30, 41)}
    hits = search("open door", top=1000)
    assert_apart(hits)
    assert ("short.mp4", 0, 3) in spans(hits)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_a_short_shot_between_cuts_is_a_moment_of_its_own():
    rng = np.random.default_rng(0)
    shots = np.repeat(np.arange(12), 4)
    scores, looks = np.where(shots == 5, 1, 0.6 * rng.random(12)[shots]), rng.normal(size=(12, 32))
    assert best_span(scores, looks[shots], (14, 30), 16) == (20, 24)


def test_a_span_favours_no_place_and_no_direction():
    rng = np.random.default_rng(0)
    for _ in range(30):
        count = int(rng.integers(8, 70))
        scores, features, first = (
            rng.normal(size=count),
            rng.normal(size=(count, 5)),
            rng.integers(count - 7),
        )
        start, end = best_span(scores, features, (first, first + 8), 8)
        backwards = best_span(scores[::-1], features[::-1], (count - first - 8, count - first), 8)
        assert backwards == (count - end, count - start)


@pytest.mark.parametrize("kind", ["flat", "pq"])
def test_the_index_finds_what_the_scan_does_and_follows_the_cache(
    tmp_path, monkeypatch, cli, caplog, kind
):
    monkeypatch.setattr(base, "MIN_QUANTIZED", 500 if kind == "pq" else 20_000)
    monkeypatch.setattr(cosine, "_SHORTLIST", 100)
    monkeypatch.setattr(cosine, "_SHORTLIST_PER_HIT", 5)
    videos = {f"{'ab'[i % 2]}{i}.mp4": planted(1000 + i, [], i, noise=1) for i in range(12)}
    path = timeline_cache(tmp_path / "cache", videos).path
    search = dhd.Searcher(path).search
    summary = json.loads(cli("index", path, "--json").stdout)
    assert (summary["kind"], summary["added"]) == (kind, summary["clips"])

    scored, scores = [], centred.CentredVectors.scores
    monkeypatch.setattr(
        centred.CentredVectors,
        "scores",
        lambda v, ids, query: scored.append(len(ids)) or scores(v, ids, query),
    )
    for where in (None, {"day": "b"}):
        found = [set(spans(search(text, where=where))) for text in TEXTS[::5]]
        assert max(scored) < 2000
        exact = [set(spans(search(text, where=where, exact=True))) for text in TEXTS[::5]]
        assert np.mean([len(a & b) for a, b in zip(found, exact, strict=True)]) >= (
            9 if kind == "pq" else 9.8
        )
        scored.clear()

    timeline_cache(path, {"new.mp4": steady(50, [(20, 30, "open door")])}, add=True)
    assert ("new.mp4", 20, 30) in spans(search("open door"))
    assert "12 of" in caplog.text
    assert "(12 added)" in cli("index", path).stdout
    assert ("new.mp4", 20, 30) in spans(search("open door"))
    (codes,) = path.glob("indexes/*/features_faiss.*")
    codes.write_bytes(codes.read_bytes()[:-9] + bytes([1] * 9))
    assert "Scanning everything" in cli("search", path, "open door").stderr
    assert "Starting afresh" in cli("index", path).stderr


def test_an_index_of_clips_is_as_good_as_the_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(cosine, "_SHORTLIST", 10)
    monkeypatch.setattr(cosine, "_SHORTLIST_PER_HIT", 2)
    found = dhd.Searcher(make_cache(tmp_path / "cache", aligned=True))
    assert found.index().added == 300
    assert spans(found.search("open door")) == spans(found.search("open door", exact=True))


def test_from_a_folder_of_videos_to_playable_hits(tmp_path, cli):
    colour_video(
        tmp_path / "videos/day 1.mkv", [("", 9), ("red", 5), ("", 6), ("blue", 7)], sound_seconds=27
    )
    cache = dhd.build_cache(
        tmp_path / "videos", tmp_path / "cache", encoder=COLOUR_ENCODER, timeline=True
    )
    options = ("--top", 1, "--export", tmp_path / "hits", "--html", tmp_path / "hits.html")
    assert "0:09.00-0:14.00" in cli("search", cache.path, "something red", *options).stdout
    assert "data:image/jpeg" in (tmp_path / "hits.html").read_text()
    with av.open(str(tmp_path / "hits/01-day_1-9.0s.mp4")) as video:
        assert abs(video.streams.audio[0].duration * video.streams.audio[0].time_base - 5) < 0.2
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    assert len(frames) == 50
    assert np.abs(frames - COLOURS["red"]).max() < 8
    (tmp_path / "videos/day 1.mkv").unlink()
    assert "could not be cut" in cli("search", cache.path, "red", *options, fails=True).stderr


def test_an_exported_clip_is_exact_and_upright(tmp_path):
    source = write_video(tmp_path / "turned.mp4", 40, rotation=90)
    export_clip(str(source), 1.3, 2.1, tmp_path / "cut.mp4")
    with av.open(str(tmp_path / "cut.mp4")) as video:
        assert [frame_number(frame.to_image()) for frame in video.decode(video=0)] == [
            *range(13, 21)
        ]


def test_moment_recall_by_hand(tmp_path, timeline, cli):
    table = [
        ("a.mp4", 50, 70, "peel lemon", "test"),  # IoU 1
        ("b.mp4", 78, 90, "lift box", "test"),  # 8 / 12
        ("a.mp4", 10, 70, "peel lemon", "test"),  # 20 / 60
        ("short.mp4", 0, 0.6, "peel lemon", "test"),  # 0.6 / 3
        ("a.mp4", 0, 6, "open door", "val"),
    ]
    rows = [
        dict(zip(("Path", "Start", "End", "Query", "Split"), row, strict=True)) for row in table
    ]
    file = write_manifest(
        tmp_path / "moments.csv", [r | {"Path": "/footage/" + r["Path"]} for r in rows]
    )
    result = json.loads(cli("eval", timeline.path, "--moments", file, "--json").stdout)
    assert result["recall_at_iou"] == {"0.3": 75, "0.5": 50, "0.7": 25}
    assert result["mean_iou"] == pytest.approx(100 * (1 + 8 / 12 + 20 / 60 + 0.2) / 4)
    assert result["collection"]["moment_recall_at"]["1"] == 50
    assert result["collection"]["video_recall_at"]["1"] == 75
    assert (
        "for 1 val queries"
        in cli("eval", timeline.path, "--moments", file, "--split", "val").stdout
    )

    def error(*options, **changes):
        write_manifest(file, [rows[0] | {"Path": "/footage/a.mp4"} | changes])
        return cli("eval", timeline.path, "--moments", file, *options, fails=True).stderr

    assert "row 2: The text is empty" in error(Query=" ")
    assert "row 2: a moment needs a start and an end" in error(End="")
    assert "row 2 (/footage/c.mp4)" in error(Path="/footage/c.mp4")
    assert "Use --split val" in error(Split="val")
    assert "--world has no use" in error("--world", "open")
    assert "with --moments" in cli("eval", timeline.path, fails=True).stderr

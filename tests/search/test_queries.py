"""Queries of several parts, ranges in filters, and a moment's length."""

import json

import numpy as np
import pytest
from support.footage import DIM, spans, timeline_cache
from support.synthetic import word_vector

import dhd
from dhd.search.moments.boundaries import iou


def steps_with(events, count=1000, noise=0.4):
    """`events` are (first step, last step, words)."""
    steps = noise * np.random.default_rng(0).normal(size=(count, DIM))
    for first, last, words in events:
        steps[first:last] += sum(word_vector(word, DIM) for word in words.split())
    return steps.astype(np.float32)


def starts(hits):
    return sorted(round(hit.start, -2) for hit in hits)


@pytest.fixture(scope="module")
def searcher(tmp_path_factory):
    events = [(100, "open door red"), (300, "open door peel lemon"), (500, "open door blue")]
    events += [(700, "blue"), (900, "red")]
    videos = {"a.mp4": steps_with([(first, first + 8, words) for first, words in events])}
    return dhd.Searcher(timeline_cache(tmp_path_factory.mktemp("parts"), videos))


def test_a_sentence_with_examples(searcher):
    red, blue = (("a.mp4", first, first + 8) for first in (900, 700))
    assert starts(searcher.search("open door", like=red, top=1)) == [100]
    assert starts(searcher.search("open door", like=[blue], top=1)) == [500]
    assert starts(searcher.search(like=[red, blue], top=2)) == [700, 900]


def test_a_row_is_a_number(searcher):
    with pytest.raises(dhd.DhdError, match="Files go in like"):
        searcher.search(like_row="a.mp4")
    assert searcher.search(like=0, start=900, end=908) == searcher.search(like=("a.mp4", 900, 908))


def test_not_this(searcher):
    assert starts(searcher.search("open door", top=3)) == [100, 300, 500]
    assert starts(searcher.search("open door", without="peel lemon", top=2)) == [100, 500]
    assert 100 not in starts(searcher.search("open door", unlike=("a.mp4", 900, 908), top=2))
    with pytest.raises(dhd.DhdError, match="query is empty"):
        searcher.search(without="peel lemon")


@pytest.mark.parametrize("indexed", [False, True])
def test_one_thing_and_then_another(tmp_path, indexed):
    door, lemon, cup = "open door", "peel lemon", "wash cup"
    events = [(100, door), (300, lemon), (312, door), (500, door), (514, lemon), (530, cup)]
    events += [(700, door), (800, lemon), (992, door)]
    videos = {"a.mp4": steps_with([(first, first + 8, words) for first, words in events])}
    videos["b.mp4"] = steps_with([(0, 8, lemon)], 60_000 if indexed else 100)
    searcher = dhd.Searcher(timeline_cache(tmp_path, videos))
    if indexed:
        searcher.index()
    for text, span in (
        (f"{door}, then {lemon}", (500, 522)),
        (f"{lemon} and then {door}", (300, 320)),
        (f"{door}, then {lemon}, then {cup}", (500, 538)),
    ):
        best, second = searcher.search(text, top=2, length=8)
        assert (best.start, best.end) == pytest.approx(span, abs=1)
        assert best.score > 1.3 * second.score
        assert best.probability > 0.5


def test_many_sentences_in_one_call(searcher, tmp_path, cli):
    texts = ["open door", "peel lemon"]
    each = [searcher.search(text, top=2) for text in texts]
    assert searcher.search_many(iter(texts), top=2) == each
    (tmp_path / "queries.txt").write_text("Open door\n\npeel lemon\n")
    (tmp_path / "queries.csv").write_text("id;Query\n1;open door\n2;peel lemon\n")
    for name in ("queries.txt", "queries.csv"):
        command = "search", searcher._folder, "--queries", tmp_path / name, "--top", 2
        assert json.loads(cli(*command, "--json").stdout) == [
            {"query": text} | vars(hit)
            for text, hits in zip(texts, each, strict=True)
            for hit in hits
        ]
    assert "peel lemon" in cli(*command).stdout


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    cells = [
        ("2024-05-31 23:30", "9", "<18"),
        ("2024-06-01", "10.5", "18-30"),
        ("2024-06-30T12:00:00Z", "100", "<18"),
        ("2024/7/1", "", "30+"),
    ]
    rows = [
        {"path": f"/footage/{number}.mp4", "day": day, "speed": speed, "age": age}
        for number, (day, speed, age) in enumerate(cells)
    ]
    videos = {f"{number}.mp4": steps_with([], 4) for number in range(4)}
    return timeline_cache(tmp_path_factory.mktemp("dated"), videos, rows=rows).path


@pytest.mark.parametrize(
    ("terms", "videos"),
    [
        (["speed>=10.5"], "12"),
        (["speed > 10.5"], "2"),
        (["speed<10"], "0"),
        (["speed>9", "speed<=100"], "12"),
        (["speed=9..10.5"], "01"),
        (["speed=..9", "speed=50.."], "02"),
        (["day>=2024-06-01", "day<2024-07-01"], "12"),
        (["day=2024-06..2024-06"], "12"),
        (["day<=2024-06-30"], "012"),
        (["day>2024-05-31"], "123"),
        (["day>2024-06-30 11:00", "speed>0"], "2"),
        (["age=<18"], "02"),
    ],
)
def test_ranges_in_a_filter(dated, cli, terms, videos):
    flags = [part for term in terms for part in ("--where", term)]
    hits = json.loads(cli("search", dated, "open door", *flags, "--json").stdout)
    assert "".join(sorted({hit["path"][-5] for hit in hits})) == videos


@pytest.mark.parametrize(
    ("term", "message"),
    [("age>20", "needs numbers, or dates"), ("day>June", "'june'"), ("speed>100", "No clip")],
)
def test_a_range_that_cannot_be_met_names_the_cause(dated, cli, term, message):
    assert message in cli("search", dated, "open door", "--where", term, fails=True).stderr


@pytest.mark.parametrize("length", [3, 14])
def test_a_moments_length_comes_from_the_footage(tmp_path, length):
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(200, DIM)).repeat(length, 0) + steps_with([], 200 * length, 0.2)
    steps[100 * length : 101 * length] += 2 * (word_vector("open", DIM) + word_vector("door", DIM))
    searcher = dhd.Searcher(timeline_cache(tmp_path, {"a.mp4": steps}))
    hits = searcher.search("open door", top=20)
    assert iou(*spans(hits)[0][1:], 100 * length, 101 * length) > 0.7
    assert np.median([hit.end - hit.start for hit in hits]) == pytest.approx(length, rel=0.35)

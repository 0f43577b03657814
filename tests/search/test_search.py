import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.retrieval import cache_with_spare_words, grid, pair_scores, rows_of, scores_of
from support.synthetic import labels

import dhd
from benchmarks.shared.write_cache import write_cache
from dhd.cache.shards import Catalogue

QUERIES = [
    {"condition": "peel", "object": "lemon"},
    {"condition": "wash"},
    {"object": "door"},
    {"condition": "peel", "object": "lime"},
    {"condition": "slice"},
    {"like": 42},
]


def test_a_scan_ranks_by_the_heads_pair_score(any_run):
    scores = pair_scores(any_run, any_run.open_cache(), "peel", "lemon")
    hits = any_run.search(condition="peel", object="lemon", top=7)
    assert scores_of(hits) == pytest.approx(np.sort(scores)[::-1][:7], abs=1e-4)
    assert scores_of(hits) == pytest.approx(scores[rows_of(hits)], abs=1e-4)


def test_the_index_gives_what_a_scan_gives(any_run):
    assert any_run.index().kind == "flat"
    for query in QUERIES:
        for where in (None, {"domain": ["cooking", "music"]}, {"object": "cup"}):
            found, wanted = (any_run.search(**query, where=where, exact=e) for e in (False, True))
            assert scores_of(found) == pytest.approx(scores_of(wanted), rel=2e-3, abs=0.02), query


def test_finds_what_was_asked_for(any_run, small_cache):
    any_run.index()
    rows = small_cache.rows
    for query in (
        {"condition": "wash"},
        {"object": "door"},
        {"condition": "open", "object": "door"},
    ):
        hits = any_run.search(**query, top=4)
        right = [all(rows.column(k)[hit.row] == w for k, w in query.items()) for hit in hits]
        assert sum(right) >= 3, query
    first, *others = any_run.search(like=42, top=4)
    assert (first.row, first.score) == (42, pytest.approx(1, abs=2e-3))
    assert [rows.object[hit.row] for hit in others] == 3 * [rows.object[42]]


def test_one_word_is_scored_over_all_its_partners(run, small_cache):
    vocabulary, scores = grid(run, small_cache.features[:])
    wanted = np.log(np.exp(scores[:, :, vocabulary.object_ids["tap"]]).mean(1))
    hits = run.search(object="tap", top=300)
    assert scores_of(hits) == pytest.approx(wanted[rows_of(hits)], abs=1e-4)


def test_a_new_word_finds_clips_of_its_neighbour(any_run, small_cache):
    hits = any_run.search("a lime", top=5)
    assert [small_cache.rows.object[hit.row] for hit in hits] == 5 * ["lemon"]


@pytest.mark.parametrize(
    ("word", "notice"),
    [
        ("lime", "The object 'lime' is new to this run. The nearest known ones are 'lemon', "),
        ("lemno", "Did you mean 'lemon'?"),
        ("peel", "It knows it as a condition."),
    ],
)
def test_a_new_word_is_said_to_be_new(cli, trained, word, notice):
    result = cli("search", trained("dhd"), "--object", word, "--json")
    assert notice in result.stderr
    assert len(json.loads(result.stdout)) == 10


def test_command_reads_a_phrase_and_filters(cli, run, small_cache):
    where = ("--where", "Domain= MUSIC", "--where", "domain=soccer", "--where", "split=train")
    hits = json.loads(cli("search", run.path, "washing", "the cups", *where, "--json").stdout)
    rows, scores = small_cache.rows, pair_scores(run, small_cache, "wash", "cup")
    allowed = [i for i in np.argsort(-scores) if i % 3 and rows.split[i] == "train"]
    assert hits == [
        {
            "path": rows.path[i],
            "start": rows.start[i],
            "end": rows.end[i],
            "score": pytest.approx(scores[i], abs=1e-4),
            "row": i,
            "probability": None,
        }
        for i in allowed[:10]
    ]


@pytest.mark.parametrize("path", ["take2.mp4", "../footage/take2.mp4", r".\footage\Take2.mp4"])
def test_the_end_of_a_path_is_a_filter(run, path):
    assert {hit.path for hit in run.search("cup", where={"path": path})} == {"/footage/take2.mp4"}


def test_a_filter_of_the_wrong_form_is_named(run):
    for where, message in (("split=test", "must be a dict"), ({"split": []}, "no value for split")):
        with pytest.raises(dhd.DhdError, match=message):
            run.search("cup", where=where)


def test_hits_are_printed_even_if_the_page_cannot_be_written(cli, trained):
    result = cli(
        "search", trained("dhd"), "cup", "--json", "--html", f"{__file__}/a.html", fails=True
    )
    assert len(json.loads(result.stdout)) == 10


def test_asking_for_more_than_there_is_gives_every_clip_once(run):
    run.index()
    for query in QUERIES:
        assert sorted(rows_of(run.search(**query, top=5000))) == list(range(300))


def test_an_unlabelled_cache_can_be_indexed_and_searched(cli, run, small_cache, tmp_path):
    blank = replace(small_cache.rows, condition=[""] * 300, object=[""] * 300, split=[""] * 300)
    other = write_cache(tmp_path / "other", blank, [small_cache.features[::-1]], {}, aligned=True)
    summary = json.loads(cli("index", run.path, "--cache", other.path, "--json").stdout)
    assert (summary["clips"], summary["added"]) == (300, 300)
    found = run.search("open the door", cache=other.path)
    assert [299 - row for row in rows_of(found)] == rows_of(run.search("open the door"))


def test_a_nan_feature_is_named_and_never_ranked(cli, run, tmp_path):
    cache = cache_with_spare_words(tmp_path / "damaged", labels()[:40])
    (shard,) = Catalogue(cache.path).shards
    with (cache.path / "shards" / shard.name).open("rb+") as file:
        file.seek(shard.offset + 12 * cache.features[0].nbytes)
        file.write(np.float16("nan").tobytes())
    for command in (("search", "cup"), ("search", "--like-row", 12), ("index",), ("predict",)):
        result = cli(command[0], run.path, *command[1:], "--cache", cache.path, fails=True)
        assert "take1.mp4 (row 14 of synthetic.csv) hold NaN" in result.stderr


def test_a_cache_without_clips_is_refused(cli, run, tmp_path):
    cache = cache_with_spare_words(tmp_path / "empty", labels()[:10])
    for shard in (cache.path / "shards").iterdir():
        shard.unlink()
    for command in (("search", run.path, "cup"), ("index", run.path)):
        assert "holds no clips" in cli(*command, "--cache", cache.path, fails=True).stderr


def test_a_cache_of_another_encoder_is_refused(run, tmp_path):
    other = cache_with_spare_words(tmp_path / "other", labels()[:10], frames=2)
    with pytest.raises(dhd.DhdError, match="frames: 4 vs 2"):
        run.search("cup", cache=other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "query is empty"),
        (("  ",), "query is empty"),
        (("--object", ""), "object is empty"),
        (("the",), "names no condition or object"),
        (("?!",), "names no condition or object"),
        (("cup", "--top", 0), "from 1 up"),
        (("cup", "--condition", "open", "--object", "box"), "not all three"),
        (("cup", "--start", 1), "cut one --like file"),
        (("cup", "--where", "domain"), "COLUMN=VALUE"),
        (("cup", "--where", "domian=music"), "Did you mean 'domain'?"),
        (("cup", "--where", "domain=musik"), "Did you mean 'music'?"),
        (("cup", "--where", "id=clip0", "--where", "domain=music"), "Loosen the filter"),
        (("--like", "absent.mp4"), "no file or folder"),
        ((__file__,), "--like finds clips like it"),
        (("--like-row", 300), "no row 300"),
    ],
)
def test_bad_input_names_the_cause(cli, trained, arguments, message):
    assert message in cli("search", trained("dhd"), *arguments, fails=True).stderr


def test_a_search_for_known_words_loads_no_encoder_or_decoder(run):
    run.index()
    command = [sys.executable, "-X", "importtime", "-m", "dhd", "search", run.path, "open a door"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "take15.mp4" in done.stdout
    assert "torch" in imported
    assert not imported & {"open_clip", "timm", "transformers", "av", "torch._dynamo"}

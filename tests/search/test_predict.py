import json
import shutil
from dataclasses import astuple

import pytest
import torch
from support.retrieval import (
    SPARE_CONDITIONS,
    SPARE_OBJECTS,
    cache_with_spare_words,
    ranked_pairs,
    scores_of,
)

import dhd
from dhd.predict import shortlist
from dhd.search.index.faiss_index import FlatIndex

ROWS = [0, 77, 201]


def assert_equal(predictions, wanted):
    assert [(p.condition, p.object, p.seen) for p in predictions] == [
        (c, o, seen) for c, o, _, seen in wanted
    ]
    assert scores_of(predictions) == pytest.approx([pair[2] for pair in wanted], abs=1e-3)


def give_a_prior(run):
    run.prior = 3 * torch.randn(5, 6, generator=torch.Generator().manual_seed(0)) * ~run.head.seen


def test_gives_the_top_of_the_grid_under_the_bias_and_the_prior(any_run):
    any_run.bias["open"] = 0.7
    give_a_prior(any_run)
    for row, found in zip(ROWS, any_run.predict(ROWS, top=4), strict=True):
        assert_equal(found, ranked_pairs(any_run, row)[:4])


def test_a_fixed_word_leaves_the_other_to_predict(any_run):
    give_a_prior(any_run)
    pairs = ranked_pairs(any_run, 5)
    (by_condition,), (by_object,) = (
        any_run.predict(5, top=3, **word) for word in ({"condition": " Open"}, {"object": "CUP"})
    )
    assert_equal(by_condition, [pair for pair in pairs if pair[0] == "open"][:3])
    assert_equal(by_object, [pair for pair in pairs if pair[1] == "cup"][:3])


def test_added_words_compete_and_leave_the_known_scores_alone(any_run):
    give_a_prior(any_run)
    added = {"add_conditions": SPARE_CONDITIONS, "add_objects": ["lime", "Door"]}
    (found,) = any_run.predict(40, top=1000, **added)
    assert len(found) == 7 * 7
    assert_equal(found[:8], ranked_pairs(any_run, 40, SPARE_CONDITIONS, ["lime"])[:8])
    known = [p for p in found if p.condition not in SPARE_CONDITIONS and p.object != "lime"]
    assert scores_of(known) == pytest.approx(scores_of(any_run.predict(40, top=30)[0]), abs=1e-3)


@pytest.mark.parametrize("head", ["compcos", "zero-shot", "c2c"])
def test_a_faiss_shortlist_finds_the_top_of_a_large_grid(fresh, head, monkeypatch):
    run, asked = fresh(head), []
    nearest = FlatIndex.nearest
    monkeypatch.setattr(shortlist, "MIN_PAIRS", 1000)
    monkeypatch.setattr(FlatIndex, "nearest", lambda *a: asked.append(a) or nearest(*a))
    added = {"add_conditions": SPARE_CONDITIONS, "add_objects": SPARE_OBJECTS}
    exact = run.predict(ROWS, exact=True, **added)
    assert not asked
    for row, slow, fast in zip(ROWS, exact, run.predict(ROWS, **added), strict=True):
        assert_equal(slow, ranked_pairs(run, row, SPARE_CONDITIONS, SPARE_OBJECTS)[:5])
        assert_equal(fast, [astuple(prediction) for prediction in slow])
    assert asked


def test_agrees_with_evaluation(run, small_cache, tmp_path):
    rows = small_cache.rows
    test = [i for i, split in enumerate(rows.split) if split == "test"]
    (tmp_path / "pairs.txt").write_text("close box\nlift cup\n")
    for feasibility in (None, "compcos", tmp_path / "pairs.txt"):
        answers = run.predict(test, top=1, feasibility=feasibility)
        right = [
            (best.condition, best.object) == (rows.condition[i], rows.object[i])
            for i, (best,) in zip(test, answers, strict=True)
        ]
        wanted = run.evaluate(world="open", feasibility=feasibility).accuracy
        assert 100 * sum(right) / len(right) == pytest.approx(wanted)


def test_a_list_of_feasible_pairs_masks_the_rest_and_may_be_edited(run, tmp_path):
    path = tmp_path / "pairs.csv"

    def unseen(lines, **options):
        path.write_text(f"condition,object\n{lines}\n")
        (found,) = run.predict(0, top=100, feasibility=path, **options)
        return {(p.condition, p.object) for p in found if not p.seen}

    assert unseen("close,box") == {("close", "box")}
    assert unseen("lift,cup\npeel,lime", add_objects="lime") == {("lift", "cup"), ("peel", "lime")}
    with pytest.raises(dhd.DhdError, match="No pair with 'lime' is feasible"):
        unseen("close,box", object="lime")


def test_a_list_may_name_only_pairs_with_added_words(run, tmp_path, caplog):
    path = tmp_path / "pairs.txt"
    path.write_text("peel lime\n")
    (found,) = run.predict(0, top=100, feasibility=path, add_objects="lime")
    assert [(p.condition, p.object) for p in found if not p.seen] == [("peel", "lime")]
    assert "pairs.txt" not in caplog.text
    path.write_text("peel lime\nclose box\nlift cup\n")
    plain, added = (run.predict(0, top=100, feasibility=path, add_objects=o) for o in ((), "lime"))
    known = [p for p in added[0] if p.object != "lime"]
    assert scores_of(known) == pytest.approx(scores_of(plain[0]), abs=1e-3)


def test_a_file_of_words_is_read_again_once_edited(run, tmp_path):
    path = tmp_path / "objects.txt"
    for word in ("lime", "thing7"):
        path.write_text(f"\ufeff {word.upper()}\r\n\r\n", encoding="utf-8")
        (found,) = run.predict(0, top=100, add_objects=path)
        assert {p.object for p in found} - set(run.vocabulary.objects) == {word}


def test_command_gives_json_for_rows_and_filters(cli, run, small_cache, tmp_path):
    (tmp_path / "words.txt").write_text("lime\n")
    words = ("--add-objects", tmp_path / "words.txt", "--add-condition", "pour")
    result = cli("predict", run.path, "--row", 13, "--top", 2, *words, "--json")
    (answer,) = json.loads(result.stdout)
    wanted = run.predict(13, top=2, add_objects="lime", add_conditions="pour")[0]
    assert answer == {
        "path": "/footage/take1.mp4",
        "start": 3.0,
        "end": 4.0,
        "row": 13,
        "predictions": [vars(prediction) for prediction in wanted],
    }
    filtered = cli("predict", run.path, "--where", "split=val", "--where", "noun=Cup", "--json")
    rows = small_cache.rows
    assert [answer["row"] for answer in json.loads(filtered.stdout)] == [
        i for i in range(len(rows)) if (rows.split[i], rows.object[i]) == ("val", "cup")
    ]
    everything = cli("predict", run.path, "--cache", small_cache.path, "--json")
    assert len(json.loads(everything.stdout)) == len(rows)
    assert "/footage/take1.mp4 0:03.00-0:04.00" in cli("predict", run.path, "--row", 13).stdout


def test_a_run_without_its_cache_says_what_needs_it(small_cache, tmp_path):
    cache = shutil.copytree(small_cache.path, tmp_path / "cache")
    dhd.fit(cache, tmp_path / "run", head="zero-shot", device="cpu")
    moved = cache.rename(tmp_path / "moved")
    run = dhd.Run.load(tmp_path / "run", device="cpu")
    assert len(run.predict(3, cache=moved, add_objects="lime")[0]) == 5
    with pytest.raises(dhd.DhdError, match="--cache"):
        run.predict(3)
    with pytest.raises(dhd.DhdError, match="calibrated on the val split"):
        run.predict(3, cache=moved, feasibility="compcos")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to predict"),
        (("--row", 300), "no row 300"),
        (("--row", -1), "no row -1"),
        (("--row", 0, "--top", 0), "from 1 up"),
        (("--row", 0, "--start", 1), "cut a FILE"),
        (("--row", 0, "--where", "split=val"), "not both"),
        (("--row", 0, "--condition", "open", "--object", "cup"), "not both"),
        (("--row", 0, "--condition", " "), "condition is empty"),
        (("--row", 0, "--add-object", "x" * 501), "longer than 500"),
        (("--row", 0, "--add-objects", "absent.txt"), "absent.txt"),
        (("--row", 0, "--add-object", __file__), "is a file, not a word"),
        (("--row", 0, "--feasibility", "absent.txt"), "no file absent.txt"),
        (("--row", 0, "--object", "dor"), "'dor' is new to this run. Did you mean 'door'?"),
        (("--row", 0, "--html", "clip.mp4"), "End its name in .html"),
        (("absent.mp4",), "no file or folder 'absent.mp4'"),
        (("absent.mp4", "--start", "soon"), "not a time"),
        ((__file__,), "imported without naming their encoder"),
    ],
)
def test_bad_input_names_the_cause(cli, trained, arguments, message):
    assert message in cli("predict", trained("dhd"), *arguments, fails=True).stderr


def test_wrong_python_arguments_are_named(run):
    for inputs, options, message in (
        (None, {}, "None is not a clip"),
        ([(__file__, "soon", None)], {}, "'soon' is not a time"),
        (0, {"top": "5"}, "whole number"),
    ):
        with pytest.raises(dhd.DhdError, match=message):
            run.predict(inputs, **options)


def test_a_run_on_images_says_that_a_folder_is_one_clip(tmp_path, caplog):
    cache = cache_with_spare_words(tmp_path / "cache", frames=1)
    run = dhd.fit(cache, tmp_path / "run", head="zero-shot", device="cpu")
    with pytest.raises(dhd.DhdError, match="without naming their encoder"):
        run.predict(tmp_path)
    assert "is read as the frames of one clip" in caplog.text


def test_too_many_added_words_are_refused_before_embedding_them(run):
    with pytest.raises(dhd.DhdError, match="200,000 added words"):
        run.predict(0, add_objects=map(str, range(200_001)))

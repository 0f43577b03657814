import json
import re
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from support.naive_metrics import figures_of, naive_metrics
from support.synthetic import CONDITIONS, OBJECTS, labels, make_cache, quick_config

import dhd
from dhd.evaluate.feasibility import feasibility_scores


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cache = make_cache(tmp_path_factory.mktemp("cache"), noise=2.0)
    config = quick_config(eps_condition=0.1, eps_object=0.1, pair_prior=False)
    return dhd.fit(cache, tmp_path_factory.mktemp("run"), config=config, device="cpu")


def dense(run, split="test"):
    """Row numbers, all scores, conditions and objects of a split."""
    cache = run.open_cache()
    rows = np.flatnonzero(np.array(cache.rows.split) == split)
    pairs = run.vocabulary.encode([(cache.rows.condition[i], cache.rows.object[i]) for i in rows])
    features = torch.from_numpy(cache.features[rows]).float()
    return (
        rows,
        run.head.scores(features, run.head.encode_words(run.head.lexicon)).numpy(),
        *pairs.T,
    )


def test_json_and_table_give_the_same_figures(run, cli):
    flags = ["--world", "open", "--protocol", "exact", "--top-k", 2, "--device", "cpu"]
    result = json.loads(cli("eval", run.path, *flags, "--json").stdout)
    wanted = naive_metrics(*dense(run)[1:], run.head.seen.numpy(), None, 2, "exact")
    assert {key: result[key] for key in wanted} == pytest.approx(wanted)
    text = cli("eval", run.path, *flags, "--by=domain", "--retrieval").stdout
    assert f"{result['auc']:.2f}" in text
    assert f"Pair is at {result['bias']:.3g}." in text


def test_by_gives_each_groups_own_metrics(run):
    rows, *arrays = dense(run)
    domains = np.array(run.open_cache().rows.extra["domain"])[rows]
    groups = run.evaluate(world="open", by="DOMAIN").by
    assert list(groups) == ["Cooking", "Music", "Soccer"]
    wanted = naive_metrics(*(a[domains == "Music"] for a in arrays), run.head.seen.numpy())
    assert {key: groups["Music"][key] for key in wanted} == pytest.approx(wanted)


def test_by_pair_shows_which_pairs_fail_and_what_they_are_taken_for(run, cli):
    _, scores, condition, obj = dense(run)
    best = (scores + run.bias["open"] * ~run.head.seen.numpy()).reshape(len(scores), -1).argmax(1)
    names = [f"{c} {o}" for c in run.vocabulary.conditions for o in run.vocabulary.objects]
    taken = defaultdict(Counter)
    for true, found in zip(len(OBJECTS) * condition + obj, best, strict=True):
        taken[names[true]][names[found]] += 1

    groups = run.evaluate(world="open", by="Pair").by
    assert groups.keys() == taken.keys()
    for name, group in groups.items():
        assert group["seen_samples"] + group["unseen_samples"] == taken[name].total()
        del taken[name][name]
        listed = {f"{p['condition']} {p['object']}": p["samples"] for p in group["taken_for"]}
        assert list(listed.values()) == [count for _, count in taken[name].most_common(3)]
        assert listed.items() <= taken[name].items()

    lines = cli("eval", run.path, "--world", "open", "--by", "pair").stdout.splitlines()
    first = lines[next(n for n, line in enumerate(lines) if "Taken for" in line) + 2]
    worst = " ".join(first.split()[:2])
    assert taken[worst].total() == max(wrong.total() for wrong in taken.values()) > 0
    assert "{} ({})".format(*taken[worst].most_common(1)[0]) in first
    assert "Unseen samples" in cli("eval", run.path, "--by", "domain").stdout


def test_the_bias_gives_validations_best_harmonic_mean(run):
    _, scores, condition, obj = dense(run, "val")
    seen = run.head.seen.numpy()
    right = (scores + run.bias["open"] * ~seen).reshape(len(scores), -1).argmax(
        1
    ) == 6 * condition + obj
    s, u = right[seen[condition, obj]].mean(), right[~seen[condition, obj]].mean()
    result = run.evaluate(split="val", world="open", protocol="exact")
    assert (result.hm, result.accuracy) == pytest.approx(
        (200 * s * u / (s + u), 100 * right.mean())
    )


def test_undefined_is_said_and_is_not_zero(run, cli):
    assert json.loads(cli("eval", run.path, "--split", "train", "--json").stdout)["auc"] is None
    assert "undefined" in cli("eval", run.path, "--split", "train").stdout


@pytest.mark.parametrize("share", [0, 0.1], ids=["one pair a clip", "also_true"])
def test_retrieval_equals_sorting_every_clip(run, monkeypatch, share):
    monkeypatch.setattr("dhd.runs.batches._BATCH_BYTES", 4000)
    rows, scores, condition, obj = dense(run)
    shows = np.random.default_rng(0).random((len(run.open_cache()), 5, 6)) < share
    cells = [";".join(map(" ".join, run.vocabulary.pairs(mask))) for mask in shows]
    monkeypatch.setitem(run.open_cache().rows.extra, "also_true", cells)
    figures = {"seen": [], "unseen": []}
    for c, o in set(zip(condition, obj, strict=True)):
        relevant = ((condition == c) & (obj == o) | shows[rows, c, o])[np.argsort(-scores[:, c, o])]
        precision = relevant.cumsum() / np.arange(1, len(relevant) + 1)
        row = [precision[relevant].mean(), *precision[[0, 4, 9]]]
        figures["seen" if run.head.seen[c, o] else "unseen"].append(row)
    result = run.evaluate(retrieval=True).retrieval
    for kind, rows in figures.items():
        assert list(result[kind].values()) == pytest.approx([len(rows), *100 * np.mean(rows, 0)])
    assert result["unseen"]["map"] < 100


def test_feasibility_scores_follow_their_definition(run):
    seen, lexicon = run.head.seen, run.head.lexicon
    verbs, nouns = lexicon.conditions.embeddings, lexicon.objects.embeddings
    scores = feasibility_scores(lexicon, seen)
    for c, o in (~seen).nonzero():
        nearest_object = torch.cosine_similarity(nouns[o], nouns[seen[c]]).max()
        nearest_condition = torch.cosine_similarity(verbs[c], verbs[seen[:, o]]).max()
        torch.testing.assert_close(scores[c, o], (nearest_object + nearest_condition) / 2)


def test_the_feasibility_threshold_is_the_best_on_validation(run, monkeypatch):
    in_val, in_test = torch.eye(5, 6), torch.eye(6).roll(1, 1)[:5]
    monkeypatch.setattr("dhd.evaluate.feasibility.feasibility_scores", lambda *_: in_val - in_test)
    result = run.evaluate(world="open", feasibility="compcos")
    assert result.feasibility == {"source": "compcos", "threshold": 1, "masked_pairs": 5}
    assert result.unseen == 0  # validation's choice, though it rules out the test pairs


def test_a_list_of_feasible_pairs_masks_the_rest(run, tmp_path):
    (tmp_path / "pairs.csv").write_text("verb,noun\nClose,Box\nlift,cup\nfly,kite\n")
    result = run.evaluate(world="open", feasibility=tmp_path / "pairs.csv")
    listed = run.vocabulary.mask([("close", "box"), ("lift", "cup")])
    assert figures_of(result) == pytest.approx(
        naive_metrics(*dense(run)[1:], run.head.seen.numpy(), listed)
    )
    assert result.feasibility["masked_pairs"] == 8


def test_pair_lists_define_the_seen_and_candidate_pairs(tmp_path):
    pairs = {"train": [("close", "box")], "test": [("close", "book"), ("lift", "kite")]}
    cache = make_cache(tmp_path / "cache", pairs=pairs)
    result = dhd.fit(cache, tmp_path / "run", head="linear", config={"epochs": 1}).evaluate()
    assert (result.seen_samples, result.unseen_samples, result.candidates) == (46, 24, 27)


def test_another_cache_brings_its_own_vocabulary(run, tmp_path):
    other = make_cache(tmp_path, labels(("fold", *CONDITIONS[:3]), OBJECTS[::-1][:4]), seed=5)
    result = run.evaluate(cache=other.path, world="open", by="condition")
    assert (result.candidates, result.seen_samples, result.unseen_samples) == (16, 16, 24)
    assert {
        "new_conditions": 1,
        "new_objects": 0,
        "seen_from": "cache",
    }.items() <= result.transfer.items()
    assert result.by["open"]["condition_accuracy"] > 75
    assert result.object_accuracy > 60


def test_a_manifest_of_some_clips_keeps_the_runs_world(run, tmp_path):
    rows = run.open_cache().rows
    table = zip(
        rows.path, rows.start, rows.end, rows.condition, rows.object, rows.split, strict=True
    )
    lines = [",".join(map(str, row)) for row in table if (row[3], row[5]) == ("open", "test")]
    (tmp_path / "some.csv").write_text("\n".join(["path,start,end,verb,noun,split", *lines]))
    result = run.evaluate(manifest=tmp_path / "some.csv", world="open")
    group = run.evaluate(by="condition", world="open").by["open"]
    del group["taken_for"]
    assert {key: getattr(result, key) for key in group} == pytest.approx(group)
    assert (result.candidates, result.transfer) == (30, None)


def test_words_that_the_cache_gained_after_training_are_named(tmp_path):
    cache = make_cache(tmp_path / "cache")
    run = dhd.fit(cache, tmp_path / "run", head="linear", config={"epochs": 1})
    make_cache(cache.path, [*labels(), ("fold", "book", "train"), ("fold", "box", "test")])
    with pytest.raises(dhd.DhdError, match=r"gained words since .* 'fold'.* --cache"):
        run.evaluate()
    assert run.evaluate(cache=cache.path).transfer["new_conditions"] == 1


def test_a_cache_without_a_train_split_uses_the_runs_seen_pairs(run, tmp_path):
    other = make_cache(tmp_path, [row for row in labels() if row[2] == "test"], seed=5)
    result = run.evaluate(cache=other)
    assert (result.seen_samples, result.unseen_samples, result.transfer["seen_from"]) == (
        40,
        30,
        "run",
    )


@pytest.mark.parametrize("term", ["condition", "object"])
def test_dropping_an_eps_term_equals_a_head_without_it(run, tmp_path, term):
    before, dropped = run.evaluate(), run.evaluate(drop_eps=term)
    assert run.evaluate() == before != dropped
    description = json.loads((run.path / "run.json").read_text())
    description["config"][f"eps_{term}"] = 0
    del description["digests"]  # as docs/runs.md says to, for an edit by hand
    shutil.copytree(run.path, tmp_path / "run")
    (tmp_path / "run" / "run.json").write_text(json.dumps(description))
    assert dhd.Run.load(tmp_path / "run", device="cpu").evaluate() == dropped


def test_clips_that_training_saw_are_refused(run, cli, tmp_path):
    swapped = [(c, o, {"train": "test", "test": "train"}.get(s, s)) for c, o, s in labels()]
    other = make_cache(tmp_path, swapped, noise=2.0)
    assert "all 160 test clips" in cli("eval", run.path, "--cache", other.path, fails=True).stderr


def test_mistakes_are_named(run, cli, tmp_path):
    def refusal(*flags):
        return cli("eval", run.path, *flags, fails=True).stderr

    assert "features per frame: 16 vs 8" in refusal("--cache", make_cache(tmp_path, dim=8).path)
    assert "Did you mean 'domain'" in refusal("--by", "domian")
    assert "top_k must be" in refusal("--top-k", 0)
    assert "--world open" in refusal("--feasibility", "compcos")
    assert "no file" in refusal("--world", "open", "--feasibility", "absent.csv")


def test_a_run_trained_on_a_manifest_that_has_moved(tmp_path, caplog):
    cache = make_cache(tmp_path / "cache")
    rows = cache.rows
    table = zip(
        rows.path, rows.start, rows.end, rows.condition, rows.object, rows.split, strict=True
    )
    lines = [",".join(map(str, row)) for row in table if row[4] != "tap"]
    manifest = tmp_path / "fewer.csv"
    manifest.write_text("\n".join(["path,start,end,verb,noun,split", *lines]))
    config = {"epochs": 1}
    wanted = dhd.fit(cache, tmp_path / "run", head="linear", config=config, manifest=manifest)
    wanted = wanted.evaluate()
    moved = manifest.rename(tmp_path / "moved.csv")
    run = dhd.Run.load(tmp_path / "run")
    with pytest.raises(dhd.DhdError, match="--manifest"):
        run.evaluate()
    assert run.evaluate(manifest=moved).auc == wanted.auc
    run.evaluate(cache=cache.path)
    assert "give --manifest too" in caplog.text


def test_a_group_with_no_unseen_sample_right_has_no_seen_figure(run, cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("verb,noun\nclose,box\nopen,cup\n")
    flags = ("--world", "open", "--feasibility", tmp_path / "pairs.csv", "--by", "condition")
    groups = json.loads(cli("eval", run.path, *flags, "--json").stdout)["by"]
    assert groups["lift"]["seen"] is None  # its one unseen pair is masked
    assert groups["lift"]["accuracy"] > 0 < groups["close"]["seen"]
    text = cli("eval", run.path, *flags).stdout
    assert re.search(r"lift +undefined +0\.00", text)
    assert "--protocol exact" in text

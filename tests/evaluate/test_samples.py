"""Intervals, and per-sample results that leave dhd or enter it."""

import csv
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support.synthetic import CONDITIONS, OBJECTS, make_cache

import dhd
from dhd.manifest.read_write import save_rows

CASES = Path(__file__).parents[1] / "metrics" / "cases"
SWEPT = ("seen", "unseen", "hm", "auc", "condition_accuracy", "object_accuracy")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("samples")


@pytest.fixture(scope="module")
def cache(home):
    cache = make_cache(home / "cache", noise=1.5)
    save_rows(cache.rows, home / "m.csv")
    return cache


@pytest.fixture(scope="module")
def run(cache, home):
    config = {"epochs": 3, "lr": 0.02, "pair_prior": False}
    return dhd.fit(cache, home / "run", head="linear", config=config, device="cpu")


@pytest.fixture(scope="module")
def scores(run, cache):
    """(rows, conditions, objects) of every row."""
    features = torch.from_numpy(cache.features[:]).float()
    return run.head.scores(features, run.head.encode_words(run.head.lexicon)).numpy()


@pytest.fixture(scope="module")
def test_rows(cache):
    return np.flatnonzero(np.equal(cache.rows.split, "test"))


@pytest.fixture
def ask(cli):
    return lambda *words: json.loads(cli(*words, "--json").stdout)


def swept(result):
    return pytest.approx({name: result[name] for name in SWEPT})


def test_intervals_are_by_file_unless_a_column_is_named(cli, ask, run):
    result = ask("eval", run.path, "--ci", "--by", "domain")
    assert (result["ci"]["group_by"], result["ci"]["groups"]) == ("path", 26)
    assert result["by"]["Cooking"]["ci"]["auc"] is None  # it has no seen sample
    for part in (result, result["by"]["Music"], result["by"]["Soccer"]):
        assert part["ci"]["auc"][0] < part["auc"] < part["ci"]["auc"][1]
    assert run.evaluate(ci=True).ci == result["ci"]
    assert run.evaluate(ci=True, group_by="id").ci["groups"] == 70
    printed = cli("eval", run.path, "--ci", "--group-by", "Domain")
    assert "95% from" in printed.stdout
    assert "only 3 groups" in printed.stderr
    assert "Add --ci" in cli("eval", run.path, "--group-by", "domain", fails=True).stderr
    assert "no column" in cli("eval", run.path, "--ci", "--group-by", "vid", fails=True).stderr
    assert pickle.loads(pickle.dumps(found := run.evaluate(ci=True, predictions=True))) == found


@pytest.mark.parametrize(("world", "k"), [("closed", 1), ("open", 7)])
def test_predictions_are_those_of_the_dense_scores(ask, run, cache, scores, tmp_path, world, k):
    for _ in range(2):  # an earlier table is replaced
        flags = ("--world", world, "--top-k", k, "--predictions", tmp_path / "p.csv")
        result = ask("eval", run.path, *flags)
    table = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert 100 * np.mean([int(r["rank"]) <= k for r in table]) == pytest.approx(result["accuracy"])
    seen = run.head.seen.numpy()
    allowed = seen | run.vocabulary.mask((r["condition"], r["object"]) for r in table)
    for row in table:
        own = scores[int(row["row"])] + result["bias"] * ~seen
        order = np.argsort(-np.where(allowed | (world == "open"), own, -np.inf), None)
        pairs = [(CONDITIONS[pair // 6], OBJECTS[pair % 6]) for pair in order]
        assert pairs.index((row["condition"], row["object"])) + 1 == int(row["rank"])
        assert pairs[:k] == [(row[f"condition_{n}"], row[f"object_{n}"]) for n in range(1, k + 1)]
        assert row["domain"] == cache.rows.extra["domain"][int(row["row"])]


def test_predictions_never_replace_a_manifest(cli, run, home):
    assert (
        "is a manifest" in cli("eval", run.path, "--predictions", home / "m.csv", fails=True).stderr
    )


@pytest.mark.parametrize("name", ["easy", "hard", "few"])
def test_the_metric_cases_are_reproduced_alone_and_by_a_manifest(ask, name, tmp_path):
    case = np.load(CASES / f"{name}.npz")
    lines = [f"{n}.jpg,c{c},o{o},train" for n, (c, o) in enumerate(np.argwhere(case["seen"]))]
    labels = zip(case["condition"], case["object"], strict=True)
    lines += [f"t{n}.jpg,c{c},o{o},test" for n, (c, o) in enumerate(labels)]
    (tmp_path / "m.csv").write_text("\n".join(["path,condition,object,split", *lines]))
    np.save(tmp_path / "s.npy", case["scores"])
    for setting, wanted in json.loads((CASES / "expected.json").read_text())[name].items():
        world, top_k = setting.split(" top")
        for source in (
            [CASES / f"{name}.npz"],
            [tmp_path / "s.npy", "--manifest", tmp_path / "m.csv"],
        ):
            found = ask("eval", "--world", world, "--top-k", top_k, "--scores", *source)
            assert {key: found[key] for key in wanted} == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize("world", ["closed", "open"])
def test_a_runs_saved_scores_give_its_own_figures(ask, run, home, tmp_path, world, monkeypatch):
    prior = torch.randn(5, 6, generator=torch.Generator().manual_seed(0)) * ~run.head.seen
    monkeypatch.setattr(run, "prior", prior)
    own = run.evaluate(world=world, top_k=2, ci=True, save_scores=tmp_path / "s.npz").to_json()
    flags = ("eval", "--scores", tmp_path / "s.npz", "--world", world, "--top-k", 2)
    assert ask(*flags, "--ci", "--manifest", home / "m.csv") == own
    assert ask(*flags) == {key: value for key, value in own.items() if key != "ci"}


def test_saved_scores_keep_their_split_and_mask_and_pair_with_a_run(cli, ask, run, tmp_path):
    saved, kept = tmp_path / "s.npz", tmp_path / "kept.txt"
    kept.write_text("\n".join(["condition,object", *(f"{CONDITIONS[0]},{o}" for o in OBJECTS)]))
    own = run.evaluate(world="open", feasibility=kept, save_scores=saved).to_json()
    assert own["feasibility"]["masked_pairs"]
    assert swept(own) == {k: ask("eval", "--scores", saved, "--world", "open")[k] for k in SWEPT}

    run.evaluate(split="val", save_scores=saved)
    assert "no scores of test rows" in cli("eval", "--scores", saved, fails=True).stderr
    assert "drawn alone" in cli("eval", "--scores", saved, "--split", "val", "--ci").stderr
    same = ask("compare", saved, run.path, "--split", "val")
    assert (same["group_by"], same["difference"]["ci"]["auc"]) == ("path", [0, 0])
    assert "with --scores" in cli("eval", saved, fails=True).stderr


def test_every_layout_gives_the_same_figures(ask, run, cache, scores, test_rows, home, tmp_path):
    own, wanted = scores[test_rows], run.evaluate().to_json()
    names = [f"{c} {o}" for c in CONDITIONS for o in OBJECTS]
    flat, backwards = own.reshape(len(own), -1), own[:, ::-1]
    torch.save({"logits": torch.from_numpy(flat)}, tmp_path / "flat.pt")
    words = {"scores": torch.from_numpy(backwards.copy()), "conditions": list(CONDITIONS[::-1])}
    torch.save(words | {"epoch": 3}, tmp_path / "lists.pt")
    clips = {"path": [cache.rows.path[n] for n in test_rows[::-1]], "scores": own[::-1]}
    np.savez(tmp_path / "clips.npz", start=cache.rows.start[test_rows[::-1]], **clips)
    moved = [f"D:\\clips\\{Path(cache.rows.path[n]).name}" for n in test_rows]
    np.savez(tmp_path / "moved.npz", scores=own, path=moved)
    np.savez(tmp_path / "rows.npz", scores=own[::-1], rows=test_rows[::-1])
    np.save(tmp_path / "all.npy", scores)
    np.savez_compressed(
        tmp_path / "named.npz", scores=backwards, Conditions=[c.upper() for c in CONDITIONS[::-1]]
    )
    np.savez(tmp_path / "pairs.npz", scores=flat[:, ::-1], pairs=names[::-1])
    np.savez(tmp_path / "ids.npz", scores=own[::-1], id=[f"clip{n}" for n in test_rows[::-1]])
    with h5py.File(tmp_path / "words.h5", "w") as file:
        file["scores"], file["conditions"] = backwards.astype(">f8"), list(CONDITIONS[::-1])
    rows = [
        [f"clip{n}", str(OBJECTS.index(cache.rows.object[n])), *map(repr, line.tolist())]
        for n, line in zip(test_rows, flat, strict=True)
    ]
    table = [["ID", "Noun", *(name.replace(" ", "_").title() for name in names)], *rows[::-1]]
    text = "\n".join(";".join(row).replace(".", ",") for row in table)
    (tmp_path / "table.csv").write_text(f"My model\n\n{text}")
    for file in sorted(tmp_path.iterdir()):
        found = ask("eval", "--scores", file, "--manifest", home / "m.csv")
        assert swept(wanted) == {name: found[name] for name in SWEPT}, file.name
        # Only val rows can choose the bias.
        assert found["bias"] == pytest.approx(wanted["bias"] * (file.stem == "all"), abs=1e-4)


def test_scores_that_look_mistaken_get_a_warning(cli, scores, test_rows, home, tmp_path):
    def warnings(values):
        np.savez(tmp_path / "s.npz", scores=values)
        printed = cli("eval", "--scores", tmp_path / "s.npz", "--manifest", home / "m.csv").stderr
        return " ".join(printed.split()).partition("Warning")[2]

    own = scores[test_rows]
    assert not warnings(own)
    assert "probabilities" in warnings(1 / (1 + np.exp(-own)))
    assert "Rescale" in warnings(own * 1e4)
    assert "tells objects no better than chance" in warnings(own[:, :, ::-1])
    assert "conditions and objects" in warnings(np.random.default_rng(0).permutation(own))


def test_scores_that_do_not_fit_are_refused(cli, run, cache, scores, test_rows, home, tmp_path):
    own = scores[test_rows]
    spoilt = own.copy()
    spoilt[3] = np.nan
    verbs = [cache.rows.condition[row] for row in test_rows]
    for arrays, message in [
        ({"scores": own, "condition": verbs[::-1]}, "has the condition"),
        ({"scores": own, "condition": ["other"] * 70}, "has the condition"),
        ({"scores": own, "condition": [4 - CONDITIONS.index(v) for v in verbs]}, "not the manif"),
        ({"scores": own, "verbs": CONDITIONS[::-1]}, "does not know: 'verbs'"),
        ({"scores": own, "path": ["/elsewhere/a.mp4"] * 70}, "has the path"),
        ({"scores": own, "rows": test_rows + 1000}, "must hold row numbers"),
        ({"scores": own, "condition": CONDITIONS}, "5 entries for 70 samples"),
        ({"scores": own, "id": [f"clip{test_rows[0]}"] * 70}, "more than once"),
        ({"scores": own, "start": np.full(70, 1e6)}, "has the start"),
        ({"scores": own, "closed_bias": np.nan}, "one finite number"),
        ({"scores": own[1:]}, "has scores of 69 samples"),
        ({"scores": own[:, 1:]}, "has 4 x 6 scores a sample"),
        ({"scores": own[:, 0, 0]}, "Save them as"),
        ({"scores": spoilt}, "sample 3 (counted from 0)"),
        ({"conditions": CONDITIONS, "objects": OBJECTS}, "no array named scores"),
        ({"scores": own[:, 0], "pairs": [f"close {o}" for o in OBJECTS]}, "lacks the scores of"),
        ({"scores": own, "objects": ["book"] * 6}, "twice"),
        ({"scores": own, "object": np.arange(70) % 6}, "not the manifest's"),
        ({"scores": own, "id": ["x"] * 70}, "has the id"),
        ({"scores": np.array([{}])}, "never unpickles"),
    ]:
        np.savez(tmp_path / "s.npz", **arrays)
        flags = ("--scores", tmp_path / "s.npz", "--manifest", home / "m.csv")
        assert message in cli("eval", *flags, fails=True).stderr
    np.savez(tmp_path / "s.npz", own)
    assert "--manifest" in cli("eval", *flags[:2], fails=True).stderr
    assert "no use with --scores" in cli("eval", *flags, "--retrieval", fails=True).stderr
    assert "or else" in cli("eval", run.path, *flags, fails=True).stderr


@pytest.fixture(scope="module")
def sweep(cli, cache, home):
    flags = ("--head", "compcos", "--grid", "lr=1e-7,0.01,0.0101", "--seeds", "0,1")
    return home / "sweep", json.loads(
        cli("sweep", cache.path, "-o", home / "sweep", *flags, "--set", "epochs=3", "--json").stdout
    )["results"]


def test_compare_pairs_runs_rows_and_scores(cli, ask, run, sweep, scores, test_rows, home):
    folder, (best, _, worst) = sweep
    found = ask("compare", folder, f"{folder}:compcos LR=0.0000001")
    lead = best["test"]["closed"]["auc"]["mean"] - worst["test"]["closed"]["auc"]["mean"]
    assert found["difference"]["auc"] == pytest.approx(lead)
    assert 0 < found["difference"]["ci"]["auc"][0] < lead
    assert (found["within_noise"]["auc"], found["b"]["runs"]) == (False, worst["runs"])
    assert (
        ask("compare", folder, Path(worst["runs"][0]).parent)["difference"] == found["difference"]
    )

    swapped = ask("compare", Path(worst["runs"][0]).parent, folder)
    assert (swapped["a"], swapped["b"]) == (found["b"], found["a"])

    np.save(home / "own.npy", scores[test_rows])
    same = ask("compare", run.path, home / "own.npy", "--manifest", home / "m.csv")
    assert same["difference"]["ci"]["auc"] == pytest.approx([0, 0], abs=1e-3)
    assert same["a"]["ci"]["auc"] == run.evaluate(ci=True).ci["auc"]
    assert "within noise" in cli("compare", run.path, run.path).stdout
    assert "has no row 'tmn'" in cli("compare", run.path, f"{folder}:tmn", fails=True).stderr
    assert "cannot be paired" in cli("compare", run.path, CASES / "few.npz", fails=True).stderr


def test_a_report_has_intervals_marks_close_leads_and_takes_scores(
    ask, run, sweep, scores, home, tmp_path
):
    np.save(tmp_path / "theirs.npy", scores)
    flags = (sweep[0], tmp_path / "theirs.npy", "--manifest", home / "m.csv", "-o", tmp_path / "r")
    results = ask("report", *flags)["results"]
    assert [r["within_noise"]["closed"] for r in results] == [True, True, False, True]
    theirs = results[-1]
    assert theirs["val"]["open"]["auc"]["mean"] == pytest.approx(run.validation["open"]["auc"])
    assert theirs["ci"]["open"]["auc"] == pytest.approx(
        run.evaluate(world="open", ci=True).ci["auc"]
    )
    assert "data set 1 of" not in (tmp_path / "r" / "report.html").read_text()
    lines = (tmp_path / "r" / "report.md").read_text().splitlines()[2:]
    assert ["]†" in line for line in lines] == [True, True, False, True]
    table = list(csv.DictReader((tmp_path / "r" / "report.csv").read_text().splitlines()))
    assert float(table[0]["test_closed_auc_low"]) == results[0]["ci"]["closed"]["auc"][0]
    brief = ask("report", *flags[:-1], tmp_path / "t.md", "--best", "--no-ci")["results"]
    assert [(r["label"], r["ci"]) for r in brief] == [(results[0]["label"], {}), ("", {})]


def test_explaining_one_step_without_a_grid_says_what_is_missing(cli, tmp_path):
    cache = make_cache(tmp_path / "cache", frames=1)
    run = dhd.fit(cache, tmp_path / "run", head="linear", config={"epochs": 1}, device="cpu")
    assert "nothing to map" in cli("predict", run.path, "--row", 0, "--explain", "--json").stderr


def test_every_heads_best_row_has_a_curve_under_its_short_name(cli, sweep, scores, home, tmp_path):
    for n in range(6):
        np.save(tmp_path / f"s{n}.npy", scores)
    flags = ("--manifest", home / "m.csv", "--best", "--no-ci", "-o", tmp_path / "r.html")
    cli("report", sweep[0], *sorted(tmp_path.iterdir()), *flags)
    page = (tmp_path / "r.html").read_text()
    assert page.count("<summary><span>") == 7
    assert "</span>compcos</span>" in page

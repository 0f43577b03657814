import json
import shutil
import statistics
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.synthetic import labels, make_cache

import dhd
from dhd.cache.features import Features
from dhd.cli.sweep import fitting_columns
from dhd.sweep import runner
from dhd.sweep.plan import Plan
from dhd.sweep.scoring import HeldOutScorer

SHORT = ("--set", "epochs=2", "--set", "batch_size=64")
SMALL_DHD = (*SHORT, "--set", "width=16", "--set", "attention_heads=2")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("sweep") / "cache", noise=2.5).path


@pytest.fixture
def sweep(cli, cache, tmp_path):
    def run(*flags, on=cache, fails=False):
        return cli("sweep", on, "-o", tmp_path / "sweep", *flags, fails=fails)

    return run


def results(outcome):
    return json.loads(outcome.stdout)["results"]


def weights(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("weights.safetensors")}


def test_figures_are_the_mean_and_spread_of_separate_runs(sweep, cache, tmp_path):
    found = results(sweep("--head", "linear", "--grid", "lr=0.0001,0.02", *SHORT, "--json"))
    assert [r["label"] for r in found] == ["learning_rate=0.02", "learning_rate=0.0001"]
    settings = {"epochs": 2, "batch_size": 64, "lr": 0.02}
    runs = [
        dhd.fit(cache, tmp_path / str(seed), head="linear", config=settings, seed=seed)
        for seed in (0, 1, 2)
    ]
    for split in ("val", "test"):
        for world in ("closed", "open"):
            aucs = [run.evaluate(split=split, world=world).auc for run in runs]
            expected = {"mean": statistics.mean(aucs), "std": statistics.stdev(aucs)}
            assert found[0][split][world]["auc"] == pytest.approx(expected)
    assert [dhd.Run.load(path).weights_digest for path in found[0]["runs"]] == [
        run.weights_digest for run in runs
    ]


@pytest.mark.needs_cuda
def test_a_sweep_and_its_report_run_on_cuda(cli, sweep, tmp_path):
    (found,) = results(sweep("--seeds", "0", *SMALL_DHD, "--device", "cuda", "--json"))
    run = dhd.Run.load(found["runs"][0], device="cuda")
    assert found["test"]["open"]["auc"]["mean"] == pytest.approx(run.evaluate(world="open").auc)
    cli("report", tmp_path / "sweep", "-o", tmp_path / "page.html", "--device", "cuda")
    assert "Commonest confusions" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_ranking_follows_val_when_test_disagrees(sweep, tmp_path):
    flags = ("--head", "linear", "--grid", "lr=0.0001,0.02", "--seeds", "0", *SHORT, "--json")
    best, worst = results(sweep(*flags))
    path = Path(worst["runs"][0]).with_suffix(".json")
    stored = json.loads(path.read_text())
    stored["test"]["closed"]["auc"] = stored["test"]["open"]["auc"] = 100.0
    path.write_text(json.dumps(stored))
    again = results(sweep(*flags))
    assert [r["label"] for r in again] == [best["label"], worst["label"]]
    assert again[1]["test"]["closed"]["auc"] == {"mean": 100.0, "std": None}


def test_features_are_read_once(sweep, monkeypatch):
    reads, read = Counter(), Features.__getitem__
    monkeypatch.setattr(
        Features, "__getitem__", lambda self, rows: reads.update(rows.tolist()) or read(self, rows)
    )
    sweep("--head", "linear,compcos", "--seeds", "0,1", *SHORT)
    for row, (_, _, split) in enumerate(labels()):
        # Each of the four runs also calibrates its head on a bounded sample of train rows.
        assert 1 <= reads[row] <= (5 if split == "train" else 1)


@pytest.fixture
def reads_of_test_rows(monkeypatch):
    """How many test rows each read takes from a cache, with inference in batches of 8."""
    is_test = np.array([split == "test" for *_, split in labels()])
    counts, read = [], Features.__getitem__
    monkeypatch.setattr("dhd.runs.batches.inference_batch_size", lambda *_: 8)
    monkeypatch.setattr(
        Features,
        "__getitem__",
        lambda self, rows: counts.append(is_test[rows].sum()) or read(self, rows),
    )
    return counts


def assert_streamed(counts):
    """Rows that are not kept are read a batch at a time, and again for the second world."""
    assert max(counts) == 8
    assert sum(counts) == 2 * sum(split == "test" for *_, split in labels())


def test_a_memory_budget_is_kept_for_test_rows_too(sweep, reads_of_test_rows):
    flags = ("--head", "linear", "--seeds", "0", "--set", "memory_gb=1", *SHORT, "--json")
    (found,) = results(sweep(*flags))
    assert_streamed(reads_of_test_rows)
    assert found["test"]["closed"]["auc"]["mean"] == dhd.Run.load(found["runs"][0]).evaluate().auc


def test_test_rows_stream_within_slurms_limit(sweep, tmp_path, monkeypatch, reads_of_test_rows):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    large = make_cache(tmp_path / "cache", dim=256).path
    sweep(
        "--head", "linear", "--seeds", "0", "--set", "epochs=1", "--set", "batch_size=32", on=large
    )
    assert_streamed(reads_of_test_rows)


def test_more_values_and_seeds_train_only_what_is_new(sweep, tmp_path):
    sweep("--head", "linear", "--grid", "lr=0.01", "--seeds", "0", *SHORT)
    before = weights(tmp_path)
    found = results(
        sweep("--head", "Linear", "--grid", "LR=[1e-2, 2e-2]", "--seeds", "0, 1", *SHORT, "--json")
    )
    assert [r["seeds"] for r in found] == [[0, 1], [0, 1]]
    assert len(weights(tmp_path)) == 4
    assert before.items() <= weights(tmp_path).items()


def test_an_interrupted_sweep_resumes(sweep, tmp_path, monkeypatch):
    flags = ("--head", "linear", "--seeds", "0,1", *SHORT)
    score = HeldOutScorer.score

    def interrupt_the_second_seed(test, run):
        if run.config["seed"] == 1:
            raise KeyboardInterrupt
        return score(test, run)

    with monkeypatch.context() as patch:
        patch.setattr(HeldOutScorer, "score", interrupt_the_second_seed)
        sweep(*flags, fails=True)
    before = weights(tmp_path)
    resumed = sweep(*flags, "--json")
    assert "1 are already trained" in resumed.stderr
    assert results(resumed)[0]["seeds"] == [0, 1]
    assert weights(tmp_path) == before


def test_two_processes_share_the_runs_and_both_see_all(cache, tmp_path, monkeypatch):
    """The second starts while the first is at its first run, and so takes the other two."""
    plan = Plan(shared={"head": "linear", "epochs": 1})
    second, trained, rest_is_done, attempt = [], [], threading.Event(), runner._attempt

    def start_the_second(data, test, path, *rest):
        if not second:
            second.append(pool.submit(runner.run_sweep, cache, tmp_path, plan, overwrite=True))
            assert rest_is_done.wait(20)
            assert not second[0].done()
        outcome = attempt(data, test, path, *rest)
        trained.append(path.name)
        if len(trained) == 2:
            rest_is_done.set()
        return outcome

    monkeypatch.setattr(runner, "_attempt", start_the_second)
    with ThreadPoolExecutor(1) as pool:
        assert runner.run_sweep(cache, tmp_path, plan, overwrite=True) == second[0].result() == 0
    assert trained == ["seed-1", "seed-2", "seed-0"]


def test_a_deleted_run_and_overwrite_train_again(sweep, tmp_path):
    flags = ("--head", "linear", "--seeds", "0", *SHORT, "--json")
    shutil.rmtree(results(sweep(*flags))[0]["runs"][0])
    sweep(*flags)
    before = weights(tmp_path)
    sweep(*flags, "--overwrite")
    assert len(before) == 1
    assert weights(tmp_path).keys() == before.keys()
    assert weights(tmp_path) != before


def test_it_goes_on_past_failed_runs(sweep):
    flags = ("--head", "zero-shot", "--head", "dhd", "--grid", "lr=1e30,0.01", "--seeds", "0")
    outcome = sweep(*flags, *SMALL_DHD, "--json", fails=True)
    assert [(r["head"], r["label"]) for r in results(outcome)] == [("dhd", "learning_rate=0.01")]
    errors = {f["head"]: f["error"] for f in json.loads(outcome.stdout)["failed"]}
    assert "NaN" in errors["dhd"]
    assert "zero-shot" in errors
    assert (
        "Failed: dhd, learning_rate=1e+30, seed 0" in sweep(*flags, *SMALL_DHD, fails=True).stdout
    )


def test_a_crash_in_a_users_head_is_listed_and_ranks_its_setting_last(sweep, tmp_path, monkeypatch):
    (tmp_path / "moody.py").write_text(
        "import torch\n"
        "from dhd.heads.linear import Linear\n"
        "class Moody(Linear):\n"
        "    def calibrate(self, *data):\n"
        "        if torch.initial_seed() == 1:\n"
        "            raise KeyError('bad day')\n"
        "        super().calibrate(*data)\n"
    )
    monkeypatch.chdir(tmp_path)
    sweep("--head", "linear", "--set", "lr=1e-6", "--seeds", "0,1", *SHORT)
    flags = ("--head", "moody:Moody", "--set", "lr=0.02", "--seeds", "0,1", *SHORT, "--json")
    outcome = sweep(*flags, fails=True)
    steady, moody = results(outcome)
    assert moody["seeds"] == [0]
    assert moody["val"]["closed"]["auc"]["mean"] > steady["val"]["closed"]["auc"]["mean"]
    assert json.loads(outcome.stdout)["failed"][0]["error"] == "KeyError: 'bad day'"


def test_a_key_applies_to_the_heads_that_have_it(sweep):
    flags = ("--head", "dhd", "--head", "linear", "--grid", "alpha=0,1", "--seeds", "0")
    found = results(sweep(*flags, *SMALL_DHD, "--json"))
    assert sorted(r["head"] for r in found) == ["dhd", "dhd", "linear"]
    assert {r["label"] for r in found if r["head"] == "dhd"} == {"alpha=0 (no L_ocd)", "alpha=1"}


def test_ablations_change_one_factor_and_share_the_default(sweep, tmp_path):
    flags = ("--seeds", "0", *SMALL_DHD, "--set", "epochs=1", "--json")
    assert len(results(sweep("--ablation", "branches", *flags))) == 4
    found = results(sweep("--ablation", "all", *flags))
    assert len(found) == len(weights(tmp_path)) == 21
    (default,) = (r["config"] for r in found if r["label"] == "default")
    changes = [[k for k in default if r["config"][k] != default[k]] for r in found]
    assert sorted(map(len, changes)) == [0] + 20 * [1]
    factors = {"branches", "alpha", "beta", "sigma", "delta", "copula_sign"}
    assert {key for keys in changes for key in keys} == factors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--grid", "dropuot=0.1,0.2"), "Did you mean 'dropout'?"),
        (("--grid", "dropout=0.1,1.5"), "dropout must be a number, at least 0 and below 1"),
        (("--grid", "width=32,33"), "width (33) must be a multiple"),
        (("--head", "linear", "--ablation", "branches"), "Unknown setting 'branches' for linear"),
        (("--ablation", "everything"), "Unknown ablation"),
        (("--head", "dhd", "--head", "liner"), "Did you mean 'linear'?"),
        (("--seeds", "0,x"), "seed must be a whole number"),
        (("--grid", "dropout="), "no values for dropout"),
        (("--grid", "alpha=0,5;1,5"), "mix commas and semicolons"),
        (("--vary", "dropout"), "KEY=V1,V2"),
        (("--preset", "zappos"), "Unknown preset"),
        (("--device", "abacus"), "Unknown device"),
        ([f"--grid=k{i}=1,2,3,4,5,6,7,8,9" for i in range(12)], "over the limit of 10,000"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(sweep, tmp_path, flags, message):
    assert message in sweep(*flags, fails=True).stderr
    assert not (tmp_path / "sweep").exists()


def test_a_sweep_file_gives_each_head_its_own_settings(sweep, tmp_path):
    file = tmp_path / "sweep.yaml"
    file.write_text(
        "seeds: [4, 5]\n"
        "set: {epochs: 9}\n"
        "grid: {weight_decay: [0, 1e-1]}\n"
        "variants:\n"
        "  - {head: linear, lr: 0.02}\n"
        "  - {head: compcos, lr: 0.003}\n"
    )
    found = results(sweep("--file", file, "--seeds", "7", "--set", "epochs=1", "--json"))
    keys = ("learning_rate", "weight_decay", "epochs")
    assert {(r["head"], *r["seeds"], *(r["config"][k] for k in keys)) for r in found} == {
        (head, 7, rate, decay, 1)
        for head, rate in (("linear", 0.02), ("compcos", 0.003))
        for decay in (0, 0.1)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gird: {lr: [1]}", "Did you mean 'grid'?"),
        ("", "is empty"),
        ("grid: [lr]", "grid must map settings"),
        ("seed: 1\nseeds: [2, 3]", "seeds is given twice"),
        ("variants: [{head: linear, alpha: 2}, {head: dhd}]", "'alpha' for linear"),
    ],
)
def test_mistakes_in_a_sweep_file_are_named(sweep, tmp_path, text, message):
    (tmp_path / "sweep.yaml").write_text(text)
    assert message in sweep("--file", tmp_path / "sweep.yaml", fails=True).stderr


def test_other_test_labels_cannot_join_a_sweep(sweep, tmp_path):
    flags = ("--head", "linear", "--seeds", "0", *SHORT)
    sweep(*flags)
    rows = labels()
    last_test = max(i for i, row in enumerate(rows) if row[2] == "test")
    rows[last_test] = ("close", "cup", "test")
    other = make_cache(tmp_path / "other", rows, noise=2.5)
    assert "other clips, labels or splits" in sweep(*flags, on=other.path, fails=True).stderr


def test_a_foreign_folder_and_a_newer_format_are_refused(sweep, tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "notes.txt").write_text("mine")
    assert "is not a sweep" in sweep(fails=True).stderr
    (tmp_path / "sweep" / "sweep.json").write_text('{"format_version": 99}')
    assert "Upgrade dhd" in sweep(fails=True).stderr


def test_without_val_and_test_nothing_is_ranked_or_invented(sweep, tmp_path):
    only_train = make_cache(tmp_path / "cache", [row for row in labels() if row[2] == "train"])
    outcome = sweep("--head", "linear", "--seeds", "0,1", *SHORT, on=only_train.path)
    assert outcome.stdout.count("undefined") == 4
    assert "not ranked" in outcome.stdout
    assert outcome.stderr.count("no val rows") == 1


def test_a_narrow_terminal_loses_the_least_needed_columns_first():
    columns = {name: ["12.34 ± 5.67"] for name in ("Val AUC", "Val open", "Test open", "Train s")}
    assert fitting_columns(columns, 59) == columns
    assert list(fitting_columns(columns, 58)) == ["Val AUC", "Test open", "Train s"]
    assert list(fitting_columns(columns, 5)) == ["Val AUC"]

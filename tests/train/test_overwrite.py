"""--overwrite leaves the previous run whole until the new one is."""

import json
import os
import shutil
from itertools import count

import pytest
from support.synthetic import make_cache

import dhd
from dhd.runs.folder import RunFolder
from dhd.train import loop


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("cache"), noise=1.5)


@pytest.fixture
def fit(cache, tmp_path):
    def fit(seed, folder="run", epochs=3, **options):
        options |= {"head": "linear", "config": {"epochs": epochs}, "seed": seed}
        return dhd.fit(cache, tmp_path / folder, **options)

    return fit


def stop(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("overwrite", [True, False])
def test_an_interruption_keeps_the_previous_run_and_resumes(fit, overwrite):
    old = fit(0)
    with pytest.raises(KeyboardInterrupt):
        fit(1, overwrite=True, on_epoch=stop)
    assert dhd.Run.load(old.path).evaluate() == old.evaluate()
    assert fit(0).weights_digest == old.weights_digest

    epochs = []
    new, unbroken = fit(1, overwrite=overwrite, on_epoch=epochs.append), fit(1, "unbroken")
    assert [entry["epoch"] for entry in epochs] == [2, 3]
    assert dhd.Run.load(old.path).weights_digest == unbroken.weights_digest != old.weights_digest
    assert {p.name for p in new.path.iterdir()} == {p.name for p in unbroken.path.iterdir()}


def test_a_damaged_checkpoint_does_not_block_overwriting(fit):
    old = fit(0)
    with pytest.raises(KeyboardInterrupt):
        fit(1, overwrite=True, on_epoch=stop)
    next(old.path.rglob("checkpoint.safetensors")).write_bytes(b"damaged")
    with pytest.raises(dhd.DhdError, match="again with --overwrite"):
        fit(1, overwrite=True)
    assert fit(1, overwrite=True).config["seed"] == 1


def test_a_kill_at_any_rename_leaves_one_whole_run(fit, cache, tmp_path, monkeypatch):
    columns = ("path", "start", "end", "condition", "object", "split")
    cells = zip(*(getattr(cache.rows, name) for name in columns), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    old, numbers = fit(0, epochs=1, manifest=rows), count()

    def after_a_copy(rename):
        def copying(*paths):
            copy = tmp_path / f"killed{next(numbers):02}"
            # The lease would name this process, which lives on.
            shutil.copytree(old.path, copy, ignore=shutil.ignore_patterns("*.lease"))
            rename(*paths)

        return copying

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        new = fit(1, epochs=1, manifest=rows[1:], overwrite=True)
    killed = sorted(tmp_path.glob("killed*"))
    whole = [(old.weights_digest, len(rows)), (new.weights_digest, len(rows) - 1)]
    runs = map(dhd.Run.load, killed)
    found = [whole.index((run.weights_digest, len(run.open_cache()))) for run in runs]
    assert found == sorted(found) and set(found) == {0, 1}
    assert fit(2, killed[-2].name, epochs=1, overwrite=True).config["seed"] == 2


def test_a_run_that_is_replaced_while_it_loads_is_not_mixed(fit, monkeypatch):
    old, read_task = fit(0), RunFolder.read_task

    def replaced_meanwhile(folder):
        monkeypatch.undo()
        fit(1, overwrite=True)
        return read_task(folder)

    monkeypatch.setattr(RunFolder, "read_task", replaced_meanwhile)
    assert dhd.Run.load(old.path).config["seed"] == 1


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_a_sweep_keeps_its_runs_and_figures(cli, cache, tmp_path, monkeypatch, fault):
    def fail(*_, **__):
        raise fault

    command = "sweep", cache.path, "-o", tmp_path, "--head", "linear", "--set", "epochs=2"
    command += ("--seeds", "0", "--json")
    (result,) = json.loads(cli(*command).stdout)["results"]
    outcomes = {file: file.read_bytes() for file in tmp_path.glob("*/seed-0.json")}
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_log_epoch", fail)
        cli(*command, "--overwrite", fails=True)
    assert dhd.Run.load(result["runs"][0]).evaluate().auc == result["test"]["closed"]["auc"]["mean"]
    assert outcomes == {file: file.read_bytes() for file in tmp_path.glob("*/seed-0.json")}
    assert json.loads(cli(*command).stdout)["results"][0]["test"] == result["test"]
    assert not list(tmp_path.rglob("checkpoint.safetensors"))

import json
import re
from contextlib import contextmanager
from dataclasses import make_dataclass

import pytest
import torch
from support.synthetic import make_cache

from dhd.heads.base import Task
from dhd.heads.dhd.model import DHD
from dhd.runs.config import read_config, resolve_config
from dhd.runs.digests import json_digest
from dhd.runs.folder import RunFolder
from dhd.runs.migrate import migrate_settings


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("cache")).path


def resolved(preset=None, samples=3000, **settings):
    task = Task(samples, 8, 4, False, torch.ones(2, 4), torch.ones(2, 4), torch.eye(2).bool())
    return resolve_config(DHD, task, preset, settings).to_json()


@pytest.mark.parametrize(
    ("preset", "values"),
    [("ut-zappos", (2.5e-4, 64, 3)), ("cgqa", (1e-4, 64, 5)), ("c-egoexo", (1.25e-4, 256, 3))],
)
def test_presets_are_the_papers(preset, values):
    config = resolved(preset)
    assert (config["learning_rate"], config["batch_size"], config["warmup_epochs"]) == values
    shared = {"width": 1024, "attention_heads": 16, "dropout": 0.5, "epochs": 50, "kernel": 8}
    assert shared.items() <= config.items()


def test_a_preset_leaves_out_what_was_tuned_since():
    paper = {"eps_condition": 0.1, "eps_object": 0.1, "temperature": 1, "weight_decay": 0.01}
    assert (paper | {"pair_prior": False}).items() <= resolved("cgqa").items()
    assert resolved()["pair_prior"]


def test_defaults_suit_the_amount_of_data():
    tiny, small, large = (resolved(samples=samples) for samples in (200, 3000, 187_000))
    schedule = {"batch_size", "epochs", "warmup_epochs", "average_epochs", "patience"}
    assert {key for key in small if small[key] != large[key]} == schedule
    assert resolved(samples=19_900) == resolved(samples=20_100)
    assert tiny["epochs"] > small["epochs"] >= large["epochs"]
    assert small["batch_size"] < large["batch_size"]


def test_the_default_learning_rate_follows_the_width():
    for samples in (3000, 187_000):
        rates = [resolved(samples=samples, width=n)["learning_rate"] for n in (128, 256, 512, 1024)]
        assert rates == [4e-3, 2e-3, 1e-3, 5e-4]
    assert resolved(width=512, lr=0.01)["learning_rate"] == 0.01
    assert resolved("cgqa", width=512)["learning_rate"] == 1e-4


NARROW = ("--set", "width=16", "--set", "epochs=2", "--json")


@contextmanager
def as_first_release(folder):
    """Train with other defaults, and leave only the keys that the first release stored."""
    old = {"learning_rate": 0.001, "width": 16, "dropout": 0.5, "average_epochs": 0.0}
    added = migrate_settings({"head": "dhd", "config": {}})["config"]
    with pytest.MonkeyPatch.context() as patch:
        for module in ("dhd.train.fit", "dhd.sweep.runner"):
            patch.setattr(
                f"{module}.resolve_config", lambda *a: resolve_config(*a[:4], old | added)
            )
        yield
    for file in [*folder.rglob("run.json"), *folder.rglob("setting.json")]:
        stored = json.loads(file.read_text())
        stored = {k: stored[k] for k in stored.keys() - {"kept_defaults", "digests", "digest"}}
        stored["config"] = {k: v for k, v in stored["config"].items() if k not in added}
        file.write_text(json.dumps(stored))
        if file.name == "setting.json":
            digest = json_digest([stored["head"], stored["config"]])[:10]
            file.parent.rename(folder / f"dhd-{digest}")


@pytest.mark.parametrize("is_finished", [True, False])
def test_an_old_run_keeps_the_settings_that_its_command_gave_then(
    cache, cli, tmp_path, is_finished
):
    def settings(*flags):
        config = json.loads(cli("train", cache, "-o", tmp_path, *NARROW, *flags).stdout)["config"]
        return config["learning_rate"], config["dropout"], config["pair_prior"]

    with as_first_release(tmp_path):
        cli("train", cache, "-o", tmp_path, *NARROW)
    if not is_finished:
        file = tmp_path / "run.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"result": None}))
    asked = cli("train", cache, "-o", tmp_path, *NARROW, "--set", "pair_prior=on", fails=True)
    assert "(pair_prior: False vs True)" in asked.stderr
    assert settings() == settings() == (0.001, 0.5, False)
    assert settings("--overwrite") == (0.032, 0.1, True)


def test_an_old_sweep_keeps_its_defaults_until_it_is_overwritten(cache, cli, tmp_path):
    def rates(*flags):
        """By row, each seed's rate."""
        printed = cli("sweep", cache, "-o", tmp_path, *NARROW, *flags).stdout
        rows = [result["runs"] for result in json.loads(printed)["results"]]
        return sorted(
            [RunFolder(run).describe()["config"]["learning_rate"] for run in runs] for runs in rows
        )

    with as_first_release(tmp_path):
        rates("--seeds", "0")
    assert rates("--seeds", "0,1") == [[0.001, 0.001]]
    assert rates("--seeds", "0", "--overwrite") == [[0.001, 0.001], [0.032]]
    assert rates("--seeds", "0,2") == [[0.001, 0.001], [0.032, 0.032]]


def test_an_old_sweep_resumes_within_the_first_run_of_a_setting(cache, cli, tmp_path, monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt

    command = ("sweep", cache, "-o", tmp_path, *NARROW, "--seeds", "0")
    with as_first_release(tmp_path), monkeypatch.context() as patch:
        cli(*command, "--grid", "alpha=1")
        patch.setattr("dhd.train.loop._log_epoch", stop)
        cli(*command, "--grid", "alpha=1,2", fails=True)
    (checkpoint,) = tmp_path.rglob("checkpoint.safetensors")
    (first_epoch,) = json.loads(checkpoint.with_name("history.json").read_text())
    home = checkpoint.parents[1].rename(tmp_path / "dhd-0123456789")
    cli(*command, "--grid", "alpha=1,2")
    history = RunFolder(home / "seed-0").read_history()
    assert len(history) == 2 and history[0] == first_epoch


def test_a_head_keeps_an_option_whose_name_the_loop_took_later():
    class Older(DHD):
        Options = make_dataclass("Options", [("pair_prior", float, 0.5)])
        defaults = classmethod(lambda *_: {})

    config = resolve_config(Older, None, None, {"pair_prior": 2})
    assert (config.options.pair_prior, config.training.pair_prior) == (2, False)


def test_fewer_epochs_keep_the_warmups_share():
    assert resolved("cgqa", epochs=10)["warmup_epochs"] == 1
    assert resolved("cgqa", epochs=10, warmup_epochs=4)["warmup_epochs"] == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", '\ufeffEpochs = 7\r\n\r\nlearning-rate = 2e-4\r\nbranches = "No-Context"\r\n'),
        ("a.YAML", "# mine\nepochs: 7.0\nlr: 2e-4\nbranches: no_context\n"),
        ("a.json", '\ufeff{"epochs": "7", "Learning Rate": 0.0002, "branches": " no-context "}'),
    ],
)
def test_config_files_as_people_write_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    wanted = resolved(epochs=7, learning_rate=2e-4, branches="no-context")
    assert resolved(**read_config(tmp_path / name)) == wanted


def test_flags_override_the_file(cache, cli, tmp_path):
    (tmp_path / "a.toml").write_text('head = "linear"\nepochs = 9\nseed = 5\nbatch_size = 50\n')
    flags = ["--config", tmp_path / "a.toml", "--set", "Epochs = 1", "--seed", 6, "--json"]
    result = json.loads(cli("train", cache, "-o", tmp_path / "run", *flags).stdout)
    assert result["head"] == "linear"
    assert {"epochs": 1, "seed": 6, "batch_size": 50}.items() <= result["config"].items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set epocs=3", "Unknown setting 'epocs'. Did you mean 'epochs'?"),
        ("--set dropout=1", "dropout must be a number, at least 0 and below 1, not '1'"),
        ("--set epochs=2.5", "epochs must be a whole number"),
        ("--set learning_rate=nan", "learning_rate must be a number, above 0"),
        ("--set learning_rate=inf", "learning_rate must be a number, above 0"),
        ("--set learning_rate=1e300", "learning_rate must be a number, above 0 and at most"),
        ("--set memory_gb=1e300", "memory_gb must be a number, above 0 and at most"),
        ("--set width=100", "multiple of attention_heads"),
        ("--set branches=left", "one of both, condition-first"),
        ("--set memory_gb=1e-9", "memory_gb must be above"),
        ("--set epochs", "KEY=VALUE"),
        ("--seed -1", "seed must be a whole number, at least 0"),
        ("--preset zappos", "Choose one of: ut-zappos"),
        ("--head dhdplus", "Did you mean 'dhd-plus'?"),
        ("--head no_such_module:Head", "Cannot import"),
        ("--head json:JSONDecoder", "is not a head"),
        ("--config absent.toml", "no config file"),
        ("--device gpu", "Unknown device"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cache, cli, tmp_path, flags, message):
    assert message in cli("train", cache, "-o", tmp_path / "run", *flags.split(), fails=True).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "lr: 0.1\nepochs: 2\nlr: 0.2"),
        ("a.yaml", "set: {lr: 0.1, lr: 0.2}"),
        ("a.json", '{"lr": 0.1, "lr": 0.2}'),
        ("a.toml", "lr = 0.1\nLearning-Rate = 0.2"),
    ],
)
def test_a_setting_with_two_values_is_refused(cache, cli, tmp_path, name, text):
    (file := tmp_path / name).write_text(text)
    message = cli("train", cache, "-o", tmp_path / "run", "--config", file, fails=True).stderr
    assert re.search(rf"{name}: \w+ is given twice, as lr: 0.1 and as .*: 0.2", message)


def test_a_value_may_be_repeated_or_override_a_merged_one(tmp_path):
    (file := tmp_path / "a.yaml").write_text("<<: {lr: 1, epochs: 2}\nlr: 3\nlearning_rate: 3")
    assert read_config(file) == {"learning_rate": 3, "epochs": 2}


def test_an_old_config_stands_in_for_the_defaults_but_not_for_what_its_user_chose():
    words = torch.eye(3)
    task = Task(30_000, 1, 8, False, words, words, words.bool())
    old = {"width": 512, "branches": "no-context", "seed": 4, "average_epochs": 0.0}
    kept = migrate_settings({"head": "dhd", "config": old})["kept_defaults"]
    config = resolve_config(DHD, task, None, {}, kept).to_json()
    assert {key: config[key] for key in old} == old | {"branches": "both", "seed": 0}

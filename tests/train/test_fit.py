import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import synthetic
from support.synthetic import labels, make_cache, quick_config

import dhd
from dhd.heads.linear import Linear
from dhd.heads.registry import BUILT_IN
from dhd.runs.config import Training
from dhd.train import loop
from dhd.train.data import TrainingData
from dhd.train.loader import BatchLoader

TRAINED_HEADS = [name for name in BUILT_IN if name != "zero-shot"]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("cache"), noise=1.5)


def story(run):
    return run.weights_digest, [(entry["loss"], entry["val"]) for entry in run.history]


def fit_interrupted(monkeypatch, *arguments, **options):
    """Stops in the fourth epoch, then makes the same call again."""
    epochs, train_epoch = [], loop._train_epoch

    def stopping(trainer, loader, training, epoch):
        epochs.append(epoch)
        loss = train_epoch(trainer, loader, training, epoch)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(loop, "_train_epoch", stopping)
    monkeypatch.setattr(loop, "_CHECKPOINT_SHARE", 1e9)
    with pytest.raises(KeyboardInterrupt):
        dhd.fit(*arguments, **options)
    with pytest.raises(dhd.DhdError, match="has not finished"):
        dhd.Run.load(arguments[1], head=options.get("head"))
    run = dhd.fit(*arguments, **options)
    assert epochs == [1, 2, 3, 4, 4, 5, 6]
    return run


def test_the_seed_decides_the_result(cache, tmp_path):
    state = torch.get_rng_state()
    first, again, other = (
        story(dhd.fit(cache, tmp_path / str(i), config=quick_config(epochs=2), seed=seed))
        for i, seed in enumerate((3, 3, 4))
    )
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_cuda)])
@pytest.mark.parametrize("settings", [{}, {"average_epochs": 2, "memory_gb": 2e-5}])
def test_resuming_gives_the_unbroken_run(cache, tmp_path, monkeypatch, settings, device):
    options = {"config": quick_config(**settings), "device": device}
    unbroken = dhd.fit(cache, tmp_path / "unbroken", **options)
    resumed = fit_interrupted(monkeypatch, cache, tmp_path / "resumed", **options)
    assert story(resumed) == story(unbroken)


@pytest.mark.slow
def test_the_command_resumes_after_sigkill(cache, cli, tmp_path):
    settings = ["--head", "linear", "--set", "epochs=150", "--device", "cpu", "--json"]
    command = [sys.executable, "-m", "dhd", "train", cache.path, "-o", tmp_path / "run", *settings]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "run" / "history.json").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming after epoch" in cli(*command[3:]).stderr
    cli("train", cache.path, "-o", tmp_path / "unbroken", *settings)
    assert story(dhd.Run.load(tmp_path / "run")) == story(dhd.Run.load(tmp_path / "unbroken"))


def test_keeps_the_epoch_with_the_best_validation_auc(cache, tmp_path, monkeypatch):
    rate = loop.learning_rate

    def ruinous_at_the_end(training, step, steps):
        return -1.0 if step >= 4 * steps else rate(training, step, steps)

    monkeypatch.setattr(loop, "learning_rate", ruinous_at_the_end)
    run = dhd.fit(cache, tmp_path, head="linear", config=quick_config("linear"), device="cpu")
    areas = [entry["val"]["auc"] for entry in run.history]
    assert run.evaluate(split="val").auc == areas[run.best_epoch - 1] == max(areas) > areas[-1]


def test_test_rows_play_no_part(tmp_path):
    rows = labels()
    scrambled = [("close", "book", s) if s == "test" else (c, o, s) for c, o, s in rows]
    one, other = (
        dhd.fit(
            make_cache(tmp_path / f"cache{i}", r), tmp_path / str(i), config=quick_config(epochs=2)
        )
        for i, r in enumerate((rows, scrambled))
    )
    assert (story(one), one.bias) == (story(other), other.bias)


def test_a_run_is_never_overwritten_unasked(cache, cli, tmp_path):
    command = ["train", cache.path, "-o", tmp_path / "run", "--head", "linear", "--set", "epochs=2"]
    cli(*command)
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "run").iterdir()}
    assert "already trained" in cli(*command).stderr
    assert "seed: 0 vs 1" in cli(*command, "--seed", 1, fails=True).stderr
    assert "head: linear vs c2c" in cli(*command, "--head", "c2c", fails=True).stderr
    other = make_cache(tmp_path / "other", seed=1)
    assert "other clips" in cli("train", other.path, *command[2:], fails=True).stderr
    cli(*command, "--overwrite", "--set", "epochs=0", fails=True)
    assert files == {path: path.stat().st_mtime_ns for path in (tmp_path / "run").iterdir()}

    cli(*command, "--seed", 1, "--overwrite")
    assert dhd.Run.load(tmp_path / "run").config["seed"] == 1
    assert (
        "not a run" in cli("train", cache.path, "-o", other.path, "--overwrite", fails=True).stderr
    )


@pytest.mark.parametrize(("second_seed", "overwrite"), [(0, False), (1, False), (0, True)])
def test_a_second_training_waits_for_the_first(
    cache, tmp_path, monkeypatch, second_seed, overwrite
):
    def fit(seed):
        return dhd.fit(
            cache, tmp_path, head="linear", config={"epochs": 1}, seed=seed, overwrite=overwrite
        )

    second, waits, train_epoch = [], threading.Event(), loop._train_epoch

    def start_the_second(*arguments):
        assert not second
        second.append(pool.submit(fit, second_seed))
        assert waits.wait(20)
        return train_epoch(*arguments)

    monkeypatch.setattr(loop, "_train_epoch", start_the_second)
    monkeypatch.setattr("dhd.runs.folder.log", SimpleNamespace(warning=lambda *_: waits.set()))
    with ThreadPoolExecutor(1) as pool:
        first = fit(0)
    if second_seed:
        assert "seed: 0 vs 1" in str(second[0].exception())
    else:
        assert story(second[0].result()) == story(first)
    assert dhd.Run.load(tmp_path).config["seed"] == 0


def test_training_time_counts_what_a_head_learns_in_calibrate(cache, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(Linear, "calibrate", lambda *_: setattr(clock, "now", 7.0))
    assert dhd.fit(cache, tmp_path, head="linear", config={"epochs": 1}).train_seconds == 7


def test_a_run_moves_with_its_cache_or_alone(tmp_path):
    cache = make_cache(tmp_path / "a" / "cache")
    auc = dhd.fit(cache, tmp_path / "a" / "run", config=quick_config(epochs=2)).evaluate().auc
    shutil.copytree(tmp_path / "a" / "run", tmp_path / "alone")
    assert dhd.Run.load(tmp_path / "alone").evaluate().auc == auc
    (tmp_path / "a").rename(tmp_path / "b")
    assert dhd.Run.load(tmp_path / "b" / "run").evaluate().auc == auc
    alone = dhd.Run.load(tmp_path / "alone")
    with pytest.raises(dhd.DhdError, match="--cache"):
        alone.evaluate()
    assert alone.evaluate(cache=tmp_path / "b" / "cache").auc == auc


def test_a_damaged_or_newer_run_is_named(cache, cli, tmp_path):
    dhd.fit(cache, tmp_path, head="linear", config={"epochs": 1})
    (tmp_path / "weights.safetensors").write_bytes(b"cut short")
    assert "weights.safetensors is missing or damaged" in cli("eval", tmp_path, fails=True).stderr
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    assert "Upgrade dhd" in cli("eval", tmp_path, fails=True).stderr
    assert "not a run" in cli("eval", cache.path, fails=True).stderr


def test_opening_a_run_imports_only_the_head_that_the_user_names(cache, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private_head.py").write_text("from my_head import MyHead as Mine\n")
    cli("train", cache.path, "-o", "run", "--head", "private_head:Mine", "--set", "epochs=1")
    del sys.modules["private_head"]
    assert "--head private_head:Mine" in cli("eval", "run", fails=True).stderr
    assert "private_head" not in sys.modules
    cli("eval", "run", "--head", "private_head:Mine")
    assert "code has changed" in cli("eval", "run", "--head", "linear", fails=True).stderr


class Exploding(Linear):
    def loss(self, features, condition, object):
        return super().loss(features, condition, object) * torch.nan


def test_a_nan_loss_is_named(cache, tmp_path):
    with pytest.raises(dhd.DhdError, match=r"NaN in epoch 1\. Lower learning_rate"):
        dhd.fit(cache, tmp_path, head=Exploding)


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_primitive_absent_from_train_is_refused_before_training(cli, tmp_path, split):
    cache = make_cache(tmp_path / "cache", [*labels(), ("opne", "door", split)])
    message = cli("train", cache.path, "-o", tmp_path / "run", fails=True).stderr
    assert f"row {len(cache) + 1}: the condition 'opne' is in {split} but not in train" in message
    assert "Did you mean 'open'" in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kind", "twins"), [("condition", ("lift", "wash")), ("object", ("box", "cup", "tap"))]
)
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_labels_with_one_embedding_stop_training(cli, tmp_path, monkeypatch, kind, twins, command):
    vector = synthetic.word_vector

    def alike_but_for(error):
        return lambda word, dim: (
            vector(twins[0], dim) + error * vector(word, dim)
            if word in twins
            else vector(word, dim)
        )

    flags = ("-o", tmp_path / "out", "--head", "linear", "--set", "epochs=1", "--set", "seed=0")
    monkeypatch.setattr(synthetic, "word_vector", alike_but_for(1e-6))
    message = cli(command, make_cache(tmp_path / "same").path, *flags, fails=True).stderr
    assert f"the {kind}s {', '.join(map(repr, twins))}." in message
    assert "--text-encoder" in message
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(synthetic, "word_vector", alike_but_for(1e-3))
    cli(command, make_cache(tmp_path / "near").path, *flags)


def test_features_stream_within_slurms_limit(tmp_path, monkeypatch):
    data = TrainingData(make_cache(tmp_path, dim=512))
    assert not BatchLoader(data, 16, None, torch.device("cpu")).streams
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert BatchLoader(data, 16, None, torch.device("cpu")).streams


def test_without_validation_the_last_epoch_is_kept(cli, tmp_path):
    rows = [row for row in labels() if row[2] != "val"] + [("open", "", "train")]
    cache = make_cache(tmp_path / "cache", rows)
    result = cli("train", cache.path, "-o", tmp_path / "run", "--head=linear", "--set", "epochs=3")
    assert "no val rows" in result.stderr
    assert "1 train rows without both labels" in result.stderr
    assert "Kept epoch 3 of 3" in result.stdout


@pytest.mark.parametrize("memory_gb", [None, 2e-5])
def test_an_epoch_gives_each_row_once_with_its_labels(cache, memory_gb):
    data = TrainingData(cache)
    loader = BatchLoader(data, 16, memory_gb, torch.device("cpu"))
    assert loader.streams == (memory_gb is not None)
    truth = {
        cache.features[r].tobytes(): p
        for r, p in zip(data.train.rows, data.train.pairs, strict=True)
    }
    orders = []
    for epoch in range(2):
        batches = list(loader.batches(np.random.default_rng(epoch)))
        clips = [clip.numpy().tobytes() for features, _ in batches for clip in features]
        pairs = [pair for _, (c, o) in batches for pair in (6 * c + o).tolist()]
        assert (len(batches), len(clips)) == (loader.steps, len(truth))
        assert dict(zip(clips, pairs, strict=True)) == truth
        orders.append(clips)
    assert orders[0] != orders[1]


def test_the_learning_rate_warms_up_linearly_then_follows_a_cosine():
    training = Training(epochs=6, warmup_epochs=2, learning_rate=1.0)
    rates = [loop.learning_rate(training, step, 2) for step in (0, 1, 3, 4, 8, 11)]
    assert rates == pytest.approx([0.25, 0.5, 1, 1, 0.5, 0.03806], abs=1e-5)


@pytest.mark.needs_cuda
@pytest.mark.parametrize("head", TRAINED_HEADS)
def test_a_cuda_graph_trains_as_eager_steps_do(tmp_path, head):
    cache = make_cache(tmp_path / "cache", grid=2)
    graph, eager = (
        dhd.fit(
            cache,
            tmp_path / str(on),
            head=head,
            config=quick_config(head, cuda_graph=on),
            device="cuda",
        )
        for on in (True, False)
    )
    losses = [[entry["loss"] for entry in run.history] for run in (graph, eager)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    options = {"world": "open", "feasibility": "compcos", "retrieval": True}
    on_gpu, on_cpu = (
        graph.evaluate(**options),
        dhd.Run.load(graph.path, device="cpu").evaluate(**options),
    )
    assert on_gpu.auc == pytest.approx(on_cpu.auc, abs=0.5)
    assert on_gpu.retrieval["seen"] == pytest.approx(on_cpu.retrieval["seen"])
    assert on_gpu.auc > 50


@pytest.mark.parametrize("head", ["linear", "my_head:MyHead"])
def test_training_stops_when_validation_does_and_resumes_alike(cache, tmp_path, monkeypatch, head):
    aucs = [1, 2, 6, 3, 3, 3, 9, 9, 9, 9, 9, 9]
    monkeypatch.setattr(loop, "_val_score", lambda entry: aucs[entry["epoch"] - 1])
    options = {"head": head, "config": {"epochs": 12}, "device": "cpu"}
    run = dhd.fit(cache, tmp_path / "run", **options)
    assert (len(run.history), run.best_epoch) == (6, 3)
    whole = dhd.fit(
        cache, tmp_path / "whole", **options | {"config": {"epochs": 12, "patience": 0}}
    )
    assert len(whole.history) == 12
    assert story(fit_interrupted(monkeypatch, cache, tmp_path / "resumed", **options)) == story(run)


class Unusual(Linear):
    """It replaces its tensors, holds infinities, and cannot be copied."""

    def __init__(self, task, options):
        super().__init__(task, options)
        self.register_buffer("centre", torch.zeros(task.dim))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.lock = threading.Lock()

    def loss(self, features, condition, obj):
        self.centre = 0.9 * self.centre + 0.1
        for table in (self.conditions, self.objects):
            table.vectors.data = table.vectors.data.clamp(-1, 1)
        return super().loss(features, condition, obj)


def test_the_kept_average_follows_a_head_that_replaces_its_tensors(cache, tmp_path):
    run = dhd.fit(cache, tmp_path / "run", head=Unusual, config=quick_config("linear"))
    assert run.config["average_epochs"] > 0
    assert run.head.centre.min() > 0.5
    assert run.head.mask.tolist() == [0, -torch.inf]
    assert run.evaluate().auc > 70

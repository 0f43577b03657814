"""An edit to a user's head is never answered with the weights of its earlier code."""

import json
import linecache
import os
import subprocess
import sys
from importlib import invalidate_caches

import pytest
from support.synthetic import make_cache

import dhd
from dhd.heads.registry import find_head
from dhd.heads.source import first_edit, head_source

LAYERS = """
import torch

GAINS = {"input": [1.5]}

@torch.no_grad()
def shift():
    return 0.25

def late(x, kinds):
    return x - 11

class Squash(torch.nn.Module):
    def forward(self, x):
        return torch.tanh(GAINS["input"][0] * x) + shift()
"""
HEAD = """
from types import SimpleNamespace

import torch
import my_layers
from my_head import MyHead

CONFIG = SimpleNamespace(floor=-3, output="a")
ACTIVATION = torch.relu
STEPS = []
SCALE, KINDS, SOFT = torch.tensor(7.0), {"b"}, torch.nn.Softplus(beta=5)

class Mine(MyHead):
    power = 1

    @property
    def gain(self):
        return 2.0

    def spare(self, x):
        from my_layers import late

        return late(SOFT(SCALE * x), KINDS)

    def scores(self, features, words):
        features = ACTIVATION(my_layers.Squash()(features)).clamp(min=CONFIG.floor)
        return super().scores(self.gain * features**self.power, words)

    def loss(self, *batch):
        STEPS.append(1)
        if len(STEPS) > 1000:
            raise KeyboardInterrupt
        return super().loss(*batch)
"""
FLAGS = ("--head", "mine:Mine", "--set", "epochs=2")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("cache")).path


@pytest.fixture
def write_head(tmp_path, monkeypatch):
    """Writes the two files with one replacement, and forgets them, as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        assert old in LAYERS + HEAD
        for name, source in (("my_layers", LAYERS), ("mine", HEAD)):
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
            sys.modules.pop(name, None)
        invalidate_caches()

    write()
    return write


@pytest.mark.parametrize(
    ("old", "new", "is_edit"),
    [
        ("self.gain * ", "self.gain + ", True),
        ("clamp(min=", "clamp(max=", True),
        ("return 2.0", "return 3.0", True),
        ("power = 1", "power = 2", True),
        ("torch.relu", "torch.sigmoid", True),
        ("floor=-3", "floor=-4", True),
        ("torch.tanh", "torch.sin", True),
        ("[1.5]", "[2.5]", True),
        ("0.25", "0.5", True),
        ("tensor(7.0)", "tensor(8.0)", True),
        ('{"b"}', '{"c"}', True),
        ("beta=5", "beta=6", True),
        ("x - 11", "x - 12", True),
        ("words):\n", 'words):\n        """Scores."""\n\n        # a comment\n', False),
        ("STEPS = []", "STEPS = []\nfeatures = 3\nclass Another(MyHead): ...", False),
        ("import SimpleNamespace", "import MethodType, SimpleNamespace", False),
        ("STEPS = []", "STEPS = []\nCONFIG.floor = 1", True),
        ("STEPS = []", "STEPS = []\nSTEPS.append(2)", True),
        ("STEPS = []", "STEPS = []\nwords = torch.manual_seed(1)\ntorch.manual_seed(2)", False),
    ],
)
def test_the_source_follows_what_the_head_uses(write_head, old, new, is_edit):
    before = head_source(find_head("mine:Mine"))
    write_head(old, new)
    assert bool(first_edit(before, head_source(find_head("mine:Mine")))) == is_edit


def in_a_notebook(source, monkeypatch):
    """IPython keeps each cell's text in `linecache`."""
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, source.splitlines(True), "<cell>"))
    exec(compile(source, "<cell>", "exec"), cell := {"__name__": "notebook"})
    return cell["Mine"]


def test_an_edit_in_a_notebook_is_refused(cache, write_head, monkeypatch):
    monkeypatch.syspath_prepend(".")
    head = in_a_notebook(HEAD, monkeypatch)
    dhd.fit(cache, "run", head=head, config={"epochs": 1})
    dhd.Run.load("run", head=head)
    with pytest.raises(dhd.DhdError, match="code has changed"):
        dhd.Run.load("run", head=in_a_notebook(HEAD.replace("> 1000", "> 999"), monkeypatch))
    with pytest.raises(dhd.DhdError, match="no longer gives the scores"):
        dhd.Run.load("run", head=in_a_notebook(HEAD.replace("relu", "sin"), monkeypatch))
    with pytest.raises(dhd.DhdError, match="no code of notebook:Mine that can be run"):
        dhd.Run.load("run", head="stored")


def test_a_global_that_the_program_changes_is_an_edit(cache, write_head, monkeypatch):
    head = find_head("mine:Mine")
    dhd.fit(cache, "run", head=head, config={"epochs": 1})
    monkeypatch.setattr("mine.CONFIG.floor", 0.5)
    with pytest.raises(dhd.DhdError, match="no longer gives the scores"):
        dhd.fit(cache, "run", head=head, config={"epochs": 1})


def test_a_run_is_evaluated_with_its_own_code_or_not_at_all(cli, cache, write_head):
    def figures(run, head):
        return json.loads(cli("eval", run, "--head", head, "--json").stdout)

    cli("train", cache, "-o", "tanh", *FLAGS)
    before = figures("tanh", "mine:Mine")
    write_head("torch.tanh", "torch.cos")
    cli("train", cache, "-o", "cos", *FLAGS)
    for command in (("eval", "tanh"), ("compare", "cos", "tanh")):
        refusal = cli(*command, "--head", "mine:Mine", fails=True).stderr
        assert "`return torch.tanh(" in refusal
        assert "--head stored" in refusal
    present = sys.modules["mine"]
    assert (
        figures("tanh", "stored")
        == before
        != figures("cos", "stored")
        == figures("cos", "mine:Mine")
    )
    assert "AUC" in cli("compare", "cos", "tanh", "--head", "stored").stdout
    assert sys.modules["mine"] is present


@pytest.mark.slow
def test_stored_code_runs_only_when_asked_and_without_the_rest_of_its_script(
    cli, cache, write_head, tmp_path
):
    script = HEAD.replace("    power = 1", '    power = 1\n    open("ran", "w").close()')
    script += f"\nimport dhd\ndhd.fit({str(cache)!r}, 'run', head=Mine, config={{'epochs': 1}})"
    (tmp_path / "train.py").write_text(script + "\nopen('trained', 'w').close()")
    examples = {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "train.py"], env=os.environ | examples, check=True)
    for name in ("ran", "trained", "train.py", "my_layers.py"):
        (tmp_path / name).unlink()
    cli("eval", "run", fails=True)
    assert not (tmp_path / "ran").exists()
    assert "AUC" in cli("eval", "run", "--head", "stored").stdout
    assert (tmp_path / "ran").exists()
    assert not (tmp_path / "trained").exists()


def test_train_refuses_the_folder_after_an_edit(cli, cache, write_head, tmp_path):
    command = ("train", cache, "-o", "run", *FLAGS)
    cli(*command)
    assert "Warning" not in cli(*command).stderr  # though STEPS has grown
    write_head("torch.tanh", "torch.sin")
    assert "code has changed" in cli(*command, fails=True).stderr
    assert "Epoch 1/2" in cli(*command, "--overwrite").stderr

    stored = json.loads((file := tmp_path / "run" / "run.json").read_text())
    del stored["head_source"], stored["digests"]  # as release 0.1 wrote it
    file.write_text(json.dumps(stored))
    assert "If you have changed the head's code" in cli(*command).stderr


def test_an_unfinished_run_starts_again_after_an_edit(cli, cache, write_head):
    write_head("> 1000", "> 3")
    assert "Epoch 1/2" in cli("train", cache, "-o", "run", *FLAGS, fails=True).stderr
    write_head()
    assert "Epoch 1/2" in cli("train", cache, "-o", "run", *FLAGS).stderr


def test_a_sweep_never_mixes_two_versions(cli, cache, write_head):
    command = ("sweep", cache, "-o", "sweep", *FLAGS, "--seeds")
    cli(*command, "0")
    assert "1 are already trained" in cli(*command, "0,1").stderr
    write_head("torch.tanh", "torch.sin")
    for flags in (["0,1"], ["2"], ["0", "--overwrite"]):
        assert "mine:Mine has changed" in cli(*command, *flags, fails=True).stderr
    cli(*command, "0,1", "--overwrite")
    assert "2 are already trained" in cli(*command, "0,1").stderr

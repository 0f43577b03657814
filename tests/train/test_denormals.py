import os
import subprocess
import sys

import pytest
import torch
from support.synthetic import make_cache

import dhd

# Long enough for torch to share the product between its threads.
COUNTING_HEAD = """
import torch
from dhd.heads.linear import Linear

def count():
    print("denormals", int((torch.full((500_000,), 1e-30) * 1e-10).view(torch.int32).any()))

class Counting(Linear):
    @classmethod
    def defaults(cls, task):
        count()  # starts the threads early, as embedding new words does
        return super().defaults(task)

    def loss(self, *batch):
        count()
        return super().loss(*batch)
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("cache"))


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.slow
def test_every_thread_of_a_training_command_flushes_denormals(cache, tmp_path, command):
    (tmp_path / "counting.py").write_text(COUNTING_HEAD)
    options = ["--head", "counting:Counting", "--set", "epochs=1", "--device", "cpu"]
    output = subprocess.check_output(
        [sys.executable, "-m", "dhd", command, cache.path, "-o", "run", *options],
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        text=True,
    )
    assert {line for line in output.splitlines() if "denormals" in line} == {"denormals 0"}


@pytest.mark.parametrize("flushing", [False, True])
def test_fit_leaves_the_callers_setting_as_it_was(cache, tmp_path, flushing):
    torch.set_flush_denormal(flushing)
    try:
        dhd.fit(cache, tmp_path, head="linear", config={"epochs": 1})
        assert (torch.tensor(1e-30) * 1e-10 == 0).item() == flushing
    finally:
        torch.set_flush_denormal(False)

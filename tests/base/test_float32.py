"""What asks for float32 gets all its bits, and the caller's own settings come back."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
from PIL import Image
from support.synthetic import make_cache

import dhd
from dhd.heads.linear import Linear

BACKENDS = torch.backends
OPERATIONS = BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul
FULL = "ieee", "ieee", "ieee", "ieee", False, "highest"


def settings():
    older = BACKENDS.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    return *(operation.fp32_precision for operation in OPERATIONS), *older


@pytest.fixture
def seen():
    """The settings under which a model ran, in a program that allows TF32 everywhere."""
    torch.set_float32_matmul_precision("high")
    before, found = settings(), set()
    yield found
    after = settings()
    torch.set_float32_matmul_precision("highest")
    assert (found, after) == ({FULL}, before)


def test_an_encoder_runs_without_tf32(tmp_path, seen):
    encoder = dhd.Encoder(
        model=torch.nn.Identity(),
        preprocessing=dhd.Preprocessing(height=4, width=4, mean=[0] * 3, std=[1] * 3),
        encode_pixels=lambda pixels: seen.add(settings()) or pixels.mean((2, 3)),
        encode_text=lambda texts, _: seen.add(settings()) or torch.ones(len(texts), 3),
    )
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    dhd.build_cache(tmp_path / "a.png", tmp_path / "cache", encoder=encoder, precision="float32")


def test_a_head_trains_without_tf32(tmp_path, seen, monkeypatch):
    loss = Linear.loss
    monkeypatch.setattr(Linear, "loss", lambda *batch: seen.add(settings()) or loss(*batch))
    config = {"epochs": 1, "precision": "fp32"}
    dhd.fit(make_cache(tmp_path / "cache"), tmp_path / "run", head="linear", config=config)


def test_a_thread_that_ends_first_leaves_it_off_for_the_others(seen):
    from dhd.base.float32 import full_float32

    entered, may_end = Event(), Event()

    @full_float32()
    def first():
        entered.set()
        may_end.wait()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(first)
        entered.wait()
        with full_float32():
            may_end.set()
            running.result()
            seen.add(settings())

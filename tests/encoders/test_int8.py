"""Extraction in int8: when it is chosen, what it gives, and the model that a machine keeps."""

import json
import logging
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support.hf_models import tiny_hf

import dhd
from dhd.encoders.names import load_encoder
from dhd.extract import arithmetic
from dhd.extract.launch import Launch
from dhd.extract.pipeline import extract
from dhd.extract.settings import Settings

prepared = pytest.importorskip("dhd.encoders.int8.prepared")


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return tiny_hf(tmp_path_factory.mktemp("siglip"), "siglip", vision_layers=3)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number in range(9):
        blobs = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        blobs.resize((40, 40)).save(folder / f"{number}.png")
    return folder


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A new machine, on which a tiny encoder counts as a costly one."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(arithmetic, "_LEAST_FLOPS", 0)
    return tmp_path / "home"


@pytest.fixture
def run(tmp_path, pictures, siglip, caplog):
    """Extract, and give the precision that was used with the cache."""
    caplog.set_level("INFO", "dhd")

    def run(name, launch=None, like=None, **options):
        settings = Settings(**{"encoder": siglip, "device": "cpu", "workers": 1} | options)
        summary = extract(pictures, tmp_path / name, settings, like, launch)
        return summary.precision, dhd.FeatureCache(tmp_path / name)

    return run


def error(ours, exact):
    ours, exact = ours.astype(np.float32), exact.astype(np.float32)
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact - exact.mean(0))


@pytest.mark.slow
def test_auto_prepares_once_and_keeps_the_features(run, home, caplog):
    (precision, cache), (_, exact) = run("auto", grid=2), run("exact", grid=2, precision="float32")
    assert precision == "int8"
    assert 0 < error(cache.features[:], exact.features[:]) < 0.15
    assert 0 < error(cache.grid[:], exact.grid[:]) < 0.15
    assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]

    for rank in (0, 1):  # the stored model, in other batches and on other cores
        _, shared = run("shared", Launch(rank, 2, cores=1), grid=2, batch_size=2)
    np.testing.assert_array_equal(shared.features[:], cache.features[:])
    assert caplog.text.count("Preparing the encoder") == 1

    (weights,) = home.rglob("model.bin")
    weights.write_bytes(weights.read_bytes()[::-1])
    np.testing.assert_array_equal(run("mended", grid=2)[1].features[:], cache.features[:])


@pytest.mark.slow
def test_both_forms_of_a_linear_layer_give_the_same(run, home, monkeypatch):
    features, flags = [], torch.cpu.get_capabilities()
    for has_vnni in (False, True):
        claimed = {**flags, "avx512_f": False, "avx_vnni": has_vnni}
        monkeypatch.setattr(torch.cpu, "get_capabilities", claimed.copy)
        features.append(run(f"cache-{has_vnni}")[1].features[:])
    counts = [path.read_text().count('type="Convolution"') for path in home.rglob("model.xml")]
    assert min(counts) == 1  # the patches
    assert max(counts) > 10
    assert error(*features) < 0.1


def test_a_cache_never_mixes_int8_with_floating_point(run, tmp_path, monkeypatch):
    run("int8", Launch(0, 3))
    with pytest.raises(dhd.DhdError, match="made in int8, and features in float32 would differ"):
        run("int8", precision="float32")
    assert run("int8", Launch(1, 3), precision="auto")[0] == "int8"
    with monkeypatch.context() as other_machine:
        other_machine.setattr("platform.machine", lambda: "arm64")
        with pytest.raises(dhd.DhdError, match="cannot be used here, since this is no x86 CPU"):
            run("int8")
        floating = run("floating", Launch(0, 2))[0]
    assert floating in ("float32", "bfloat16")
    assert "precision" not in json.loads((tmp_path / "floating/cache.json").read_text())["options"]
    with pytest.raises(dhd.DhdError, match="made in floating point"):
        run("floating", precision="int8")
    assert run("floating")[0] == run("copy", like=tmp_path / "floating")[0] == floating
    assert run("other copy", like=tmp_path / "int8")[0] == "int8"


def chaotic(encoder):
    return lambda pixels: torch.sin(300 * encoder.encode_pixels(pixels))


def untraceable(encoder):
    return lambda pixels: torch.special.airy_ai(encoder.encode_pixels(pixels))


@pytest.mark.parametrize(
    ("change", "reason"),
    [(chaotic, "its features would change"), (untraceable, "OpenVINO cannot convert it")],
)
def test_an_encoder_that_int8_would_spoil_stays_in_torch(run, siglip, caplog, change, reason):
    encoder = load_encoder(siglip)
    encoder = replace(encoder, encode_pixels=change(encoder))
    precision, cache = run("auto", encoder=encoder)
    assert precision != "int8"
    assert cache.present.all()
    assert logging.getLogger().isEnabledFor(logging.WARNING)
    assert f"runs in torch, not in int8, since {reason}" in caplog.text
    with pytest.raises(dhd.DhdError, match=f"--precision int8 cannot be used, since {reason}"):
        run("asked", encoder=encoder, precision="int8")


def test_a_convolutional_network_is_tried_once(run, resnet, sentences, caplog):
    for name in ("first", "second"):
        assert run(name, encoder=resnet, text_encoder=sentences)[0] != "int8"
    assert caplog.text.count("not in linear layers") == 2
    assert caplog.text.count("Preparing the encoder") == 1


def test_a_home_that_cannot_be_written_costs_only_time(run, home, caplog):
    home.write_text("a file")
    assert run("cache")[0] == "int8"
    assert "Set XDG_CACHE_HOME" in caplog.text

"""Embedding a query without loading the whole model."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.hf_models import tiny_hf

import dhd
from dhd.base.device import choose_device
from dhd.encoders import weights
from dhd.encoders.choice import EncoderChoice
from dhd.encoders.encoder_set import EncoderSet
from dhd.encoders.runner import encode_texts

TEXTS = ["Open the Door", "x", "cut " * 40, "<end> é"]


@pytest.fixture
def cache(tmp_path):
    Image.new("RGB", (32, 32), "red").save(tmp_path / "a.png")
    encoder = tiny_hf(tmp_path / "model", "siglip")
    return dhd.build_cache(tmp_path / "a.png", tmp_path / "cache", encoder=encoder)


def embedded(encoder):
    return encode_texts(encoder, ["{}"], TEXTS, choose_device("cpu"))


def test_the_tower_gives_what_transformers_does(cache):
    encoders = EncoderSet(EncoderChoice(), cache.identity)
    assert encoders.checked_text_encoder.preprocessing is None
    alone, whole = embedded(encoders.checked_text_encoder), embedded(encoders.text_encoder)
    np.testing.assert_allclose(alone, whole, atol=1e-5)


def test_a_cold_search_imports_no_model_library(cache):
    command = [sys.executable, "-X", "importtime", "-m", "dhd", "search", cache.path, "red"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "a.png" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"transformers", "torchvision", "openvino", "scipy"}


def test_a_model_that_the_tower_does_not_match_is_loaded_whole(tmp_path, cache):
    path = tmp_path / "model/config.json"
    config = json.loads(path.read_text())
    config["text_config"]["hidden_act"] = "relu"
    path.write_text(json.dumps(config))
    other = dhd.build_cache(tmp_path / "a.png", tmp_path / "other", encoder=cache.identity.encoder)
    encoders = EncoderSet(EncoderChoice(), other.identity)
    assert encoders.checked_text_encoder is encoders.image_encoder


def test_changed_weights_are_refused_though_their_digest_is_remembered(
    tmp_path, cache, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(weights, "_LARGE_BYTES", 0)

    def in_a_new_process():
        weights._file_digest.cache_clear()
        return EncoderSet(EncoderChoice(), cache.identity).checked_text_encoder

    in_a_new_process()
    with monkeypatch.context() as patched:
        patched.setattr("hashlib.file_digest", None)
        assert in_a_new_process().preprocessing is None
    tiny_hf(tmp_path / "model", "siglip", seed=1)
    with pytest.raises(dhd.DhdError, match="have changed since"):
        in_a_new_process()

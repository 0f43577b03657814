"""What is particular to timm models."""

import hashlib
import shutil

import numpy as np
import timm
import torch
from support.encoders import tiny_timm
from support.similarity import cosines
from timm.models._hub import save_for_hf

from benchmarks.shared.reference_encoders import reference


def test_a_model_that_returns_tokens_is_pooled(tmp_path, build, sentences, media):
    options = {"global_pool": "", "img_size": 32}
    torch.manual_seed(0)
    model = timm.create_model("test_vit", **options)
    model.pretrained_cfg |= {"input_size": (3, 32, 32)}
    save_for_hf(model, tmp_path / "model", model_args=options, safe_serialization=True)
    name = f"timm:local-dir:{tmp_path / 'model'}"
    tokens = np.stack([reference(name).clip(frames) for frames in media[1]])
    assert tokens.shape == (3, 4, 5, 64)
    features = build(name, text_encoder=sentences).features[:]
    assert cosines(features, tokens[:, :, 1:].mean(2)).min() >= 0.9999


def test_the_digest_is_of_the_file_that_timm_loads(tmp_path, build, sentences):
    name = tiny_timm(tmp_path / "model")
    (tmp_path / "model/open_clip_model.safetensors").write_bytes(b"another library's")
    loaded = (tmp_path / "model/model.safetensors").read_bytes()
    assert (
        build(name, text_encoder=sentences).identity.weights == hashlib.sha256(loaded).hexdigest()
    )


def test_an_old_digest_of_the_other_file_is_still_accepted(tmp_path, build, sentences):
    name = tiny_timm(tmp_path / "model")
    (tmp_path / "model/open_clip_model.safetensors").write_bytes(b"another library's")
    cache = build(name, text_encoder=sentences)
    header, expected = cache.path / "cache.json", cache.features[:]
    old = hashlib.sha256(b"another library's").hexdigest()
    header.write_text(header.read_text().replace(cache.identity.weights, old))
    shutil.rmtree(cache.path / "shards")
    again = build(name)
    assert again.identity.weights == old
    np.testing.assert_array_equal(again.features[:], expected)

"""Encoders on the Hugging Face hub, against a stand-in for it."""

import json
import shutil
from functools import partial

import numpy as np
import open_clip
import pytest
import torch
from huggingface_hub import constants, hf_hub_download, snapshot_download
from support.encoders import tiny_clip, tiny_sentences, tiny_timm
from support.hf_models import tiny_hf
from support.hub import running_hub

import dhd
from dhd.encoders import stored
from dhd.encoders.choice import EncoderChoice
from dhd.encoders.encoder_set import EncoderSet
from dhd.encoders.identity import Identity
from dhd.encoders.names import load_encoder
from dhd.encoders.runner import EncoderRunner

REPOSITORY = "lab/model"
HF = f"hf:{REPOSITORY}"
MODELS = {
    HF: partial(tiny_hf, kind="siglip"),
    f"hf-hub:{REPOSITORY}": tiny_clip,
    "Tiny:lab": tiny_clip,
    f"timm:hf-hub:{REPOSITORY}": tiny_timm,
    "timm:test_resnet.r160_in1k": tiny_timm,
    REPOSITORY: tiny_sentences,
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.delenv("SENTENCE_TRANSFORMERS_HOME", raising=False)
    with running_hub() as hub:
        yield hub
    assert not constants.HF_HUB_OFFLINE


@pytest.fixture
def push(hub, tmp_path, monkeypatch, clip):
    def save_and_push(name, seed):
        MODELS[name](tmp_path / "upstream", seed=seed)
        if name == "Tiny:lab":
            config = json.loads((tmp_path / "upstream/open_clip_config.json").read_text())
            tags = {"lab": {"hf_hub": f"{REPOSITORY}/"}}
            monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config["model_cfg"])
            monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", tags)
        hub.push("timm/test_resnet.r160_in1k", tmp_path / "upstream")
        return hub.push(REPOSITORY, tmp_path / "upstream")

    return save_and_push


def identity_of(encoder, text_encoder=None):
    identity = EncoderSet(EncoderChoice(encoder=encoder, text_encoder=text_encoder)).new_identity()
    return Identity.from_json(identity.to_json())


def embedded(identity):
    """A picture and a new word, as a new process embeds them."""
    stored._loaded.cache_clear()
    runner = EncoderRunner(stored.encoders_of(identity).checked_image_encoder, torch.device("cpu"))
    picture = runner(runner.new_batch()[:1])
    return np.append(picture, stored.embed_text(identity, "object", ["window"], "cpu"))


def forget_commits(cache):
    header = json.loads((cache.path / "cache.json").read_text())
    for key in ("revision", "text_revision"):
        header["identity"].pop(key, None)
    (cache.path / "cache.json").write_text(json.dumps(header))


@pytest.mark.parametrize("name", MODELS)
def test_a_cache_needs_the_hub_once_and_outlives_a_push(name, hub, push, clip, sentences, caplog):
    push(name, seed=0)
    encoder, text = (clip, name) if name == REPOSITORY else (name, "timm" in name and sentences)
    identity = identity_of(encoder, text or None)
    hub.requests.clear()
    wanted = embedded(identity)
    load_encoder(name, text=name == REPOSITORY)
    assert hub.requests == []
    assert "offline" not in caplog.text

    push(name, seed=1)
    shutil.rmtree(constants.HF_HUB_CACHE)  # as on another machine
    np.testing.assert_array_equal(embedded(identity), wanted)
    hub.requests.clear()
    embedded(identity)
    assert hub.requests == []


def test_a_cache_that_names_no_commit_finds_its_weights_and_then_does(hub, push, build):
    commit = push(HF, seed=0)
    wanted = embedded((cache := build(HF)).identity)
    forget_commits(cache)
    push(HF, seed=1)
    snapshot_download(REPOSITORY)  # by another program
    hub.requests.clear()
    np.testing.assert_array_equal(embedded(dhd.FeatureCache(cache.path).identity), wanted)
    shutil.rmtree(cache.path / "shards")
    assert build(HF).identity.revision == commit
    assert hub.requests == []


def test_a_commit_that_is_gone_gives_way_only_to_the_same_model(hub, push, tmp_path):
    def rewrite_history():
        del hub.repositories[REPOSITORY][commit]
        shutil.rmtree(constants.HF_HUB_CACHE)
        return hub.push(REPOSITORY, tmp_path / "upstream")

    commit = push(HF, seed=0)
    wanted = embedded(identity := identity_of(HF))
    (tmp_path / "upstream/README.md").write_text("Squashed.")
    commit = rewrite_history()
    np.testing.assert_array_equal(embedded(identity), wanted)

    config = json.loads((file := tmp_path / "upstream/config.json").read_text())
    config["vision_config"]["hidden_act"] = "relu"
    file.write_text(json.dumps(config))
    rewrite_history()
    with pytest.raises(dhd.DhdError, match="no longer computes"):
        embedded(identity)


def test_a_silent_hub_is_given_up_on(hub, build, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    hub.is_silent = True
    with pytest.raises(dhd.DhdError, match="Connect to the network"):
        build(HF)
    assert len(hub.requests) == 1


def test_a_broken_folder_is_not_looked_for_on_the_hub(hub, build, tmp_path):
    name = tiny_hf(tmp_path / "model", "dinov2")
    (tmp_path / "model/preprocessor_config.json").unlink()
    with pytest.raises(dhd.DhdError, match="could not be"):
        build(name)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "lacking"), [(HF, "tokenizer"), (REPOSITORY, "tokenizer"), (REPOSITORY, "modules")]
)
def test_a_partial_download_is_completed(name, lacking, hub, push, tmp_path):
    from sentence_transformers import SentenceTransformer

    push(name, seed=0)
    if name == REPOSITORY:  # with another pooling than the one that the library falls back on
        SentenceTransformer(str(tmp_path / "upstream")).save(str(tmp_path / "upstream"))
        pooling = tmp_path / "upstream/1_Pooling/config.json"
        pooling.write_text(pooling.read_text().replace('"mean"', '"cls"'))
    for file in hub.repositories[REPOSITORY][hub.push(REPOSITORY, tmp_path / "upstream")]:
        if not file.startswith(lacking):
            hf_hub_download(REPOSITORY, file)
    found, wanted = (
        load_encoder(source, text=True).encode_text(["door"], "cpu").tolist()
        for source in (name, name.replace(REPOSITORY, str(tmp_path / "upstream")))
    )
    assert found == wanted


def test_a_checkpoint_gets_the_tokenizer_that_it_names(hub, push, tmp_path, clip, monkeypatch):
    push(REPOSITORY, seed=0)
    folder = tmp_path / "model"
    tiny_clip(folder)
    sizes = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    sizes["text_cfg"] |= {"hf_tokenizer_name": REPOSITORY, "pool_type": "last"}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Named", sizes)
    for is_first in (True, False):
        hub.requests.clear()
        load_encoder(f"Named::{folder}/open_clip_model.safetensors")
        assert bool(hub.requests) == is_first

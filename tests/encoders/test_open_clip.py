"""What is particular to open_clip models."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.encoders import tiny_clip
from support.similarity import cosines

import dhd
from benchmarks.shared.reference_encoders import reference
from dhd.encoders.names import canonical, load_encoder, local_path
from dhd.extract.embed import embed_clips

OWN = {"resize_mode": "squash", "interpolation": "bilinear", "mean": [0.5] * 3, "std": [0.2] * 3}


def assert_matches(cache, embed, media):
    expected = np.stack([embed(frames) for frames in media[1]])
    shared = expected.mean((0, 1))
    assert cosines(cache.features[:], expected).min() >= 0.9999
    assert cosines(cache.features[:] - shared, expected - shared).min() >= 0.999


@pytest.mark.parametrize(("resize", "mode"), [("squash", "squash"), ("pad", "longest")])
def test_other_ways_to_resize(build, clip, media, resize, mode):
    model, _, transform = open_clip.create_model_and_transforms(clip, image_resize_mode=mode)

    @torch.no_grad()
    def embed(frames):
        return model.eval().encode_image(torch.stack([transform(frame) for frame in frames]))

    assert_matches(build(clip, resize=resize), embed, media)


def test_preprocessing_travels_with_the_weights(tmp_path, build, media):
    name = tiny_clip(tmp_path / "model", preprocess=OWN)
    assert_matches(build(name), reference(name).clip, media)


@pytest.mark.parametrize(
    ("vision", "tokens"),
    [
        ({}, 1),
        ({"pool_type": "avg"}, 17),
        ({"attentional_pool": True, "attn_pooler_queries": 4, "attn_pooler_heads": 2}, 17),
    ],
)
def test_the_last_mlp_skips_tokens_only_where_none_is_read(tmp_path, vision, tokens):
    name = tiny_clip(tmp_path, vision=vision)
    encoder, seen = load_encoder(name), []
    mlp = encoder.model.visual.transformer.resblocks[-1].mlp
    mlp.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[1]))
    pixels = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(1))
    expected = open_clip.create_model(name).eval().encode_image(pixels)
    torch.testing.assert_close(encoder.encode_pixels(pixels), expected, atol=1e-4, rtol=1e-4)
    assert seen == [tokens]


def test_prompts(build, clip):
    cache = build(clip, prompts={"object": ["a {}", "the {} {here}"]})
    texts = ["a photo of open door", "a door", "the door {here}"]
    pair, *objects = torch.nn.functional.normalize(reference(clip).texts(texts))
    assert cosines(cache.embed_text("pair", ["open door"]), pair) > 0.9999
    assert cosines(cache.embed_text("object", ["door"]), sum(objects)) > 0.9999


@pytest.fixture
def checkpoint(tmp_path, clip, monkeypatch):
    """Weights of the architecture `Tiny`. Its tag `quick` has them too, and its own settings."""
    folder = local_path(clip)
    weights = load_file(folder / "open_clip_model.safetensors")
    weights["visual.transformer.resblocks.0.mlp.c_proj.weight"] *= 20  # as trained MLPs matter
    save_file(weights, file := tmp_path / "tuned.safetensors")
    sizes = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    tags = {"quick": OWN | {"file": str(file), "quick_gelu": True}}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", sizes)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", tags)
    return file


def describe(checkpoint):
    config = {"model_cfg": {"quick_gelu": True}, "preprocess_cfg": OWN}
    checkpoint.with_name("open_clip_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", ["Tiny:{}", "Tiny:quick:{}"])
def test_a_checkpoint_keeps_the_activation_and_preprocessing_of_its_weights(
    build, checkpoint, name
):
    if name == "Tiny:{}":
        describe(checkpoint)
    tagged, bare = build("Tiny:quick", "tagged"), build(name.format(checkpoint), "bare")
    assert bare.identity.differences(tagged.identity) == []
    np.testing.assert_array_equal(bare.features[:], tagged.features[:])
    assert bare.identity.preprocessing["std"] == OWN["std"]
    modules = load_encoder(name.format(checkpoint)).model.modules()
    assert "QuickGELU" in {type(module).__name__ for module in modules}


@pytest.mark.parametrize(
    ("model", "doubt"),
    [
        ("ViT-B-32", "quick_gelu"),  # OpenAI's weights have it, and LAION's do not
        ("RN50", "quick_gelu"),  # all published weights have it, and any trained afresh do not
        ("ViT-B-16-SigLIP", "mean, std"),
        ("ViT-B-32-quickgelu", None),
        ("ViT-S-32", None),  # no weights are published
    ],
)
def test_a_bare_checkpoint_is_refused_unless_its_settings_are_sure(checkpoint, model, doubt):
    name = f"{model}:{checkpoint}"
    if doubt:
        with pytest.raises(dhd.DhdError, match=f"differ in {doubt}.*write {model}:TAG:"):
            canonical(name)
    else:
        assert canonical(name) == name


def test_a_stored_bare_checkpoint_is_read_as_it_was(build, checkpoint):
    """Release 0.2 took what all the tags agree on."""
    old = build(f"Tiny:quick:{checkpoint}")
    expected, header = old.features[:], old.path / "cache.json"
    header.write_text(header.read_text().replace("Tiny:quick:", "Tiny:"))
    shutil.rmtree(old.path / "shards")
    np.testing.assert_array_equal(build(f"Tiny:{checkpoint}").features[:], expected)


def test_a_checkpoint_that_lost_its_configuration_embeds_nothing_new(build, checkpoint):
    open_clip.pretrained._PRETRAINED["Tiny"].clear()
    describe(checkpoint)
    cache = build(f"Tiny:{checkpoint}")
    checkpoint.with_name("open_clip_config.json").unlink()
    with pytest.raises(dhd.DhdError, match="no longer computes"):
        cache.embed_text("object", ["window"])
    with pytest.raises(dhd.DhdError, match="no longer computes"):
        embed_clips(cache.identity, [(cache.rows.path[2], np.nan, np.nan)])


def test_a_checkpoint_under_other_settings_does_not_mix(build, checkpoint):
    build(f"Tiny::{checkpoint}")
    with pytest.raises(dhd.DhdError, match="vs Tiny:quick"):
        build("Tiny:quick")
    build("Tiny:quick", "tagged")  # there, the same weights are known to be the tag's
    assert build(f"Tiny:{checkpoint}", "tagged").identity.encoder == f"Tiny:quick:{checkpoint}"


def as_version_0_1(cache, checkpoint):
    """That version took open_clip's defaults, which `MODEL::CHECKPOINT` names."""
    header = json.loads((cache / "cache.json").read_text())
    del header["identity"]["probe"], header["identity"]["text_probe"]
    header["identity"] |= dict.fromkeys(("encoder", "text_encoder"), f"Tiny:{checkpoint}")
    (cache / "cache.json").write_text(json.dumps(header))


def test_a_checkpoint_in_a_cache_of_version_0_1_is_read_as_it_was(build, checkpoint):
    old = build(f"Tiny::{checkpoint}")
    as_version_0_1(old.path, checkpoint)
    expected = old.features[:]
    shutil.rmtree(old.path / "shards")
    np.testing.assert_array_equal(build(f"Tiny:{checkpoint}").features[:], expected)
    with pytest.raises(dhd.DhdError, match="other settings"):
        build("Tiny:quick")


def test_so_it_is_in_a_repeated_import(cli, tmp_path, build, media, checkpoint):
    np.save(tmp_path / "f.npy", build("Tiny:quick").features[:])
    command = "cache", "import", media[0], tmp_path / "f.npy", "-o", tmp_path / "old", "--encoder"
    cli(*command, f"Tiny::{checkpoint}")
    as_version_0_1(tmp_path / "old", checkpoint)
    expected = dhd.FeatureCache(tmp_path / "old").embed_text("object", ["door"])
    cli(*command, f"Tiny:{checkpoint}")
    found = dhd.FeatureCache(tmp_path / "old").embed_text("object", ["door"])
    np.testing.assert_array_equal(found, expected)


def test_its_run_doubts_a_new_cache_once(tmp_path, build, media, checkpoint, caplog):
    open_clip.pretrained._PRETRAINED["Tiny"]["quick"] = {"quick_gelu": True}
    old = build(f"Tiny::{checkpoint}").path
    as_version_0_1(old, checkpoint)
    run = dhd.fit(old, tmp_path / "run", head="linear", config={"epochs": 1})
    run.predict(0, cache=dhd.build_cache(media[0], tmp_path / "alike", like=run.path))
    assert "different activations" not in caplog.text
    new = build(f"Tiny:quick:{checkpoint}", "new")
    for _ in range(2):
        run.predict(0, cache=new)
    assert caplog.text.count("different activations") == 1


def test_a_moved_checkpoint_is_relinked_by_a_relative_path(cli, build, checkpoint, monkeypatch):
    cache = build(f"Tiny:quick:{checkpoint}").path
    monkeypatch.chdir(checkpoint.parent)
    moved = checkpoint.rename(checkpoint.with_name("moved.safetensors"))
    cli("relink", cache, "--encoder", moved.name)
    assert dhd.FeatureCache(cache).identity.encoder == f"Tiny:quick:{moved}"

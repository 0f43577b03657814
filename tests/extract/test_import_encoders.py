"""Imported features, and the encoders that they do or do not name."""

import json

import numpy as np
import pytest
from support.hf_models import tiny_hf
from support.media import write_manifest

import dhd
from benchmarks.shared.reference_encoders import reference

PAIRS = [("open", "door", "train"), ("close", "jar", "train"), ("close", "door", "test")]


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    return tiny_hf(tmp_path_factory.mktemp("xclip"), "xclip")


@pytest.fixture
def import_array(tmp_path, cli):
    def run(name, features, *options, fails=False):
        rows = [
            {"path": f"{name}{number}.mp4", "condition": condition, "object": obj, "split": split}
            for number, (condition, obj, split) in enumerate(PAIRS)
        ]
        np.save(tmp_path / "features.npy", features)
        files = write_manifest(tmp_path / f"{name}.csv", rows), tmp_path / "features.npy"
        return cli("cache", "import", *files, "-o", tmp_path / name, *options, fails=fails)

    return run


def test_aligned_features_are_recognised_with_no_training(tmp_path, cli, import_array, tower):
    features = reference(tower).texts([f"a photo of {c} {o}" for c, o, _ in PAIRS])
    import_array("cache", features, "--text-encoder", tower, "--aligned")
    cache = dhd.FeatureCache(tmp_path / "cache")
    assert cache.identity.aligned
    np.testing.assert_allclose(
        cache.embed_text("pair", ["close door"])[0], features[2] / features[2].norm(), atol=1e-3
    )
    cli("train", cache.path, "-o", tmp_path / "run", "--head", "zero-shot")
    assert json.loads(cli("search", tmp_path / "run", "close door", "--json").stdout)


def test_alignment_is_checked(import_array, tower):
    options = ("--text-encoder", tower, "--aligned")
    message = import_array("cache", np.ones((3, 20)), *options, fails=True).stderr
    assert "20 values a frame" in message
    assert "has 24" in message
    assert (
        "--text-encoder" in import_array("cache", np.ones((3, 24)), "--aligned", fails=True).stderr
    )


def test_a_named_clip_encoder_must_fit_the_features(tmp_path, import_array, tower):
    assert "4 x 24" in import_array("c", np.ones((3, 24)), "--encoder", tower, fails=True).stderr
    import_array("c", np.ones((3, 4, 24)), "--encoder", tower)
    assert dhd.FeatureCache(tmp_path / "c").identity.clip_frames == 4


def test_another_cache_of_an_unnamed_encoder_gets_a_warning(tmp_path, cli, import_array, tower):
    for name in ("first", "second"):
        import_array(name, np.random.default_rng(0).random((3, 8)), "--text-encoder", tower)
    cli("train", tmp_path / "first", "-o", tmp_path / "run", "--head", "linear")
    for name, warns in (("first", False), ("second", True)):
        result = cli("search", tmp_path / "run", "open door", "--cache", tmp_path / name)
        assert ("cannot tell whether one encoder made both" in result.stderr) == warns

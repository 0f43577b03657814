"""A cache remembers its settings, lends them to another, and follows an encoder that moves."""

import json
import shutil

import numpy as np
import pytest
from support.encoders import tiny_clip, tiny_sentences
from support.media import write_manifest

import dhd

UNUSUAL = ("--frames", 3, "--resize", "pad", "--object-prompt", "a {}", "--precision", "float32")


def train(cli, cache, run):
    cli("train", cache, "-o", run, "--head", "linear", "--set", "epochs=1")


def test_a_cache_grows_with_no_flags_repeated(tmp_path, cli, extract, manifest, rows):
    extract(manifest, *UNUSUAL, output=tmp_path / "whole")
    extract(write_manifest(manifest, rows[:4]), *UNUSUAL)
    result = cli("extract", write_manifest(manifest, rows), "-o", tmp_path / "cache", "--json")
    summary = json.loads(result.stdout)
    assert (summary["extracted"], summary["precision"]) == (8, "float32")
    grown, whole = (dhd.FeatureCache(tmp_path / name) for name in ("cache", "whole"))
    assert grown.identity == whole.identity
    np.testing.assert_allclose(grown.features[:], whole.features[:], atol=4e-3)
    assert np.allclose(grown.embed_text("object", ["box"]), whole.embed_text("object", ["box"]))


@pytest.mark.parametrize("model", ["cache", "run"])
def test_like_makes_a_cache_that_the_run_accepts(tmp_path, cli, extract, manifest, model):
    extract(manifest, *UNUSUAL)
    train(cli, tmp_path / "cache", tmp_path / "run")
    cli("extract", manifest.parent, "-o", tmp_path / "new", "--like", tmp_path / model)
    assert dhd.FeatureCache(tmp_path / "new").identity == dhd.Run.load(tmp_path / "run").identity
    hits = cli("search", tmp_path / "run", "open jar", "--cache", tmp_path / "new", "--json")
    assert len(json.loads(hits.stdout)) == 3


def test_like_a_cache_copies_its_precision(tmp_path, cli, extract, manifest, rows):
    extract(write_manifest(manifest, rows[:1]), "--precision", "bfloat16", "--frames", 1)
    result = cli(
        "extract", manifest, "-o", tmp_path / "new", "--like", tmp_path / "cache", "--json"
    )
    assert json.loads(result.stdout)["precision"] == "bfloat16"


def test_like_does_not_mix_other_settings_in(tmp_path, cli, extract, manifest, finished):
    extract(manifest, *UNUSUAL, output=tmp_path / "other")
    result = cli("extract", manifest, "-o", finished, "--like", tmp_path / "other", fails=True)
    assert "frames: 8 vs 3" in result.stderr


@pytest.mark.slow
def test_moved_encoders_are_relinked_by_their_digests(tmp_path, cli, extract, manifest):
    cache, run, video = tmp_path / "cache", tmp_path / "run", manifest.with_name("take0.mp4")
    text = ("--text-encoder", tiny_sentences(tmp_path / "old/text"))
    extract(manifest, "--encoder", tiny_clip(tmp_path / "old/model"), *text)
    train(cli, cache, run)
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert "dhd relink" in cli("predict", run, video, fails=True).stderr

    tiny_clip(tmp_path / "impostor", seed=1)
    before = (run / "run.json").read_bytes()
    refusal = cli("relink", cache, run, "--encoder", tmp_path / "impostor", fails=True)
    assert "(weights" in refusal.stderr
    assert (run / "run.json").read_bytes() == before

    places = ("--encoder", tmp_path / "new/model", "--text-encoder", tmp_path / "new/text")
    cli("relink", cache, run, *places)
    assert "crate" in cli("predict", run, video, "--object", "crate").stdout
    assert "Nothing to extract" in cli("extract", manifest, "-o", cache).stdout
    train(cli, cache, run)

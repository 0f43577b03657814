"""The README's two commands for a folder of videos, by the installed CLI and the real encoder."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support.media import write_video

import dhd
from dhd.cache.text import read_text
from dhd.encoders.choice import EncoderChoice
from dhd.encoders.encoder_set import EncoderSet
from dhd.encoders.runner import encode_texts
from dhd.extract.embed import embed_clips
from dhd.manifest.prompts import ANY_FOOTAGE

pytestmark = pytest.mark.skipif(
    not os.environ.get("DHD_DEFAULT_ENCODER"),
    reason="downloads 1.5 GB and takes minutes; DHD_DEFAULT_ENCODER=1 runs it",
)
SIGNS = ["a dog runs", "someone opens the fridge", "a red car", "pouring water", "a sunset"]


def sign(text):
    """SigLIP reads, so a sign stands in for the scene."""
    image = Image.new("RGB", (320, 240), "white")
    ImageDraw.Draw(image).text((30, 30), text.replace(" ", "\n"), "black", font_size=40)
    return np.asarray(image)


def run(folder, line):
    program, *words = shlex.split(line)
    command = [Path(sys.executable).with_name(program), *words]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True, text=True).stdout


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder, and what the two commands printed."""
    folder, readme = tmp_path_factory.mktemp("readme"), Path(__file__).parents[1] / "README.md"
    write_video(folder / "videos/day.mp4", (sign(text) for text in SIGNS for _ in range(32)), fps=4)
    lines = re.findall(
        r"^dhd (?:extract videos|search footage).*", readme.read_text(), re.MULTILINE
    )
    assert [re.findall(r" (-\S+)", line) for line in lines] == [["-o"], ["--export"]]
    return folder, [run(folder, line) for line in lines]


def test_the_commands_find_and_cut_the_moment(followed):
    folder, (extracted, found) = followed
    assert "Extracted 40 steps (5 frames" in extracted
    if platform.machine() == "x86_64" and not torch.cuda.is_available():
        assert "in int8" in extracted
    assert "0:08.00-0:16.00" in found.splitlines()[2]
    assert min((folder / "hits").iterdir()).name.startswith("01-day-")
    best = json.loads(run(folder, "dhd search footage 'A red car' --json"))[0]
    assert (best["start"], best["end"]) == (16, 24)


def test_the_features_are_near_those_of_float32(followed):
    cache = dhd.FeatureCache(followed[0] / "footage")
    exact = embed_clips(
        cache.identity, [(cache.rows.path[0], 8 * i + 1, 8 * i + 1.1) for i in range(5)]
    )
    stored = cache.read_steps(np.arange(0, 40, 8))
    cosines = torch.cosine_similarity(*(torch.tensor(f).float() for f in (exact[:, 0], stored)))
    assert cosines.min() > 0.96


def test_a_search_embeds_nothing_but_its_sentence(followed, monkeypatch):
    monkeypatch.setattr("tokenizers.Tokenizer", None)  # which takes a second to load
    stored = read_text(followed[0] / "footage")["pair"]
    assert set(stored) == set(ANY_FOOTAGE)
    encoders = EncoderSet(EncoderChoice(), dhd.FeatureCache(followed[0] / "footage").identity)
    assert encoders.checked_text_encoder.preprocessing is None


def test_the_text_tower_alone_gives_what_transformers_does(followed):
    encoders = EncoderSet(EncoderChoice(), dhd.FeatureCache(followed[0] / "footage").identity)
    texts = [
        "Öffne die TÜR!",
        "打开冰箱 😀",
        "1/2 cup,  0.5 l\n\n",
        "a <eos> b",
        "[@BOS@]",
        "cut " * 80,
    ]
    alone, whole = (
        encode_texts(encoder, ["{}"], texts, torch.device("cpu"))
        for encoder in (encoders.checked_text_encoder, encoders.text_encoder)
    )
    assert encoders.checked_text_encoder is not encoders.text_encoder
    np.testing.assert_allclose(alone, whole, atol=1e-5)

"""Real media, whose frames show their numbers, with features in which events are planted."""

import re
import shlex

import numpy as np
import pytest
from PIL import Image
from support.browser import chromium
from support.footage import DIM, planted, timeline_cache
from support.media import numbered_frame, write_video
from support.server import TOKEN, serving
from support.synthetic import CONDITIONS, OBJECTS, clip, labels, quick_config, word_vector

import dhd
from benchmarks.shared.write_cache import write_cache
from dhd.manifest.read_write import read_manifest

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    write_video(folder / "a.mp4", 300)
    write_video(folder / "b.avi", 300, codec="mpeg4", options={"qmax": "3"})
    (folder / "frames").mkdir()
    for name in ("frames/1.png", "frames/2.png", f"{MARKUP}.png"):
        Image.fromarray(numbered_frame(7)).save(folder / name)
    (folder / "secret.mp4").write_text("not a video")
    return folder


@pytest.fixture(scope="session")
def clips(media, tmp_path_factory):
    """Rows 0 to 3 are an image, frames, a missing file and a broken one. Two videos follow."""
    said = labels()
    places = [(name, None) for name in (f"{MARKUP}.png", "frames", "gone.mp4", "secret.mp4")]
    places += [(name, i) for name in ("a.mp4", "b.avi") for i in range(30)]
    places += [(f"gone{i // 10}.mp4", i % 10) for i in range(len(said) - len(places))]
    rows = [
        {"path": media / name, "start": start, "end": None if start is None else start + 1}
        | {"condition": c, "object": o, "split": split, "caption": f"={MARKUP}"}
        for (name, start), (c, o, split) in zip(places, said, strict=True)
    ]
    features = np.stack([clip(c, o, 4, DIM, False) for c, o, _ in said])
    features += 0.5 * np.random.default_rng(0).normal(size=features.shape)
    sides = {"condition": CONDITIONS, "object": (*OBJECTS, "lemno")}
    text = {kind: {w: word_vector(w, DIM) for w in words} for kind, words in sides.items()}
    path = tmp_path_factory.mktemp("clips") / "cache"
    return write_cache(path, read_manifest(rows), [features], text, aligned=True).path


@pytest.fixture(scope="session")
def run(clips):
    return dhd.fit(clips, clips.with_name("run"), head="linear", config=quick_config("linear")).path


@pytest.fixture(scope="session")
def timeline(media, tmp_path_factory):
    """Two videos of 30 s without labels, of which browsers cannot play the second."""
    videos = {
        "a.mp4": planted(60, [(8, 16, "open door"), (40, 48, "wash cup")]),
        "b.avi": planted(60, [(20, 28, "peel lemon"), (44, 52, "open door")], seed=1),
    }
    rows = [{"path": media / name} for name in videos]
    path = tmp_path_factory.mktemp("timeline") / "my footage"
    return timeline_cache(path, videos, fps=2, rows=rows).path


@pytest.fixture
def file(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture(scope="session")
def client(run, tmp_path_factory):
    """For tests that save nothing."""
    with serving(run, labels=tmp_path_factory.mktemp("unsaved") / "labels.csv") as client:
        yield client


@pytest.fixture
def train(cli):
    """Run a command that the page shows, for a few epochs."""

    def run(command):
        program, *words = shlex.split(command)
        assert program == "dhd"
        return cli(*words, "--set", "epochs=8")

    return run


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def context(browser):
    """Shared, since a new one takes longer than most tests do."""
    size = {"width": 1100, "height": 800}
    with browser.new_context(viewport=size, reduced_motion="reduce", has_touch=True) as context:
        yield context


@pytest.fixture
def page(context):
    """A script's error fails the test, and so does a request to anywhere else."""
    context.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: re.match("(blob:)?http://127.0.0.1:", r.url) or faults.append(r))
    yield page
    page.close()
    assert not faults

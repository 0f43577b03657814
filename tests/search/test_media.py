"""New media and new words through a real decoder and encoder, and the pages that show them."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import pytest
from PIL import Image
from support.encoders import tiny_clip
from support.media import frame_number, numbered_frame, write_manifest, write_takes
from support.retrieval import scores_of
from support.synthetic import quick_config
from torch import device

import dhd
from dhd.encoders import stored

MARKUP = '<script>alert("&")</script>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    manifest = write_manifest(folder / "manifest.csv", write_takes(folder))
    encoder = tiny_clip(folder / "encoder")
    exactly = {"device": "cpu", "precision": "float32"}  # as new media are encoded on any CPU
    cache = dhd.build_cache(manifest, folder / "cache", encoder=encoder, **exactly)
    dhd.fit(cache, folder / "run", config=quick_config(), device="cpu")
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.strips = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            kind, content = dict(attrs)["src"].split(",")
            assert kind == "data:image/jpeg;base64"
            self.strips.append(Image.open(io.BytesIO(base64.b64decode(content))))

    def handle_data(self, data):
        self.text += data


def test_media_get_the_answers_of_their_cached_rows(folder, tmp_path):
    run = dhd.Run.load(folder / "run", device="cpu")
    Image.fromarray(numbered_frame(3)).save(tmp_path / "photo.png")
    inputs = [(folder / "take1.mp4", 2, 3), 6, tmp_path / "photo.png", str(folder / "take0.mp4")]
    segment, row, image, video = run.predict(inputs)
    assert [(p.condition, p.object) for p in segment] == [(p.condition, p.object) for p in row]
    assert scores_of(segment) == pytest.approx(scores_of(row), abs=0.02)
    assert len(image) == len(video) == 5
    for alone in (inputs[0], (folder / "take1.mp4", "0:02", "3")):
        (answer,) = run.predict(alone)
        assert scores_of(answer) == pytest.approx(scores_of(row), abs=0.02)
    (hit,) = run.search(like=inputs[0], top=1)
    assert (hit.row, hit.score) == (6, pytest.approx(1, abs=1e-3))


def test_the_predictions_page_keeps_text_as_text(cli, folder, tmp_path):
    video = shutil.copy(folder / "take0.mp4", tmp_path / '<b>"it\'s".mp4')
    options = ("--start", "0:01", "--end", "1,6", "--object", MARKUP, "--html", tmp_path / "p.html")
    (answer,) = json.loads(cli("predict", folder / "run", video, *options, "--json").stdout)
    assert (answer["start"], answer["end"], answer["row"]) == (1, 1.6, None)
    page = Page(tmp_path / "p.html")
    assert not page.tags & {"script", "link"}
    assert MARKUP in page.text
    assert f"{video.name} · 0:01.00-0:01.60" in page.text
    assert f"{answer['predictions'][1]['score']:#.4g}" in page.text


def test_the_search_page_shows_each_hits_own_frames(cli, folder, tmp_path):
    options = ("--top", 3, "--html", tmp_path / "hits.html", "--json")
    hits = json.loads(cli("search", folder / "run", "opening a crate", *options).stdout)
    page = Page(tmp_path / "hits.html")
    assert "Search: opening a crate" in page.text
    for hit, strip in zip(hits, page.strips, strict=True):
        assert f"Score {hit['score']:#.4g}" in page.text
        first = strip.crop((0, 0, strip.width // 6, strip.height))
        assert frame_number(first) == 10 * hit["start"]


def test_a_page_says_when_the_media_are_gone(cli, trained, tmp_path):
    cli("search", trained("dhd"), "cup", "--html", tmp_path / "hits.html")
    assert Page(tmp_path / "hits.html").text.count("No frames to show") == 10


def test_unreadable_media_and_segments_are_named(cli, folder, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    cases = {
        "Cannot read": (folder / "take0.mp4", tmp_path / "broken.mp4"),
        "cannot run from 3 s to 2 s": (folder / "take0.mp4", "--start", 3, "--end", 2),
        "take0.mp4: ": (folder / "take0.mp4", "--start", 60),
    }
    for message, arguments in cases.items():
        assert message in cli("predict", folder / "run", *arguments, fails=True).stderr


def test_a_page_replaces_an_older_page_but_no_input(cli, folder, tmp_path):
    video = shutil.copy(folder / "take0.mp4", tmp_path / "video.html")
    (tmp_path / "take0.mp4").symlink_to(video)
    rows = [{"path": "take0.mp4", "start": 0, "end": 1}]
    cache = dhd.build_cache(
        write_manifest(tmp_path / "m.csv", rows), tmp_path / "cache", like=folder / "run"
    )
    labels = shutil.copy(folder / "manifest.csv", folder / "labels.html")
    options = {"head": "zero-shot", "manifest": labels, "device": "cpu"}
    run = dhd.fit(folder / "cache", tmp_path / "run", **options)
    for command in (("search", run.path, "--like-row", 0), ("predict", run.path, "--row", 0)):
        for page, where in ((labels, ()), (video, ("--cache", cache.path))):
            before = page.read_bytes()
            assert (
                "Choose another output" in cli(*command, *where, "--html", page, fails=True).stderr
            )
            assert page.read_bytes() == before
        cli(*command, "--html", run.path / "page.html")


def test_new_words_are_embedded_on_the_named_device(cli, folder, tmp_path, monkeypatch):
    named = []
    monkeypatch.setattr(stored, "choose_device", lambda name: named.append(name) or device("cpu"))
    rows = (folder / "manifest.csv").read_text().replace("open", "unlock")
    (folder / "unlock.csv").write_text(rows)
    training = "--manifest", folder / "unlock.csv", "--head", "linear", "--set", "epochs=1"
    for command in (
        ("search", folder / "run", "--object", "zebra"),
        ("predict", folder / "run", folder / "take0.mp4", "--object", "okapi"),
        ("train", folder / "cache", "-o", tmp_path, *training),
    ):
        named.clear()
        cli(*command, "--device", "cpu")
        assert set(named) == {"cpu"}

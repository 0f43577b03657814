"""Finding every instance on the page alone: marks, examples, training and downloads."""

import base64
import csv
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support.browser import CARDS
from support.footage import planted, timeline_cache
from support.server import serving

import dhd
from dhd.manifest.read_write import read_manifest

DOORS = [(video, 10 + 25 * i) for video in ("x.mp4", "y.mp4") for i in range(4)]
_DROP = """([selector, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt(0))], "a.jpg"));
  for (const name of ["dragover", "drop"]) {
    const event = new DragEvent(name, { dataTransfer, bubbles: true, cancelable: true });
    document.querySelector(selector).dispatchEvent(event);
  }
}"""


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    """Eight times "open door" for 4 s, and as often "open box", which the sentence also fits."""
    events = [(20 + 50 * i, 28 + 50 * i, "open door") for i in range(4)]
    events += [(44 + 50 * i, 52 + 50 * i, "open box") for i in range(4)]
    videos = {name: planted(240, events, seed) for seed, name in enumerate(("x.mp4", "y.mp4"))}
    return timeline_cache(tmp_path_factory.mktemp("doors") / "cache", videos, fps=2).path


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path()


def downloaded_spans(page):
    with downloaded(page, "Table").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return [(row["path"][-5:], (float(row["start"]) + float(row["end"])) / 2) for row in rows]


def test_from_a_sentence_through_marks_and_training_to_a_table(page, doors, file):
    cards, counts = page.locator(CARDS), page.locator(".counts")
    with serving(doors, labels=file) as client:
        page.goto(client.url + "?length=4")
        page.get_by_label("Sentence").fill("open door")
        page.keyboard.press("Enter")
        expect(cards.first.locator(".chance")).to_have_text(re.compile(r"\d+%"))
        last = cards.last.inner_text()
        for key in "jyyyn":
            page.keyboard.press(key)
        expect(counts).to_contain_text("3 right1 wrong")
        page.keyboard.press("u")
        expect(page.locator('[data-mark="wrong"]')).to_have_count(0)
        expect(cards.nth(4)).to_be_focused()
        cards.filter(has_text="0:5").filter(has_text="x.mp4").last.get_by_label("Wrong").click()
        expect(counts).to_contain_text(re.compile(r"3 right1 wrongAbout \d+ right hits left"))
        assert cards.last.inner_text() != last

        cards.nth(3).press("Enter")  # one is judged while it is watched
        page.locator(".stepper").get_by_label("Right").click()
        expect(page.locator(".stepper")).to_contain_text("5 of")
        page.reload()
        expect(page.locator(".stepper")).to_contain_text("1 of")
        page.keyboard.press("Escape")
        page.get_by_role("link", name="Train on them").click()

        page.get_by_role("button", name="Train").click()
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.get_by_role("button", name="Cancel").press("Enter")
        expect(page.locator(".status")).to_have_text("Training was cancelled.")
        page.get_by_role("button", name="Train").press("Enter")
        page.get_by_role("link", name="Search with it").click(timeout=120_000)
        expect(page.locator("#reading .chip strong")).to_have_text(["open", "door"])

        for index in (1, 0):
            cards.nth(index).press("s")
        assert len(downloaded_spans(page)) == 2
        page.get_by_label("Hits to download").select_option("probable")
        found = sorted(downloaded_spans(page))
        assert found == [(video, pytest.approx(start + 2, abs=2)) for video, start in DOORS]
        page.get_by_role("link", name="4 right").click()
        expect(page.locator('.card[data-mark="right"]')).to_have_count(4)
        page.get_by_role("link", name="Labels").click()
        assert len(read_manifest(downloaded(page, "Download the marks"))) == 5


def test_not_this_sinks_what_it_names(page, doors, file):
    with serving(doors, labels=file) as client:
        page.goto(client.url + "?text=open+door&length=4&top=24")
        page.get_by_role("button", name="Not this").click()
        page.keyboard.type("open box\n")
        expect(page.locator("#filters .chip")).to_have_text("notopen box")
        hits = client.json("/api/search?text=open+door&length=4&top=24&without=open+box")
        assert hits != client.json("/api/search?text=open+door&length=4&top=24")
        expect(page.locator(".card .score")).to_have_text(
            [f"{hit['score']:#.3g}".replace("-", "\N{MINUS SIGN}") for hit in hits]
        )


@pytest.mark.slow
def test_a_dropped_picture_is_an_example(page, resnet, tmp_path):
    def drop(selector, name):
        page.evaluate(_DROP, [selector, base64.b64encode((tmp_path / name).read_bytes()).decode()])

    colours = np.random.default_rng(0).integers(256, size=(6, 3))
    for number, colour in enumerate(colours.tolist()):
        Image.new("RGB", (32, 32), tuple(colour)).save(tmp_path / f"{number}.jpg")
    cache = dhd.build_cache(tmp_path, tmp_path / "cache", encoder=resnet, device="cpu")
    with serving(cache.path) as client:
        page.goto(client.url)
        expect(page.locator(CARDS)).to_have_count(6)
        drop("main", "4.jpg")
        expect(page.locator(".card .file").first).to_have_text("4.jpg")
        drop("#drop-unlike", "1.jpg")
        hits = dhd.Searcher(cache.path, device="cpu").search(like=4, unlike=1)
        expect(page.locator("#filters .chip img")).to_have_count(2)
        expect(page.locator(".card .file")).to_have_text([hit.path[-5:] for hit in hits])

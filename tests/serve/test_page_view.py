"""The page keeps its place, reaches all of the footage, and is held up by no one else's work."""

import threading
import time

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import CARDS, drag, frame_at_rest, seek
from support.footage import DIM
from support.server import serving

import dhd
from benchmarks.shared.write_cache import write_cache
from dhd.manifest.read_write import read_manifest
from dhd.serve import media as media_routes


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    """A server for 1,040 files of 16 cameras, which name theirs alike."""
    folder = tmp_path_factory.mktemp("cameras")
    rows = [
        {"path": folder / f"cam{i % 16}/{i // 16:05}.mts", "camera": f"cam{i % 16}"}
        for i in range(1040)
    ]
    features = np.random.default_rng(0).normal(size=(len(rows), 1, DIM))
    text = {"pair": {words: np.ones(DIM) for words in ("a cat", "pour 1/2 cup, 0.5 l")}}
    cache = write_cache(folder / "cache", read_manifest(rows), [features], text, aligned=True)
    with serving(cache.path) as client:
        yield client


def test_back_and_reload_keep_the_place(page, client):
    hits = client.json("/api/search?text=peel&where=path=a.mp4&top=25")
    page.goto(client.url + "?text=peel&where=path=a.mp4")
    page.locator(CARDS).nth(13).locator(".thumbnail").click()
    counter = page.locator(".stepper span")
    expect(counter).to_have_text("14 of 24")
    page.get_by_role("link", name="More like this").click()
    expect(page.locator("#reading")).to_contain_text("More like")
    page.go_back()
    expect(counter).to_have_text("14 of 24")
    page.keyboard.press("j")
    expect(page.locator("aside h2").first).to_contain_text(f"0:{hits[14]['start']:04.1f}–")  # noqa: RUF001

    page.get_by_label("Zoom out").click()
    drag(page, 4, 9)
    page.keyboard.press(" ")
    seek(page, 20.52)
    page.wait_for_url("**t=20.5*")
    page.reload()
    expect(counter).to_have_text("15 of 24")
    expect(page.locator("aside h2").first).to_contain_text("5 clips")
    assert frame_at_rest(page, "0:20.5") == 205

    page.go_back()
    expect(page.locator(CARDS).nth(13)).to_be_focused()
    page.evaluate("new Promise(done => { onscrollend = done; scrollTo(0, 333); })")
    page.reload()
    expect(page.locator(CARDS)).to_have_count(24)
    expect(page.locator("html")).to_have_js_property("scrollTop", 333)
    page.locator(CARDS).last.focus()
    page.keyboard.press("j")
    expect(page.locator(CARDS).nth(24)).to_be_focused()


def test_browsing_reaches_the_last_video(page, cameras):
    page.goto(cameras.url + "?row=999&top=1000&hit=1000")
    expect(page.locator(".stepper span")).to_have_text("1000 of 1,040")
    page.keyboard.press("j")
    expect(page.locator("h1").first).to_have_text("cam8/00062.mts")
    page.keyboard.press("Escape")
    expect(page.locator(CARDS)).to_have_count(1040)


def test_a_filter_lists_every_value_and_keeps_the_sentence(page, cameras):
    page.goto(cameras.url + "?top=1")
    page.get_by_label("Sentence").fill("a cat")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".choices").get_by_role("option")).to_have_count(16)
    page.get_by_label("Column").select_option("path")
    expect(page.locator(".filter .choices")).to_contain_text("840 more")
    page.get_by_label("Value").fill("cam1/00001.mts")
    page.keyboard.press("Enter")
    expect(page.locator(".card .score")).to_have_count(1)
    expect(page.get_by_label("Sentence")).to_have_value("a cat")


def test_a_sentence_may_have_a_slash_and_files_one_name(page, cameras):
    page.goto(cameras.url + "?text=pour+1/2+cup,+0.5+l&where=path=00001.mts")
    expect(page.locator(".card .score")).to_have_count(16)
    assert len(set(page.locator(".card .file").all_inner_texts())) == 16


def test_a_hits_score_is_on_its_curve(page, timeline, file):
    with serving(timeline, labels=file) as client:
        page.goto(client.url + "?text=peel+lemon&top=1")
        score = page.locator(".card .score").inner_text()
        page.locator("a.thumbnail").click()
        expect(page.locator(".track.scores small").first).to_have_text(score)


def test_the_player_converts_only_the_hit_and_recovers(page, client):
    page.route("**/span?*", lambda route: route.abort(), times=1)
    page.goto(client.url + "?row=46")
    expect(page.locator(".stage")).to_contain_text("does not answer")
    with page.expect_request("**/span?*") as conversion:
        page.keyboard.press("r")
    assert "start=12.000&end=13.000" in conversion.value.url
    assert frame_at_rest(page, "0:13.0") == 129
    expect(page.locator(".stage")).not_to_contain_text("does not answer")


def test_a_finger_scrolls_a_zoomed_timeline(page, client):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(client.url + "?row=4")
    frame_at_rest(page, "0:01.0")
    span, box = (
        page.locator("aside h2").first.inner_text(),
        page.locator(".scroller").bounding_box(),
    )
    session = page.context.new_cdp_session(page)
    for kind, x in (("touchStart", 250), *(("touchMove", x) for x in range(230, 50, -30))):
        points = [{"x": box["x"] + x, "y": box["y"] + 50}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator(".scroller")).not_to_have_js_property("scrollLeft", 0)
    assert page.locator("aside h2").first.inner_text() == span


class Endless:
    """In place of a function, it makes the first call over and over, as for a day of footage."""

    def __init__(self, monkeypatch, owner, name):
        self.has_begun, self.has_ended = threading.Event(), threading.Event()
        self.deadline, function = time.monotonic() + 45, getattr(owner, name)

        def repeat(*args, **options):
            if not self.has_begun.is_set():
                self.has_begun.set()
                try:
                    while time.monotonic() < self.deadline:
                        function(*args, **options)
                        time.sleep(0.1)
                finally:
                    self.has_ended.set()
            return function(*args, **options)

        monkeypatch.setattr(owner, name, repeat)


def test_a_long_video_holds_up_no_one_and_stops_when_left(page, run, timeline, file, monkeypatch):
    jobs = [Endless(monkeypatch, dhd.Run, "predict_timeline")]
    jobs.append(Endless(monkeypatch, media_routes, "export_clip"))
    with serving(run, cache=timeline, labels=file) as client:
        page.goto(client.url + "?row=1&from=2&to=3")
        assert all(job.has_begun.wait(30) for job in jobs)
        assert client.json("/api/search?text=peel+lemon")
        assert client.send("/media/1/span?start=20&end=20.5").status == 200
        assert not any(job.has_ended.is_set() for job in jobs)
        page.get_by_role("link", name="Labels").click()
        assert all(job.has_ended.wait(10) for job in jobs)

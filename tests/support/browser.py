"""A real Chromium under Playwright, and what a user does on the page."""

import base64
import io
import os
import shutil
from contextlib import contextmanager

from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support.media import frame_number

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
_FRAME_ON_SHOW = """video => {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob().then(blob => blob.arrayBuffer())
    .then(png => btoa(String.fromCharCode(...new Uint8Array(png))));
}"""
CARDS = ".card:not(.skeleton)"

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    """DHD_BROWSER, or the system's, or else Playwright's own. It raises if there is none."""
    with sync_playwright() as playwright:
        found = [os.environ.get("DHD_BROWSER"), *map(shutil.which, _NAMES)]
        path = next(filter(None, found), playwright.chromium.executable_path)
        with playwright.chromium.launch(executable_path=path, args=_OFFLINE.split()) as browser:
            yield browser


def frame_at_rest(page, clock):
    expect(page.locator(".clock")).to_contain_text(f"{clock} /")
    expect(page.locator(".controls .icon.play")).to_be_visible()
    expect(page.locator(".converting")).to_have_count(0)
    video = page.locator(".stage video")
    expect(video).to_have_js_property("seeking", False)
    expect(video).to_have_js_property("readyState", 4)
    return frame_number(Image.open(io.BytesIO(base64.b64decode(video.evaluate(_FRAME_ON_SHOW)))))


def poll(page):
    """As when the tab comes to the front, which spares the wait for the next one."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def type_label(page, pair):
    page.keyboard.press("c")
    for word, key in zip(pair.split(), ("Tab", "Enter"), strict=True):
        page.keyboard.type(word)
        page.keyboard.press(key)


def seek(page, time):
    """In a video of 30 s."""
    ruler = page.locator(".canvas .ruler")
    ruler.click(position={"x": ruler.bounding_box()["width"] * time / 30, "y": 10})


def drag(page, start, end):
    box = page.locator(".canvas .ruler").bounding_box()
    for time, then in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + box["width"] * time / 30, box["y"] + 10)
        then()

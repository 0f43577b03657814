"""The main flows in a real Firefox. Playwright drives only its own build, so Marionette does."""

import os
import shutil

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import NoSuchElementException, StaleElementException
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from support.server import TOKEN, serving

from dhd.manifest.read_write import read_manifest

FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector, text=""):
        """Wait for the first match to show this text."""
        missing = NoSuchElementException, StaleElementException

        def found(driver):
            element = driver.find_element(By.CSS_SELECTOR, selector)
            return text in element.text and element.is_displayed() and element

        return Wait(self.driver, 60, 0.05, missing).until(found, message=f"{selector}: {text}")

    def press(self, keys):
        self.driver.actions.sequence("key", "keyboard").send_keys(keys).perform()

    def drag(self, selector, first, last):
        """Between two shares of an element's width."""
        box = self.find(selector).rect
        start, end = (round(box["x"] + share * box["width"]) for share in (first, last))
        mouse, y = self.driver.actions.sequence("pointer", "mouse"), round(box["y"] + 10)
        mouse.pointer_move(start, y).pointer_down().pointer_move(end, y).pointer_up().perform()


@pytest.fixture
def firefox(tmp_path):
    if not FIREFOX:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Firefox is not installed")
    options = {"gecko_log": str(tmp_path / "firefox.log"), "workspace": str(tmp_path)}
    driver = Marionette(bin=FIREFOX, app="fxdesktop", headless=True, port=0, **options)
    try:
        driver.start_session()
        driver.set_window_rect(width=1200, height=1000)
        yield Firefox(driver)
    finally:
        driver.cleanup()


@pytest.mark.slow
def test_searching_watching_and_labelling(firefox, timeline, file):
    with serving(timeline, labels=file) as client:
        firefox.driver.navigate(f"{client.url}?token={TOKEN}&length=4")
        firefox.find("#reading", "2 videos")
        firefox.press("/peel lemon" + Keys.ENTER)
        firefox.find(".card .score")
        firefox.find(".card img")
        firefox.press(f"jcpeel{Keys.TAB}lemon{Keys.ENTER}")
        firefox.find(".card.own", "peel lemon")

        firefox.press(Keys.ENTER)
        firefox.find(".stepper", "1 of")
        firefox.find(".track.scores polyline")
        firefox.press("y")
        firefox.find(".stepper", "2 of")
        firefox.press("k")
        firefox.find(".stepper .yes[aria-pressed=true]")
        firefox.drag(".canvas .ruler", 22 / 30, 23 / 30)
        firefox.find(".clock", "0:23.0")
        firefox.find(".player:not(.converting) video[src^=blob]")
        firefox.press(f"copen{Keys.TAB}door{Keys.ENTER}")
        firefox.find("#label-count", "2")
        firefox.driver.refresh()
        firefox.find("aside .label", "open door")

        firefox.driver.navigate(f"{client.url}?row=0&from=4&to=4.5")
        firefox.find(".clock", "0:04.5")
        firefox.find("video[src^=media]")
        firefox.find("#to-labels").click()
        firefox.find("#labels .panel", "2 train rows and 1 mark")
        firefox.press("u")
        firefox.find(".group.own", "1 label made here")
    rows = read_manifest(file)
    assert (rows.start.tolist(), rows.end.tolist(), rows.object) == ([10], [14], ["lemon"])

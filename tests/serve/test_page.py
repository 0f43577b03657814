"""The page in a real Chromium, which `scripts/test` installs."""

import pytest
from playwright.sync_api import expect
from support.browser import CARDS, drag, frame_at_rest, poll, seek, type_label
from support.server import TOKEN, serving

from dhd.manifest.read_write import read_manifest

MARKUP = "<img src=x onerror=alert(1)>"
# A route of Playwright's can take hold too late for the very next request.
_LOSE_ONE_UNDO = """() => {
  const send = window.fetch;
  window.fetch = (url, options) => {
    if (!String(url).includes("labels/undo")) return send(url, options);
    window.fetch = send;
    return Promise.reject(new TypeError("Failed to fetch"));
  };
}"""
_FASTER_THAN_THE_SERVER = """pairs => {
  window.setItem = Storage.prototype.setItem;
  Storage.prototype.setItem = () => { throw new Error("The storage is full."); };
  const form = document.querySelector("aside form");
  for (const pair of pairs) {
    [form[0].value, form[1].value] = pair;
    form.requestSubmit();
  }
}"""


def test_searching(page, client):
    page.goto(client.url + "?top=4")
    cards, reading = page.locator(CARDS), page.locator("#reading")
    expect(cards.locator(".file").first).to_have_text(f"{MARKUP}.png")
    expect(cards.locator(".thumbnail img")).to_have_count(2)
    expect(cards.locator(".placeholder")).to_have_text(["Media not found", "Cannot be read"])

    page.keyboard.press("/")
    page.keyboard.type("quickly peeling a lemno\n")
    expect(reading.locator(".chip")).to_have_text(["conditionpeel", "objectlemnonew"])
    expect(reading).to_contain_text("ignoring “quickly”")
    reading.get_by_role("link", name="lemon").click()
    hits = client.json("/api/search?condition=peel&object=lemon&top=24")
    expect(cards.locator(".file")).to_have_text([hit["path"].rpartition("/")[2] for hit in hits])

    page.locator("#pair").get_by_label("Object").fill("do")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Filter").click()
    page.get_by_role("option", name="val").click()
    page.keyboard.press("Enter")
    expect(page).to_have_url(client.url + "?condition=peel&object=door&where=split%3Dval")
    expect(cards.locator(".tag")).to_have_text(["val"] * 24)

    cards.first.get_by_label("More like this").click()
    expect(reading).to_contain_text("More like")
    page.go_back()
    page.reload()
    expect(reading.locator(".chip strong")).to_have_text(["peel", "door"])
    page.goto(client.url + "?text=peel&where=split=none")
    expect(page.locator(".notice")).to_contain_text("has split 'none'")

    page.goto(client.url + "api")
    page.locator("#predict-row").fill("9")
    page.keyboard.press("Enter")
    expect(page.locator("form:has(#predict-row) pre")).to_contain_text('"predictions"')


@pytest.mark.slow
def test_watching(page, client):
    page.goto(client.url + "?where=path=b.avi&top=2&speed=2")
    page.locator("a.thumbnail").first.hover()
    page.locator(".card video").evaluate("v => new Promise(done => v.onplaying = done)")
    expect(page.locator(".card video")).to_have_js_property("playbackRate", 2)

    for row, source in ((4 + 12, "media/"), (34 + 12, "blob:")):  # as it is, and converted
        page.goto(client.url + f"?text=close+cup&row={row}")
        assert frame_at_rest(page, "0:13.0") == 129
        assert page.locator(".stage video").get_attribute("src").startswith(source)
    expect(page.locator(".track.scores .bar")).to_have_count(30)
    best = [answer["predictions"][0] for answer in client.json("/api/predict?where=path=b.avi")]
    expect(page.locator(".block.predicted")).to_have_text(
        [f"{pair['condition']} {pair['object']}" for pair in best]
    )
    seek(page, 25.55)
    assert frame_at_rest(page, "0:25.5") == 255
    page.keyboard.press("<")
    expect(page.locator(".stage video")).to_have_js_property("playbackRate", 0.5)

    page.goto(client.url + "?row=0")
    expect(page.locator(".facts")).to_contain_text(f"={MARKUP}")
    expect(page.locator("#video img")).to_have_count(1)


def test_a_video_is_converted_for_a_browser_that_lacks_its_codec(page, client):
    page.add_init_script("HTMLMediaElement.prototype.canPlayType = () => ''")
    page.goto(client.url + "?row=16")
    assert frame_at_rest(page, "0:13.0") == 129
    assert page.locator(".stage video").get_attribute("src").startswith("blob:")


def test_a_visitor_is_asked_for_the_token(page, client):
    page.context.set_extra_http_headers({})
    page.goto(client.url + "?text=peel")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's")
    page.get_by_label("Token").fill(f" {TOKEN} ")
    page.keyboard.press("Enter")
    expect(page.locator("#reading strong")).to_have_text("peel")
    assert page.url == client.url + "?text=peel"
    page.context.clear_cookies()


@pytest.mark.slow
def test_labelling_training_and_a_restart(page, timeline, file, train):
    def saved():
        rows = read_manifest(file)
        return list(zip(rows.start, rows.end, rows.condition, rows.object, strict=True))

    count, own = page.locator("#label-count"), page.locator(".card .label.own .words")
    with serving(timeline, labels=file) as client:
        hits = client.json("/api/search?text=open+door&length=4&top=2")
        wanted = [(hit["start"], hit["end"], "open", "door") for hit in hits]
        page.goto(client.url + "?text=open+door&length=4&top=3")
        page.locator(CARDS).first.focus()
        type_label(page, "open door")
        expect(own).to_have_count(1)
        for key in "jaa":
            page.keyboard.press(key)
        expect(count).to_have_text("3")
        page.keyboard.press("u")
        expect(own).to_have_text(["open door"] * 2)
        assert saved() == wanted

        with page.context.new_page() as tab:  # a second tab's labels show in the first
            tab.goto(page.url)
            tab.locator(".card").nth(1).get_by_label("Remove the label").click()
            expect(tab.locator("#label-count")).to_have_text("1")
            poll(page)
            expect(own).to_have_count(1)
            tab.locator("#undo").click()
            expect(tab.locator("#label-count")).to_have_text("2")

        page.goto(client.url + "?row=1")
        drag(page, 10, 10.5)
        frame_at_rest(page, "0:10.5")  # Space could come after its end, and start it again
        seek(page, 14)
        page.keyboard.press("o")
        type_label(page, "peel lemon")
        expect(page.locator(".block.own")).to_contain_text(["peel lemon"])
        near = [pytest.approx(time, abs=0.05) for time in (10, 14)]
        assert saved() == [*wanted, (*near, "peel", "lemon")]

        page.evaluate(_LOSE_ONE_UNDO)
        page.keyboard.press("u")
        expect(page.locator("#toast")).to_contain_text("Not undone")
        page.evaluate(_FASTER_THAN_THE_SERVER, [("wash", "cup"), ("wash", "tap")])
        expect(page.locator(".block.own")).to_contain_text(["wash tap"])
        for key in "uuu":
            page.keyboard.press(key)
        expect(count).to_have_text("2")
        expect(page.locator("aside .accept")).to_have_text("wash tap")  # as typed last
        page.evaluate("() => { Storage.prototype.setItem = window.setItem; }")
        type_label(page, "peel lemon")
        expect(count).to_have_text("3")

        page.get_by_role("link", name="Labels").click()
        expect(page.locator(".status")).to_contain_text("ready")
        train(page.locator(".command").text_content())
        page.get_by_role("link", name="Search with it").click()
        page.get_by_label("Sentence").fill("peeling lemons")
        page.keyboard.press("Enter")
        expect(page.locator("#reading .chip strong")).to_have_text(["peel", "lemon"])
        expect(page.locator(".card .file").first).to_have_text("b.avi")
        expect(page.locator(".card .label").first).to_contain_text("peel lemon")

    poll(page)
    expect(page.locator("#banner")).to_contain_text("does not answer")
    with serving(timeline, client.port, labels=file):
        page.goto(client.url + "?page=labels")
        expect(page.locator(".saved .words")).to_have_text(["peel lemon", "open door", "open door"])
        expect(page.locator("#model")).to_have_value("retrained")
        page.get_by_role("button", name="Undo").click()
        expect(count).to_have_text("2")
    assert saved() == wanted

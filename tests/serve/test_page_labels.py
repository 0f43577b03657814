"""Whatever is typed, clicked or done to the file meanwhile, no label is lost or changed unasked."""

import pytest
from playwright.sync_api import expect
from support.browser import CARDS, drag, frame_at_rest, poll, seek, type_label
from support.server import serving
from support.synthetic import quick_config

import dhd
from dhd.base.files import replacing
from dhd.manifest.read_write import read_manifest

HITS = "?text=open+door&length=4&top=3"


@pytest.fixture
def url(timeline, file):
    with serving(timeline, labels=file) as client:
        yield client.url


@pytest.fixture
def write(file, media):
    """Save the file with these rows of a.mp4, as a spreadsheet would."""

    def write(*rows, stamp="2026-01-01 12:00:00"):
        lines = (f"{media / 'a.mp4'},{row},train,{stamp}\n" for row in rows)
        with replacing(file) as partial:
            partial.write_text(
                "path,start,end,condition,object,split,labelled_at\n" + "".join(lines)
            )

    return write


def saved(file):
    rows = read_manifest(file)
    spans = zip(rows.start.round(1), rows.end.round(1), rows.condition, rows.object, strict=True)
    return [f"{start:g},{end:g},{condition},{thing}" for start, end, condition, thing in spans]


@pytest.mark.parametrize("view", [HITS, "?row=0&from=4&to=8"])
def test_a_form_does_not_save_over_a_change_made_since_it_opened(page, url, write, file, view):
    write("4,8,open,door")
    page.goto(url + view)
    page.locator(".card.own, aside .label.own").first.evaluate("e => e.focus()")
    page.keyboard.press("c")
    page.keyboard.type("close")
    write("4,8,wash,cup", "20,24,wash,tap")
    with page.expect_response(
        lambda response: response.url.strip("?").endswith(("/of", "0/labels"))
    ):
        poll(page)
    expect(page.locator("#label-count")).to_have_text("2")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("changed elsewhere, and is now 'wash cup'")
    assert saved(file)[0] == "4,8,wash,cup"

    panel = page.locator(".card:has(form), aside")  # the user has now been told
    expect(panel.locator(".label .words")).to_have_text("wash cup")
    panel.get_by_role("button", name="Save").click()
    expect(page.locator("#toast")).to_contain_text("Saved “close door”")
    assert saved(file) == ["4,8,close,door", "20,24,wash,tap"]


def test_labels_that_an_old_copy_drops_are_offered_back(page, url, write, file):
    write("0,1,wash,cup")
    old = file.read_bytes()
    page.goto(url + "?row=0&from=4&to=8")
    expect(page.locator(".block.own")).to_have_count(1)
    type_label(page, "open door")
    expect(page.locator("#label-count")).to_have_text("2")
    file.write_bytes(old.replace(b"cup", b"tap"))
    poll(page)
    page.get_by_role("link", name="Review and restore").click()
    page.get_by_role("button", name="Restore all").click()
    expect(page.locator("#lost")).to_be_hidden()
    assert saved(file) == ["0,1,wash,tap", "4,8,open,door"]


def test_typing_never_turns_into_shortcuts(page, run, clips, file):
    with serving(run, labels=file) as client:
        page.goto(client.url + "?condition=peel&top=4")
        page.locator(CARDS).first.focus()
        page.keyboard.press("a")
        expect(page.locator("#label-count")).to_have_text("1")
        before = file.read_bytes()
        page.locator(CARDS).first.hover()
        page.locator("#pair").get_by_label("Condition").fill("op")
        for key in ("ArrowDown", "Enter", *"cup", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#reading .chip strong")).to_have_text(["open", "cup"])
        page.keyboard.type("mug clock\n")  # in no field

        page.locator(CARDS).first.get_by_label("Correct").click()
        page.keyboard.type("was")
        config = quick_config("linear", epochs=1)
        dhd.fit(clips, file.with_name("labels-run"), manifest=file, head="linear", config=config)
        poll(page)
        expect(page.locator("#model")).to_have_value("retrained")
        for key in ("h", "Tab", *"cup"):
            page.keyboard.press(key)
        expect(page.locator(".card").get_by_label("Condition")).to_have_value("wash")
        expect(page.locator(".card").get_by_label("Object")).to_have_value("cup")
        assert file.read_bytes() == before
        page.get_by_role("button", name="Search again").click()
        expect(page.locator("#outdated")).to_be_hidden()


def test_a_label_moves_when_its_end_does_and_only_then(page, url, write, file):
    write("4,12,wash,cup", "20,20.5,open,door")
    page.goto(url + "?row=0&from=20&to=20.5")
    frame_at_rest(page, "0:20.5")
    seek(page, 24)
    page.keyboard.press("o")
    page.reload()
    page.locator("aside button.primary").click()
    expect(page.locator("#toast")).to_contain_text("open door")
    assert saved(file) == ["4,12,wash,cup", "20,24,open,door"]

    page.goto(url + HITS + "&where=path=a.mp4")
    page.locator(CARDS, has_text="wash cup").focus()
    type_label(page, "open door")
    expect(page.locator("#label-count")).to_have_text("3")
    assert saved(file) == ["4,12,wash,cup", "20,24,open,door", "4,8,open,door"]
    page.goto(url + "?row=0")
    first, second = (page.locator(".block.own").nth(i).bounding_box() for i in (0, 1))
    assert first["y"] + first["height"] <= second["y"]


def test_a_double_click_removes_one_label_and_a_stale_click_none(page, url, write, file):
    write("0,1,open,door", "1,2,open,door", "2,3,open,door")
    page.goto(url + "?page=labels")
    buttons = page.get_by_label("Remove the label")
    # The clock of the clicks is set, since a busy machine could part them by more than 180 ms.
    box, session = buttons.first.bounding_box(), page.context.new_cdp_session(page)
    place = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": 1}
    now = page.evaluate("Date.now() / 1000")
    for time in (now, now + 0.18):
        for kind in ("mousePressed", "mouseReleased"):
            session.send("Input.dispatchMouseEvent", place | {"type": kind, "timestamp": time})
        expect(buttons).to_have_count(2)
    page.route("**/page/state*", lambda route: route.abort())
    page.keyboard.press("u")
    expect(page.locator("#toast")).to_have_text("Undone.")
    expect(buttons).to_have_count(3)

    buttons.nth(1).press("Enter")
    expect(buttons).to_have_count(2)
    kept = saved(file)
    write(*(f"{start},{start + 1},wash,cup" for start in range(3)))
    buttons.first.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Not removed")
    assert len(kept) == 2 and len(saved(file)) == 3


def test_undo_says_when_the_file_has_changed(page, url, file):
    page.goto(url + "?row=0&from=4&to=8")
    expect(page.locator(".track.labels").last).to_contain_text("None yet")
    type_label(page, "open door")
    expect(page.locator("#label-count")).to_have_text("1")
    file.write_text(file.read_text().replace(",4,8,", ",4,9,"))
    page.keyboard.press("u")
    expect(page.locator("#toast")).to_contain_text("Not undone")
    assert saved(file) == ["4,9,open,door"]


def test_rows_typed_into_the_file_are_listed_and_can_be_removed(page, url, write, file):
    write("0,1,open,door", "2,3,wash,cup", "50,60,peel,lemon", stamp="")
    page.goto(url + "?page=labels")
    expect(page.locator(".saved .words")).to_have_text(["peel lemon", "wash cup", "open door"])
    page.locator("li", has_text="outside the video").get_by_label("Remove the label").click()
    expect(page.locator(".status")).to_contain_text("ready")
    assert saved(file) == ["0,1,open,door", "2,3,wash,cup"]


def test_a_drag_keeps_the_words_just_typed(page, url, write, file):
    write("4,8,open,door")
    page.goto(url + "?row=0")
    page.locator("aside").get_by_label("Condition").fill("wash")
    page.locator("aside").get_by_label("Object").fill("c")
    drag(page, 10, 13)
    page.keyboard.type("up\n")
    expect(page.locator("#label-count")).to_have_text("2")
    assert saved(file) == ["4,8,open,door", "10,13,wash,cup"]

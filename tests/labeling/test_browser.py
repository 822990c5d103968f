"""The page in headless Chromium."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.data import make_fit_options
from support.labeling import TIMEOUT_SECONDS, get_true_label, read_rows, wait_until, write_rows

import promm_cli

BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")
CLASS_KEYS = {"berry": "1", "leaf": "2", "sky": "3"}


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if executable is None:
        end_test = pytest.fail if os.environ.get("PROMM_REQUIRE_BROWSER") else pytest.skip
        end_test("The browser tests need Chromium on PATH. On Debian: apt-get install chromium")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Fails the test on a script error, a refusal by the content policy or a request to another origin."""
    context, problems = browser.new_context(), []

    def open_url(url):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        page.goto(url)
        expect(page.locator("#question")).to_be_visible()
        return page

    yield open_url
    context.close()
    assert not problems


def get_image_name(page):
    """Waits until the page accepts an answer."""
    expect(page.locator("#question-image:not(.loading)")).to_be_visible()
    return page.locator("#question-name").inner_text()


def expect_label_count(page, count):
    expect(page.locator("#counts b")).to_have_text(str(count))


def answer_by_keyboard(page, count):
    expected = {}
    for _ in range(count):
        name = get_image_name(page)
        expected[name] = get_true_label(name)
        page.keyboard.press(CLASS_KEYS[expected[name]])
    return expected


def read_labels():
    return {Path(row["path"]).name: row["label"] for row in read_rows("labels.csv") if row["label"]}


def add_class_and_answer(page, name):
    get_image_name(page)
    page.keyboard.press("/")
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def test_keyboard_accepts_corrects_skips_and_undoes(start_label_server, open_page, source):
    page = open_page(start_label_server(src=source).url)
    expect(page.locator("#question-image")).to_have_js_property("naturalWidth", 40)
    expect(page.locator("#choices img")).to_have_count(9)
    expected = {get_image_name(page): page.locator(".guess .truncated").inner_text()}
    page.keyboard.press("Enter")
    for key, label in (("o", "other"), ("s", "skip")):
        expected[get_image_name(page)] = label
        page.keyboard.press(key)
    expect(page.locator("#prompt")).to_contain_text("random image")
    expect(page.locator(".guess")).to_have_count(0)
    random_name = get_image_name(page)
    page.keyboard.press("Enter")
    page.keyboard.press("2")
    expect_label_count(page, 3)
    assert read_labels() == expected | {random_name: "leaf"}
    page.keyboard.press("u")
    expect(page.locator("#question-name")).to_have_text(random_name)
    assert read_labels() == expected
    for key in ("z", "+"):
        page.keyboard.press(key)
    assert page.locator("#zoom-image").bounding_box()["width"] > 1.9 * page.viewport_size["width"]
    page.keyboard.press("Escape")
    expect(page.locator("#zoom-dialog")).to_be_hidden()


def test_grid_and_review_by_keyboard(start_label_server, open_page, source):
    page = open_page(start_label_server(src=source).url)
    page.keyboard.press("g")
    expect(page.locator("#confirm-grid")).to_be_enabled()
    rejected, *accepted = page.locator("#grid-tiles .tile").evaluate_all("tiles => tiles.map(tile => tile.title)")
    for key in ("ArrowRight", "Space", "Enter"):
        page.keyboard.press(key)
    expect_label_count(page, len(accepted))
    assert len(accepted) > 10 and read_labels() == dict.fromkeys(accepted, "berry") and rejected not in accepted
    page.keyboard.press("r")
    expect(page.locator("#review-tiles .tile")).to_have_count(len(accepted))
    for key in ("ArrowRight", "Enter", "s", "k", "y", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#review-tiles .tile:focus")).to_have_text("sky")
    assert read_labels()[accepted[-1]] == "sky"


def test_unlabeled_directory_becomes_model_with_report(start_label_server, open_page, target):
    server = start_label_server()
    page = open_page(server.url)
    expect(page.locator("#prompt")).to_contain_text("no classes yet")
    page.keyboard.press("c")
    for name in CLASS_KEYS:
        page.locator("#class-name").fill(name)
        page.keyboard.press("Enter")
    expect(page.locator("#class-rows .class-row")).to_have_count(4)
    page.get_by_role("link", name="Label").click()
    expected = answer_by_keyboard(page, 20)
    expect_label_count(page, 20)
    expect(page.locator("#status-bar")).to_contain_text(re.compile(r"Estimated accuracy \d+%.*\d+% to \d+%"))
    assert read_labels() == expected
    page.keyboard.press("t")
    page.get_by_role("button", name="Train").click()
    expect(page.locator("#train-view")).to_contain_text("Trained on 20 labels")
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Open the report").click()
    expect(popup.value.locator("body")).to_contain_text("berry")
    page.get_by_role("button", name="Stop promm").click()
    expect(page.locator("body")).to_contain_text("promm has stopped")
    assert promm_cli.load(server.future.result().run.model).classes == list(CLASS_KEYS)


def test_refit_keeps_displayed_image_while_saves_are_delayed(start_label_server, open_page, source):
    server = start_label_server(src=source)
    page, delayed_routes, expected = open_page(server.url), [], {}
    page.route("**/api/answer", lambda route: delayed_routes.append(route))
    for saved_count in range(1, 13):
        while len(expected) < saved_count + 4 and page.locator("#question").is_visible():
            expected |= answer_by_keyboard(page, 1)
        displayed_name = page.locator("#question").is_visible() and get_image_name(page)
        wait_until(lambda: not server.client.get("/api/state").json()["state"]["teacher"]["is_refitting"])
        # Playwright calls the route handler only during one of its own calls.
        wait_until(lambda: page.title() and delayed_routes).pop().continue_()
        expect_label_count(page, saved_count)
        assert displayed_name in (False, get_image_name(page))
    assert read_labels() == dict(list(expected.items())[:12])


def test_failed_save_keeps_displayed_image_and_asks_again(start_label_server, open_page, source):
    page, delayed_routes = open_page(start_label_server(src=source).url), []
    page.route("**/api/answer", lambda route: delayed_routes.append(route), times=1)
    (failed_name,), displayed_name = answer_by_keyboard(page, 1), get_image_name(page)
    wait_until(lambda: page.title() and delayed_routes).pop().fulfill(status=409, json={"detail": "Locked."})
    expect(page.locator("#notices")).to_contain_text("Not saved")
    assert list(answer_by_keyboard(page, 2)) == [displayed_name, failed_name]


def test_search_among_300_classes_keeps_names_as_text(start_label_server, open_page):
    page = open_page(start_label_server(classes=[f"Specimen {index}" for index in range(300)]).url)
    page.set_viewport_size({"width": 360, "height": 640})
    name = "<img src=x> & a long name that does not fit in one row"
    add_class_and_answer(page, "spec 271")
    add_class_and_answer(page, name)
    expect_label_count(page, 2)
    assert list(read_labels().values()) == ["Specimen 271", name]
    for key, view in (("r", "review"), ("l", "label"), ("c", "classes")):
        page.keyboard.press(key)
        expect(page.locator(f"#{view}-view")).to_be_visible()
        assert page.evaluate("[...document.querySelectorAll('html, main')].every(e => e.scrollWidth <= e.clientWidth)")
    page.get_by_role("button", name=f"Rename {name}").click()
    page.keyboard.type("moth")
    page.keyboard.press("Enter")
    expect(page.locator("#class-rows")).to_contain_text("moth")
    assert list(read_labels().values()) == ["Specimen 271", "moth"]


def test_second_tab_and_spreadsheet_edits_survive(start_label_server, open_page, source):
    url = start_label_server(src=source).url
    first, second = open_page(url), open_page(url)
    expected = answer_by_keyboard(first, 1)
    expect_label_count(second, 1)
    rows = [row | {"note": "checked"} for row in read_rows("labels.csv")]
    write_rows("labels.csv", [*rows, {"path": "missing.png", "label": "sky"}])
    expect(second.locator("#notices")).to_contain_text("missing.png")
    write_rows("labels.csv", rows)
    expect(second.locator("#notices")).to_be_empty()
    expected |= answer_by_keyboard(second, 1)
    expect_label_count(first, 2)
    assert read_labels() == expected and read_rows("labels.csv")[0]["note"] == "checked"


def test_sigkill_loses_no_saved_answer(start_label_server, open_page, run, source, target):
    command = [sys.executable, "-m", "promm_cli", "label", "--tgt", target, "--model", run.model]
    with subprocess.Popen([*command, "--port", "0", "--no-browser"], stderr=subprocess.PIPE, text=True) as process:
        try:
            page = open_page(next(match[0] for line in process.stderr if (match := re.search(r"http://\S+", line))))
            saved = answer_by_keyboard(page, 5)
            expect_label_count(page, 5)
            in_flight = answer_by_keyboard(page, 2)
        finally:
            process.kill()
    expect(page.locator("#notices")).to_contain_text("not responding")
    labels = read_labels()
    assert saved.items() <= labels.items() <= (saved | in_flight).items()
    assert len(labels) >= int(page.locator("#counts b").inner_text())
    resumed_page = open_page(start_label_server(model=run.model).url)
    expect_label_count(resumed_page, len(labels))
    assert answer_by_keyboard(resumed_page, 1).keys().isdisjoint(labels)
    expect_label_count(resumed_page, len(labels) + 1)
    assert promm_cli.fit(source, target, labels="labels.csv", **make_fit_options()).counts.labeled == len(labels) + 1

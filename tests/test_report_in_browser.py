"""The report in headless Chromium."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.color import Color
from selenium.webdriver.support.wait import WebDriverWait

from command_line import LARGE_LLAMA, run, write_config

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
FLAGS += "--disable-component-update --disable-sync"
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on PATH")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    model, file = write_config(folder / ("a_long_name" * 12), **LARGE_LLAMA), folder / "report.html"
    asked = ("--quant", "Q4_K_M", "--context", "8k", "--", "--alias", "a  'b' <c>")
    return file.as_uri(), run("fit", model, "--vram", 8, "--bandwidth", 400, "--ram", 16, "--html", file, *asked).out


@pytest.fixture
def visit(browser, report):
    def load(width=1280, scheme="light"):
        screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        ActionChains(browser).reset_actions()
        browser.get(report[0])
        return browser

    return load


def find(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def cell(page, title):
    return find(page, f"button[aria-label^='{title}']")


def shown(page):
    """The titles of the one panel and the one chart that can be seen."""
    (panel,) = page.find_elements(By.CSS_SELECTOR, "#detail article:not([hidden]) h2")
    (chart,) = page.find_elements(By.CSS_SELECTOR, "#memory article:not([hidden]) h2 span")
    return panel.text.splitlines()[0], chart.text.partition(",")[0]


def hover(page, element):
    ActionChains(page, duration=0).move_to_element(element).perform()


def tap(page, element):
    point = {axis: element.rect[axis] + 10 for axis in "xy"}
    page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [point]})
    page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    WebDriverWait(page, 10, 0.02).until(lambda _: page.execute_script("return scrollY"))


def test_hovering_shows_a_cell_and_clicking_keeps_it(visit):
    page = visit()
    hover(page, cell(page, "Q8_0 at 4,096"))
    assert shown(page) == ("Q8_0 at 4,096 tokens", "Q8_0")
    hover(page, find(page, "h1"))
    assert shown(page) == ("Q4_K_M at 8,192 tokens", "Q4_K_M")
    cell(page, "Q6_K at 32,768").click()
    hover(page, find(page, "h1"))
    assert shown(page) == ("Q6_K at 32,768 tokens", "Q6_K")


def test_the_grid_is_one_tab_stop_and_the_arrows_move_in_it(visit):
    page = visit()
    ActionChains(page).send_keys(Keys.TAB, Keys.RIGHT, Keys.UP).perform()
    assert page.switch_to.active_element.accessible_name.startswith("Q5_K_S at 16,384 tokens: ")
    assert shown(page) == ("Q5_K_S at 16,384 tokens", "Q5_K_S")
    ActionChains(page).send_keys(Keys.HOME, Keys.LEFT, Keys.TAB).perform()
    assert (shown(page)[0], page.switch_to.active_element.text) == ("Q5_K_S at 4,096 tokens", "Copy")


def test_copy_takes_the_line_that_the_terminal_shows(visit, report):
    page = visit()
    page.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]})
    button = find(page, "article:not([hidden]) .launch button")
    button.click()
    WebDriverWait(page, 10, 0.02).until(lambda _: button.text == "Copied")
    copied = page.execute_script("return navigator.clipboard.readText()")
    assert copied.startswith("llama-server")
    assert copied in report[1].splitlines()


@pytest.mark.parametrize("width", [320, 390, 768])
def test_a_phone_needs_no_sideways_scrolling_and_sees_what_was_tapped(visit, width):
    page = visit(width)
    tap(page, cell(page, "Q8_0 at 4,096"))
    assert page.execute_script("const root = document.documentElement; return root.scrollWidth - root.clientWidth") == 0
    heading = find(page, "#detail article:not([hidden]) h2")
    assert heading.text.startswith("Q8_0 at 4,096")
    assert 0 < page.execute_script("return arguments[0].getBoundingClientRect().top", heading) < 700


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_colours_follow_the_system(visit, scheme):
    body = find(visit(scheme=scheme), "body")
    paper, ink = (Color.from_string(body.value_of_css_property(name)).green for name in ("background-color", "color"))
    assert (paper - ink if scheme == "light" else ink - paper) > 200


def test_run_types_differ_in_shape_and_the_capacity_is_drawn(visit):
    page = visit()
    kinds = page.find_elements(By.CSS_SELECTOR, ".legend li")
    marks = {page.execute_script("return getComputedStyle(arguments[0], '::before').content", kind) for kind in kinds}
    assert len(marks) == len(kinds) > 2
    assert find(page, "#memory article:not([hidden]) hr").size["height"] > 0


def test_it_asks_for_nothing_and_logs_no_error(visit, browser, report):
    browser.get_log("performance")
    page = visit()
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert (asked, page.get_log("browser")) == ({report[0]}, [])

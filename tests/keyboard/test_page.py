import re
import signal

import psutil
import pytest
import urllib3
from selenium.webdriver import Keys

from edge_models import keyboard
from edge_sdk import ExampleStore
from tests.browser import chromium
from tests.processes import wait_for


def start_page(site, release_file):
    process = site.start("page", "keyboard", "type", "--state", site.folder / "device", "--release", release_file)
    process.wait_for_log("Open ")
    process.origin, process.key = re.search(r"(http://\S+)/#(\S+)", process.log).groups()
    process.store = ExampleStore(site.folder / "device")
    return process


@pytest.fixture
def page(site, release_file):
    return start_page(site, release_file)


def learn_box(browser):
    """The checkbox, once the page has heard from the device."""
    box = browser.find_element("id", "learn")
    wait_for(box.is_enabled, 20, "the page to connect")
    return box


def enter(browser, line):
    browser.find_element("id", "text").send_keys(line, Keys.ENTER)
    wait_for(lambda: line in browser.find_element("id", "lines").text)


def post_with_key(page, action, body):
    headers = {"Authorization": f"Bearer {page.key}"}
    return urllib3.request("POST", f"{page.origin}/api/{action}", body=body, headers=headers, retries=False)


def assert_stored(page, *lines):
    plan = keyboard.demo_plan()
    wait_for(lambda: len(page.store) >= len(lines), 20, "the lines to be stored")
    assert page.store.read(plan)[1].tolist() == keyboard.Vocabulary.from_plan(plan).encode(lines).y.tolist()


def test_one_types_sees_suggestions_and_erases(page):
    plan = keyboard.demo_plan()
    with chromium() as browser:
        browser.get(f"{page.origin}/#{page.key}")

        def find(name):
            return browser.find_element("id", name)

        def shown():
            return [button.text for button in browser.find_elements("css selector", "#suggestions button")]

        text = find("text")
        wait_for(text.is_enabled)
        assert page.key not in browser.current_url
        text.send_keys("Good my ")
        wait_for(lambda: shown()[:2] == ["lord", "love"])
        text.send_keys("lov")
        wait_for(lambda: shown()[0] == "love" and all(word.startswith("lov") for word in shown()))
        text.send_keys(Keys.TAB)
        wait_for(lambda: text.get_attribute("value") == "Good my love ")
        text.send_keys(Keys.ENTER, "I pray ")
        wait_for(lambda: shown()[0] == "you")
        browser.find_element("css selector", "#suggestions button").click()
        wait_for(lambda: text.get_attribute("value") == "I pray you ")
        text.send_keys(Keys.ENTER)
        wait_for(lambda: find("examples").text == "2 sentences")
        typed = keyboard.Vocabulary.from_plan(plan).encode(["good my love", "i pray you"])
        assert page.store.read(plan)[1].tolist() == typed.y.tolist()
        assert typed.y[0, :3].tobytes() in page.store.path.read_bytes()

        find("learn").click()
        text.send_keys("<img src=x> unkept", Keys.ENTER)
        wait_for(lambda: "<img src=x> unkept" in find("lines").text)
        find("personalise").click()
        wait_for(lambda: "too few examples" in find("notice").text)
        assert len(page.store) == 2

        find("forget").click()
        browser.switch_to.alert.accept()
        wait_for(lambda: find("examples").text == "Nothing kept")
        assert (len(page.store), find("lines").text) == (0, "")
        files = [path for path in page.store.folder.rglob("*") if path.is_file()]
        assert not [path for path in files if typed.y[0, :3].tobytes() in path.read_bytes()]
        assert browser.get_log("browser") == []

        page.send_signal(signal.SIGINT)
        wait_for(lambda: "has stopped" in find("problem").text)
        assert not text.is_enabled()


def test_the_page_works_after_a_reload(page):
    with chromium() as browser:
        browser.get(f"{page.origin}/#{page.key}")
        learn_box(browser)
        browser.refresh()
        assert learn_box(browser).is_selected()
        enter(browser, "good my lord")
        assert_stored(page, "good my lord")
        assert browser.get_log("browser") == []


def test_the_choice_not_to_learn_outlasts_a_reload_a_second_tab_and_a_restart(site, release_file, page):
    with chromium() as browser:
        browser.get(f"{page.origin}/#{page.key}")
        learn_box(browser)
        enter(browser, "good my lord")
        learn_box(browser).click()
        enter(browser, "at once")
        wait_for(lambda: "Learning is off" in browser.find_element("id", "use").text, 20)

        browser.refresh()
        assert not learn_box(browser).is_selected()
        enter(browser, "after a reload")
        browser.execute_script("document.getElementById('learn').checked = true")
        enter(browser, "from a page that is out of date")
        assert post_with_key(page, "learn", "from any other caller").json() == {"kept": 0}

        page.destroy()
        page = start_page(site, release_file)
        browser.get(f"{page.origin}/#{page.key}")
        assert not learn_box(browser).is_selected()
        enter(browser, "after a restart")
        first_tab = browser.current_window_handle
        browser.switch_to.new_window("tab")
        browser.get(f"{page.origin}/#{page.key}")
        assert not learn_box(browser).is_selected()
        enter(browser, "in a second tab")

        learn_box(browser).click()
        enter(browser, "i pray you")
        browser.switch_to.window(first_tab)
        wait_for(learn_box(browser).is_selected, 20, "the first tab to follow")
        assert_stored(page, "good my lord", "i pray you")


def test_a_choice_that_cannot_be_stored_is_not_shown_as_made(page):
    (page.store.folder / "not-learning").symlink_to("missing/folder")
    with chromium() as browser:
        browser.get(f"{page.origin}/#{page.key}")
        learn_box(browser).click()
        wait_for(lambda: "not-learning" in browser.find_element("id", "problem").text, 20)
        assert learn_box(browser).is_selected()


def test_only_the_holder_of_the_address_can_use_it(page):
    def post(action, body="good my lord", **headers):
        return urllib3.request("POST", f"{page.origin}/api/{action}", body=body, headers=headers, retries=False)

    key = f"Bearer {page.key}"
    assert post("learn", Authorization=key).json() == {"kept": 1}
    for action in ("status", "suggest", "learn", "learning", "personalise", "forget"):
        assert post(action).status == post(action, Authorization=key[:-1] + "é").status == 401
        assert post(action, Authorization=key, Host="other.example").status == 421
    assert post("learn", "word " * 2000, Authorization=key).status == 413
    assert post("learning", "perhaps", Authorization=key).status == 400
    assert post("suggest", b"\xff\x00", Authorization=key).status == 200
    assert len(page.store) == 1

    preflight = urllib3.request("OPTIONS", f"{page.origin}/api/learn", headers={"Origin": "http://other.example"})
    assert "access-control-allow-origin" not in preflight.headers
    front = urllib3.request("GET", page.origin)
    assert page.key.encode() not in front.data
    assert "frame-ancestors 'none'" in front.headers["content-security-policy"]
    assert urllib3.request("GET", f"{page.origin}/page.py").status == 404
    assert {connection.laddr.ip for connection in psutil.Process(page.pid).net_connections()} == {"127.0.0.1"}

"""Lessons end to end: served by `visattn lesson`, and driven in Chromium."""

import os
import re
import shutil
from dataclasses import replace
from urllib.parse import urlsplit

import psutil
import pytest
from lesson import find_slider, launch_chromium, open_tab, serve_lesson, wait_for_redraw

from visattn.stimuli.images import write_png


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """A browser tab that records its errors and the hosts of its requests."""
    tab, errors, hosts = open_tab(browser), [], set()
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    tab.errors, tab.hosts = errors, hosts
    yield tab
    tab.close()


def check_and_leave(tab):
    """Assert that there were no errors or remote requests. The server must still be running."""
    tab.get_by_text("The equations").last.wait_for()
    assert not re.search("error|traceback|exception", tab.locator("body").inner_text(), re.I)
    assert not tab.errors
    assert tab.hosts - {None} == {"localhost"}
    tab.goto("about:blank")


def read_landing_position(tab, object_name):
    result = tab.get_by_text(re.compile(f"^Search for .* on {object_name}:")).inner_text()
    return map(float, re.search(r"x=(\d+), y=(\d+)", result).groups())


def test_suppression_lesion_moves_saccade_to_similar_distractor(tab, scene, tmp_path):
    for name in ("model", "analysis", "marimo"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('shadowed by a local module')")
    with serve_lesson("explore", working_directory=tmp_path) as url:
        port = urlsplit(url).port
        bound_addresses = {
            connection.laddr.ip
            for connection in psutil.net_connections()
            if connection.status == "LISTEN" and connection.laddr.port == port
        }
        assert bound_addresses == {"127.0.0.1"}

        with wait_for_redraw(tab, 2):
            tab.goto(url)
        assert scene.get_selected_object(*read_landing_position(tab, "tape")) == "tape"
        tab.get_by_role("radio", name="They stay").click()
        with wait_for_redraw(tab, 2):
            tab.get_by_role("button", name="Cut").click()
            tab.get_by_role("option", name="signal_3b").click()
            tab.keyboard.press("Escape")
        assert scene.get_selected_object(*read_landing_position(tab, "box")) == "box"
        tab.get_by_text("Not as you predicted.").wait_for()

        with wait_for_redraw(tab, 1):
            find_slider(tab, "Time from").press("Home")
        tab.get_by_alt_text("The circuit at -49 ms").wait_for()

        answer = tab.get_by_text("Attention alone makes no cell fire")
        assert not answer.is_visible()
        tab.get_by_text("Answer", exact=True).first.click()
        assert answer.is_visible()
        check_and_leave(tab)


def test_object_names_are_escaped_and_uploads_are_searched(tab, memory, scene, tmp_path):
    special_names = "<b>x</b>", "bottle", "a$b_{c"
    replace(memory, objects=special_names).save(tmp_path / "my objects.nc")
    image_paths = [tmp_path / "left.png", tmp_path / "right.png"]
    for image, path in zip(scene.frame.images, image_paths, strict=True):
        write_png(image, path)
    with serve_lesson("explore", "--memory", "my objects.nc", working_directory=tmp_path) as url:
        with wait_for_redraw(tab, 2):
            tab.goto(url)
        tab.get_by_text("on <b>x</b>: target found").wait_for()
        scenes, targets = tab.get_by_role("combobox").all()[:2]
        assert scenes.locator("option").all_inner_texts() == [", ".join(special_names)]
        assert targets.locator("option").all_inner_texts() == list(special_names)

        upload = tab.locator("input[type=file]").first
        upload.set_input_files({"name": "<b>y.png", "mimeType": "image/png", "buffer": b"words"})
        tab.get_by_text("Cannot read <b>y.png: it is not a PNG").wait_for()
        with wait_for_redraw(tab, 2):
            upload.set_input_files(image_paths)
        with wait_for_redraw(tab, 2):
            targets.select_option("a$b_{c")
        assert scene.get_selected_object(*read_landing_position(tab, re.escape("a$b_{c"))) == "tape"
        assert not tab.locator("b").count()
        check_and_leave(tab)


def test_lesson_waits_for_prediction(tab):
    with serve_lesson("disparity") as url:
        tab.goto(url)
        prompt, result = map(tab.get_by_text, ("when you have chosen", "What depth is good for"))
        prompt.wait_for()
        assert not result.count()
        tab.get_by_role("radio", name="whole square").click()
        tab.get_by_text("As you predicted.", exact=True).wait_for()
        result.first.wait_for()
        assert not prompt.count()
        check_and_leave(tab)

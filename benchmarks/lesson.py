"""Measure the latency from a slider move to the redrawn figure in the lesson `explore`.

    python benchmarks/lesson.py [--moves N]

It runs in Chromium. The lessons' browser tests use the same functions.
"""

import argparse
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, sync_playwright

TIMEOUT_MS = 180_000  # includes the compilation for the first search
_CHROMIUM_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
# JavaScript for the URLs of the page's figures, without marimo's icons. null means still loading.
_FIGURE_URLS_SCRIPT = """[...document.querySelectorAll('img[src^="data:image/png"]')]
    .map(image => image.complete ? image.src : null)"""
# The number of figures that each slider redraws.
_SLIDER_FIGURE_COUNTS = {
    "Gain for the target": 2,
    "Suppression of distractors": 2,
    "Competition in FEFm": 2,
    "Noise": 2,
    "Time from the scene's onset (ms)": 1,
}


@contextmanager
def serve_lesson(*arguments: str, working_directory: Path | None = None) -> Iterator[str]:
    """Run `visattn lesson` in `working_directory` during the block, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:  # tests may run several servers
        port = probe.getsockname()[1]
    entry_point = "from visattn.simulations.cli import main; main()"
    command = [sys.executable, "-P", "-u", "-c", entry_point, "lesson", *arguments]
    command += ["--headless", "--port", str(port)]
    with subprocess.Popen(
        command,
        cwd=working_directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as server:
        try:
            url_matches = (re.search(r"http://\S+", line) for line in server.stdout or ())
            if (url_match := next(filter(None, url_matches), None)) is None:
                raise RuntimeError(f"The server for {arguments} exited without printing a URL.")
            while not _is_listening(port):  # the URL is printed before the port is bound
                if server.poll() is not None:
                    raise RuntimeError(f"The server exited before listening on port {port}.")
                time.sleep(0.05)
            yield url_match[0]
        finally:
            server.terminate()
            server.communicate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Launch the Chromium on PATH in headless mode."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_CHROMIUM_FLAGS
        )


def open_tab(browser: Browser) -> Page:
    tab = browser.new_page(viewport={"width": 1440, "height": 1000})
    tab.set_default_timeout(TIMEOUT_MS)
    return tab


def find_slider(tab: Page, label: str) -> Locator:
    return tab.locator("marimo-slider").filter(has_text=label).get_by_role("slider").first


@contextmanager
def wait_for_redraw(tab: Page, figure_count: int) -> Iterator[None]:
    """On leaving the block, wait until `figure_count` new figures have loaded."""
    tab.evaluate(f"() => {{ window.before = {_FIGURE_URLS_SCRIPT} }}")
    yield
    new_urls = f"{_FIGURE_URLS_SCRIPT}.filter(source => source && !window.before?.includes(source))"
    tab.wait_for_function(f"{new_urls}.length >= {figure_count}", polling=20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--moves", type=int, default=10, help="number of moves per slider")
    move_count = parser.parse_args().moves
    with serve_lesson("explore") as url, launch_chromium() as browser:
        tab = open_tab(browser)
        with wait_for_redraw(tab, 2):
            tab.goto(url)
        for label, figure_count in _SLIDER_FIGURE_COUNTS.items():
            # Alternate between the extremes, because a small step may not change the figures.
            keys = cycle(["End", "Home"] if label == "Noise" else ["Home", "End"])
            latencies_s = []
            for key in islice(keys, move_count):
                tab.wait_for_timeout(500)  # lets the cells below the figures finish
                find_slider(tab, label).focus()
                with wait_for_redraw(tab, figure_count):
                    start_time = time.perf_counter()
                    tab.keyboard.press(key)
                latencies_s.append(time.perf_counter() - start_time)
            median_s, max_s = statistics.median(latencies_s), max(latencies_s)
            print(f"{label:<36}median {median_s:.2f} s, max {max_s:.2f} s")


if __name__ == "__main__":
    main()

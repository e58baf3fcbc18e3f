"""An exported app in Chromium at a phone's size: its bytes, its start and its answers.

    python -m perf.app FOLDER PHOTO [PHOTO ...]

An answer's time runs from the choice of the file to the result on the page, so it includes decoding and resizing.
"""

import functools
import shutil
import statistics
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import perf_counter

import psutil
from playwright.sync_api import sync_playwright

_TIME_AN_ANSWER = """() => {
    const status = document.querySelector("#status");
    let chosen;
    document.addEventListener("change", () => (chosen = performance.now()), { capture: true, once: true });
    window.answered = new Promise((resolve) => {
        const look = () => status.textContent === "Classifying…" || resolve((performance.now() - chosen) / 1000);
        new MutationObserver(look).observe(status, { childList: true });
    });
}"""


def browser_seconds() -> float:
    """Processor time, which other programs' load changes less than it does the clock's."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def main(folder: str, *photos: str) -> None:
    print(f"{sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6:.1f} MB in all")
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, times = browser.new_page(viewport={"width": 375, "height": 740}, is_mobile=True), []
        started = perf_counter()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.wait_for_selector("text=Ready.", timeout=120_000)
        print(f"Ready after {perf_counter() - started:.1f} s")
        page.wait_for_selector("text=Works offline")
        for photo in photos:
            page.evaluate(_TIME_AN_ANSWER)
            before = browser_seconds()
            page.set_input_files("#choose", photo)
            times.append(page.evaluate("answered"))
            used, answer = browser_seconds() - before, page.text_content("#decision") or "no class"
            print(f"{Path(photo).name}: {times[-1]:.2f} s, {used:.2f} s of processor time, {answer}")
        print(f"Median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
        server.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])

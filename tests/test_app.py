"""The exported app, in Chromium at a phone's size."""

import json
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

import bench
from bench.deploy import web
from tests.helpers import picture, save, sweep, write_study
from tests.test_fisher import TABLE
from tests.test_predict import LIVELY, write_unequal_table

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="ONNX Runtime Web comes by npm")

CLASSES = ["<b>benign", "melanoma"]


@pytest.fixture(scope="module")
def exported(shared_project):
    """The app's folder, and what `bench predict` says of some photos. The last is no lesion."""
    with shared_project("app") as folder:
        write_unequal_table(CLASSES)
        sweep(write_study(data=TABLE, recipe={**LIVELY, "priors": "equal"}, sweep={"fit": ["squash", "crop", "pad"]}))
        bench.export("tiny", "web", quiet=True)
        exif = Image.Exif()
        exif[0x0112] = 6
        photos = [
            save(picture(1, (300, 200)), folder / "plain.jpg"),
            save(picture(2, (200, 260)), folder / "turned.jpg", exif=exif),
            save(picture(3, (4000, 3000)), folder / "large.jpg"),
            save(Image.new("RGB", (300, 200), "white"), folder / "paper.png"),
        ]
        return folder / "app", bench.predict("tiny", *photos, quiet=True).set_index("image")


class Site(ThreadingHTTPServer):
    """A static host that can lose its connection in the middle of a file."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.address = folder, f"http://127.0.0.1:{self.server_port}/"
        self.is_down, self.has_ranges, self.cut_after, self.sent = False, True, None, []

    def handle_error(self, *_):
        pass  # the browser hangs up as it likes


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        site, name = self.server, self.path[1:].partition("?")[0] or "index.html"
        if site.is_down:
            return
        if not (site.folder / name).is_file():
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.has_ranges else 0
        content = (site.folder / name).read_bytes()
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", self.guess_type(name))
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        site.sent.append((name, start))
        if site.cut_after and len(content) > site.cut_after:
            self.wfile.write(content[: site.cut_after])
            site.cut.wait(60)
        else:
            self.wfile.write(content[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(exported, tmp_path):
    with Site(shutil.copytree(exported[0], tmp_path / "app")) as server:
        server.cut = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(browser, site):
    with browser.new_context(viewport={"width": 375, "height": 740}, is_mobile=True) as context:
        context.set_default_timeout(60_000)
        page, requests, errors = context.new_page(), [], []
        context.on("request", lambda request: requests.append((request.method, request.url.removeprefix("blob:"))))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors and all(method == "GET" and url.startswith(site.address) for method, url in requests)


def install(page, site):
    page.goto(site.address)
    page.wait_for_selector("text=Works offline")


def republish(site, name):
    """The same weights as another file, under another name."""
    with (site.folder / "model.onnx").open("ab") as file:
        file.write(b"\x32" + bytes([len(name)]) + name.encode())  # ONNX's field doc_string
    web.seal(site.folder, {**json.loads((site.folder / "model.json").read_text()), "model": name})


def test_offline_it_answers_as_predict_does_and_declines_what_predict_declines(exported, site, page):
    install(page, site)
    assert {name for name, _ in site.sent} == {file.name for file in site.folder.iterdir()}
    assert site.sent.count(("runtime.wasm", 0)) == 1
    site.is_down = True
    page.reload()
    page.wait_for_selector("text=Ready.")
    expected = exported[1]
    assert (expected["warning"] != "").tolist() == [False, False, False, True]
    for photo, row in expected[:3].iterrows():
        page.set_input_files("#choose", photo)
        page.wait_for_selector("#results li")
        script = "rows => rows.map(r => [r.firstChild.textContent, r.lastChild.value])"
        shown = dict(page.eval_on_selector_all("#results li", script))
        assert shown == pytest.approx(row[CLASSES].to_dict(), abs=0.005)
        assert page.inner_text("#decision") == row["decision"] and not page.is_visible("#declined")
        assert page.is_visible("#reason") == (row["decision"] != max(shown, key=shown.get))
    assert (expected["decision"] != expected[CLASSES].idxmax(axis=1))[:3].any()

    page.set_input_files("#choose", expected.index[-1])
    page.wait_for_selector("#declined")
    assert "see a doctor" in page.inner_text("#declined")
    assert not any(word in page.text_content("main") for word in ("benign", "melanoma", "%"))

    page.set_input_files("#choose", site.folder / "manifest.json")
    page.wait_for_selector("text=not an image")
    assert not page.is_visible("#answer") and not page.is_visible("#declined")
    assert "not a diagnosis" in page.inner_text("body")

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 740, "height": 375})
    page.set_input_files("#choose", expected.index[0])
    page.wait_for_selector("#results li")
    box = page.locator("#results").bounding_box()
    assert box["x"] > 740 / 2 and box["y"] + box["height"] < 375
    assert np.max(page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/g).map(Number)")) < 50


@pytest.mark.slow
def test_a_republished_model_reaches_an_open_page(exported, site, page):
    install(page, site)
    assert "Level 3 fusion" in page.inner_text("#model")
    come_back = "document.dispatchEvent(new Event('visibilitychange'))"

    republish(site, "Second")
    page.evaluate(come_back)
    page.wait_for_selector("#model:has-text('Second')")

    page.wait_for_selector("text=Works offline")
    page.set_input_files("#choose", exported[1].index[0])
    page.wait_for_selector("#results li")
    republish(site, "Third")
    page.evaluate(come_back)
    page.wait_for_selector("text=There is a newer model")
    assert page.is_visible("#answer") and "Second" in page.inner_text("#model")
    site.is_down = True
    page.click("text=Use it")
    page.wait_for_selector("#model:has-text('Third')")
    page.wait_for_selector("text=Ready.")
    assert site.sent.count(("runtime.wasm", 0)) == 1
    assert len(page.evaluate("caches.keys()")) == 3  # the page's files, the runtime and one model


@pytest.mark.slow
def test_a_half_published_model_does_not_replace_a_whole_one(site, page):
    install(page, site)
    republish(site, "Second")
    shutil.copy(site.folder / "icon.png", site.folder / "model.onnx")
    outcome = page.evaluate("""async () => {
        const { installing } = await (await navigator.serviceWorker.ready).update();
        return new Promise((resolve) => (installing.onstatechange = () => resolve(installing.state)));
    }""")
    assert outcome == "redundant"
    site.is_down = True
    page.reload()
    page.wait_for_selector("text=Ready.")
    assert "Level 3 fusion" in page.inner_text("#model")


@pytest.mark.slow
@pytest.mark.parametrize("has_ranges", [True, False])
def test_the_first_load_shows_its_progress_and_survives_an_interruption(site, page, has_ranges):
    site.cut_after, site.has_ranges = 6_000_000, has_ranges
    page.goto(site.address)
    page.wait_for_selector("text=Loading the model: 6 of")
    assert 0.2 < page.evaluate("document.querySelector('#progress').value") < 0.5
    site.is_down, site.cut_after = True, None
    site.cut.set()
    page.wait_for_selector("text=The connection was lost")
    site.is_down = False
    page.wait_for_selector("text=Ready.")
    first, second = (start for name, start in site.sent if name == "runtime.wasm")
    assert first == 0 and (second > 4_000_000) == has_ranges


@pytest.mark.slow
@pytest.mark.parametrize("damage", [slice(None, None, -1), slice(100)])
def test_a_wrong_file_on_the_site_is_named_and_never_run(site, page, damage):
    model = site.folder / "model.onnx"
    model.write_bytes(model.read_bytes()[damage])
    page.goto(site.address)
    page.wait_for_selector("text=model.onnx is not the file that was exported")
    assert not page.is_visible("#actions")

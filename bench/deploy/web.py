"""The on-device app: static files, the ONNX model, and ONNX Runtime Web from its makers' npm package."""

import base64
import hashlib
import json
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from bench.analysis.predictions import Predictions
from bench.deploy.choosing import find_model
from bench.deploy.declining import CANNOT_DECLINE
from bench.deploy.ensemble import Ensemble, require_exportable
from bench.deploy.phone import MOST_FLOPS, MOST_MODEL_BYTES, Phone
from bench.deploy.runtimes import description
from bench.deploy.shrinking import Advance, Shrunk, shrink
from bench.errors import Refused
from bench.files import atomic_write
from bench.machine import cache_folder
from bench.results import StoredRun
from bench.text import digest

RUNTIME = "onnxruntime-web@1.31.1"
_RUNTIME_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
# Many web servers do not know .mjs, and a browser runs no script of an unknown type.
_RUNTIME_FILES = {"runtime.js": "ort.wasm.bundle.min.mjs", "runtime.wasm": "ort-wasm-simd-threaded.wasm"}
_DOWNLOADS = {"runtime": "runtime.wasm", "model": "model.onnx"}


def write_web(
    predictions: Predictions, name: str | None, weights_of: Callable[[StoredRun], bytes], folder: Path, advance: Advance
) -> tuple[Shrunk, list[str]]:
    """The app of the named model, or of the best that suits a phone; and sentences on what that cost."""
    package, phone = _runtime_package(), Phone(predictions)
    model = phone.best_model() if name is None else find_model(predictions, name)
    require_exportable(model)
    shutil.copytree(Path(__file__).with_name("app"), folder)
    with tarfile.open(package) as archive:
        for file, original in _RUNTIME_FILES.items():
            member = archive.extractfile(f"package/dist/{original}")
            assert member
            (folder / file).write_bytes(member.read())
    icon = Image.new("RGB", (512, 512), "#0b63a5")
    ImageDraw.Draw(icon).ellipse((136, 136, 376, 376), outline="white", width=36)
    icon.save(folder / "icon.png")

    advance(f"Converting {model.name}", 0)
    path, build = folder / _DOWNLOADS["model"], partial(Ensemble, predictions, model, weights_of)
    shrunk = shrink(predictions, build, phone.most_views(model), path, advance)
    notes = list(filter(None, [phone.price(model) if name is None else "", shrunk.note]))
    if path.stat().st_size > MOST_MODEL_BYTES:
        notes.append("The app is over 40 MB, which is much for a phone.")
    if phone.flops(model, shrunk.views) > MOST_FLOPS:
        notes.append("A phone may take several seconds for each picture.")
    described = description(shrunk.ensemble)
    if notes:
        described["card"] += "\n".join(["", "On a phone", "----------", *notes, ""])
    seal(folder, described)
    return shrunk, notes if shrunk.ensemble.declining_runs else [*notes, CANNOT_DECLINE]


def seal(folder: Path, described: dict[str, Any]) -> None:
    """Write model.json and the service worker. Any change to the app gives it another version, which phones notice."""
    hashes = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(folder.iterdir())}
    version = digest([hashes, described])[:16]
    downloads = {
        key: {"name": name, "size": (folder / name).stat().st_size, "sha256": hashes[name]}
        for key, name in _DOWNLOADS.items()
    }
    (folder / "model.json").write_text(json.dumps({**described, "version": version, "downloads": downloads}))
    small = sorted({*hashes, "model.json"} - {*_DOWNLOADS.values(), "offline.js"})
    script = (Path(__file__).with_name("app") / "offline.js").read_text(encoding="utf-8")
    constants = f'const VERSION = "{version}";\nconst FILES = {json.dumps(small)};\n'
    (folder / "offline.js").write_text(constants + script, encoding="utf-8")


def _runtime_package() -> Path:
    package = cache_folder() / f"{RUNTIME.replace('@', '-')}.tgz"
    if _is_genuine(package):
        return package
    fix = f"install Node.js 26, or run `npm pack {RUNTIME}` elsewhere and put the result at {package}"
    if not (npm := shutil.which("npm")):
        raise Refused(f"the web app needs ONNX Runtime Web, which comes by npm; {fix}")
    with atomic_write(package) as draft:
        command = [npm, "pack", RUNTIME, "--loglevel=error"]
        result = subprocess.run(command, cwd=draft.parent, capture_output=True, text=True)
        if not _is_genuine(draft):
            raise Refused(f"npm could not get {RUNTIME} ({result.stderr.strip()[:200] or 'wrong checksum'}); {fix}")
    return package


def _is_genuine(package: Path) -> bool:
    return package.is_file() and hashlib.sha512(package.read_bytes()).digest() == base64.b64decode(_RUNTIME_SHA512)

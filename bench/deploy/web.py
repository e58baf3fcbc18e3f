"""The on-device app: static files, the ONNX model, and ONNX Runtime Web from its makers' npm package."""

import base64
import hashlib
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

from PIL import Image, ImageDraw

from bench.deploy.ensemble import Ensemble
from bench.deploy.runtimes import Runner, description, write_onnx
from bench.errors import Refused
from bench.files import atomic_write
from bench.machine import cache_folder

RUNTIME = "onnxruntime-web@1.31.1"
_RUNTIME_SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
_RUNTIME_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")


def write_web(ensemble: Ensemble, folder: Path) -> Runner:
    package = _runtime_package()
    shutil.copytree(Path(__file__).with_name("app"), folder)
    with tarfile.open(package) as archive:
        for name in _RUNTIME_FILES:
            member = archive.extractfile(f"package/dist/{name}")
            assert member
            # Many web servers do not know .mjs, and a browser runs no script of an unknown type.
            (folder / name.replace(".mjs", ".js")).write_bytes(member.read())
    run = write_onnx(ensemble, folder / "model.onnx")
    (folder / "model.json").write_text(json.dumps(description(ensemble)))
    icon = Image.new("RGB", (512, 512), "#0b63a5")
    ImageDraw.Draw(icon).ellipse((136, 136, 376, 376), outline="white", width=36)
    icon.save(folder / "icon.png")

    files, version = sorted(folder.iterdir()), hashlib.sha256()
    for file in files:
        version.update(file.read_bytes())
    worker = folder / "offline.js"
    names = json.dumps([file.name for file in files])
    constants = f'const VERSION = "{version.hexdigest()[:16]}";\nconst FILES = {names};\n'
    worker.write_text(constants + worker.read_text(encoding="utf-8"), encoding="utf-8")
    return run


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

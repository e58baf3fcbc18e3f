"""What the measurements share: scratch folders, whole-process timing and generated images."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

from bench.data.formats.synthetic import LOOKS, draw

ROOT = Path(__file__).parents[1]
RELEASE = "b175776"
_TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


class Timed(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str
    processor_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def enter(folder: Path) -> None:
    """Work in this folder, with a cache of its own."""
    os.chdir(folder)
    os.environ["BENCH_CACHE"] = f"{folder}/cache"


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """An empty working directory with a cold cache."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        enter(Path(name))
        yield Path(name)


@contextlib.contextmanager
def released_code() -> Iterator[Path]:
    """A folder that holds the release's package and templates, from git."""
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(
            ["git", "-C", ROOT, "archive", "-o", f"{name}/code.tar", RELEASE, "bench", "studies"], check=True
        )
        shutil.unpack_archive(f"{name}/code.tar", name, filter="data")
        yield Path(name)


def python(*arguments: object, code: Path = ROOT, interpreter: str = sys.executable) -> subprocess.Popen[str]:
    path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.Popen([interpreter, *map(str, arguments)], stdout=subprocess.PIPE, text=True, env=environment)


def timed(*arguments: object, **options: Any) -> Timed:
    """Run `python ARGUMENTS` as a whole process."""
    started, process = perf_counter(), python(*arguments, **options)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed:\n{output}")
    return Timed(perf_counter() - started, usage.ru_maxrss * 1024, output, usage.ru_utime + usage.ru_stime)


def run_peer(script: str = "peer", **grid: object) -> tuple[float, list[dict]]:
    """A peer's seconds as a whole process, and the lines of JSON that it prints, on the folder `images`.

    It gets the precision and the allocator setting that lesionbench would choose on this machine. Like
    lesionbench, it does not ask the hub about weights that are here.
    """
    import torch  # only the races need it

    from bench.training.device import training_dtype

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}.get(training_dtype("auto", device), "32-true")
    with mock.patch.dict(os.environ, _TUNED_ALLOCATOR, HF_HUB_OFFLINE="1"):
        run = timed("-m", f"perf.{script}", json.dumps({"path": "images", "precision": precision, **grid}))
    Path("peer.db").unlink()
    return run.seconds, [json.loads(line) for line in run.output.splitlines()]


def peer_steps(images: int, epochs: int, augmentation: str) -> int:
    """How many steps one of the peer's cells takes when it runs whole."""
    return epochs * math.ceil((8 if augmentation == "eight-views" else 1) * images / 32)


def write_lesions(folder: Path, counts: dict[str, int], size: int = 256) -> Path:
    """JPEGs in <split>/<class>/ folders. What they show does not change the time."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        for index in range(count):
            label = list(LOOKS)[index % len(LOOKS)]
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(draw(LOOKS[label], rng)).resize((size, size)).save(folder / split / label / f"{index}.jpg")
    return folder

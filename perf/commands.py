"""Every command, as a whole process and as a call in a running program, on small and large inputs.

    python -m perf.commands [CASE ...]   # by default all but the slowest, 100000-images
    python -m perf.commands release      # on a finished study, in turns with the release

The times are the processor's, so run it with OMP_NUM_THREADS=1: a thread that waits for another counts as busy.
"""

import functools
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from PIL import Image

import bench
from perf.common import ROOT, enter, python, released_code, scratch, timed, write_lesions

STUDY, PHOTO, TRUTH = "study.yaml", "data/test/ISIC_0000000.jpg", "data/ISIC-2017_Test_v2_Part3_GroundTruth.csv"
CACHE, STORE = ("cache",), ("mlruns", "mlflow.db")
RECIPE = {"preset": "mahbod2020", "architecture": "resnet18.tv_in1k", "resolution": 64, "epochs": 1}
SLIGHT = {"architecture": "test_resnet", "weights": "random", "resolution": 32, "augmentation": "none", "test_views": 1}


class Case(NamedTuple):
    images: int
    side: int
    runs: int = 1


CASES = {
    "100-images": Case(100, 256),
    "30-megapixels": Case(30, 5500),
    "2000-images": Case(2000, 64),
    "20000-images": Case(20_000, 64),
    "100-runs": Case(100, 256, 100),
    "1000-runs": Case(100, 256, 1000),
    "100000-images": Case(100_000, 64),
}


def write_images(count: int, side: int) -> None:
    """In ISIC 2017's layout, which every command takes. Each is a texture of its own, so the audit drops none."""
    noise, parts = np.random.default_rng(0), {"Test_v2": 0.2, "Validation": 0.2, "Training": 0.6}
    numbers = iter(range(count))
    for part, share in parts.items():
        names = pd.Index([f"ISIC_{next(numbers):07}" for _ in range(round(share * count))], name="image_id")
        (folder := Path("data", "test" if part == "Test_v2" else part)).mkdir(parents=True)
        for name in names:
            texture = Image.fromarray(noise.integers(0, 256, (16, 16, 3), np.uint8))
            texture.resize((side, side), Image.Resampling.BICUBIC).save(folder / f"{name}.jpg")
        truth = np.eye(3, 2, dtype=int)[np.arange(len(names)) % 3]
        table = pd.DataFrame(truth, names, ["melanoma", "seborrheic_keratosis"])
        table.to_csv(f"data/ISIC-2017_{part}_Part3_GroundTruth.csv")


def write_study(data: dict, recipe: dict, **settings: object) -> None:
    Path(STUDY).write_text(yaml.safe_dump({"name": "wide", "data": data, "recipe": recipe, **settings}))


def remove(*paths: str) -> None:
    for path in map(Path, paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def import_libraries() -> None:
    with scratch():
        study = {"name": "first", "data": {"format": "synthetic", "limit": 30}, "recipe": RECIPE | SLIGHT}
        bench.run(study, quiet=True)


def time_call(folder: Path, command: str, *arguments: str, **options: str) -> float:
    enter(folder)
    before = sum(os.times()[:4])
    getattr(bench, command)(*arguments, **options, quiet=True)
    return sum(os.times()[:4]) - before


@functools.cache
def program() -> ProcessPoolExecutor:
    """The calls run in another process, since a command's peak memory would otherwise start from this one's."""
    return ProcessPoolExecutor(1, initializer=import_libraries)


def time_both(title: str, command: str, *arguments: str, without: tuple[str, ...] = (), **options: str) -> None:
    remove(*without, options.get("output", "nothing"))
    whole = timed("-m", "bench", command, *arguments, *(f"--{name}={value}" for name, value in options.items()))
    remove(*without, options.get("output", "nothing"))
    call = program().submit(time_call, Path.cwd(), command, *arguments, **options).result()
    print(f"| {title} | {whole.processor_seconds:.1f} | {call:.1f} | {whole.peak_bytes / 1e9:.2f} |", flush=True)


def time_ui() -> None:
    started, process = perf_counter(), python("-u", "-m", "bench", "ui")
    assert any("Runs:" in line for line in process.stdout)
    print(f"ui answers after {perf_counter() - started:.1f} s of wall time", flush=True)
    process.terminate()
    process.wait()


def time_all(case: Case) -> None:
    """The network is a slight one, so that all else shows."""
    write_images(case.images, case.side)
    sweep = {"learning_rate": [0.001 * step for step in range(1, 11)]} if case.runs > 1 else {}
    write_study({"format": "isic2017", "path": "data"}, RECIPE | SLIGHT, sweep=sweep, repeats=max(case.runs // 10, 1))
    print("| Command | As a process (s) | As a call (s) | Memory (GB) |")
    time_both("plan, cold cache", "plan", STUDY, without=CACHE)
    time_both("run, after plan", "run", STUDY, without=STORE)
    time_both("run, nothing to do", "run", STUDY)
    time_both("report, unchanged", "report", STUDY)
    time_both("status", "status", STUDY)
    time_both("clean", "clean")
    time_both("predict, one image", "predict", STUDY, PHOTO)
    time_both("export, isic", "export", STUDY, format="isic", output="submission.csv")
    time_both("score", "score", TRUTH, "submission.csv")
    time_both("explain, one image", "explain", STUDY, PHOTO)
    if case.runs == 1:
        time_both("predict, the test images", "predict", STUDY, "data/test", output="out.csv")
    time_both("report, drawn anew", "report", STUDY, without=CACHE)
    if case == CASES["100-images"]:
        time_both("export, onnx", "export", STUDY, format="onnx", output="model.onnx")
        time_both("export, mlflow", "export", STUDY, format="mlflow", output="model")
        time_ui()


def race_release() -> None:
    """Each side has a store of its own. The figures are medians of five turns."""
    write_lesions(Path("images"), {"train": 40, "validation": 15, "test": 15})
    data, photo = {"format": "folders", "path": str(Path("images").absolute())}, min(Path.cwd().rglob("*.jpg"))
    with released_code() as release, scratch() as then, scratch() as now:

        def seconds(folder: Path, *arguments: object) -> float:
            enter(folder)
            write_study(data, RECIPE, sweep={"optimiser": ["sgdm", "rmsprop", "adam"]})
            return timed("-m", "bench", *arguments, code=ROOT if folder == now else release).processor_seconds

        seconds(now, "run", STUDY), seconds(then, "run", STUDY)
        print("| Command | Now (s) | The release (s) | Ratio |")
        for arguments in (("run", STUDY), ("report", STUDY), ("predict", STUDY, photo), ("--help",)):
            turns = [(seconds(now, *arguments), seconds(then, *arguments)) for _ in range(5)]
            own, other = map(median, zip(*turns, strict=True))
            print(f"| {arguments[0]} | {own:.2f} | {other:.2f} | {other / own:.2f}× |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or list(CASES)[:-1]:
        with scratch():
            print(f"\n{name}")
            race_release() if name == "release" else time_all(CASES[name])

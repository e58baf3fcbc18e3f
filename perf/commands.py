"""Every command, as a whole process and as a call in a running program, on a small study and a large one.

    python -m perf.commands [small|large]

Then `bench plan` on the same images in each data format, with a cold cache.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import yaml
from PIL import Image

import bench
from perf.common import python, scratch, timed, write_lesions

RECIPE = {"preset": "mahbod2020", "architecture": "resnet18.tv_in1k", "resolution": 64, "epochs": 1}
SIZES = {
    "small": ({"train": 40, "validation": 15, "test": 15}, 256),
    "large": ({"train": 1200, "validation": 300, "test": 600}, 1024),
}
ISIC_PARTS = {"train": "Training", "validation": "Validation", "test": "Test_v2"}


def write_formats(counts: dict[str, int], side: int) -> dict[str, str]:
    """One set of images, with the label files of each format beside it. Returns each format's `data.path`."""
    rows = []
    for number, path in enumerate(sorted(write_lesions(Path("data/images"), counts, side).glob("*/*/*.jpg"))):
        path = path.rename(path.with_stem(f"ISIC_{number:07}"))
        rows.append({"image": path.stem, "label": path.parent.name, "split": path.parts[-3], "file": path})
    table, arrays = pd.DataFrame(rows), {}
    table["code"] = table["label"].factorize(sort=True)[0]
    table[["image", "label", "split"]].to_csv("data/table.csv", index=False)
    for split, part in table.groupby("split"):
        truth = pd.DataFrame(np.eye(3, 2, dtype=int)[part["code"]], part["image"].rename("image_id"))
        truth.columns = ["melanoma", "seborrheic_keratosis"]
        truth.to_csv(f"data/ISIC-2017_{ISIC_PARTS[split]}_Part3_GroundTruth.csv")
        name = split.replace("validation", "val")
        arrays[f"{name}_images"] = np.stack([Image.open(file).resize((64, 64)) for file in part["file"]])
        arrays[f"{name}_labels"] = part[["code"]].to_numpy()
    np.savez_compressed("lesions.npz", **arrays)
    return {"folders": "data/images", "table": "data/table.csv", "isic2017": "data", "medmnist": "lesions.npz"}


def write_study(format: str, path: str) -> None:
    study = {"name": "wide", "data": {"format": format, "path": path}, "recipe": RECIPE}
    Path("study.yaml").write_text(yaml.safe_dump({**study, "sweep": {"optimiser": ["sgdm", "rmsprop", "adam"]}}))


def forget() -> None:
    for folder in ("mlruns", os.environ["BENCH_CACHE"]):
        shutil.rmtree(folder, ignore_errors=True)
    Path("mlflow.db").unlink(missing_ok=True)


def stopwatch(call: Callable[[], object]) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


def time_ui() -> tuple[float, float]:
    started, process = perf_counter(), python("-u", "-m", "bench", "ui")
    assert any("Runs:" in line for line in process.stdout)
    whole = perf_counter() - started
    process.terminate()
    process.wait()
    started, server = perf_counter(), bench.ui(wait=False, quiet=True)
    call = perf_counter() - started
    server.stop()
    return whole, call


def time_both(command: str, *arguments: str, before: Callable[[], object] = lambda: None, **options: str) -> str:
    before()
    whole = timed("-m", "bench", command, *arguments, *(f"--{name}={value}" for name, value in options.items()))
    before()
    Path(options.get("output", "nothing")).unlink(missing_ok=True)
    call = stopwatch(lambda: getattr(bench, command)(*arguments, **options, quiet=True))
    return f"{whole.seconds:.1f} s; {call:.1f} s as a call"


def time_all(counts: dict[str, int], side: int) -> None:
    formats, study = write_formats(counts, side), "study.yaml"
    write_study("isic2017", "data")
    photo, truth = str(min(Path("data/images").rglob("*.jpg"))), "data/ISIC-2017_Test_v2_Part3_GroundTruth.csv"
    bench.plan(study, quiet=True)  # a running program has its libraries imported
    print(f"{sum(counts.values()):,} images of {side} px")
    print("run:", time_both("run", study, before=forget))
    print("run, nothing to do:", time_both("run", study))
    print("report:", time_both("report", study))
    print("predict, one image:", time_both("predict", study, photo))
    print(f"predict, {counts['test']:,} images:", time_both("predict", study, "data/images/test", output="out.csv"))
    for format, name in (("onnx", "model.onnx"), ("isic", "submission.csv")):
        print(f"export, {format}:", time_both("export", study, format=format, output=name))
    print("score:", time_both("score", truth, "submission.csv"))
    print("ui: {:.1f} s; {:.1f} s as a call".format(*time_ui()))
    for format, path in formats.items():
        write_study(format, path)
        print(f"plan, {format}:", time_both("plan", study, before=forget))


if __name__ == "__main__":
    for size in sys.argv[1:] or SIZES:
        with scratch():
            time_all(*SIZES[size])

"""Time `bench report` as a whole process, on simulated runs in a real MLflow store.

python -m perf.report [paper] [grids] [isic2024] [classes]
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.api.nesting import arrange
from bench.results import RunResult, StoredStudy
from bench.tracking.location import Location
from bench.tracking.writer import RunLog, Writer
from perf.common import scratch, timed
from tests.simulated import BINARY, simulate, simulated_images

GRID = {
    "architecture": ["resnet18.tv_in1k", "resnet50.tv_in1k", "densenet121.tv_in1k"],
    "resolution": [64, 128, 224, 448, 768],
    "optimiser": ["sgdm", "rmsprop", "adam"],
}
SIX_RUNS = {"sweep": {"resolution": [128, 224]}, "repeats": 3}


def paper() -> Iterator[tuple[str, StoredStudy]]:
    """The 108 runs that Mahbod et al. fuse."""
    yield (
        "600 images",
        simulate(sweep={**GRID, "resolution": GRID["resolution"][1:]}, repeats=3, test=600, validation=150),
    )


def grids() -> Iterator[tuple[str, StoredStudy]]:
    for repeats, images in ((3, 600), (30, 600), (3, 6000)):
        yield f"{images:,} images", simulate(sweep=GRID, repeats=repeats, test=images, validation=images // 4)


def isic2024() -> Iterator[tuple[str, StoredStudy]]:
    """A fifth of its images are tested on and 15% of the rest validated on. One in a thousand is malignant."""
    images, rng = simulated_images(BINARY, test=80_000, validation=48_000), np.random.default_rng(0)
    images["label"] = np.where(images.index % 1000, *BINARY)
    images["site"] = rng.choice(["back", "leg", "chest", "arm", "head"], len(images), p=[0.3, 0.26, 0.22, 0.19, 0.03])
    patients = images["split"] + rng.choice(200, len(images), p=rng.dirichlet(np.ones(200))).astype(str)
    for metric, (name, groups) in itertools.product(
        ("pauc", "auc"), {"200 patients": patients, "no groups": ""}.items()
    ):
        study = simulate(classes=BINARY, images=images.assign(group=groups), metric=metric, **SIX_RUNS)
        yield f"80,000 images, {name}, {metric}", study


def many_classes() -> Iterator[tuple[str, StoredStudy]]:
    for count, images in ((114, 3420), (1000, 6000)):
        classes = tuple(f"condition {index}" for index in range(count))
        for metric in ("auc", "macro-f1"):
            study = simulate(classes=classes, metric=metric, test=images, validation=images // 2, **SIX_RUNS)
            yield f"{images:,} images, {count:,} classes, {metric}", study


def store(study: StoredStudy) -> None:
    with Writer.owning(Location.current(), "simulated") as writer:
        writer.log_snapshot(study.snapshot)
        for expected in study.snapshot.runs:
            run = study.runs[expected.key]
            RunLog(writer, expected, run.provenance).finish(RunResult(study.probabilities[expected.key], run.metrics))
        arrange(writer, writer.snapshot())


if __name__ == "__main__":
    kinds = {"paper": paper, "grids": grids, "isic2024": isic2024, "classes": many_classes}
    for name, study in itertools.chain(*(kinds[kind]() for kind in sys.argv[1:] or kinds)):
        with scratch():
            store(study)
            run, again = (timed("-m", "bench", "report", "simulated") for _ in range(2))
            rows = json.loads(Path("reports/simulated/results.json").read_text())["tables"]["runs"]
            seconds = f"{run.processor_seconds:.1f} s of processor time, and {again.processor_seconds:.1f} s again"
            print(f"{len(rows):,} runs x {name}: {run}; {seconds}", flush=True)

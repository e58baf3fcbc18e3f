"""Time `bench report` as a whole process, on simulated runs in a real MLflow store: python -m perf.report"""

import json
from pathlib import Path

from bench.results import RunResult
from bench.tracking.location import Location
from bench.tracking.writer import RunLog, Writer
from perf.common import scratch, timed
from tests.simulated import simulate

GRID = {
    "architecture": ["resnet18.tv_in1k", "resnet50.tv_in1k", "densenet121.tv_in1k"],
    "resolution": [64, 128, 224, 448, 768],
    "optimiser": ["sgdm", "rmsprop", "adam"],
}


def store(repeats: int, images: int) -> None:
    study = simulate(sweep=GRID, repeats=repeats, test=images, validation=images // 4)
    with Writer.owning(Location.current(), "simulated") as writer:
        writer.log_snapshot(study.snapshot)
        for expected in study.snapshot.runs:
            run = study.runs[expected.key]
            RunLog(writer, expected, run.provenance).finish(RunResult(study.probabilities[expected.key], run.metrics))


if __name__ == "__main__":
    for repeats, images in ((3, 600), (30, 600), (3, 6000)):
        with scratch():
            store(repeats, images)
            run = timed("-m", "bench", "report", "simulated")
            rows = json.loads(Path("reports/simulated/results.json").read_text())["tables"]["runs"]
            print(f"{len(rows):,} runs x {images:,} images: {run}", flush=True)

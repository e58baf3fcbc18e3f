"""What a run costs beyond training and evaluation, early and late in a long study: python -m perf.overhead [RUNS]"""

import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import safetensors.torch
import timm

from bench.study import load_study
from bench.sweep.planning import PlannedRun
from bench.sweep.progress import Progress
from bench.sweep.runner import run_sweep
from bench.tracking.location import Location
from perf.common import scratch, timed

STUDY = """name: overhead
data: {format: synthetic, count: 30}
recipe: {preset: mahbod2020, architecture: test_resnet.r160_in1k, weights: start.safetensors, resolution: 16, epochs: 1}
repeats: %s
"""


class Stopwatch(Progress):
    def __init__(self) -> None:
        self.ends: list[tuple[float, float]] = []

    def ended(self, run: PlannedRun, metrics: dict[str, float], status: object) -> None:
        self.ends.append((perf_counter(), sum(metrics[f"{part}_seconds"] for part in ("train", "curve", "evaluation"))))


if __name__ == "__main__":
    with scratch():
        safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "start.safetensors")
        Path("study.yaml").write_text(STUDY % (sys.argv[1:] or [2000])[0])
        run_sweep(load_study("study.yaml"), Location.current(), "cpu", watch := Stopwatch())
        extra = [end - start - work for (start, _), (end, work) in pairwise(watch.ends)]
        print(f"Per run: {median(extra[:100]):.3f} s in the first 100, {median(extra[-100:]):.3f} s in the last")
        print(f"bench run with nothing to do, report included: {timed('-m', 'bench', 'run', 'study.yaml')}")

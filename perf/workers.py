"""One one-core Ray node against two, on this machine: python -m perf.workers (see --help)

Cores that share a cache or a host slow each other. So the same runs are also timed as two independent one-thread
processes without Ray, which is the most that two workers could reach here. A shared host's speed also drifts, so the
three take turns, in an order that each round reverses.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from bench.tracking.location import Location
from bench.tracking.reader import Reader
from perf.common import scratch, timed
from tests.cluster import Cluster

STUDY = """name: %s
data: {format: synthetic, count: 120}
recipe: {preset: mahbod2020, architecture: resnet18.tv_in1k, weights: random, resolution: 128, epochs: %s}
sweep: {colour_constancy: [%s], optimiser: [sgdm, adam]}
repeats: %s
"""
GROUPS = ["none", "grey-world"]


class Seconds(NamedTuple):
    whole: float
    runs: float
    """From the first run's start to the last one's end."""


def side_by_side(studies: dict[str, list[str]], size: argparse.Namespace, *options: str) -> Seconds:
    def run(name: str) -> float:
        Path(f"{name}.yaml").write_text(STUDY % (name, size.epochs, ", ".join(studies[name]), size.repeats))
        return timed("-m", "bench", "run", f"{name}.yaml", *options).seconds

    with ThreadPoolExecutor() as pool:
        whole = max(pool.map(run, studies))
    readers = [Reader.open(Location.current(), name) for name in studies]
    runs = [stored for reader in readers for stored in reader.attempts()]
    return Seconds(whole, (max(run.ended for run in runs) - min(run.started for run in runs)) / 1000)


def on_ray(nodes: int, size: argparse.Namespace) -> Seconds:
    with scratch() as folder, Cluster(folder) as cluster, patch.dict(os.environ, cluster.environment):
        for index in range(nodes):
            cluster.add(f"node-{index}")
        return side_by_side({"both": GROUPS}, size, "--ray", cluster.address)


def without_ray(size: argparse.Namespace) -> Seconds:
    with scratch(), patch.dict(os.environ, OMP_NUM_THREADS="1"):
        return side_by_side({group: [group] for group in GROUPS}, size)


def show(title: str, seconds: np.ndarray) -> None:
    for what, (one, *others) in zip(("whole command", "runs"), seconds.T, strict=True):
        named = zip(("two", "two independent processes"), others, strict=False)
        gains = "; ".join(f"{name} {other:.0f} s, {one / other:.2f}×" for name, other in named)
        print(f"{title}, {what}: one worker {one:.0f} s; {gains}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--repeats", type=int, default=1, help="of the study's four runs")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--ray-only", action="store_true", help="leave out the independent processes")
    options = parser.parse_args()
    sides = [partial(on_ray, 1), partial(on_ray, 2)] + [without_ray] * (not options.ray_only)
    rounds = []
    for number in range(1, options.rounds + 1):
        order = 1 if number % 2 else -1
        rounds.append(np.array([side(options) for side in sides[::order]][::order]))
        show(f"Round {number}", rounds[-1])
    show("Mean", np.mean(rounds, axis=0))

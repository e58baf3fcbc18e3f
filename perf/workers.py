"""One one-core Ray node against two, on this machine: python -m perf.workers [EPOCHS]"""

import os
import sys
from pathlib import Path

from bench.tracking.location import Location
from bench.tracking.reader import Reader
from perf.common import scratch, timed
from tests.cluster import Cluster

STUDY = """name: %s
data: {format: synthetic, count: 120}
recipe: {preset: mahbod2020, architecture: resnet18.tv_in1k, weights: random, resolution: 128, epochs: %s}
sweep: {colour_constancy: [none, grey-world], optimiser: [sgdm, adam]}
"""


def race(name: str, address: str) -> tuple[float, float]:
    """Seconds for the whole command, and from the first run's start to the last one's end."""
    Path("study.yaml").write_text(STUDY % (name, (sys.argv[1:] or [15])[0]))
    whole = timed("-m", "bench", "run", "study.yaml", "--ray", address).seconds
    runs = [run.info for run in Reader.open(Location.current(), name).search("tags.`bench.kind` = 'training'")]
    return whole, (max(run.end_time for run in runs) - min(run.start_time for run in runs)) / 1000


if __name__ == "__main__":
    with scratch() as folder, Cluster(folder) as cluster:
        os.environ.update(cluster.environment)
        cluster.add("head")
        one = race("one", cluster.address)
        cluster.add("node")
        two = race("two", cluster.address)
    for what, alone, together in zip(("The whole command", "The runs"), one, two, strict=True):
        print(f"{what}: {alone:.0f} s on one worker, {together:.0f} s on two, {alone / together:.2f}×")

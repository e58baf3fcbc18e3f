"""One one-core Ray node against two, on this machine: python -m perf.workers [EPOCHS]

Cores that share a cache or a host slow each other. So the same runs are also timed as two independent one-thread
processes without Ray, which is the most that two workers could reach here.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.tracking.location import Location
from bench.tracking.reader import Reader
from perf.common import scratch, timed
from tests.cluster import Cluster

STUDY = """name: %s
data: {format: synthetic, count: 120}
recipe: {preset: mahbod2020, architecture: resnet18.tv_in1k, weights: random, resolution: 128, epochs: %s}
sweep: {colour_constancy: [%s], optimiser: [sgdm, adam]}
"""
GROUPS = ["none", "grey-world"]


def race(studies: dict[str, list[str]], *options: str) -> tuple[float, float]:
    """Run the studies side by side: seconds for all of it, and from the first run's start to the last one's end."""

    def run(name: str) -> float:
        Path(f"{name}.yaml").write_text(STUDY % (name, (sys.argv[1:] or [15])[0], ", ".join(studies[name])))
        return timed("-m", "bench", "run", f"{name}.yaml", *options).seconds

    with ThreadPoolExecutor() as pool:
        whole = max(pool.map(run, studies))
    readers = [Reader.open(Location.current(), name) for name in studies]
    runs = [stored.info for reader in readers for stored in reader.search("tags.`bench.kind` = 'training'")]
    return whole, (max(info.end_time for info in runs) - min(info.start_time for info in runs)) / 1000


if __name__ == "__main__":
    with scratch() as folder:
        with Cluster(folder) as cluster:
            os.environ.update(cluster.environment)
            cluster.add("head")
            one = race({"one": GROUPS}, "--ray", cluster.address)
            cluster.add("node")
            two = race({"two": GROUPS}, "--ray", cluster.address)
        os.environ["OMP_NUM_THREADS"] = "1"
        plain = race({f"plain-{group}": [group] for group in GROUPS})
    for what, alone, together, limit in zip(("The whole command", "The runs"), one, two, plain, strict=True):
        print(f"{what}: {alone:.0f} s on one worker, {together:.0f} s on two, {alone / together:.2f}×")
        print(f"  As two independent processes: {limit:.0f} s, {alone / limit:.2f}×")

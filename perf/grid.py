"""Project the main paper's grid from steady steps, then check the projection against one whole group.

    python -m perf.grid [--help]

Weights and pixels are random, so no model hub is needed. Only `--peer` needs Lightning, MLflow and Optuna.
"""

import argparse
from collections import Counter
from time import perf_counter

import numpy as np
import torch

from bench.data.decoding import Resize
from bench.study import Study
from bench.training.job import Images, Silence, TrainJob
from bench.training.methods import Timing, finetune_cost
from bench.training.network import Network
from bench.training.selection import choose_device, describe
from bench.training.trainer import Trainer
from perf.common import peer_steps, run_peer, scratch, write_lesions

REPEATS = 3


class RandomData:
    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts

    def pixels(self, split: str, resize: Resize) -> np.ndarray:
        shape = (self.counts[split], resize.resolution, resize.resolution, 3)
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def project_peer(given: argparse.Namespace, sweep: dict) -> Counter:
    """Its training steps alone, by group. Leaving out its evaluation and logging favours it."""
    with scratch() as folder:
        write_lesions(folder / "images", {"train": 4 * given.steps, "test": 3})  # one epoch of that many steps
        _, cells = run_peer(
            sweep=sweep, steps=given.steps, epochs=1, augmentation="eight-views", freeze="paper", weights="random"
        )
    steps, seconds = REPEATS * peer_steps(given.images, given.epochs, "eight-views"), Counter()
    for cell in cells:
        seconds[cell["architecture"], cell["resolution"]] += steps * cell["step_seconds"]
    return seconds


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--resolutions", nargs="+", type=int, default=[64, 128, 224, 448, 768])
    parser.add_argument("--images", type=int, default=2187)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--steps", type=int, default=50, help="per round; one round warms up and three are timed")
    parser.add_argument("--gpu-gigabytes", type=float, help="cap the GPU's memory")
    parser.add_argument("--peer", action="store_true", help="also project the peer, from as many steps as one round")
    return parser.parse_args()


def main() -> None:
    given = options()
    device = choose_device(given.device)
    if given.gpu_gigabytes and device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(given.gpu_gigabytes * 1e9 / total, device)
    sweep = {
        "architecture": ["resnet18", "resnet50", "densenet121"],
        "resolution": given.resolutions,
        "optimiser": ["sgdm", "rmsprop", "adam"],
    }
    peer = project_peer(given, sweep) if given.peer else Counter()
    recipe = {"preset": "mahbod2020", "weights": "random", "epochs": given.epochs}
    cells = Study(name="grid", data={"format": "synthetic"}, recipe=recipe, sweep=sweep, repeats=REPEATS).cells
    data = RandomData({"train": given.images, "test": max(1, given.images * 600 // 2187)})
    train, test = (Images(split, np.arange(count)) for split, count in data.counts.items())
    jobs = [TrainJob(cell.recipe, cell.repeat, 3, train, train.rows % 3, {"test": test}) for cell in cells]
    recipes = {job.recipe.group_key: job.recipe for job in jobs}
    timing = Timing(device, given.steps or (1 if device.type == "cpu" else 10))
    groups = [
        finetune_cost.estimate(
            [j for j in jobs if j.recipe.group_key == key], Network(recipe).profile, data.counts, timing
        )
        for key, recipe in recipes.items()
    ]
    for recipe, group in zip(recipes.values(), groups, strict=True):
        costs = f"{group.seconds:.0f} s, {group.stored_fraction:.0%} stored"
        against = f", {peer[recipe.architecture, recipe.resolution] / group.seconds:.2f}× the peer" * given.peer
        print(f"{recipe.architecture}, {recipe.resolution} px: {costs}{against}")
    total = sum(group.seconds for group in groups)
    against = f", {peer.total() / total:.2f}× the peer" * given.peer
    print(f"Projection for {len(jobs)} runs on {describe(device)}: {total / 60:.1f} min{against}")

    trainer, started = Trainer(data, device), perf_counter()
    for job in jobs[:9]:
        trainer.run(job, Silence())
    print(f"The first group, run whole: {perf_counter() - started:.0f} s, projected {groups[0].seconds:.0f} s")


if __name__ == "__main__":
    main()

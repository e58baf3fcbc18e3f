"""Project the main paper's grid from steady steps, then check the projection against one whole group.

    python -m perf.grid [--help]

Weights and pixels are random, and neither MLflow, Optuna nor a model hub is needed.
"""

import argparse
from time import perf_counter

import numpy as np
import torch

from bench.data.decoding import Square
from bench.study import Study
from bench.training.device import choose_device, describe
from bench.training.estimate import estimate
from bench.training.job import Images, Job, Silence
from bench.training.network import Network
from bench.training.trainer import Trainer


class RandomData:
    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts

    def pixels(self, split: str, square: Square) -> np.ndarray:
        shape = (self.counts[split], square.resolution, square.resolution, 3)
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--resolutions", nargs="+", type=int, default=[64, 128, 224, 448, 768])
    parser.add_argument("--images", type=int, default=2187)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--steps", type=int, default=50, help="per round; one round warms up and three are timed")
    parser.add_argument("--gpu-gigabytes", type=float, help="cap the GPU's memory")
    given = parser.parse_args()
    device = choose_device(given.device)
    if given.gpu_gigabytes:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(given.gpu_gigabytes * 1e9 / total, device)
    sweep = {
        "architecture": ["resnet18", "resnet50", "densenet121"],
        "resolution": given.resolutions,
        "optimiser": ["sgdm", "rmsprop", "adam"],
    }
    recipe = {"preset": "mahbod2020", "weights": "random", "epochs": given.epochs}
    cells = Study(name="grid", data={"format": "synthetic"}, recipe=recipe, sweep=sweep, repeats=3).cells
    data = RandomData({"train": given.images, "test": max(1, given.images * 600 // 2187)})
    train, test = (Images(split, np.arange(count)) for split, count in data.counts.items())
    jobs = [Job(cell.recipe, cell.repeat, 3, train, train.rows % 3, {"test": test}) for cell in cells]
    recipes = {job.recipe.group_key: job.recipe for job in jobs}
    profiles = {key: Network(recipe).profile for key, recipe in recipes.items()}
    groups = estimate(jobs, profiles, data.counts, device, given.steps)
    for recipe, group in zip(recipes.values(), groups, strict=True):
        print(
            f"{recipe.architecture}, {recipe.resolution} px: {group.seconds:.0f} s, {group.stored_fraction:.0%} stored"
        )
    print(f"Projection for {len(jobs)} runs on {describe(device)}: {sum(g.seconds for g in groups) / 60:.1f} min")

    trainer, started = Trainer(data, device), perf_counter()
    for job in jobs[:9]:
        trainer.run(job, Silence())
    print(f"The first group, run whole: {perf_counter() - started:.0f} s, projected {groups[0].seconds:.0f} s")


if __name__ == "__main__":
    main()

"""Project the main paper's grid from a few epochs of each group, and check that against one group run whole.

    python -m perf.grid [--help]

Each group fills its stores at their true size, then trains and scores two short runs. The second gives the time of a
steady epoch, and of all else that a run does. Weights and pixels are random, so no model hub is needed. Only `--peer`
needs Lightning, MLflow and Optuna.
"""

import argparse
import functools
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch

from bench.data.decoding import Resize
from bench.study import Study
from bench.training.job import Images, Silence, TrainJob
from bench.training.selection import choose_device, describe
from bench.training.trainer import Trainer
from perf.common import peer_steps, run_peer, scratch, write_lesions

ARCHITECTURES, OPTIMISERS, REPEATS = ["resnet18", "resnet50", "densenet121"], ["sgdm", "rmsprop", "adam"], 3


class RandomData:
    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts
        self.pixels = functools.lru_cache(2)(self._pixels)

    def _pixels(self, split: str, resize: Resize) -> np.ndarray:
        some = np.random.default_rng(0).integers(0, 256, (64, resize.resolution, resize.resolution, 3), np.uint8)
        return some[np.arange(self.counts[split]) % len(some)]


class EpochEnds(Silence):
    def __init__(self) -> None:
        self.times: list[float] = []

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        self.times.append(perf_counter())


def project_group(trainer: Trainer, jobs: list[TrainJob]) -> tuple[float, str]:
    """The seconds of all the jobs, from two short runs of the last, whose Adam is the slowest optimiser."""
    ends, marks, job = EpochEnds(), [perf_counter()], jobs[-1]
    for epochs in (1, 2):
        outcome = trainer.run(replace(job, recipe=job.recipe.model_copy(update={"epochs": epochs})), ends)
        marks.append(perf_counter())
    (first, second), epoch = np.diff(marks), ends.times[-1] - ends.times[-2]
    rest = second - 2 * epoch
    shared = max(first - epoch - rest, 0)
    stored, peak = outcome.measurements["stored_fraction"], outcome.measurements["peak_memory_bytes"]
    detail = f"{epoch:.2f} | {rest:.1f} | {shared:.0f} | {stored:.0%} | {peak / 1e9:.1f}"
    return shared + len(jobs) * (rest + job.recipe.epochs * epoch), detail


def project_peer(given: argparse.Namespace) -> dict[tuple[str, int], float]:
    """Its training steps alone, by group and with its quickest optimiser. Leaving out all else favours it."""
    sweep = {"architecture": given.architectures, "resolution": given.resolutions, "optimiser": ["sgdm"]}
    with scratch() as folder:
        write_lesions(folder / "images", {"train": 4 * given.steps, "test": 3})  # one epoch of that many steps
        recipe = {"epochs": 1, "augmentation": "eight-views", "freeze": "paper", "weights": "random"}
        _, cells = run_peer(sweep=sweep, steps=given.steps, scores=False, **recipe)
    steps = REPEATS * len(OPTIMISERS) * peer_steps(given.images, given.epochs, "eight-views")
    return {(cell["architecture"], cell["resolution"]): steps * cell["step_seconds"] for cell in cells}


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--architectures", nargs="+", default=ARCHITECTURES)
    parser.add_argument("--resolutions", nargs="+", type=int, default=[64, 128, 224, 448, 768])
    parser.add_argument("--images", type=int, default=2187)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--steps", type=int, default=80, help="of the peer, in each group")
    parser.add_argument("--gpu-gigabytes", type=float, help="cap the GPU's memory")
    parser.add_argument("--peer", action="store_true", help="also project the peer")
    parser.add_argument("--check", action="store_true", help="also run the first group whole")
    return parser.parse_args()


def main() -> None:
    given = options()
    device = choose_device(given.device)
    if given.gpu_gigabytes and device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(given.gpu_gigabytes * 1e9 / total, device)
    peer = project_peer(given) if given.peer else {}
    sweep = {"resolution": given.resolutions, "architecture": given.architectures, "optimiser": OPTIMISERS}
    recipe = {"preset": "mahbod2020", "weights": "random", "epochs": given.epochs}
    cells = Study(name="grid", data={"format": "synthetic"}, recipe=recipe, sweep=sweep, repeats=REPEATS).cells
    data = RandomData({"train": given.images, "test": max(1, given.images * 600 // 2187)})
    train, test = (Images(split, np.arange(count)) for split, count in data.counts.items())
    groups: dict[tuple[str, int], list[TrainJob]] = {}
    for cell in cells:
        job = TrainJob(cell.recipe, cell.repeat, 3, train, train.rows % 3, {"test": test})
        groups.setdefault((cell.recipe.architecture, cell.recipe.resolution), []).append(job)

    print("| Group | Epoch (s) | Rest of a run (s) | Shared (s) | Stored | Peak (GB) | Group (s) | Peer (s) | Ratio |")
    trainer, seconds = Trainer(data, device), {}
    for key, jobs in groups.items():
        for split in data.counts:  # a study has its pixels before it trains
            data.pixels(split, Resize(key[1]))
        seconds[key], detail = project_group(trainer, jobs)
        against = f"{peer[key]:.0f} | {peer[key] / seconds[key]:.1f}×" if peer else " | "
        print(f"| {key[0]}, {key[1]} px | {detail} | {seconds[key]:.0f} | {against} |", flush=True)
    total = sum(seconds.values())
    against = f", {sum(peer.values()) / total:.2f}× the peer" if peer else ""
    print(f"Projection for {len(cells)} runs on {describe(device)}: {total / 60:.1f} min{against}")
    if given.check:
        trainer.release()
        key, started = next(iter(groups)), perf_counter()
        for job in groups[key]:
            trainer.run(job, Silence())
        print(f"The first group, run whole: {perf_counter() - started:.0f} s, projected {seconds[key]:.0f} s")


if __name__ == "__main__":
    main()

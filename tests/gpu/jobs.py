"""Jobs for a trainer alone, since a GPU host may have no MLflow or Optuna."""

import numpy as np
import torch

from bench.data.decoding import Resize
from bench.study import Recipe
from bench.study.presets import complete
from bench.training.job import CalibrationSet, Images, Silence, TrainJob
from bench.training.trainer import Trainer

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
LABELS = np.arange(12) % 3
FISHER = {"fisher_layer": "layer2", "fisher_components": 2, "fisher_scales": [0, 1]}


class Tinted:
    def pixels(self, split, resize):
        noise = np.random.default_rng(len(split)).integers(0, 200, (12, resize.resolution, resize.resolution, 3))
        return (noise + 40 * np.eye(3)[LABELS, None, None]).astype(np.uint8)

    def frames(self, split, side):
        """Of two shapes, in turns."""
        return [frame[: 32 + 16 * (index % 2)] for index, frame in enumerate(self.pixels(split, Resize(48)))]


class Record(Silence):
    def __init__(self):
        self.curves, self.checkpoints, self.trained = [], [], []

    def epoch(self, curves, validation):
        self.curves.append(curves)

    def checkpoint(self, content):
        self.checkpoints.append(content)

    def unscored(self, outcome):
        self.trained.append(outcome)


def job(seed=0, **settings):
    tiny = {"architecture": "test_resnet", "weights": "random", "resolution": 32, "epochs": 2, "batch_size": 32}
    recipe = complete(Recipe(**{"preset": "mahbod2020", **tiny, **settings}))
    train, validation, test = (Images(split, np.arange(12)) for split in ("train", "validation", "test"))
    calibration = CalibrationSet(LABELS, np.arange(12) // 3 % 2)
    return TrainJob(recipe, seed, 3, train, LABELS, {"validation": validation, "test": test}, calibration=calibration)


def run(job, device=CUDA, events=None):
    return Trainer(Tinted(), device).run(job, events or Silence())


def gap(one, other):
    return np.abs(one.probabilities["test"] - other.probabilities["test"]).max()

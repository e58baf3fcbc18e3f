"""Each method still computes what the release did, in float32 and from a fixed seed.

`release/golden.json` is the output of `python -m tests.test_golden` at b175776. Fisher vectors have no loss curve, so
their probabilities stand in. A change that is meant to move these numbers raises the method's revision too.
"""

import json
import sys
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from bench.data.decoding import Resize
from bench.study import Recipe
from bench.study.presets import complete
from bench.training.job import CalibrationSet, Images, Silence, TrainJob
from bench.training.trainer import Trainer

RELEASE = Path(__file__).with_name("release")
# Another CPU or torch rounds otherwise, and each step amplifies that.
TOLERANCE = 5e-4
FISHER = {"fisher_layer": "blocks.2", "fisher_components": 2, "fisher_scales": [0, 1]}
CASES = {
    "mahbod2020": {"preset": "mahbod2020", "learning_rate": 0.01},
    "modern": {"preset": "modern"},
    "pan2018": {"preset": "pan2018"},
    "emuoyibofarhe2020": {"preset": "emuoyibofarhe2020", "head_epochs": 2, "augmentation": "random-affine"},
    "fisher": {"preset": "pan2018", "method": "fisher", **FISHER},
    "finetune-fisher": {"preset": "pan2018", "method": "finetune-fisher", **FISHER},
}
LABELS = np.arange(18) % 3


class Blocks:
    """Coloured blocks, tinted by class."""

    def pixels(self, split, square):
        coarse = np.random.RandomState(len(split)).randint(0, 200, (18, 8, 8, 3)) + 40 * np.eye(3)[LABELS, None, None]
        return coarse.astype(np.uint8).repeat(square.resolution // 8, 1).repeat(square.resolution // 8, 2)

    def frames(self, split, side):
        return list(self.pixels(split, Resize(48)))


class Losses(Silence):
    def __init__(self):
        self.values = []

    def epoch(self, curves, validation):
        self.values.append(curves["epoch_train_loss"])


def measure(name, folder):
    with tarfile.open(RELEASE / "format1.tar.xz") as archive:
        archive.extract("./start.safetensors", folder, filter="data")
    common = {"architecture": "test_efficientnet", "resolution": 32, "freeze": "blocks.3", "precision": "float32"}
    recipe = complete(Recipe(**common, **CASES[name], weights=f"{folder}/start.safetensors", epochs=3, batch_size=18))
    train, validation = Images("train", np.arange(18)), Images("validation", np.arange(18))
    calibration = CalibrationSet(LABELS, np.arange(18) // 3 % 2)
    job = TrainJob(recipe, 7, 3, train, LABELS, {"validation": validation}, calibration=calibration)
    trainer, losses = Trainer(Blocks(), torch.device("cpu")), Losses()
    if recipe.method == "finetune-fisher":
        parent = trainer.run(replace(job, recipe=recipe.model_copy(update={"method": "finetune"})), losses)
        job = replace(job, parent_weights=parent.weights)
    probabilities = trainer.run(job, losses).probabilities["validation"]
    return {"losses": losses.values, "probabilities": probabilities[:4].flatten().tolist()}


@pytest.mark.parametrize("name", CASES)
def test_a_method_gives_the_releases_numbers(name, tmp_path):
    golden, measured = json.loads((RELEASE / "golden.json").read_text())[name], measure(name, tmp_path)
    for part, values in golden.items():
        assert measured[part] == pytest.approx(values, abs=TOLERANCE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rounded = {
            name: {part: np.round(values, 5).tolist() for part, values in measure(name, scratch).items()}
            for name in CASES
        }
    sys.stdout.write("{\n" + ",\n".join(f' "{name}": {json.dumps(parts)}' for name, parts in rounded.items()) + "\n}\n")

"""A method and an evaluated set are each one record, and a new one needs no other change."""

import pkgutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax

import bench
from bench.data.decoding import Resize
from bench.study import Recipe
from bench.study.methods import COMMON_SETTINGS, METHODS, Method
from bench.training.job import TRAINING, Outcome
from bench.training.methods import Estimate, Runner, Timing, runner_of
from bench.training.profile import Profile
from tests.gpu.jobs import CPU, FISHER, gap, job, run
from tests.helpers import picture, save, write_study


class NearestColour(Runner):
    """Calls the class whose mean colour is nearest."""

    def _colours(self, images, recipe):
        return self.pixels.pixels(images.split, Resize(recipe.resolution))[images.rows].mean((1, 2))

    def train(self, job, events):
        colours = self._colours(job.train, job.recipe)
        means = np.array([colours[job.labels == label].mean(0) for label in range(job.classes)])
        return Outcome(
            {}, {"train_seconds": 0.1, "frozen_seconds": 0}, weights=safetensors.numpy.save({"means": means})
        )

    def score(self, job, events):
        means = safetensors.numpy.load(job.weights)["means"]
        gaps = {name: self._colours(images, job.recipe)[:, None] - means for name, images in job.evaluate.items()}
        probabilities = {name: softmax(-np.linalg.norm(each, axis=2) / 9, axis=1) for name, each in gaps.items()}
        return Outcome(probabilities, {"evaluation_seconds": 0.1})

    @classmethod
    def profile(cls, recipe, image_size):
        return Profile(frozen_flops=1, features=3, resolution=recipe.resolution)

    @classmethod
    def estimate(cls, jobs, profile, images, timing):
        return Estimate([{TRAINING: 0.1} for _ in jobs])


TOY = Method("Nearest colour", f"{__name__}:NearestColour", frozenset({"resolution"}), "We took means at {resolution}.")


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(METHODS, "colour", TOY)


@pytest.mark.parametrize("name", [*METHODS, "colour"])
def test_every_method_trains_scores_its_stored_weights_and_tells_its_cost(name):
    method, training = METHODS[name], job(method=name, **FISHER)
    assert method.settings <= set(Recipe.model_fields) and issubclass(pkgutil.resolve_name(method.runner), Runner)
    if method.parent:
        training = replace(training, parent_weights=run(job(method=method.parent), CPU).weights)
    trained = run(training, CPU)
    assert trained.probabilities["test"].sum(1) == pytest.approx(np.ones(12), abs=1e-5)
    assert {"alone_seconds", "inference_seconds", "peak_memory_bytes"} <= trained.measurements.keys()
    assert gap(run(training.scoring(trained.weights), CPU), trained) < 1e-6
    runner, counts = runner_of(training.recipe), dict.fromkeys(["train", "validation", "test"], 12)
    profile = runner.profile(training.recipe, (48, 48))
    assert all(runner.estimate([training], profile, counts, timing).seconds > 0 for timing in (None, Timing(CPU, 1)))


def test_every_recipe_setting_is_read_by_some_method():
    assert COMMON_SETTINGS.union(*(method.settings for method in METHODS.values())) == set(Recipe.model_fields)


def test_a_new_method_works_through_every_command(project):
    study = write_study(sweep={"method": ["finetune", "colour"], "epochs": [1, 2]}, report={"resamples": 100})
    assert len(bench.plan(study, "cpu", quiet=True).to_do) == 3
    report = bench.run(study, "cpu", quiet=True).report
    name = "test_resnet, 32 px, Nearest colour"
    assert name in [model["name"] for model in report.results["models"]]
    assert "We took means at 32 px." in report.html.read_text()
    table = bench.predict(study, save(picture(0), "new.png"), model=name, quiet=True)
    assert table.iloc[0, 1:4].sum() == pytest.approx(1)

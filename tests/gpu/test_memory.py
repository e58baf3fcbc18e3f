"""True sizes on small cards, and what happens when memory runs out all the same. These need the stand-in."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from bench.api.templates import templates
from bench.study import Recipe, load_study
from bench.study.presets import complete
from bench.training import memory
from bench.training.job import TRAINING, Images, MachineFault, Silence, TrainJob, scoring_phase
from bench.training.memory import MemoryBudget
from bench.training.methods import Timing, finetune, finetune_cost
from bench.training.network import Network
from bench.training.store import Activations
from bench.training.trainer import Trainer
from tests.gpu.jobs import CPU, CUDA, FISHER, Record, Tinted, gap, job, run
from tests.gpu.stand_in import stand_in

HAM10000 = {"train": 6810, "validation": 1202, "test": 2003}
ISIC2017 = {"train": 2150, "test": 600}
# The driver, cuDNN and a desktop take some of any card.
TAKEN = 0.7
CARDS = [(6, (7, 5)), (8, (8, 6)), (16, (7, 5))]


class Blank:
    def __init__(self, counts):
        self.counts = counts

    def pixels(self, split, resize):
        return np.zeros((self.counts[split], resize.resolution, resize.resolution, 3), np.uint8)


def true_size_job(recipe, counts):
    """Stores hold whole splits, and steps and passes are full, but there are few of them: the rest are alike."""
    train, *scored = (
        Images(split, np.linspace(0, count - 1, 12 if split == "train" else 40, dtype=int))
        for split, count in counts.items()
    )
    recipe = recipe.model_copy(update={"weights": "random", "epochs": 2})
    return TrainJob(recipe, 0, 3, train, np.arange(12) % 3, {images.split: images for images in scored})


def assert_fits(recipes, counts, gigabytes, capability):
    with stand_in(gigabytes - TAKEN, capability, shapes_only=True) as gpu:
        trainer = Trainer(Blank(counts), CUDA)
        outcomes = [trainer.run(true_size_job(recipe, counts), Silence()) for recipe in recipes]
        trainer.release()
    assert gpu.times_out_of_memory == 0 and all(outcome.probabilities["test"].shape == (40, 3) for outcome in outcomes)
    assert gpu.used == 0
    return gpu.peak


def modern(architecture, **settings):
    return complete(Recipe(preset="modern", architecture=architecture, **settings))


LARGE = {
    "convnext": modern("convnext_tiny"),
    "vgg": modern("vgg16"),
    "resnet": modern("resnet50", resolution=448, freeze="layer1"),
}


@pytest.mark.parametrize(
    ("name", "gigabytes", "capability"),
    [
        pytest.param(name, *card, marks=[] if (name, card[0]) == ("resnet", 6) else pytest.mark.slow)
        for name in LARGE
        for card in CARDS
    ],
)
def test_the_stores_leave_room_for_the_real_peak(name, gigabytes, capability):
    peak = assert_fits([LARGE[name]], HAM10000, gigabytes, capability)
    assert peak > (gigabytes - TAKEN) * 1e9 / 2  # nor is the card left idle for safety's sake


@pytest.mark.slow
@pytest.mark.parametrize(("gigabytes", "capability"), CARDS)
@pytest.mark.parametrize("resolution", [64, 128, 224, 448, 768])
def test_the_main_papers_groups_fit(resolution, gigabytes, capability):
    recipes = [each for each in load_study(templates()["mahbod2020"]).recipes if each.resolution == resolution]
    assert len(recipes) == 9 and assert_fits(recipes, ISIC2017, gigabytes, capability)


@pytest.mark.parametrize(("gigabytes", "largest_batch"), [(6 - TAKEN, None), (3, 16)])
@pytest.mark.slow
def test_a_plan_takes_no_more_memory_than_its_study(gigabytes, largest_batch):
    planned = true_size_job(LARGE["resnet"], HAM10000)
    profile = Network(planned.recipe).profile
    with stand_in(gigabytes, (7, 5), shapes_only=True):
        group = finetune_cost.estimate([planned], profile, HAM10000, Timing(CUDA, 2))
    assert group.largest_batch == largest_batch and group.spilled_bytes == 0


class Squeeze(Record):
    """Another program takes all but `spare` bytes of the card, at the `when`th event of a phase."""

    def __init__(self, gpu, phase, when, spare):
        super().__init__()
        self._gpu, self._phase, self._when, self._spare, self._count = gpu, phase, when, spare, itertools.count()
        self.steps = 0

    def advance(self, phase, fraction):
        self.steps += phase == TRAINING
        if phase == self._phase and next(self._count) == self._when:
            self._gpu.limit = self._gpu.used + self._spare


@pytest.mark.parametrize("checkpoint_seconds", [-1, 60])
def test_running_out_in_training_gives_up_rows_and_changes_nothing(monkeypatch, checkpoint_seconds):
    monkeypatch.setattr(finetune, "SECONDS_BETWEEN_CHECKPOINTS", checkpoint_seconds)
    tight = job(freeze="act1", dropout=0.5, batch_size=8, precision="float32", test_views=8)
    with stand_in() as gpu:
        calm = run(tight, events=(calm_events := Record()))
        squeezed = run(tight, events=(events := Squeeze(gpu, TRAINING, 14, 10**5)))
    assert gpu.times_out_of_memory > 0 and gap(squeezed, calm) < 1e-5
    assert events.curves == [pytest.approx(curves) for curves in calm_events.curves]
    assert events.steps == (27 if checkpoint_seconds < 0 else 39)


def test_running_out_in_scoring_trains_nothing_again():
    with stand_in() as gpu:
        calm = run(job())
        squeezed = run(job(), events=(events := Squeeze(gpu, TRAINING, 5, 1000)))
    assert gpu.times_out_of_memory > 1 and events.steps == 6 and gap(squeezed, calm) < 1e-5


@pytest.mark.parametrize("settings", [{}, {"method": "finetune-fisher", **FISHER}], ids=["finetune", "fisher"])
@pytest.mark.slow
def test_training_is_handed_over_when_no_memory_is_left_for_scoring(settings):
    with stand_in() as gpu:
        calm = run(whole := job(**settings))
        with pytest.raises(MachineFault, match="out of memory"):
            run(whole, events=(events := Squeeze(gpu, scoring_phase("test"), 0, -(10**9))))
        gpu.limit = 10**9
        (trained,) = events.trained
        scored = run(whole.scoring(trained.weights))
    assert gap(scored, calm) < 1e-5 and (scored.weights or trained.weights) == calm.weights


def test_a_search_gives_up_its_other_groups_first():
    with stand_in() as gpu:
        trainer = Trainer(Tinted(), CUDA)
        trainer.run(replace(job(freeze="act1", resolution=96), is_trial=True), Silence())
        outcome = trainer.run(replace(job(), is_trial=True), Squeeze(gpu, TRAINING, 0, 0))
    assert gpu.times_out_of_memory == 1 and outcome.measurements["stored_fraction"] == 1


def test_fisher_batches_shrink_to_fit():
    with stand_in() as gpu:
        calm = run(fisher := job(method="fisher", **FISHER))
        gpu.limit = gpu.peak - 10**5
        assert gap(run(fisher), calm) < 0.01 and gpu.times_out_of_memory > 0


def test_a_gpu_stores_nothing_on_disk():
    with stand_in():
        assert MemoryBudget.measure(CUDA, 0).disk == 0 < MemoryBudget.measure(CPU, 0).disk


@pytest.mark.parametrize(("seconds_per_byte", "stored"), [(1e-15, 96), (1e-3, 0)])
def test_a_tier_is_used_only_if_it_beats_computing(seconds_per_byte, stored):
    pixels = Blank({"train": 12}).pixels("train", job().recipe)
    store = Activations(Network(job().recipe).frozen, pixels, 8, torch.float32, CPU)
    store.fill(MemoryBudget(disk=10**9, read_seconds=lambda tier: seconds_per_byte))
    assert store.stored_rows == stored


@pytest.mark.parametrize(("precision", "stores"), [("float32", 1), ("bfloat16", 2)])
def test_a_plan_counts_the_stores_that_a_fold_fills(precision, stores):
    planned = job(precision=precision)
    planned = replace(planned, evaluate={"validation": planned.train})
    timing = Timing(CPU, 1, {planned.recipe: (finetune_cost.Rates(1, 0, 1, 0), planned.recipe.batch_size)})
    estimate = finetune_cost.estimate([planned], Network(planned.recipe).profile, {"train": 12}, timing)
    assert estimate.seconds == pytest.approx(96 * stores, abs=1)


def test_a_plan_pays_for_reading_rows(monkeypatch):
    def seconds(per_row):
        per_byte = per_row / (4 * profile.activation_values)
        monkeypatch.setattr(
            MemoryBudget, "measure", lambda *_: MemoryBudget(disk=10**9, read_seconds=lambda _: per_byte)
        )
        timing = Timing(CPU, 1, {planned.recipe: (finetune_cost.Rates(1, 0, 1, 0), planned.recipe.batch_size)})
        return finetune_cost.estimate([planned], profile, {"train": 12}, timing).seconds

    planned = replace(job(precision="float32", epochs=10), evaluate={})
    profile = Network(planned.recipe).profile
    # The 96 rows are computed and written once, then read in ten epochs; or else computed in each.
    assert [seconds(0), seconds(0.5), seconds(2)] == pytest.approx([96, 96 + 11 * 48, 960], abs=1)
    assert 0 < memory._read_seconds(CPU, "disk") < 1e-6

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from bench.data.decoding import Picture, Resize
from bench.data.formats.synthetic import LOOKS, DrawnSource
from bench.deploy.modules import Branch
from bench.study import Recipe
from bench.training.device import CPU
from bench.training.job import CalibrationSet, Images, Silence, TrainJob
from bench.training.methods.familiar import MOST_IMAGES, PREFIX, Familiar, fit_familiar, sample_rows
from bench.training.trainer import Trainer

TRAINED, HELD_OUT, SIDE = 40, 10, 32


@pytest.fixture(scope="module")
def pixels():
    """Drawn lesions, and last of all a chequered page."""
    looks = list(LOOKS)[:2]
    drawn = [Picture(DrawnSource(0, n, looks[n % 2]).read()).resized(Resize(SIDE)) for n in range(TRAINED + HELD_OUT)]
    page = np.indices((SIDE, SIDE, 3))[:2].sum(0) // 3 % 2 * 255
    return np.stack([*drawn, page.astype(np.uint8)])


@pytest.mark.parametrize(
    "settings",
    [
        {"test_views": 8, "augmentation": "eight-views"},
        {"freeze": "none", "augmentation": "random-affine"},
        {"method": "probe", "probe_c": 0.01},
        {"method": "fisher", "fisher_layer": "layer2", "fisher_scales": 0, "fisher_components": 2},
    ],
    ids=["frozen", "whole", "probe", "fisher"],
)
def test_every_method_declines_what_is_no_lesion(pixels, settings):
    recipe = Recipe(
        preset="modern", architecture="test_resnet", weights="random", resolution=SIDE, epochs=1, **settings
    )
    labels, new = np.arange(TRAINED) % 2, {"test": Images("all", np.arange(TRAINED, len(pixels)))}
    folds = CalibrationSet(labels, np.arange(TRAINED) % 3)
    job = TrainJob(recipe, 0, 2, Images("all", np.arange(TRAINED)), labels, new, folds)
    trainer = Trainer(SimpleNamespace(pixels=lambda *_: pixels, frames=lambda *_: list(pixels)), CPU)
    trained = trainer.run(job, Silence())
    state = safetensors.torch.load(trained.weights)

    def score(state):
        return trainer.run(replace(job.scoring(safetensors.torch.save(state)), wants_unfamiliarity=True), Silence())

    found = score(state).unfamiliarity["test"]
    assert found[-1] > 1 and (found[:-1] > 1).sum() <= 1, found
    released = score({name: tensor for name, tensor in state.items() if not name.startswith(PREFIX)})
    assert not released.unfamiliarity
    np.testing.assert_allclose(released.probabilities["test"], trained.probabilities["test"], atol=1e-6)
    if recipe.kind.network:
        (branch := Branch(recipe)).add(recipe, 2, state)
        exported = [branch.eval()(torch.from_numpy(image[None]))[1].item() for image in pixels[TRAINED:]]
        np.testing.assert_allclose(exported, found, rtol=1e-3)


def test_a_rare_class_is_as_familiar_as_a_common_one():
    generator, labels = torch.Generator().manual_seed(0), (np.arange(20_000) < 60).astype(int)
    features = 10 + torch.randn(len(labels), 64, generator=generator) * (1 + 2 * torch.tensor(labels))[:, None]
    rows = sample_rows(labels)
    assert len(set(rows)) == MOST_IMAGES and labels[rows].sum() == 60
    familiar = Familiar.take_from(fit_familiar(features[rows]))
    rare, strange = (10 + spread * torch.randn(200, 64, generator=generator) for spread in (3, 9))
    assert (familiar(rare) > 1).float().mean() <= 0.05 and (familiar(strange) > 1).all()

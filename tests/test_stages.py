import copy

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.api.templates import templates
from bench.study import load_study
from bench.training.augment import random_affines, warp
from bench.training.device import Clock
from bench.training.memory import MemoryBudget
from bench.training.network import Network
from bench.training.stages import fit_in_stages
from bench.training.store import Activations
from tests.helpers import write_study, write_table
from tests.test_training import CPU, LABELS, PIXELS, recipe


def test_the_first_stage_trains_the_head_alone_like_its_plain_twin():
    settings = recipe(head_epochs=3, head_optimiser="sgdm", head_learning_rate=0.1, augmentation="none", batch_size=7)
    network = Network(settings)
    model = network.trainable(settings, 3, 0)
    trunk, head = copy.deepcopy(model)
    store, passes = Activations(network.frozen, PIXELS, 1, torch.float32, CPU), []
    store.fill(MemoryBudget(host=10**8))
    model.trunk.register_forward_hook(lambda *_: passes.append(1))
    options = {"seed": 0, "advance": lambda done: None, "dtype": torch.float32, "clock": Clock(CPU)}
    epochs = fit_in_stages(model, store, torch.arange(7), LABELS, settings, **options)

    features = trunk.eval()(network.frozen(torch.tensor(PIXELS))).detach()
    optimiser = torch.optim.SGD(head.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    for _ in range(3):
        next(epochs)
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(features), LABELS).backward()
        optimiser.step()
    torch.testing.assert_close(model.head.state_dict(), head.state_dict())
    torch.testing.assert_close(model.trunk.state_dict(), trunk.state_dict(), atol=0, rtol=0)
    assert len(passes) == 1
    assert len(list(epochs)) == 3
    assert any(
        not torch.equal(ours, theirs) for ours, theirs in zip(model.trunk.parameters(), trunk.parameters(), strict=True)
    )


def test_random_affines_turn_flip_and_zoom_about_the_centre():
    maps = random_affines(2000, torch.Generator().manual_seed(0))
    areas = torch.linalg.det(maps[..., :2])
    assert not maps[..., 2].any() and (areas < 0).float().mean() == pytest.approx(0.5, abs=0.05)
    assert [areas.abs().min(), areas.abs().max()] == pytest.approx([0.8**2, 1.2**2], abs=0.01)
    quarter_turn = warp(torch.tensor(PIXELS[:1]), torch.tensor([[[0.0, -1, 0], [1, 0, 0]]]), 32)
    np.testing.assert_allclose(quarter_turn[0], np.rot90(PIXELS[0]), atol=1e-3)


def test_the_papers_networks_train_their_top_blocks():
    trained = {}
    for each in load_study(templates()["emuoyibofarhe2020"]).recipes[::2]:
        trunk = Network(each.model_copy(update={"weights": "random", "resolution": 75})).trunk
        trained[each.architecture] = {name.split(".")[1 + ("features" in name)] for name, _ in trunk.named_parameters()}
    assert list(trained.values()) == [{"0", "1", "2"}, {"24", "26", "28"}, {"Mixed_7b", "Mixed_7c"}]


def test_the_report_has_the_papers_tables(project):
    write_table(".")
    study = write_study(
        data={"format": "table", "path": "labels.csv", "metric": "accuracy", "score_train": True},
        recipe={"preset": "emuoyibofarhe2020", "head_epochs": 1},
        sweep={"architecture": ["cnn3", "test_resnet"], "augmentation": ["none", "random-affine"]},
    )
    report = bench.run(study, quiet=True).report
    for table, published in (("train_scores", [0.965, 0.8357]), ("test_scores", [0.675, 0.7117])):
        assert [row.get("Accuracy paper") for row in report.results["tables"][table]] == [*published, None, None]
    assert (report.folder / "figures/confusion_settings.png").exists()

"""`method: probe`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import LogisticRegression

import bench
from bench.study import Recipe
from bench.training.methods.probe.features import Extractor, ProbeNetwork
from bench.training.methods.probe.regression import Regression
from tests.gpu.jobs import CPU, gap, job, run
from tests.helpers import picture, save, stored, sweep, write_study

PROBE = {"method": "probe", "preset": "modern"}


def recipe(architecture="test_vit", **settings):
    return Recipe(**{**PROBE, "architecture": architecture, "weights": "random", "resolution": 64, **settings})


def pixels(count=2, side=64):
    return torch.from_numpy(np.stack([picture(seed, (side, side)) for seed in range(count)]))


@pytest.mark.parametrize(("images", "width", "classes"), [(90, 400, 3), (400, 20, 2), (200, 100, 40)])
def test_the_regression_is_scikit_learns(images, width, classes):
    rng = np.random.default_rng(0)
    labels = np.r_[np.arange(classes).repeat(4), rng.geometric(0.5, images - 4 * classes) % classes]
    features = rng.normal(size=(images, 5)) @ rng.normal(size=(5, width)) + rng.normal(size=(images, width))
    features += rng.normal(size=(classes, width))[labels] / 4
    features, folds = (features - features.mean(0)) / features.std(0), np.arange(images) % 4
    tensors = torch.tensor(features).float(), torch.tensor(labels), classes
    fit = Regression(*tensors, CPU).cross_validated(torch.tensor(folds), [0.01], False, lambda _: None)

    def reference(kept):
        # For two classes it fits one vector of weights, which is the difference of our two.
        model = LogisticRegression(alpha=100 / (2 if classes == 2 else 1), tol=1e-8, max_iter=5000)
        return model.fit(features[kept], labels[kept]).predict_proba(features)

    ours = (tensors[0] @ fit.weight.T + fit.bias).softmax(1).numpy()
    assert np.abs(ours - reference(folds >= 0)).max() < 0.01
    assert np.abs(fit.out_of_fold.softmax(1).numpy() - reference(folds != 1))[folds == 1].max() < 0.01


@pytest.mark.parametrize(("noise", "c"), [(0.3, 0.01), (0.01, 1)])
@pytest.mark.parametrize("kind", ["repeated", "blank", "outlier"])
def test_fitting_in_the_images_span_changes_no_probability(kind, noise, c, monkeypatch):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(120) % 3
    features = torch.randn(120, 3, generator=generator) @ torch.randn(3, 900, generator=generator)
    features += noise * (torch.randn(120, 900, generator=generator) + labels[:, None] / 3)
    if kind == "outlier":
        features[0] *= 100
    else:
        features[60:] = features[:60] if kind == "repeated" else 0
    features = (features - features.mean(0)) / features.std(0)

    def probabilities():
        torch.manual_seed(0)
        fit = Regression(features, labels, 3, CPU).cross_validated(torch.arange(120) % 5, [c], False, lambda _: None)
        # Held out, the outlier magnifies rounding so much that two plain fits disagree about it too.
        return torch.cat([features @ fit.weight.T + fit.bias, fit.out_of_fold[1:]]).softmax(1)

    monkeypatch.setattr("bench.training.methods.probe.regression._TOLERANCE", 1e-8)
    spanned = probabilities()
    monkeypatch.setattr("bench.training.methods.probe.regression._MOST_SPANNED", 0)
    assert (spanned - probabilities()).abs().max() < 0.01


def test_equal_priors_take_the_class_frequencies_out():
    skewed = {"labels": np.array([0] * 8 + [1, 1, 2, 2])}
    plain, equal = (
        run(replace(job(**PROBE, priors=priors), **skewed), CPU).probabilities["test"]
        for priors in ("as-trained", "equal")
    )
    assert equal * [8, 2, 2] / (equal @ [8, 2, 2])[:, None] == pytest.approx(plain, abs=1e-5)


def test_the_penalty_follows_the_signal():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(200) % 2
    noise, cs = torch.randn(200, 50, generator=generator), [1e-4, 1e-2, 1.0]
    chosen = [
        Regression(noise + signal * labels[:, None], labels, 2, CPU)
        .cross_validated(torch.arange(200) % 5, cs, False, lambda _: None)
        .c
        for signal in (0, 2)
    ]
    assert chosen == [1e-4, 1.0]


def test_a_transformer_gives_its_class_token_and_four_poolings_at_each_depth():
    pooler = ProbeNetwork(recipe(probe_depths=[0.5, 1])).frozen
    network, features = pooler.layers.backbone, pooler(pixels())
    tokens = network.forward_features(pooler.preprocess(pixels()))
    patches = tokens[:, 1:]
    centre = patches.unflatten(1, (4, 4))[:, 1:3, 1:3].mean((1, 2))
    last = [tokens[:, 0], patches.mean(1), patches.std(1, correction=0), patches.amax(1), centre]
    assert torch.allclose(features[:, features.shape[1] // 2 :], torch.cat(last, dim=1), atol=1e-5)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext", "test_efficientnet", "cnn3", "densenet121"])
def test_other_networks_give_several_depths(architecture):
    deep, shallow = (ProbeNetwork(recipe(architecture, probe_depths=each)) for each in ([0.25, 0.5, 1], [1]))
    assert (
        deep.frozen(pixels()).shape == (2, deep.profile.features) and deep.profile.features > shallow.profile.features
    )


def test_eight_views_make_features_blind_to_turns():
    pooler = ProbeNetwork(recipe(probe_views=8)).frozen
    assert torch.allclose(pooler(pixels()), pooler(pixels().rot90(1, (1, 2)).flip(1)), atol=1e-5)


def test_features_are_cached_by_all_that_decides_them(monkeypatch, tmp_path):
    computed, compute = [], Extractor.compute
    monkeypatch.setattr(Extractor, "compute", lambda self, some: computed.append(len(some)) or compute(self, some))
    first = run(probe := job(**PROBE), CPU)
    assert sum(computed) == 36
    again = run(replace(probe, labels=probe.labels[::-1].copy()), CPU)
    assert sum(computed) == 36 and gap(first, again) > 0.1
    assert again.measurements["frozen_seconds"] == first.measurements["frozen_seconds"] > 0

    changes = [{"probe_views": 2}, {"probe_depths": [1]}, {"colour_constancy": "none"}, {"precision": "bfloat16"}]
    for settings in changes:
        run(job(**PROBE, **settings), CPU)
    for seed in (1, 2):  # one path, other weights
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pt")
        run(job(**PROBE, weights=str(tmp_path / "w.pt")), CPU)
    assert sum(computed) == 36 * 7


NETWORK = """
from torch import nn
def network():
    stage = lambda a, b: nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU(inplace=True))
    return nn.Sequential(stage(3, 4), stage(4, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def test_probes_are_swept_fused_and_predict_like_any_run(project):
    Path("mine.py").write_text(NETWORK)
    swept = {"method": ["finetune", "probe"], "architecture": ["test_vit", "mine.py:network"]}
    study = write_study(recipe={"preset": "modern"}, sweep=swept, repeats=2, report={"resamples": 100})
    assert bench.plan(study, "cpu", quiet=True).seconds > 0
    report = bench.run(study, "cpu", quiet=True).report
    assert sum("Probe" in model["name"] and model["kind"] == "run" for model in report.results["models"]) == 4
    assert "classified by logistic regression" in report.html.read_text()
    assert bench.predict(study, save(picture(0), "new.png"), quiet=True).iloc[0, 1:4].sum() == pytest.approx(1)


def test_with_no_validation_images_a_probe_scores_its_training_images_out_of_fold(project):
    data = {"format": "synthetic", "count": 90, "train_on": ["train", "validation"]}
    data["also"] = [{"format": "synthetic", "count": 30}]
    study = write_study(data=data, recipe={**PROBE, "probe_c": 100}, sweep={"resolution": [32, 48]})
    results = bench.run(study, "cpu", quiet=True).report.results
    table = next(iter(stored().probabilities.values()))
    assert table["split"].value_counts().to_dict() == {"validation": 72, "test": 18}
    held_out = table[table["split"] == "validation"]
    # With so little penalty, every image that a fit has seen would be right.
    assert (held_out.iloc[:, 3:].idxmax(axis=1) == held_out["label"]).mean() < 0.9
    assert any("tack" in model["name"] for model in results["models"])
    tally = sweep(
        write_study(
            data={**data, "score_train": True}, recipe={**PROBE, "probe_c": 100}, sweep={"resolution": [32, 48]}
        )
    )
    assert not tally.trained and set(next(iter(stored().probabilities.values()))["split"]) == {"train", "test"}

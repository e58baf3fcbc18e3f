import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC
from torch import nn

import bench
from bench.analysis.analysis import Analysis
from bench.analysis.predictions import Predictions
from bench.api.templates import templates
from bench.study import Recipe, ReportSettings, load_study
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.training.augment import random_crops, warp
from bench.training.loop import divide_by_priors
from bench.training.methods.fisher import classifier, model
from bench.training.methods.fisher.descriptors import Describer
from bench.training.methods.fisher.encoding import Encoder, Mixture, fit_mixture
from tests.helpers import (
    dataset,
    mlflow_runs,
    picture,
    probabilities_by_name,
    save,
    stored,
    sweep,
    write_study,
    write_table,
)
from tests.simulated import CLASSES, simulate, simulated_images

CPU = torch.device("cpu")
SMALL = {"preset": "pan2018", "fisher_components": 3, "fisher_scales": [-1, 0, 1], "fisher_images": 8}
TABLE = {"format": "table", "path": "labels.csv"}


def recipe(**settings):
    return Recipe(**{**SMALL, "method": "fisher", "architecture": "test_resnet", "weights": "random", **settings})


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-4)])
def test_the_encoder_equals_scikit_images(dtype, tolerance):
    descriptors = np.random.default_rng(0).normal(3, 2, (3, 200, 10)) ** 2
    fitted = GaussianMixture(5, covariance_type="diag", random_state=0).fit(descriptors.reshape(-1, 10))
    mixture = Mixture(
        *(torch.tensor(part, dtype=dtype) for part in (fitted.weights_, fitted.means_, fitted.covariances_))
    )
    ours = Encoder(mixture, CPU)(torch.tensor(descriptors, dtype=dtype))
    for image, vector in zip(descriptors, ours, strict=True):
        # Theirs begins with weight gradients, and its variance gradients have the other sign.
        theirs = fisher_vector(image, fitted, improved=True)[5:] * np.repeat([1, -1], 50)
        np.testing.assert_allclose(vector, theirs / np.linalg.norm(theirs), atol=tolerance)


def test_an_empty_component_a_dead_channel_or_no_descriptor_gives_no_nan():
    descriptors = torch.randn(2, 30, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1, 1, 0])
    weights, means, variances = fit_mixture(descriptors.flatten(0, 1), 3, 0)
    weights[0], means[1] = 0, 1e4
    encode = Encoder(Mixture(weights, means, variances), CPU)
    assert encode(descriptors).norm(dim=1).tolist() == pytest.approx([1, 1])
    assert not encode(descriptors[:, :0]).any()


def test_descriptors_are_the_papers_layer_at_each_scale():
    settings = recipe(architecture="resnet50", fisher_scales=[-1, 0])
    describer, frame = Describer(settings, CPU), np.array(picture(0, (128, 64)))
    (descriptors,) = describer.describe([frame])
    assert (describer.layer, descriptors.shape) == ("layer4.2.conv1", (1, 2 * 1 + 4 * 2, 512))

    torch.manual_seed(0)
    net = timm.create_model("resnet50", num_classes=0).eval()
    image = (torch.tensor(frame) / 255 - torch.tensor(net.pretrained_cfg["mean"])) / torch.tensor(
        net.pretrained_cfg["std"]
    )
    plain = nn.Sequential(*list(net.children())[:7], *net.layer4[:2], net.layer4[2].conv1)(image.permute(2, 0, 1)[None])
    torch.testing.assert_close(descriptors[0, 2:], plain[0].flatten(1).T, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "layer", "width", "tiny_count"),
    [("test_vit", "blocks.1", 64, 6), ("test_convnext", "stages.3.blocks.0.norm", 64, 0)],
)
def test_any_backbone_at_a_named_layer_and_tiny_images(architecture, layer, width, tiny_count):
    frames = [np.array(picture(0, size)) for size in ((70, 40), (70, 40), (3, 1))]
    large, tiny = Describer(recipe(architecture=architecture, fisher_layer=layer), CPU).describe(frames)
    assert (len(large), large.shape[2], tiny.shape[1]) == (2, width, tiny_count) and large.isfinite().all()
    with pytest.raises(bench.Refused, match="must name a layer"):
        Describer(recipe(architecture=architecture), CPU)


def test_the_svm_from_inner_products_equals_a_linear_one(monkeypatch):
    monkeypatch.setattr(classifier, "_BLOCK", 16)
    rng, labels = np.random.default_rng(0), np.arange(50) % 5 % 3
    vectors = (rng.normal(size=(50, 20)) + np.eye(20)[labels]).astype(np.float32) / 4
    state = model.fit_classifier(torch.tensor(vectors), labels, 3, 2.0, None, CPU)
    for index in range(3):
        plain = SVC(C=2, kernel="linear", class_weight="balanced").fit(vectors, labels == index)
        np.testing.assert_allclose(state["svm.weight"][index], plain.coef_[0], atol=1e-2)
        assert state["svm.bias"][index] == pytest.approx(plain.intercept_[0], abs=1e-2)


def test_calibration_gives_equal_priors():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 6000, p=[0.85, 0.1, 0.05])
    evidence = np.eye(3)[labels] + rng.normal(0, 0.5, (6000, 3))
    # Under equal priors the true logits are 4 × evidence; these scores favour the common class.
    slope, *offsets = classifier.fit_calibration(evidence + np.array([0.5, 0, 0]), labels)
    assert (slope, offsets[1] - offsets[0], offsets[2] - offsets[0]) == pytest.approx((4, 2, 2), abs=0.3)
    assert classifier.fit_calibration(evidence[labels < 2], labels[labels < 2])[3] == pytest.approx(0, abs=1e-6)


def test_equal_priors_divide_by_the_class_frequencies():
    network = nn.Sequential(nn.Identity(), nn.Sequential(nn.Linear(4, 2)))
    before = network(torch.ones(4)).softmax(0) / torch.tensor([3, 1])
    divide_by_priors(network, np.array([3, 1]))
    torch.testing.assert_close(network(torch.ones(4)).softmax(0), before / before.sum())


@pytest.mark.parametrize(("metric", "power"), [("balanced-accuracy", (-1, 0)), ("auc", (0, 1))])
def test_members_of_a_fusion_get_the_same_prior(metric, power):
    images = simulated_images()
    images.loc[:59, "label"] = np.repeat(CLASSES, [6, 12, 42])
    predictions = Predictions(
        [simulate(sweep={"balance": ["none", "sampling"]}, repeats=1, metric=metric, images=images)]
    )
    scaled = [
        m.probabilities["test"] * np.array([1.0, 2, 7]) ** p for m, p in zip(predictions.members, power, strict=True)
    ]
    expected = np.mean([each / each.sum(1, keepdims=True) for each in scaled], axis=0)
    np.testing.assert_allclose(
        Analysis(predictions, ReportSettings(resamples=100)).headline.probabilities["test"], expected
    )


@given(st.integers(0, 10**6))
def test_random_crops_lie_inside_the_frame(seed):
    width, _, x, _, height, y = random_crops(200, torch.Generator().manual_seed(seed)).flatten(1).T
    assert (x.abs() + width).max() <= 1 + 1e-6 and (y.abs() + height).max() <= 1 + 1e-6
    assert 0.25 <= (width * height).min() < 0.3 and (width * height).max() > 0.95
    assert (width / height).log().abs().max() <= np.log(4 / 3) + 1e-6


def test_a_batched_crop_equals_pillows():
    image = picture(0, (64, 64))
    ours = warp(torch.tensor(np.array(image))[None], torch.tensor([[[0.375, 0, 0.25], [0, 0.25, -0.125]]]), 32)[0]
    theirs = image.resize((32, 32), Image.Resampling.BILINEAR, box=(28, 20, 52, 36))
    assert np.abs(ours.numpy() - np.array(theirs)).max() <= 1


def test_frames_keep_their_shape_and_are_never_enlarged(tmp_path):
    table = write_table(tmp_path)
    save(picture(0, (300, 100)), tmp_path / "img/000.png")
    wide, small, *_ = dataset("table", table).frames("train", 60)
    assert wide.shape == (20, 60, 3) and (small == np.array(picture(1))).all()


def test_the_papers_table_is_nine_runs():
    assert len(load_study(templates()["pan2018"]).cells) == 9


def test_a_method_runs_once_over_settings_it_ignores(project):
    axes = {"method": ["fisher", "finetune-fisher"], "optimiser": ["sgdm", "adam"], "svm_c": [1, 10]}
    methods = [cell.recipe.method for cell in load_study(write_study(sweep=axes)).cells]
    assert [methods.count(name) for name in ("fisher", "finetune", "finetune-fisher")] == [2, 2, 4]
    with pytest.raises(bench.Refused, match="calibrated on validation images"):
        load_study(write_study(sweep=axes, data={"format": "synthetic", "train_on": ["train", "validation"]}))


def test_three_methods_are_tracked_resumed_costed_and_fused(project):
    table, methods = write_table("."), {"method": ["finetune-fisher", "fisher", "finetune"]}
    results = bench.run(write_study(data=TABLE, recipe=SMALL, sweep=methods), quiet=True).report.results
    runs = {run.data.params["method"]: run.data.metrics for run in mlflow_runs()}
    assert (
        len(mlflow_runs()) == 3 and "Fisher vectors with 3 diagonal" in (project / "reports/tiny/report.md").read_text()
    )
    assert (
        runs["finetune-fisher"]["train_seconds"]
        > runs["finetune-fisher"]["reused_seconds"]
        == runs["finetune"]["train_seconds"]
    )
    fusion = next(model for model in results["models"] if model["kind"] == "level 3")
    assert fusion["train_seconds"] == pytest.approx(
        runs["finetune-fisher"]["train_seconds"] + runs["fisher"]["train_seconds"]
    )

    # Scoring again proves that the stored tensors are the whole model.
    before = probabilities_by_name()
    table.write_text(table.read_text().replace("006.png,benign", "006.png,melanoma"))
    assert len(sweep().rescored) == 3
    assert all(after["melanoma"].equals(before[name]["melanoma"]) for name, after in probabilities_by_name().items())
    child = next(run for run in stored().runs.values() if "parent_key" in run.provenance)
    reader = Reader.open(Location.current(), "tiny")
    ours, parents = (
        safetensors.torch.load(reader.weights(run)) for run in (child, stored().runs[child.provenance["parent_key"]])
    )
    assert torch.equal(ours["trunk.backbone.conv1.0.weight"], parents["trunk.backbone.conv1.0.weight"])

    assert len(sweep(write_study(data=TABLE, recipe={**SMALL, "svm_c": 1}, sweep=methods)).trained) == 2
    assert sweep(write_study(data=TABLE, recipe={**SMALL, "epochs": 2}, sweep=methods)).reused == [
        "test_resnet, fisher"
    ]
    table.write_text(table.read_text().replace("004.png,benign", "004.png,melanoma"))
    assert sweep().trained == ["test_resnet, 32 px, finetune-fisher"]
    assert len(bench.plan(write_study(data=TABLE, recipe=SMALL, sweep=methods, seed=1), quiet=True).to_do) == 3


def test_describing_again_changes_nothing_and_a_failed_parent_fails_its_child(project, monkeypatch):
    write_table(".")
    settings = {**SMALL, "method": "finetune-fisher"}
    sweep(write_study(data={**TABLE, "folds": 2}, recipe=settings))
    monkeypatch.setattr(model, "_KEPT_DESCRIPTOR_BYTES", 0)
    sweep(write_study(name="frugal", data={**TABLE, "folds": 2}, recipe=settings))
    for kept, again in zip(probabilities_by_name().values(), probabilities_by_name("frugal").values(), strict=True):
        np.testing.assert_allclose(kept["melanoma"], again["melanoma"], atol=1e-2)
    failed = sweep(write_study(data=TABLE, recipe={**settings, "learning_rate": 1e30, "epochs": 3})).failed
    assert [reason.split()[0] for reason in failed.values()] == ["diverged:", "the"]

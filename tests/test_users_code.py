"""A user's network, loss, augmentation and fusion, as FILE.py:NAME."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from bench import Refused
from bench.study import load_study
from bench.training.losses import LOSSES, focal
from tests.cluster import Cluster
from tests.helpers import (
    command,
    mlflow_runs,
    picture,
    probabilities_by_name,
    same_probabilities,
    save,
    sweep,
    withhold,
    write_study,
)

pytestmark = pytest.mark.usefixtures("project")

CODE = """import random
from pathlib import Path

import numpy as np
import torch
from torch import nn


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def my_loss(logits, labels):
    return 2 * nn.functional.cross_entropy(logits, labels)


def my_aug(images):
    assert images.shape[1:] == (3, 32, 32) and 0 <= images.min() <= images.max() <= 1
    return images * random.uniform(0.5, 1) * np.random.uniform(0.5, 1) * torch.rand(len(images), 1, 1, 1)


def last(members):
    return members[-1]
"""
OWN = {"architecture": "mine.py:network", "loss": "mine.py:my_loss", "augmentation": "mine.py:my_aug"}
REPORT = {"fusions": [{"name": "Last", "strategy": "mine.py:last"}], "headline": "Last", "resamples": 100}


def own_study(path="study.yaml", **rest):
    Path("mine.py").write_text(CODE)
    return write_study(
        path, recipe={**OWN, "weights": "pretrained", "learning_rate": 0.1}, repeats=2, report=REPORT, **rest
    )


def test_own_code_is_run_reported_predicted_and_known_by_its_content(project, monkeypatch):
    study = own_study()
    result = bench.run(study, "cpu", quiet=True)
    assert len(result.trained) == 2 and {run.data.tags["frozen_through"] for run in mlflow_runs()} == {"none"}
    scores = {model["name"]: model["test"]["value"] for model in result.report.results["models"]}
    last = "mine.py:network, 32 px, repeat 2"
    assert result.report.results["headline"]["value"] == scores["Last"] == scores[last]
    assert str(project) not in result.report.html.read_text() + json.dumps(result.report.results["models"])
    image = save(picture(0), "new.png")
    fused, alone = (bench.predict(study, image, model=name, quiet=True).iloc[0, 1:4] for name in (None, last))
    assert fused.tolist() == pytest.approx(alone.tolist())
    with pytest.raises(Refused, match="code runs only from a study file that you name"):
        bench.predict("tiny", image, quiet=True)

    shutil.copytree(project, project.with_name("moved"))
    monkeypatch.chdir(project.with_name("moved"))
    shutil.rmtree(project)
    assert not sweep().trained
    bench.report("study.yaml", quiet=True)
    Path("mine.py").rename("away.py")
    assert bench.report("tiny", quiet=True).results["headline"] == result.report.results["headline"]
    assert bench.report("study.yaml", quiet=True).results["headline"] == result.report.results["headline"]
    with pytest.raises(Refused, match=r"there is no file .*mine\.py"):
        sweep()


def test_an_edit_retrains_only_the_runs_that_use_the_file():
    Path("mine.py").write_text(CODE)
    write_study(sweep={"loss": ["Cross entropy", "focal", "mine.py:my_loss"]})
    assert len(sweep().trained) == 3
    assert len({table.iloc[0, 3] for table in probabilities_by_name().values()}) == 3
    Path("mine.py").write_text(CODE.replace("2 * nn", "3 * nn"))
    assert sweep().trained == ["test_resnet, 32 px, loss mine.py:my_loss"]


def test_a_run_is_untouched_by_earlier_runs_and_by_how_its_loss_is_written():
    Path("mine.py").write_text("""from torch import nn
steps = []

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 5, 4), nn.BatchNorm2d(4), nn.Dropout2d())

    def forward(self, images):
        return self.layers(images).view(len(images), -1)  # channels-last cannot be viewed so

def plain(logits, labels):
    steps.append(None)
    assert len(steps) <= 6
    return nn.functional.cross_entropy(logits, labels)
""")
    recipe = {"architecture": "mine.py:Net", "precision": "float32"}
    tally = sweep(write_study(recipe=recipe, sweep={"loss": ["cross-entropy", "mine.py:plain"]}, repeats=2))
    tables = list(probabilities_by_name().values())
    assert len(tally.trained) == 4 and tables[0].equals(tables[2]) and tables[1].equals(tables[3])


def test_two_workers_match_one_process():
    sweep(own_study())
    assert len(sweep(own_study("two.yaml", name="two"), device="cpu,cpu").trained) == 2
    assert same_probabilities("tiny", "two")


@pytest.mark.slow
def test_ray_nodes_need_no_file(tmp_path):
    sweep(own_study())
    withhold("tiny")
    own_study("ray.yaml", name="ray")
    # The driver imports the code before any job is sent, and the file is gone from then on.
    Path("mine.py").write_text(CODE + "\nPath(__file__).unlink(missing_ok=True)\n")
    with Cluster(tmp_path) as cluster:
        cluster.add("head"), cluster.add("second")
        result = command("run", "ray.yaml", "--ray", cluster.address, env=cluster.environment)
    assert result.returncode == 0 and "Last" in result.stdout, result.stdout + result.stderr
    assert not Path("mine.py").exists() and same_probabilities("tiny", "ray")


@pytest.mark.slow
def test_a_named_module_of_an_own_network_is_frozen_and_exported():
    Path("mine.py").write_text(CODE)
    study = write_study(recipe={"architecture": "mine.py:network", "freeze": "Conv"})
    with pytest.raises(Refused, match='has no module "Conv"'):
        sweep(study)
    Path("mine.py").write_text(
        CODE.replace("nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())", "named()")
        + """

def named():
    from collections import OrderedDict
    return nn.Sequential(OrderedDict(Conv=nn.Conv2d(3, 4, 3), rest=nn.Conv2d(4, 4, 30), flat=nn.Flatten()))
"""
    )
    sweep(study)
    assert mlflow_runs()[0].data.tags["frozen_through"] == "Conv"
    pytest.importorskip("onnxruntime")
    assert bench.export(study, quiet=True).difference < 1e-4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return 2 * nn", "return 2 / 0 * nn", r"mine.py, line 14: ZeroDivisionError: .*\n  return 2 / 0 \* nn"),
        ("def last(members):", "def last(members)", "mine.py, line 22: expected ':'"),
        ("import random", "import nothing_such", "mine.py, line 1: ModuleNotFoundError"),
        ("import random", "import helper", "imports helper, which is a file of your project"),
        ("import random", "import sys; sys.path.append('lib'); import tools", "imports tools, which is a file of"),
        ("entropy(logits,", "entropy(logits.detach().requires_grad_(),", "no gradient reaches the logits"),
        ("def my_loss", "my_loss = nn.PReLU()\ndef unused", "it has parameters"),
        (
            "def network",
            "class network(nn.Module):\n  forward = lambda self, x: x.mean((2, 3)).squeeze()\ndef unused",
            "one image",
        ),
        (
            "def network",
            "class network(nn.Module):\n  forward = lambda self, x: (x, x) if self.training else x[:, 0, 0]\ndef _",
            "in training .* gave a tuple",
        ),
        ("def my_loss", "def myloss", 'no function "my_loss"; did you mean "myloss"'),
        ("(logits, labels)\n", '(logits, labels, reduction="none")\n', "loss mine.py:my_loss: it must give a scalar"),
        ("return images *", "return images[:, :1] *", "augmentation mine.py:my_aug: it must give floats of the shape"),
        ("return images *", "return 255 * images *", "values from about 0 to 1"),
        (", nn.Flatten()", "", r"architecture mine.py:network: .* \(image, features\), and gave .*\(1, 4, 1, 1\)"),
        ("members[-1]", "members[-1].T", r"mine.py:last.* shape"),
        ("members[-1]", "members[9]", "mine.py, line 23: IndexError"),
    ],
)
def test_a_plan_shows_a_fault_by_the_users_own_line(old, new, message, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("lib").mkdir()
    Path("lib/tools.py").touch()
    study = own_study()
    Path("helper.py").touch()
    Path("mine.py").write_text(CODE.replace(old, new))
    with pytest.raises(Refused, match=message):
        bench.plan(study, "cpu", quiet=True)


def test_a_later_fault_fails_only_its_run():
    Path("mine.py").write_text(CODE.replace("    return 2 * nn", "    {32: 1}[len(labels)]\n    return 2 * nn"))
    tally = sweep(write_study(sweep={"loss": ["mine.py:my_loss", "focal"]}, recipe={"augmentation": "none"}))
    assert len(tally.trained) == 1 and "mine.py, line 14: KeyError" in next(iter(tally.failed.values()))


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"loss": "mine.py"}, "FILE.py:NAME"),
        ({"loss": "focall"}, 'did you mean "focal"'),
        ({"loss": "mine.py:my_loss", "label_smoothing": 0.1}, "cannot act on it"),
    ],
)
def test_unclear_settings_are_refused(recipe, message):
    with pytest.raises(Refused, match=message):
        load_study(write_study(recipe=recipe))


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_is_a_valid_setting_and_prefers_the_right_class(name):
    assert load_study(write_study(recipe={"loss": name})).recipes[0].loss == name
    loss, labels = LOSSES[name](torch.tensor([1.0, 3.0]), 0.1), torch.tensor([0, 1])
    assert 0 <= loss(2 * torch.eye(2), labels) < loss(2 - 2 * torch.eye(2), labels)


def test_the_focal_loss_has_a_focus_of_two():
    probabilities = np.array([[0.9, 0.1], [0.4, 0.6]])
    value = focal(None, 0)(torch.tensor(probabilities).log(), torch.tensor([0, 0]))
    assert float(value) == pytest.approx(-(0.1**2 * np.log(0.9) + 0.6**2 * np.log(0.4)) / 2)


def test_the_template_brings_its_code():
    study = load_study(bench.init("idea", "new/study.yaml", quiet=True))
    assert len(study.cells) == 6 and all(callable(code.load(study.sources)) for code in study.code)
    with pytest.raises(Refused, match=r"idea\.py exists already"):
        bench.init("idea", "new/other.yaml", quiet=True)

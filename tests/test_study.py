import re
from pathlib import Path

import pytest

from bench import Refused
from bench.api.templates import templates
from bench.study import Cell, load_study

CLEAN = """\
name: small
data:
  format: isic2017
  path: ../data/isic2017
  train_on: [train, validation]
recipe:
  preset: mahbod2020
  weight_decay: 0.0005
sweep:
  architecture: [resnet18.tv_in1k, densenet121.tv_in1k]
  resolution: [64, 128]
  optimiser: [sgdm, adam]
repeats: 3
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(tmp_path / "study.yaml")

    return load


@pytest.mark.parametrize(
    "path",
    [*templates().values(), *sorted(Path(__file__).parents[1].glob("reports/published/studies/*.yaml"))],
    ids=lambda path: path.stem,
)
def test_shipped_studies_load(path):
    assert load_study(path).cells


def test_the_papers_grid():
    cells = load_study(templates()["mahbod2020"]).cells
    assert len(cells) == 135
    assert {(c.recipe.optimiser, c.recipe.learning_rate) for c in cells} == {
        ("sgdm", 1e-3),
        ("rmsprop", 1e-4),
        ("adam", 1e-4),
    }
    assert {cell.recipe.freeze for cell in cells} == {"layer2", "layer3", "features.transition3"}
    assert {(c.recipe.epochs, c.recipe.batch_size, c.recipe.train_views, c.recipe.test_views) for c in cells} == {
        (15, 32, 8, 8)
    }


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.0005", "5e-4"),
        CLEAN.replace("optimiser", "Optimizer").replace("adam", "Adam"),
        CLEAN.replace("weight_decay", "Weight-Decay").replace("format: isic2017", "format: ISIC2017"),
        CLEAN.replace("../data/", "..\\data\\"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace("validation]", "val]").replace("128", "'128'"),
        "---\n" + CLEAN + "report:\n",
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, variant):
    assert load(variant).model_dump() == load(CLEAN).model_dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("resolution:", "resolutoin:", 'line 11: sweep.resolutoin is not a known key; did you mean "resolution"?'),
        ("format:", "fromat:", 'line 3: data.fromat is not a known key; did you mean "format"?'),
        ("adam]", "adamww]", 'line 12: sweep.optimiser[1] is "adamww"; choose from sgdm, rmsprop, adam or adamw'),
        ("repeats: 3", "repeats: 3\nrepeats: 1", "line 14: repeats is already set on line 13"),
        ("repeats: 3", "  optimizer: [adam]", "optimiser is already set on line 12"),
        ("  preset: mahbod2020\n", "", "recipe.preset is missing"),
        ("[64, 128]", "[64, 64]", "sweep.resolution[1] repeats 64"),
        ("[64, 128]", "[64, 0]", "greater than or equal to 8"),
        ("0.0005", "[0, 1]", "lists of recipe settings go under sweep"),
        ("0.0005", "nan", "finite"),
        ("weight_decay: 0.0005", "resolution: 64", "is also set under recipe"),
        ("  format", "\tformat", "indent with spaces"),
        ("small", "“small”", "curly quotes"),
        ("../data/isic2017", '"C:\\data"', "Windows paths"),
        ("repeats: 3", "repeats: 9999", "the limit is 20,000"),
        ("repeats: 3", "report: {fusions: [{name: a, where: {resolution: 99}}]}", "has 99, which is not swept"),
        ("repeats: 3", "report: {headline: mine}", "must name a fusion"),
    ],
)
def test_mistakes_are_named(load, old, new, message):
    with pytest.raises(Refused, match=re.escape(message)):
        load(CLEAN.replace(old, new))


def test_class_names_stay_text(load):
    data = load(CLEAN.replace("  train_on", "  classes: {no: [NA, 007], Yes: 1e3}\n  train_on")).data
    assert data.classes == {"no": ("NA", "007"), "Yes": ("1e3",)}


def test_paths_expand_and_start_at_the_file(load, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "/mnt/data")
    assert load(CLEAN).data.path == str(tmp_path.parent / "data" / "isic2017")
    assert load(CLEAN.replace("../data", "${DATA}")).data.path == "/mnt/data/isic2017"
    assert load(CLEAN.replace("../data", "~")).data.path == str(Path.home() / "isic2017")


@pytest.mark.parametrize(
    "bomb",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 15)),
        f"a: &a {'x' * 500_000}\nreport: {{baselines: [{'*a, ' * 40_000}]}}",
        "a: &a [*a]",
        "a: " + "[" * 100_000,
        "a: b\n" * 300_000,
    ],
    ids=["aliases", "long aliases", "cycle", "depth", "size"],
)
def test_bombs_are_refused(load, bomb):
    with pytest.raises(Refused, match=r"expands to|not a YAML|over the limit"):
        load(bomb)


def test_training_keys_are_pinned(load):
    """A change here retires every stored run."""
    recipe = load(CLEAN).recipes[0]
    identity = {"architecture": "resnet18.tv_in1k", "weights": "resnet18.tv_in1k", "training_data": "abc", "seed": 0}
    assert Cell(recipe).training_key(**identity) == "072c3d07b73b91fc5742e8c9c464552b"
    assert Cell(recipe, 2).training_key(**identity) == "a1810801a6598f3207b4e74d60723d47"
    restated = load(CLEAN.replace("  weight_decay", "  epochs: 15\n  head_units: 64\n  weight_decay")).recipes[0]
    assert Cell(restated).training_key(**identity) == Cell(recipe).training_key(**identity)

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bench
from bench.analysis.models import Models
from bench.analysis.predictions import Predictions
from bench.api.images import find_images
from bench.api.predicting import _make_room
from bench.data.decoding import Picture
from bench.deploy.choosing import find_model
from bench.training.store import Activations
from tests.helpers import command, picture, save, stored, sweep, write_study, write_table
from tests.test_fisher import SMALL, TABLE

pytestmark = pytest.mark.usefixtures("project")

# Enough steps that probabilities differ between images, or any model would agree with any other.
LIVELY = {"batch_size": 8, "epochs": 6, "lr_drops": []}


def write_unequal_table(classes=("benign", "melanoma")):
    """A quarter of the images of each split are of the second class."""
    write_table(".", [classes[0]] * 3 + [classes[1]], 32)


def assert_reproduced(names):
    predictions = Predictions([stored()])
    models = Models(predictions, predictions.studies[0].report)
    known = {model.name: model for model in (*models.fusions, *models.runs)}
    for name in names:
        table = bench.predict("study.yaml", *predictions.reported.rows["image"], model=name, quiet=True)
        model = models.headline if name in (None, "headline") else known[name]
        np.testing.assert_allclose(table[["benign", "melanoma"]], model.risks(model.probabilities["test"]), atol=1e-4)
    assert np.ptp(models.headline.probabilities["test"][:, 0]) > 1e-3


def test_runs_and_fusions_reproduce_the_stored_probabilities(monkeypatch):
    write_table(".")
    axes = {"optimiser": ["sgdm", "adam"], "resolution": [24, 32]}
    sweep(write_study(data={**TABLE, "folds": 2}, recipe=LIVELY, sweep=axes))
    assert_reproduced([None, "Greedy selection", "Stacking", "test_resnet, 24 px, Adam"])
    assert find_model(Predictions([stored()]), " greedy_Selection").name == "Greedy selection"

    rows, compute = [], Activations._compute
    monkeypatch.setattr(
        Activations, "_compute", lambda self, some, *rest: rows.append(len(some)) or compute(self, some)
    )
    bench.predict("tiny", "img/000.png", quiet=True)
    assert sum(rows) == 2 * (8 + 1)  # eight runs, and two groups


def test_probabilities_are_at_the_prevalence_and_calls_are_the_balanced_ones():
    write_unequal_table()
    sweep(write_study(data=TABLE, recipe={**LIVELY, "priors": "equal"}))
    (scored,) = stored().probabilities.values()
    table, scored = bench.predict("tiny", *scored["image"], quiet=True), scored[["benign", "melanoma"]]
    np.testing.assert_allclose(table["melanoma"], scored["melanoma"] / (scored @ [3, 1]), atol=1e-4)
    assert table["decision"].tolist() == scored.idxmax(axis=1).tolist()
    assert abs(table["melanoma"].mean() - 0.25) < 0.1 < abs(scored["melanoma"].mean() - 0.25)
    assert ((table["decision"] == "melanoma") & (table["melanoma"] < 0.5)).any()


def test_fisher_runs_reproduce_the_stored_probabilities():
    write_table(".")
    sweep(write_study(data=TABLE, recipe=SMALL, sweep={"method": ["fisher", "finetune-fisher"]}))
    assert_reproduced(["headline", "test_resnet, Fisher vectors"])


def test_the_command_writes_a_csv_and_harms_no_other_file():
    labels = write_table(".", ["=a", "b"]).read_text()
    sweep(write_study(data=TABLE))
    result = command("predict", "study.yaml", "img", "--output", "out/p.csv")
    assert result.returncode == 0 and "not a diagnosis" in result.stdout
    table = pd.read_csv("out/p.csv")
    assert (list(table.columns), len(table), table["image"][0]) == (
        ["image", "'=a", "b", "decision", "warning"],
        24,
        "img/000.png",
    )
    assert table["decision"].tolist() == table[["'=a", "b"]].idxmax(axis=1).tolist()
    assert len(bench.predict("study.yaml", "img/000.png", output="out/p.csv", quiet=True)) == len(
        pd.read_csv("out/p.csv")
    )
    for images, options, message in (
        (["img"], {"output": "labels.csv"}, "name another file"),
        (["img"], {"model": "best"}, "no run or fusion"),
        (["study.yaml", "gone.jpg"], {}, "2 images cannot be read"),
        (["out"], {}, "holds no images"),
    ):
        with pytest.raises(bench.Refused, match=message):
            bench.predict("study.yaml", *images, **options)
    assert Path("labels.csv").read_text() == labels


@pytest.mark.parametrize(
    "content",
    [
        "image,benign,melanoma\nISIC_0024306,0.0,1.0\n",
        "image,benign,melanoma\nimg/000.png,0,1\n",
        "image,benign,melanoma\nimg/000.png,0.25,0.75\n",
        "image,benign,melanoma\nimg/000.png,0.123456789012,0.876543210988\n",
        "image,benign,melanoma\nimg/000.png,0.123456789,checked\n",
        "image,benign,melanoma,decision,warning\nimg/000.png,0,1,melanoma,\n",
        "image,benign,melanoma,decision,warning\nimg/000.png,0.123456789,0.876543211,excise,\n",
        "image,benign,melanoma,decision,warning\nimg/000.png,0.123456789,0.876543211,melanoma,call her back\n",
        "\nmy notes\n",
    ],
)
def test_only_our_own_predictions_are_replaced(tmp_path, content):
    (path := tmp_path / "theirs.csv").write_text(content)
    with pytest.raises(bench.Refused, match="name another file"):
        _make_room(path, ["benign", "melanoma"])


def test_the_releases_predictions_are_replaced(tmp_path):
    (path := tmp_path / "ours.csv").write_text("image,benign,melanoma\nimg/000.png,0.123456789,0.876543211\n")
    _make_room(path, ["benign", "melanoma"])


@pytest.mark.slow
def test_an_unreadable_file_gets_an_empty_row_and_status_1(monkeypatch, tmp_path):
    write_table(".")
    sweep(write_study(data=TABLE))
    whole = bench.predict("tiny", "img", quiet=True)
    Path("img/003.png").write_bytes(Path("img/003.png").read_bytes()[:200])
    monkeypatch.setenv("HOME", str(tmp_path))
    result = command("predict", "tiny", "img", "--output=~/p.csv")
    assert result.returncode == 1 and "img/003.png" in result.stdout and "1 of the 24" in result.stderr
    table = pd.read_csv(tmp_path / "p.csv")
    assert table.loc[3].tolist()[0] == "img/003.png" and table.loc[3].isna().sum() == 3 and not Path("~").exists()
    np.testing.assert_allclose(table.drop(3).iloc[:, 1:3], whole.drop(3).iloc[:, 1:3], atol=1e-5)
    assert len(bench.predict("tiny", "img/000.png", output="~/p.csv", quiet=True)) == len(
        pd.read_csv(tmp_path / "p.csv")
    )


def test_images_in_memory_decode_as_their_files_do():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = picture(0)
    deep = Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257)
    files = [
        save(photo, "turned.jpg", exif=exif),
        save(photo.convert("CMYK"), "print.tif"),
        save(photo.convert("P"), "palette.png", transparency=3),
        save(deep, "deep.png"),
    ]

    def decoded(given):
        return [Picture(source.read()).identity() for _, source in find_images(given, None)]

    assert decoded([Image.open(file) for file in files]) == decoded(files) == decoded(map(Path.read_bytes, files))
    array = np.asarray(photo)
    assert decoded([array, array / 255, np.stack([array] * 2)]) == decoded(save(photo, "plain.png")) * 4
    for wrong, message in ((array.transpose(2, 0, 1), "height, width, 3"), (array / 2, "from 0 to 1"), (7, "not int")):
        with pytest.raises(bench.Refused, match=message):
            find_images(wrong, None)

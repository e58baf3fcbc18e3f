import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import bench
from bench.cli import app
from bench.data.decoding import Picture, Resize
from bench.deploy import heat
from tests.helpers import picture, save, stored, sweep, write_study
from tests.test_fisher import SMALL, TABLE
from tests.test_predict import LIVELY, write_unequal_table

CLASSES = ["<b>benign", "melanoma"]


class RedSpot:
    """Calls its first class by the red of the square's left half."""

    def __init__(self, fit):
        self.resizes = [Resize(32, fit)]

    def fused(self, pixels):
        return torch.stack([pixels[:, :, :16, 0].mean() / 255, torch.tensor(0.0)]).softmax(0)[None]


@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_heat_lies_on_the_spot_that_the_network_uses_wherever_the_fit_puts_it(fit, tmp_path):
    pixels = np.full((120, 240, 3), 180, np.uint8)
    pixels[20:40, 70:90] = pixels[80:100, 150:170] = 40
    photo = Picture(save(Image.fromarray(pixels), tmp_path / "spots.png").read_bytes())
    weights = heat.heat_map(RedSpot(fit), photo.resized(Resize(32, fit)), photo.resized(heat.FRAME), 0)
    centre = [(weights * place).sum() for place in np.indices(weights.shape) + 0.5]
    assert weights.shape == (120, 240) and weights.sum() == pytest.approx(1)
    assert centre == pytest.approx([30, 80], abs=2)


def test_skin_stays_cold_around_a_lesion_that_covers_most_of_the_picture():
    radius = np.hypot(*np.indices((100, 100)) - 49.5)
    frame = np.select([radius < 43, radius < 55], [90, 200], 10).astype(np.uint8)[..., None].repeat(3, 2)
    fading = heat.fading(frame, frame)
    assert fading[frame == 90].all() and not fading[frame == 200].any()


def test_the_page_shows_the_surest_errors_or_the_given_images(project):
    write_unequal_table(CLASSES)
    sweep(write_study(data=TABLE, recipe={**LIVELY, "priors": "equal"}))
    before = set(Path("mlruns").rglob("*"))
    (table,) = stored().probabilities.values()
    table = table[(table["split"] == "test") & (table[CLASSES].idxmax(axis=1) != table["label"])]
    table = table.assign(sure=table[CLASSES].max(axis=1)).sort_values(["label", "sure"], ascending=[True, False])
    errors = bench.explain("tiny", quiet=True)
    assert errors.images == table.groupby("label").head(4)["image"].tolist() != []

    photo = save(picture(3, (90, 50)), "<i>photo.png")
    black = save(Image.new("RGB", (40, 40)), "black.png")
    given = bench.explain("study.yaml", photo, "labels.csv", black, quiet=True)
    page, expected = given.path.read_text(), bench.predict("tiny", photo, quiet=True)
    assert [each.shape for each in given.heat_maps] == [(50, 90), (40, 40)] and not given.heat_maps[1].any()
    assert given.heat_maps[0].sum() == pytest.approx(1) and f"{100 * expected['melanoma'][0]:.1f}%" in page
    assert "<i>" not in page and "<b>benign" not in page and "&lt;i&gt;photo.png" in page
    assert len(re.findall('<img src="data:image/jpeg', page)) == 4 and "Unlike the training images" in page
    assert set(Path("mlruns").rglob("*")) == before and not Path("reports").exists()

    with pytest.raises(bench.Refused, match="not a page of bench explain"):
        bench.explain("tiny", output="labels.csv")
    shutil.rmtree("img")
    with pytest.raises(bench.Refused, match=r"no longer at data\.path"):
        bench.explain("tiny")


@pytest.mark.slow
def test_probes_and_fusions_have_maps_and_fisher_vectors_a_message(project):
    write_unequal_table()
    recipe = {**LIVELY, "epochs": 1, "freeze": "none"}
    swept = {"method": ["finetune", "probe"], "architecture": ["test_vit", "test_resnet.r160_in1k"]}
    sweep(write_study(data=TABLE, recipe=recipe, sweep=swept))
    runs = [
        bench.explain("tiny", "img/000.png", model=f"{network}, 32 px, {method}", quiet=True).heat_maps[0]
        for network in ("test_vit", "test_resnet")
        for method in ("Fine-tuning", "Probe")
    ]
    assert [each.sum() for each in runs] == pytest.approx([1] * 4) and np.abs(runs[0] - runs[1]).sum() > 0.1
    fused = bench.explain("tiny", "img/000.png", model="Geometric mean", quiet=True)
    np.testing.assert_allclose(fused.heat_maps[0], np.mean(runs, axis=0), atol=1e-6)
    assert CliRunner().invoke(app, ["explain", "tiny", "img/000.png", "-o", "out/page.html"]).exit_code == 0
    assert Path("out/page.html").exists()

    sweep(write_study(data=TABLE, recipe={**SMALL, "method": "fisher"}))
    with pytest.raises(bench.Refused, match="no heat map, because its method, Fisher vectors"):
        bench.explain("tiny")

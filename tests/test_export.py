import json
import subprocess
import sys
import zipfile
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench.data.decoding import Picture, Resize
from bench.deploy import runtimes
from tests.helpers import command, picture, save, sweep, write_study
from tests.test_fisher import SMALL, TABLE
from tests.test_formats import write_ham10000, write_isic2017
from tests.test_predict import LIVELY, write_unequal_table

pytestmark = pytest.mark.usefixtures("project")

CLASSES = ["<b>benign", "melanoma"]
BALANCED = {**LIVELY, "priors": "equal"}
RUN = "test_resnet, 32 px, Adam"


@pytest.fixture
def trained():
    write_unequal_table(CLASSES)
    sweep(write_study(data=TABLE, recipe=BALANCED, sweep={"resolution": [24, 32], "optimiser": ["sgdm", "adam"]}))


def assert_agrees(run, inputs, model):
    expected = bench.predict("tiny", "img", model=model, quiet=True).set_index("image")
    for image, row in expected.iterrows():
        photo = Picture(Path(image).read_bytes())
        images = [photo.resized(Resize(each["resolution"], each["fit"]))[None] for each in inputs]
        probabilities, decision, unfamiliarity = run(images)
        np.testing.assert_allclose(probabilities[0], row[CLASSES].astype(float), atol=1e-3)
        assert CLASSES[decision[0]] == row["decision"] and (unfamiliarity[0] > 1) == bool(row["warning"])
    assert (expected["decision"] != expected[CLASSES].idxmax(axis=1)).any()
    assert np.ptp(expected["melanoma"]) > 0.02


@pytest.mark.parametrize(
    "model", [*(pytest.param(each, marks=pytest.mark.slow) for each in (RUN, None)), "Weighted mean"]
)
def test_onnx_runtime_agrees_with_predict(trained, model):
    import onnxruntime

    path = bench.export("tiny", "onnx", "out/model.onnx", model=model, quiet=True).path
    session = onnxruntime.InferenceSession(path)
    known = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    names = [each["name"] for each in known["inputs"]]
    assert known["classes"] == CLASSES and b"site-packages" not in path.read_bytes()
    assert_agrees(lambda images: session.run(None, dict(zip(names, images, strict=True))), known["inputs"], model)
    assert known["priors"] == [0.75, 0.25] and "equally common" in known["outputs"]["decision"]


@pytest.mark.slow
def test_probes_are_exported_beside_fine_tuned_networks():
    import onnxruntime

    write_unequal_table(CLASSES)
    swept = {"method": ["finetune", "probe"], "architecture": ["test_vit", "cnn3"]}
    sweep(
        write_study(
            data=TABLE, recipe={**BALANCED, "freeze": "none", "probe_views": 2, "precision": "float32"}, sweep=swept
        )
    )
    session = onnxruntime.InferenceSession(bench.export("tiny", "onnx", "model.onnx", quiet=True).path)
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    assert_agrees(lambda images: session.run(None, {inputs[0]["name"]: images[0]}), inputs, None)


@pytest.mark.slow
@pytest.mark.parametrize("model", [RUN, None])
def test_the_litert_interpreter_agrees_with_predict(trained, model):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    assert command("export", "tiny", "--format", "litert", *(["--model", model] if model else [])).returncode == 0
    with zipfile.ZipFile("model.tflite") as archive:
        inputs = json.loads(archive.read("model.json"))["inputs"]
        assert archive.read("labels.txt").decode().splitlines() == CLASSES
    run = interpreter.Interpreter("model.tflite").get_signature_runner()
    outputs = itemgetter("output_0", "output_1", "output_2")
    assert_agrees(lambda images: outputs(run(**{f"args_{n}": each for n, each in enumerate(images)})), inputs, model)


@pytest.mark.slow
def test_litert_keeps_large_weights_in_order():
    pytest.importorskip("litert_torch")
    sweep(write_study(recipe={"architecture": "resnet18", "test_views": 1, **LIVELY, "epochs": 1}))
    assert bench.export("tiny", "litert", quiet=True).difference < 1e-5


def test_what_cannot_be_exported_or_disagrees_leaves_nothing(trained, monkeypatch):
    before = set(Path().iterdir())
    with pytest.raises(bench.Refused, match="only means and weighted means"):
        bench.export("tiny", model="Stacking")
    with pytest.raises(bench.Refused, match="it is a geometric fusion"):
        bench.export("tiny", model="Geometric mean")
    with pytest.raises(bench.Refused, match="exists already"):
        bench.export("tiny", output="labels.csv")
    with pytest.raises(bench.Refused, match="classes of ISIC 2017 or 2018"):
        bench.export("tiny", "isic")
    monkeypatch.setattr(
        runtimes, "write_onnx", lambda module, path: path.touch() or (lambda _: (np.zeros((1, 2)), [0], [0]))
    )
    with pytest.raises(bench.Refused, match="was not kept"):
        bench.export("tiny", quiet=True)
    sweep(write_study(data=TABLE, recipe={**SMALL, "method": "fisher"}))
    with pytest.raises(bench.Refused, match="Fisher vectors"):
        bench.export("tiny")
    assert set(Path().iterdir()) == before


def test_a_2017_submission_scores_as_the_report_does():
    write_isic2017(Path("data"))
    headline = bench.run(write_study(data={"format": "isic2017", "path": "data"}), quiet=True).report.results[
        "headline"
    ]
    path = bench.export("tiny", "isic", quiet=True).path
    assert list(pd.read_csv(path).columns) == ["image", "melanoma", "seborrheic_keratosis"]
    scored = bench.score("data/ISIC-2017_Test_v2_Part3_GroundTruth.csv", path, quiet=True)["headline"]
    assert scored["value"] == pytest.approx(headline["value"])


def test_a_2018_submission_keeps_the_unscored_image():
    names = ["ISIC_0035067", "ISIC_0035068"]
    for seed, name in enumerate(names):
        save(picture(500 + seed), f"data/test/{name}.jpg")
    Path("data/ISIC2018_Task3_Test_GroundTruth.csv").write_text(
        "image_id,dx\n" + "".join(f"{name},nv\n" for name in names)
    )
    sweep(write_study(data={"format": "isic2018", "path": str(write_ham10000(Path("data"), "challenge"))}))
    table = pd.read_csv(bench.export("tiny", "isic", quiet=True).path, index_col="image")
    assert list(table.index) == names and list(table.columns) == ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    assert table.sum(axis=1).tolist() == pytest.approx([1, 1], abs=1e-6)


@pytest.mark.slow
def test_a_notebooks_float32_settings_do_not_stop_an_export():
    sweep(write_study())
    cells = "import bench, torch; torch.backends.cudnn.conv.fp32_precision = 'ieee'; bench.export('tiny')"
    result = subprocess.run([sys.executable, "-c", cells], capture_output=True, text=True)
    assert result.returncode == 0 and Path("model.onnx").exists(), result.stderr

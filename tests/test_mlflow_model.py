import base64
import importlib.metadata
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import requests
import safetensors.torch
import timm
import torch
from PIL import Image

import bench
from bench.data.decoding import Picture
from bench.deploy.declining import UNFAMILIAR
from tests.helpers import free_port, kill_with_children, save, sweep, wait_for, write_study
from tests.test_fisher import SMALL, TABLE
from tests.test_predict import LIVELY, write_unequal_table
from tests.test_users_code import own_study

pytestmark = pytest.mark.usefixtures("project")

CLASSES = ["benign", "melanoma"]
FILES = [*(f"img/{number:03}.png" for number in range(24, 32)), "black.png"]


def train_every_method(methods=("finetune", "probe", "fisher"), **data):
    """From a file of weights, which no seed could make again."""
    write_unequal_table()
    save(Image.new("RGB", (40, 30)), "black.png")
    torch.manual_seed(1)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "start.safetensors")
    recipe = {**SMALL, **LIVELY, "weights": "start.safetensors", "freeze": "layer2", "precision": "float32"}
    sweep(write_study(data=TABLE | data, recipe=recipe, sweep={"method": list(methods)}))


def delete_the_store():
    shutil.rmtree("mlruns")
    for name in ("mlflow.db", "start.safetensors", "mine.py"):
        Path(name).unlink(missing_ok=True)


def assert_same(found, expected):
    classes = expected.columns[1:-2]
    np.testing.assert_allclose(found[classes], expected[classes], atol=1e-4)
    assert found[["decision", "warning"]].to_numpy().tolist() == expected[["decision", "warning"]].to_numpy().tolist()


def test_an_export_predicts_as_its_study_did_without_it(project):
    import mlflow.pyfunc

    train_every_method()
    expected = {}
    for folder, model in (("mixed", None), ("stacked", "Stacking")):
        expected[folder] = bench.predict("tiny", FILES, model=model, quiet=True)
        bench.export("tiny", "mlflow", folder, model=model, quiet=True)
    assert expected["mixed"]["warning"].tolist()[-1] == UNFAMILIAR and np.ptp(expected["mixed"]["melanoma"]) > 0.02
    delete_the_store()

    assert_same(bench.predict("stacked", FILES, quiet=True), expected["stacked"])
    served = mlflow.pyfunc.load_model("mixed")
    assert_same(served.predict(pd.DataFrame({"image": [Path(file).read_bytes() for file in FILES]})), expected["mixed"])
    unread = served.predict(pd.DataFrame({"image": [b"no image", str(project / FILES[0])]}))
    assert unread["melanoma"].tolist() == [None, None] and unread["warning"].str.contains("cannot be read").all()
    assert "8 test images" in (card := Path("mixed/model-card.txt").read_text()) and "12 benign and 4 melanoma" in card
    written = [file for file in Path("mixed").rglob("*") if file.is_file() and "code" not in file.parts]
    assert not [file for file in written if str(project).encode() in file.read_bytes()]

    with pytest.raises(bench.Refused, match="neither a network"):
        _ = bench.load("mixed").module
    with pytest.raises(bench.Refused, match="one exported model"):
        bench.load("mixed", model="Stacking")
    Path("mixed/data/lesionbench/branch0-frozen.safetensors").write_bytes(b"cut short")
    with pytest.raises(bench.Refused, match="is damaged"):
        bench.load("mixed")


@pytest.mark.slow
def test_folds_and_every_strategy_are_exported():
    train_every_method(["finetune", "finetune-fisher"], folds=2)
    for number, model in enumerate(["Geometric mean", "Rank mean", "Majority vote", "Weighted mean"]):
        folder = bench.export("tiny", "mlflow", f"model{number}", model=model, quiet=True).path
        assert_same(bench.load(folder).predict(FILES), bench.load("tiny", model=model).predict(FILES))


@pytest.mark.slow
def test_an_own_network_is_exported_as_a_graph(project):
    study, image = own_study(), save(Image.new("RGB", (40, 30), "brown"), "new.png")
    sweep(study)
    with pytest.raises(bench.Refused, match="your own fusion code"):
        bench.export(study, "mlflow", quiet=True)
    own = bench.load(study, model="Level 3 fusion")
    expected, pixels = (
        own.predict(image),
        torch.tensor(Picture(image.read_bytes()).resized(own.module.resizes[0])[None]),
    )
    bench.export(study, "mlflow", model=own.name, quiet=True)
    delete_the_store()
    assert_same((loaded := bench.load("model")).predict(image), expected)
    torch.testing.assert_close(loaded.module(pixels), own.module(pixels), atol=1e-4, rtol=1e-4)
    assert not [file for file in Path("model/data").rglob("*.*") if str(project).encode() in file.read_bytes()]


@pytest.mark.slow
def test_the_folder_runs_on_its_own_code_and_requirements():
    train_every_method()
    bench.export("tiny", "mlflow", quiet=True)
    program = (
        "import json, sys, mlflow.pyfunc; model = mlflow.pyfunc.load_model('model');"
        "model.predict(model.input_example);"
        "ours = [module for name, module in sys.modules.items() if name.startswith('bench')];"
        "assert all('/model/code/' in module.__file__ for module in ours);"
        "print(json.dumps([module.__file__ for module in ours]))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = [line.split() for file in json.loads(result.stdout) for line in Path(file).read_text().splitlines()]
    imported = {line[1].split(".")[0] for line in lines if len(line) > 1 and line[0] in ("import", "from")}
    packages = importlib.metadata.packages_distributions()
    needed = {
        packages[name][0].lower().replace("_", "-")
        for name in imported - {"bench", "pydantic_core"}
        if name in packages
    }
    assert needed <= {line.split("==")[0] for line in Path("model/requirements.txt").read_text().splitlines()}


@pytest.mark.slow
def test_the_registry_takes_it_and_a_server_agrees(monkeypatch, empty_store):
    from mlflow import MlflowClient

    train_every_method()
    expected = bench.predict("tiny", FILES, quiet=True)
    folder = bench.export("tiny", "mlflow", quiet=True).path
    delete_the_store()
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", uri := f"sqlite:///{shutil.copy(empty_store, Path('other.db').absolute())}"
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    (registry := MlflowClient(uri, uri)).create_registered_model("lesions")
    registry.create_model_version("lesions", folder.absolute().as_uri())
    address = f"http://127.0.0.1:{(port := free_port())}"
    body = {"dataframe_records": [{"image": base64.b64encode(Path(file).read_bytes()).decode()} for file in FILES]}
    serve = ["models", "serve", "--env-manager", "local", "--model-uri", "models:/lesions/1", "--port", str(port)]
    with psutil.Popen([sys.executable, "-m", "mlflow", *serve]) as server:
        try:
            wait_for(lambda: is_up(address))
            with ThreadPoolExecutor(3) as pool:
                answers = list(
                    pool.map(lambda _: requests.post(f"{address}/invocations", json=body, timeout=200), range(3))
                )
        finally:
            kill_with_children(server)
    for answer in answers:
        assert_same(pd.DataFrame(answer.json()["predictions"]), expected)


def is_up(address):
    try:
        return requests.get(f"{address}/ping").ok
    except requests.ConnectionError:
        return False

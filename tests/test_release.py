"""What the release stored opens whole. `release/make_store.py` made the store, with the release's own code."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import bench
from tests.helpers import mlflow_runs

pytestmark = pytest.mark.parametrize("name", ["grid", "search", "fisher"])


@pytest.fixture
def answers(name, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("release") / "format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path(f"answers/{name}.json").read_text())


def numbers(value, path=()):
    """Each number in a JSON value, by its place."""
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: number for key, part in parts for place, number in numbers(part, (*path, key)).items()}
    return {path: value} if isinstance(value, int | float) else {}


def has_changed_since(place):
    """Intervals and what follows from them have, and so has what is read at the training prevalence. No score has."""
    last = str(place[-1])
    is_uncertainty = last.split()[-1] in ("low", "high", "p", "SE") or "cheapest_match" in place
    return is_uncertainty or place[:2] == ("tables", "calibration") or last == "Threshold"


def assert_same_numbers(results, released):
    now = numbers(results)
    then = {place: number for place, number in numbers(released).items() if not has_changed_since(place)}
    assert len(then) > 100 and {place: now.get(place) for place in then} == pytest.approx(then, abs=1e-5)
    assert [model["name"] for model in results["models"]] == [model["name"] for model in released["models"]]


def test_it_is_reported_with_the_same_numbers(name, answers):
    assert_same_numbers(bench.report(name, quiet=True).results, answers["results"])


def test_it_predicts_the_same(name, answers):
    for model, expected in answers["predictions"]:
        table = bench.predict(f"{name}.yaml", "images", model=model, device="cpu", quiet=True)
        assert np.ptp(expected, axis=0).max() > 0.01
        np.testing.assert_allclose(table.iloc[:, 1:4], expected, atol=1e-4, rtol=0)


def test_it_resumes_with_nothing_trained(name, answers):
    before = {run.info.run_id for run in mlflow_runs(name)}
    result = bench.run(f"{name}.yaml", "cpu", quiet=True)
    assert len(result.reused) == len(before) and not (result.trained or result.rescored or result.failed)
    assert {run.info.run_id for run in mlflow_runs(name)} == before
    assert_same_numbers(result.report.results, answers["results"])


@pytest.mark.slow
def test_its_models_are_exported_and_decline_nothing(name, answers, tmp_path):
    expected = bench.predict(f"{name}.yaml", "images", device="cpu", quiet=True)
    folder = bench.export(f"{name}.yaml", "mlflow", tmp_path / "exported", quiet=True).path
    table = bench.predict(folder, "images", quiet=True)
    np.testing.assert_allclose(table.iloc[:, 1:-2], expected.iloc[:, 1:-2], atol=1e-4)
    assert set(table["warning"]) == {""} and "earlier release" in (folder / "model-card.txt").read_text()

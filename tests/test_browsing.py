"""What MLflow shows of a study: nested runs, which of them are current, and where the links lead."""

import math
import re
from dataclasses import replace

import pytest
from mlflow import MlflowClient

import bench
from bench.api.nesting import arrange
from bench.results import RunResult
from bench.tracking.connection import Remote
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.tracking.writer import RunLog, Writer
from tests.helpers import free_port, mlflow_runs, sweep, write_study
from tests.simulated import simulate

pytestmark = pytest.mark.usefixtures("project")

FOUR = {"resolution": [128, 224], "optimiser": ["sgdm", "adam"]}


def store(name="tiny", sweep=FOUR, repeats=1, **options):
    """Log the runs of a simulated study that the store lacks."""
    study = simulate(name, sweep=sweep, repeats=repeats, settings={"report": {"resamples": 100}}, **options)
    with Writer.owning(Location.current(), name) as writer:
        snapshot, known = writer.log_snapshot(study.snapshot), writer.runs()
        for expected in snapshot.runs:
            if expected.key in known:
                continue
            log = RunLog(writer, expected, (run := study.runs[expected.key]).provenance)
            if expected.key in study.probabilities:
                log.finish(RunResult(study.probabilities[expected.key], run.metrics))
            else:
                log.abandon("FAILED", run.reason)
        return arrange(writer, snapshot)


def outline(name="tiny", state="current"):
    """The runs' names, each with its parent's, as MLflow's own client gives them."""
    client = MlflowClient(Location.current().uri)
    runs = {run.info.run_id: run for run in client.search_runs([client.get_experiment_by_name(name).experiment_id])}
    return {
        run.info.run_name: (parent := run.data.tags.get("mlflow.parentRunId")) and runs[parent].info.run_name
        for run in runs.values()
        if run.data.tags["bench.state"] == state
    }


def test_runs_lie_under_their_cell_and_those_that_an_edit_replaced_say_so():
    store()
    cells = {f"resnet18, {side} px, {way}": f"Level 1: {side} px" for side in (128, 224) for way in ("sgdm", "adam")}
    assert outline() == (first := {**cells, "Level 1: 128 px": None, "Level 1: 224 px": None, "study": None})
    assert not outline(state="superseded")

    store(sweep={"resolution": [128, 224], "optimiser": ["sgdm"]})
    kept = {f"resnet18, {side} px, sgdm": "Level 3 fusion" for side in (128, 224)}
    assert outline() == {**kept, "Level 3 fusion": None, "study": None}
    assert outline(state="superseded").keys() == {f"[superseded] {name}" for name in first.keys() - kept}

    store()
    assert outline() == first and len(mlflow_runs()) == 4


@pytest.mark.slow
def test_the_link_of_pooled_folds_leads_to_a_run_with_the_reports_score():
    store(sweep={"optimiser": ["sgdm", "adam"]}, folds=2)
    report, client = bench.report("tiny", quiet=True), MlflowClient(Location.current().uri)
    links = re.findall(r'/runs/(\w+)\?[^"]*">([^<]+)</a>', report.html.read_text())
    models = {model["name"]: model for model in report.results["models"]}
    assert len(set(links)) == 2
    for run_id, name in links:
        run = client.get_run(run_id)
        assert run.info.run_name == name and not run.data.params and "test_auc" not in run.data.metrics
        assert run.data.metrics["fused/test_auc"] == models[name]["test"]["value"]
        assert run.data.metrics["fused/validation_auc"] == models[name]["validation"]
        assert list(outline().values()).count(name) == 2
    cell = client.get_parent_run(links[0][0])
    assert cell.data.metrics["fused/test_auc"] == report.results["headline"]["value"]

    client.delete_run(links[0][0])
    reader = Reader.open(Location.current(), "tiny")
    again = arrange(Writer.of(reader), reader.snapshot())
    assert not any(links[0][0] in run.parent_url for run in again.runs.values()) and len(outline()) == 8


def test_a_report_on_a_narrower_file_leaves_the_cells_alone():
    whole, before = store().snapshot, outline()
    arrange(Writer.open(Location.current(), "tiny"), whole.model_copy(update={"runs": whole.runs[1:3]}))
    assert outline() == before


@pytest.mark.slow
def test_a_search_holds_its_trials_and_every_run_names_its_images():
    sweep(write_study(search={"ranges": {"weight_decay": [1e-4, 1e-1]}, "trials": 2, "fuse": 1}))
    writer = Writer.open(Location.current(), "tiny")
    rows = arrange(writer, writer.snapshot()).snapshot.manifest
    assert [parent for name, parent in outline().items() if name.startswith("trial")] == ["search"] * 2
    for run in mlflow_runs():
        (used,) = run.inputs.dataset_inputs
        assert (used.dataset.name, used.dataset.digest) == ("synthetic", run.data.tags["data_hash"])
        assert f'"num_rows": {(rows["split"] == "train").sum()},' in used.dataset.profile
    inputs = writer.client.get_run(writer.snapshot().run_id).inputs.dataset_inputs
    assert sorted(each.tags[0].value for each in inputs) == ["test", "training", "validation"]


def test_the_database_is_read_as_mlflow_reads_it():
    store(missing=[1])
    reader = Reader.open(Location.current(), "tiny")
    first, *_, last = reader.attempts()
    reader.client.log_metric(first.id, "undefined", math.nan)
    reader.client.delete_run(last.id)
    reader.client.delete_experiment(reader.client.create_experiment("gone"))
    ours, theirs = reader.store, Remote(reader.client)

    def comparable(runs):
        return [replace(run, metrics={name: str(value) for name, value in run.metrics.items()}) for run in runs]

    for tags in {}, {"bench.kind": "training"}, {"bench.kind": "training", "bench.key": first.key}:
        assert comparable(ours.runs(["1"], tags)) == comparable(theirs.runs(["1"], tags)) != []
    for name in None, "tiny", "gone", "Tiny":
        assert {e.id: e for e in ours.experiments(name)} == {e.id: e for e in theirs.experiments(name)}


@pytest.mark.slow
def test_every_kind_of_link_leads_to_the_same_values_in_the_ui(browser, monkeypatch, project):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_PORT", str(free_port()))
    store("holed", missing=[0])
    holed = bench.report("holed", quiet=True)
    data = {"format": "synthetic", "count": 60, "folds": 2}
    sweep(write_study(data=data, recipe={"epochs": 2}))
    folded = bench.run(write_study(data=data, sweep={"optimiser": ["sgdm", "adam"]}), quiet=True).report
    plain = bench.run(write_study("plain.yaml", name="plain"), quiet=True).report
    server, page = bench.ui("tiny", wait=False, quiet=True), browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(180_000)

    def follow(report, name):
        page.goto(report.html.as_uri())
        page.goto(page.locator('a[href*="/experiments/"]', has_text=name).first.get_attribute("href"))

    def metric(name):
        row = page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))
        return float(row.first.inner_text().split()[-1])

    def column(name):
        """By the run's id."""
        page.locator(cells := f'.ag-row [col-id="{name}"]').first.wait_for()
        pairs = "cells => cells.map(cell => [cell.closest('.ag-row').getAttribute('row-id'), cell.innerText])"
        return dict(page.locator(cells).evaluate_all(pairs))

    try:
        page.goto(server.url)
        current = {run.info.run_id: run.data for run in mlflow_runs() if run.data.params["epochs"] == "1"}
        shown = column("metrics.`test_auc`")
        assert len(shown) == 4 and {key: float(text) for key, text in shown.items()} == {
            key: run.metrics["test_auc"] for key, run in current.items()
        }
        assert column("params.`optimiser`") == {key: run.params["optimiser"] for key, run in current.items()}
        page.screenshot(path=project / "runs.png")

        page.goto(holed.html.as_uri())
        page.goto(server.url.replace("Key=runs", "Key=fusions"))
        (fused,) = set(column("metrics.`fused/test_auc`").values()) - {"-"}
        assert float(fused) == folded.results["headline"]["value"]
        page.screenshot(path=project / "fusions.png")

        model = folded.results["models"][0]
        follow(folded, model["name"])
        assert metric("fused/test_auc") == model["test"]["value"]
        page.get_by_role("link", name="sgdm, fold 2").click()
        (fold,) = [run for run in current.values() if (run.params["optimiser"], run.params["fold"]) == ("sgdm", "2")]
        assert metric("test_auc") == fold.metrics["test_auc"]
        page.get_by_text(f"synthetic ({fold.tags['data_hash']})").wait_for()
        page.screenshot(path=project / "fold.png")

        follow(plain, plain.results["models"][0]["name"])
        assert metric("test_auc") == pytest.approx(plain.results["headline"]["value"])

        follow(holed, "resnet18, 128 px, sgdm")
        page.get_by_text("diverged: the loss became nan").first.wait_for()
    finally:
        page.close()
        server.stop()

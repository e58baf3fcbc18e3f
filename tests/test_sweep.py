import gc
import json
import re
import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest
import safetensors.numpy
import torch
from mlflow import MlflowClient
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.metrics import roc_auc_score

import bench
from bench.sweep import forecast
from bench.sweep.progress import Progress
from bench.tracking import ownership
from bench.tracking.location import Location
from bench.training.methods import finetune
from bench.training.store import Activations
from tests.helpers import mlflow_runs, picture, probabilities_by_name, save, stored, sweep, write_study, write_table

pytestmark = pytest.mark.usefixtures("project")

GRID = {"resolution": [24, 32], "optimiser": ["sgdm", "adam"]}
TABLE = {"format": "table", "path": "labels.csv"}


def client():
    return MlflowClient(Location.current().uri)


def artifacts(run):
    return Path("mlruns", run.info.experiment_id, run.info.run_id, "artifacts")


def trials():
    return optuna.load_study(
        study_name="tiny", storage=JournalStorage(JournalFileBackend("mlruns/bench/tiny.optuna.log"))
    )


def test_a_run_leaves_what_the_contract_says():
    result = bench.run(write_study(sweep=GRID, recipe={"epochs": 2}), quiet=True)
    runs = mlflow_runs()
    assert sorted((r.data.params["resolution"], r.data.params["optimiser"], r.info.status) for r in runs) == [
        (side, optimiser, "FINISHED") for side in ("24", "32") for optimiser in ("adam", "sgdm")
    ]
    run = runs[0]
    assert run.data.params.keys() >= {"architecture", "repeat", "learning_rate", "freeze", "precision"}
    assert run.data.tags.keys() >= {"device", "data_hash", "weight_tag", "seed", "version.torch", "bench.format"}
    assert all(run.data.metrics[f"{clock}_seconds"] > 0 for clock in ("decode", "frozen", "train", "evaluation"))
    assert run.data.metrics["peak_memory_bytes"] > 10**8
    for curve in ("epoch_train_loss", "epoch_validation_auc"):
        assert [point.step for point in client().get_metric_history(run.info.run_id, curve)] == [1, 2]

    table = pd.read_csv(artifacts(run) / "probabilities.csv")
    assert list(table.columns) == ["image", "split", "label", "ragged", "striped", "netted"]
    test = table[table["split"] == "test"]
    aucs = [roc_auc_score(test["label"] == name, test[name]) for name in table.columns[3:]]
    assert run.data.metrics["test_auc"] == pytest.approx(sum(aucs) / 3)
    names = safetensors.numpy.load_file(artifacts(run) / "weights.safetensors")
    assert any("layer4" in name for name in names) and not any("layer1" in name for name in names)

    assert sorted(trial.value for trial in trials().trials) == sorted(
        run.data.metrics["validation_auc"] for run in runs
    )
    assert "synthetic" in result.report.html.read_text() and "Mahbod" not in result.report.html.read_text()
    study_run = client().search_runs([run.info.experiment_id], "tags.`bench.kind` = 'study'")[0]
    assert study_run.data.metrics["fusion/headline/auc"] == result.report.results["headline"]["value"]
    assert (artifacts(study_run) / "report.html").read_bytes() == result.report.html.read_bytes()


class StopAfter(Progress):
    def __init__(self, runs):
        self.left = runs

    def ended(self, run, run_end, status):
        self.left -= 1

    def advanced(self, run, phase, fraction, status):
        if not self.left and phase == "training":
            raise KeyboardInterrupt


def test_a_cell_is_identical_alone_in_a_grid_and_after_a_resume():
    sweep(write_study(name="grid", sweep=GRID))
    sweep(write_study(name="alone", recipe={"optimiser": "adam"}))
    with pytest.raises(KeyboardInterrupt):
        sweep(write_study(sweep=GRID), StopAfter(3))
    assert len(sweep().trained) == 1
    assert sorted(run.info.status for run in mlflow_runs()) == ["FINISHED"] * 4 + ["KILLED"]
    assert [trial.state.name for trial in trials().trials] == ["COMPLETE"] * 4
    grid, resumed = probabilities_by_name("grid"), probabilities_by_name()
    assert all(table.equals(resumed[name]) for name, table in grid.items())
    assert next(iter(probabilities_by_name("alone").values())).equals(grid["test_resnet, 32 px, adam"])


def test_only_what_changed_is_trained_and_nothing_stale_is_reported():
    table = write_table(".")
    assert len(sweep(write_study(data=TABLE)).trained) == 1
    assert len(sweep().reused) == 1
    tally = sweep(write_study(data=TABLE, sweep={"resolution": [24, 32]}))
    assert (tally.trained, tally.reused) == (["test_resnet, 24 px"], ["test_resnet, 32 px"])

    write_study(data=TABLE, recipe={"epochs": 2})
    with pytest.raises(bench.Refused, match="recipe, code or starting weights have changed"):
        bench.report("study.yaml")
    assert len(sweep().trained) == 1
    table.write_text(table.read_text().replace("000.png,benign", "000.png,melanoma"))
    assert len(sweep().trained) == 1
    save(picture(77), "img/001.png")
    assert len(sweep().trained) == 1
    assert [run.run_id for run in stored().runs.values()] == [mlflow_runs()[0].info.run_id]
    write_study(data={**TABLE, "limit": 4}, recipe={"epochs": 2})
    with pytest.raises(bench.Refused, match="data settings or seed have changed"):
        bench.report("study.yaml")


def test_correcting_a_test_label_retrains_nothing():
    table = write_table(".")
    sweep(write_study(data=TABLE))
    (before,), (old,) = probabilities_by_name().values(), mlflow_runs()
    table.write_text(table.read_text().replace("006.png,benign", "006.png,melanoma"))
    tally = sweep()
    (after,), (run,) = probabilities_by_name().values(), mlflow_runs()
    assert (len(tally.trained), len(tally.rescored), run.info.run_id) == (0, 1, old.info.run_id)
    assert after["melanoma"].equals(before["melanoma"]) and (after["label"] != before["label"]).sum() == 1
    test = after[after["split"] == "test"]
    assert run.data.metrics["test_auc"] == pytest.approx(roc_auc_score(test["label"] == "melanoma", test["melanoma"]))
    assert run.data.metrics["train_seconds"] == old.data.metrics["train_seconds"]
    assert len(list(artifacts(run).glob("earlier-*"))) == 1

    table.write_text(table.read_text().replace("007.png,melanoma", "007.png,carcinoma"))
    assert not sweep().trained
    assert not next(iter(probabilities_by_name().values()))["carcinoma"].any()


def test_a_sealed_test_set_is_not_scored_and_opening_it_trains_nothing(monkeypatch):
    write_table(".")
    sealed = {**TABLE, "folds": 2, "score_test": False}
    report = bench.run(write_study(data=sealed, sweep={"optimiser": ["sgdm", "adam"]}), quiet=True).report
    before = probabilities_by_name()
    assert {split for table in before.values() for split in table["split"]} == {"validation"}
    assert not [name for run in mlflow_runs() for name in run.data.metrics if name.startswith("test_")]
    assert report.results["scored_on"] == "validation" and not any(m["test"] for m in report.results["models"])
    text = (report.folder / "report.md").read_text()
    assert "has a validation AUC" in text and not re.findall(r"[Tt]est (?:AUC|images?|scores?)|[Tt]est-set", text)
    with pytest.raises(bench.Refused, match="needs test predictions"):
        bench.export("tiny", "isic", quiet=True)

    scored, predict = [], finetune.predict
    monkeypatch.setattr(finetune, "predict", lambda *given: (scored.append(len(given[2])), predict(*given))[1])
    tally = sweep(write_study(data={**TABLE, "folds": 2}, sweep={"optimiser": ["sgdm", "adam"]}))
    assert (tally.trained, scored) == ([], [6] * 4)
    assert all(
        table.query("split == 'validation'").equals(before[name]) for name, table in probabilities_by_name().items()
    )
    assert bench.report("study.yaml", quiet=True).results["scored_on"] == "test"


def test_a_run_out_of_memory_fails_alone_and_is_retried(monkeypatch):
    fit = finetune.fit_in_stages

    def greedy(model, source, images, labels, recipe, **options):
        if recipe.optimiser == "sgdm":
            torch.empty(2**60, dtype=torch.uint8)
        return fit(model, source, images, labels, recipe, **options)

    with monkeypatch.context() as patch:
        patch.setattr(finetune, "fit_in_stages", greedy)
        tally = sweep(write_study(sweep={"optimiser": ["sgdm", "adam"]}))
    (failed,) = [run for run in mlflow_runs() if run.info.status == "FAILED"]
    assert failed.data.tags["bench.reason"].startswith("out of memory") and len(tally.trained) == 1
    assert sweep().trained == list(tally.failed)


def test_folds_give_out_of_fold_predictions_to_the_report():
    write_table(".")
    results = bench.run(write_study(data={**TABLE, "folds": 3}, repeats=2), quiet=True).report.results
    held_out = pd.concat(probabilities_by_name().values()).query("split == 'validation'")["image"].value_counts()
    assert len(mlflow_runs()) == 6 and len(held_out) == 18 and set(held_out) == {2}
    assert not results["choices"]["exploratory"] and len(results["choices"]["weights"]) == 2


def test_with_nothing_held_out_optuna_is_told_the_time():
    sweep(
        write_study(data={"format": "synthetic", "count": 36, "train_on": ["train", "validation"], "score_train": True})
    )
    assert trials().trials[0].value == mlflow_runs()[0].data.metrics["train_seconds"]
    assert set(next(iter(probabilities_by_name().values()))["split"]) == {"train", "test"}


def test_awkward_names_survive_the_store_and_the_gallery(project):
    names = ["=1+1", "<script>", "50%_x|$a$", "NA"]
    write_table(".", names, 32)
    data = {**TABLE, "classes": {"NA": "NA"}}
    report = bench.run(write_study(name="../a|b 'c'", data=data, report={"gallery": True}), quiet=True).report
    assert report.folder.parent == project / "reports" and (report.folder / "figures/gallery_wrong.png").exists()
    assert set(next(iter(probabilities_by_name("../a|b 'c'").values())).columns[3:]) == set(names)
    assert ",=" not in (artifacts(mlflow_runs("../a|b 'c'")[0]) / "probabilities.csv").read_text()
    shutil.rmtree("img")
    assert "gallery is left out" in bench.report("study.yaml", quiet=True).html.read_text()
    assert not (report.folder / "figures/gallery_wrong.png").exists()


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_keeps_to_itself(project, monkeypatch, relocate):
    sweep(write_study())
    new = relocate(project, project.with_name("100% é#?"))
    before = sorted(project.rglob("*"))
    monkeypatch.chdir(new)
    tally = sweep(write_study(sweep={"resolution": [24, 32]}))
    assert (len(tally.reused), len(tally.trained), len(probabilities_by_name())) == (1, 1, 2)
    assert all(
        len(client().list_artifacts(run.info.run_id)) == len(list(artifacts(run).iterdir())) == 2
        for run in mlflow_runs()
    )
    assert sorted(project.rglob("*")) == before
    assert {path.name for path in project.parent.iterdir()} <= {project.name, "100% é#?"}


def test_deleting_in_the_ui_is_obeyed_and_harms_nothing():
    class DeleteWhileTraining(Progress):
        def advanced(self, run, phase, fraction, status):
            if phase == "training" and fraction < 1:
                for run in mlflow_runs():
                    client().delete_run(run.info.run_id)

    sweep(write_study(), DeleteWhileTraining())
    (run,) = mlflow_runs()
    assert run.info.status == "FINISHED"
    client().delete_run(run.info.run_id)
    assert len(sweep().trained) == 1
    client().delete_experiment(run.info.experiment_id)
    assert len(sweep().trained) == 1 and len(mlflow_runs()) == 1


def test_a_newer_format_is_refused():
    sweep(write_study())
    client().set_tag(mlflow_runs()[0].info.run_id, "bench.format", "99")
    with pytest.raises(bench.Refused, match="newer lesionbench"):
        sweep()


def test_on_a_server_a_lease_keeps_a_second_writer_out():
    experiment = client().create_experiment("shared")
    rival = {"host": "elsewhere", "pid": 1, "started": 0, "heartbeat": ownership.time.time()}
    client().set_experiment_tag(experiment, "bench.owner", json.dumps(rival))
    with pytest.raises(bench.Refused, match="already running on elsewhere"), ownership.lease(client(), experiment):
        pass
    client().set_experiment_tag(experiment, "bench.owner", json.dumps({**rival, "heartbeat": 0}))
    with ownership.lease(client(), experiment):
        assert ownership.is_alive(json.loads(client().get_experiment(experiment).tags["bench.owner"]))


def test_plan_counts_runs_and_stores_nothing(project):
    (project / "mlflow.db").unlink()
    plan = bench.plan(write_study(sweep=GRID), quiet=True)
    assert (len(plan.done), len(plan.to_do)) == (0, 4) and min(plan.seconds, plan.memory_bytes, plan.disk_bytes) > 0
    assert [path.name for path in project.iterdir()] == ["study.yaml"]
    sweep(write_study())
    assert len(bench.plan(write_study(sweep=GRID), quiet=True).to_do) == 3


def test_time_left_counts_the_scoring_of_a_large_test_set(monkeypatch):
    """On a clock that ticks once per view through the frozen layers, the time left is the views left."""
    ticks, forecasts, compute = [], [], Activations._compute
    monkeypatch.setattr(
        Activations, "_compute", lambda self, rows, *rest: ticks.append(len(rows)) or compute(self, rows)
    )
    monkeypatch.setattr(forecast, "monotonic", lambda: sum(ticks))

    class Watch(Progress):
        def advanced(self, run, phase, fraction, status):
            if phase == "scoring test images" and fraction < 0.6:
                forecasts.append((sum(ticks), status.seconds_left))

    data = {"format": "synthetic", "count": 150, "test_fraction": 0.8}
    sweep(write_study(data=data, recipe={"freeze": "all"}), Watch())
    assert forecasts and gc.get_freeze_count() == 0
    for now, left in forecasts:
        assert left == pytest.approx(sum(ticks) - now, rel=0.3)

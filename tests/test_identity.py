"""A result belongs to its inputs, and a patient's details stay with the user."""

import shutil
import sqlite3
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from sklearn.metrics import roc_auc_score

import bench
from bench import Refused
from bench.analysis.analysis import Analysis
from bench.analysis.models import Models
from bench.analysis.predictions import Predictions
from bench.api.studies import open_predictions, open_stored
from bench.data.dataset import Dataset
from bench.reporting.compose import compose
from bench.study import load_study
from bench.sweep.planning import StudyPlan
from bench.tracking.history import record_look
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.tracking.writer import Writer
from tests.helpers import mlflow_runs, picture, probabilities_by_name, save, stored, sweep, write_study, write_table

pytestmark = pytest.mark.usefixtures("project")


def write_folders(root, labels=("benign", "melanoma"), seeds=range(40)):
    for seed in seeds:
        save(picture(seed), Path(root, labels[seed % len(labels)], f"{seed}.png"))
    return {"format": "folders", "path": str(root)}


def start(data, **rest) -> Dataset:
    """What `bench run` does before it trains."""
    study, location = load_study(write_study(data=data, **rest)), Location.current()
    study_plan = StudyPlan(study, Reader.open(location, study.name), lambda *_: None, lambda *_: None)
    with Writer.owning(location, study.name) as writer:
        writer.log_snapshot(study_plan.snapshot())
    return study_plan.dataset


def places(data):
    return dict(zip(data.rows["content"], data.rows["split"], strict=True))


def opened(file):
    return open_stored(file, Location.current())[1]


@pytest.mark.parametrize("limit", [None, 7])
def test_a_generated_split_is_kept_through_renaming_and_adding(limit):
    data = {**write_folders("images"), "limit": limit}
    first = places(start(data))
    assert places(start(data)) == first
    Path("images/benign").rename("images/naevus")
    assert places(start(data)) == first
    write_folders("images", ("naevus", "melanoma"), range(40, 80))
    later = places(start(data))
    assert later.items() >= first.items() and list(later.values()).count("test") == (limit or 16)
    assert not places(start(data, seed=1)).items() >= first.items()
    assert places(start(data)) == later


def test_an_image_that_was_away_returns_to_its_split_and_its_copy_follows():
    data = write_folders("images")
    rows = start(data).split("test")
    name = rows["image"].iloc[0]
    Path("images", name).rename("away.png")
    start(data)
    Path("away.png").rename(f"images/{name}")
    save(picture(int(Path(name).stem)).rotate(180), Path("images", name).with_stem("copy"))
    assert set(start(data).split("test")["image"]) == {*rows["image"], str(Path(name).with_stem("copy").as_posix())}


def test_two_files_with_one_name_each_get_their_own_model():
    write_study("a.yaml", data=write_folders("a"))
    write_study("b.yaml", data=write_folders("b", ("bcc", "nevus"), range(40, 80)))
    write_study("c.yaml", data=write_folders("a"), recipe={"epochs": 2})
    sweep("a.yaml")
    keys = [run.key for run in opened("a.yaml").runs]
    for never_run in ("b.yaml", "c.yaml"):
        with pytest.raises(Refused, match="changed since it last ran, or another study file has its name"):
            opened(never_run)
    sweep("b.yaml"), sweep("c.yaml")
    assert [run.key for run in opened("a.yaml").runs] == keys != [run.key for run in opened("c.yaml").runs]
    assert list(bench.predict("a.yaml", "b/bcc/40.png", quiet=True))[1:3] == ["benign", "melanoma"]
    assert opened("b.yaml").task.classes == ("bcc", "nevus")


def test_a_file_is_answered_only_from_the_data_that_it_names(project, monkeypatch):
    start(write_folders("images"))
    shutil.copytree("images", "moved")
    assert opened(write_study("moved.yaml", data={"format": "folders", "path": "moved"})).runs[0].evaluation_key
    save(picture(99), "moved/benign/0.png")
    with pytest.raises(Refused, match="images have changed"):
        opened("moved.yaml")
    with pytest.raises(Refused, match=r"data\.path has changed"):
        opened(write_study("lost.yaml", data={"format": "folders", "path": "nowhere"}))
    save(picture(99), "images/benign/99.png")
    with pytest.raises(Refused, match="images or labels have changed"):
        opened("study.yaml")
    shutil.rmtree("images")  # a report needs no images, wherever the project lies
    shutil.copytree(project, project.with_name("elsewhere"))
    monkeypatch.chdir(project.with_name("elsewhere"))
    assert opened("study.yaml").runs[0].evaluation_key


def write_weights(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), path)
    return path


def test_weights_files_are_known_by_their_content():
    files = [write_weights(f"{folder}/model.safetensors", seed) for seed, folder in enumerate("ab")]
    sweep(write_study(sweep={"weights": files}))
    keys = [run.key for run in stored().snapshot.runs]
    assert [run.key for run in opened("study.yaml").runs] == keys and len(set(keys)) == 2
    predictions = open_predictions("study.yaml", Location.current())[1]
    assert [predictions.member_name(member).rpartition(" ")[2] for member in predictions.finished] == files
    assert [run.data.tags["mlflow.runName"].rpartition(" ")[2] for run in mlflow_runs()] == files[::-1]
    for old, new in ("ac", "ba", "cb"):
        Path(old).rename(new)
    assert [run.key for run in opened("study.yaml").runs] == keys[::-1]
    write_weights(files[0], 2)
    assert [run.key in keys for run in opened("study.yaml").runs] == [False, True]
    for command in (lambda: bench.predict("study.yaml", "none.png"), lambda: bench.export("study.yaml")):
        with pytest.raises(Refused, match="only 1 of its 2 members"):
            command()


def test_changed_pretrained_weights_are_noticed(monkeypatch):
    file = write_weights("hub/model.safetensors", 0)
    monkeypatch.setattr("bench.training.backbones._downloaded", lambda config: file)
    sweep(write_study(recipe={"weights": "pretrained"}))
    image = save(picture(0), "new.png")
    assert len(bench.predict("study.yaml", image, quiet=True)) == 1
    write_weights(file, 1)
    for command in (lambda: bench.predict("study.yaml", image, quiet=True), lambda: bench.export("study.yaml")):
        with pytest.raises(Refused, match="are not those that the run was trained on"):
            command()


def test_a_setting_that_only_scores_trains_nothing():
    data = write_folders("images", ("benign", "benign", "benign", "melanoma"))
    axes = {"priors": ["equal", "as-trained"], "test_views": [1, 8]}
    tally = sweep(write_study(data=data, sweep=axes))
    assert (len(tally.trained), len(tally.rescored)) == (1, 3)
    together = probabilities_by_name()
    assert len({table["melanoma"].round(5).sum() for table in together.values()}) == 4
    predictions = open_predictions("study.yaml", Location.current())[1]
    models = Models(predictions, predictions.studies[0].report)
    assert models.headline.cost.train_seconds == pytest.approx(models.runs[0].cost.train_seconds)

    alone = {"priors": "as-trained", "test_views": 8}
    assert sweep(write_study(name="alone", data=data, recipe=alone)).trained
    [table] = probabilities_by_name("alone").values()
    np.testing.assert_allclose(table["melanoma"], list(together.values())[3]["melanoma"], atol=1e-5)
    assert not sweep(write_study(name="alone", data=data, recipe={"priors": "equal", "test_views": 1})).trained
    [table] = probabilities_by_name("alone").values()
    np.testing.assert_allclose(table["melanoma"], next(iter(together.values()))["melanoma"], atol=1e-5)


def test_arms_share_their_seeds_and_repeats_do_not():
    sweep(write_study(sweep={"optimiser": ["sgdm", "adam"]}, repeats=2))
    seeds = {(run.data.params["repeat"], run.data.tags["seed"]) for run in mlflow_runs()}
    assert len(seeds) == len({seed for _, seed in seeds}) == 2


def result_of(file):
    """The first sentences of the report, without drawing it."""
    reader, snapshot = open_stored(file, Location.current())
    writer = Writer.of(reader)
    predictions = Predictions([replace(reader.stored_study(snapshot), looks=record_look(writer, snapshot))])
    document = compose(predictions, Analysis(predictions, predictions.studies[0].report), None)
    return " ".join([*document.warnings, document.sections[0].blocks[0].text])


def test_the_report_tells_what_was_changed_after_scores_were_seen():
    def write(headline, score_test=True, **rest):
        fusions = [
            {"name": "Both"},
            {"name": "Geometric", "strategy": "geometric"},
            {"name": "Fit", "strategy": "weighted"},
        ]
        data = {"format": "synthetic", "count": 36, "score_test": score_test}
        report = {"fusions": fusions, "headline": headline, "resamples": 100}
        return write_study(data=data, report=report, **{"repeats": 2, **rest})

    sweep(write("Both", score_test=False))
    assert "is sealed" in (text := result_of("study.yaml")) and "fixed in advance" in text
    text = result_of(write("Fit", score_test=False))
    assert 'stand-in, because the headline, "Fit", cannot be made' in text and "fixed in advance" not in text
    with pytest.raises(Refused, match="cannot be made"):
        bench.predict("study.yaml", "none.png")
    sweep(write("Geometric"))  # a choice made on validation scores is fair
    assert "fixed in advance" in (text := result_of("study.yaml")) and "first ran without test scores" in text
    assert "settings were changed after test scores" in result_of(write("Geometric", repeats=3))
    for headline in ("Both", "Geometric"):  # going back does not undo the look
        assert "headline was changed after test scores" in (text := result_of(write(headline)))
        assert "fixed in advance" not in text
    sweep(write("Both", score_test=False))
    assert "sealed" not in (text := result_of("study.yaml")) and f"could be seen on {date.today()}" in text


def everything_stored():
    files = [path for folder in ("mlruns", "reports") for path in Path(folder).rglob("*") if path.is_file()]
    return "".join([*(path.read_text("latin-1") for path in files), *sqlite3.connect("mlflow.db").iterdump()]).lower()


def test_only_named_columns_are_stored_and_no_id():
    table = pd.read_csv(write_table("data", count=96))
    person = (table.index // 4).astype(str)
    extra = {"patient_id": "MRN-44" + person, "born": "1961-04-0" + (table.index % 2).astype(str), "ward": "oncology"}
    table = table.assign(
        **extra, surname="Surname" + person, age=50 + table.index % 30, scanner=["lens-x", "lens-y"] * 48
    )
    table.loc[0, "patient_id"] = "MRN-441"  # a leak, which the audit lists
    table.to_csv("data/labels.csv", index=False)
    data = {"format": "table", "path": "data/labels.csv"}
    results = bench.run(write_study(data=data), "cpu", quiet=True).report.results
    text = everything_stored()
    assert "000.png" in text and results["tables"]["audit"] and list(stored().snapshot.metadata) == ["age"]
    assert not [word for word in ("mrn-44", "1961-04", "oncology", "surname", "lens-x") if word in text]
    assert sorted(set(stored().snapshot.images["group"]), key=int)[-1] == "24"
    assert list(opened(write_study(data=data, report={"subgroups": "Scanner"})).metadata) == ["age", "scanner"]
    with pytest.raises(Refused, match='did you mean "scanner"'):
        bench.plan(write_study(data=data, report={"subgroups": "scaner"}), quiet=True)


def test_a_report_takes_a_new_metric_from_the_stored_probabilities(project):
    data = {"format": "table", "path": str(write_table("data"))}
    sweep(write_study(data=data))
    [table] = stored().probabilities.values()
    test = table[table["split"] == "test"]
    headline = bench.report(write_study(data={**data, "metric": "pauc"}), quiet=True).results["headline"]
    expected = 0.02 + 0.36 * (roc_auc_score(test["label"] != "melanoma", -test["melanoma"], max_fpr=0.2) - 0.5)
    assert (headline["metric"], headline["value"]) == ("pauc", pytest.approx(expected))


def test_naming_the_same_model_as_the_headline_is_no_change_of_it():
    def write(optimiser):
        report = {"fusions": [{"name": "Mine", "where": {"optimiser": optimiser}}], "headline": "Mine"}
        return write_study(sweep={"optimiser": ["sgdm", "adam"]}, report=report)

    sweep(write_study(sweep={"optimiser": ["sgdm"]}))
    result_of("study.yaml")
    sweep(write("sgdm"))
    assert "changed after" not in result_of("study.yaml")
    assert "headline was changed after" in result_of(write("adam"))

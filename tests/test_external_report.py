"""External sets in the analysis and the report."""

import csv
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn import metrics as sk

import bench
from bench.analysis.analysis import Analysis
from bench.analysis.predictions import Predictions
from bench.reporting.build import build_report
from bench.results import probabilities_from_csv
from bench.study import ReportSettings
from tests.helpers import mlflow_runs, write_study, write_table
from tests.simulated import CLASSES, simulate, simulated_images, with_external
from tests.test_report import AWKWARD, QUICK, numbers

SETS = {"Whole": CLASSES * 30, "milk": ("melanoma", "nevus") * 45, "Moles": ("nevus",) * 30}
SMALL = {"sweep": {"resolution": [128, 224]}, "repeats": 1}


def study(name="simulated", sets=SETS, **options):
    return simulate(name, **{**SMALL, **with_external(simulated_images(), sets), **options})


@pytest.fixture(scope="module")
def built():
    return build_report([study()], QUICK)


def test_each_set_is_scored_over_the_classes_that_it_has(built):
    table, external = pd.read_csv(io.BytesIO(built.headline_probabilities)), built.results["external"]

    def auc(split, name, among=CLASSES):
        rows = table[(table["split"] == split) & table["label"].isin(among)]
        return sk.roc_auc_score(rows["label"] == name, rows[name])

    assert list(external) == list(SETS) and all(
        each.keys() == built.results["headline"].keys() for each in external.values()
    )
    assert external["Whole"]["value"] == pytest.approx(np.mean([auc("Whole", name) for name in CLASSES[:2]]))
    assert external["milk"]["low"] < external["milk"]["value"] == pytest.approx(auc("milk", "melanoma"))
    same_classes = [row["Test mean AUC, same classes"] for row in built.results["tables"]["external"]]
    assert same_classes == pytest.approx(
        [built.results["headline"]["value"], auc("test", "melanoma", SETS["milk"]), None]
    )
    assert re.fullmatch(
        r"External sets\. Whole: [\d.]+ \(95% CI .*?\) on 90 images\. "
        r"milk: .* on 90 images, scored for melanoma only\. "
        r"Moles: no score on its 30 images, as all are nevus\.",
        built.results["summary"][1],
    )


@pytest.mark.parametrize("metric", ["auc", "pauc", "balanced-accuracy", "macro-f1"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_set_of_one_class_has_no_score(metric):
    external = numbers(study(metric=metric))["external"]
    assert np.isnan([external["Moles"][key] for key in ("value", "low", "high")]).all()
    assert external["milk"]["metric"] == metric and external["milk"]["low"] > 0


def test_a_run_that_is_fused_with_no_other_is_one_comparison():
    sweep = {"architecture": ["resnet18.tv_in1k", "resnet50.tv_in1k"]}
    stored = simulate(sweep=sweep, repeats=1, **with_external(simulated_images(validation=0), SETS))
    analysis = Analysis(Predictions([stored]), ReportSettings(resamples=200))
    fusions = len(analysis.models.strategies)
    assert len(analysis.rivals) == 2 + fusions < len(analysis.against_headline)
    headline = analysis.score(analysis.headline)
    raw = [analysis.bootstrap.difference(analysis.score(model), headline).p for model in analysis.rivals]
    smallest = min(difference.p for difference in analysis.against_headline.values())
    assert smallest == pytest.approx(min(raw) * (2 + fusions))
    assert len(numbers(stored)["tables"]["external_milk_models"]) == 3 + fusions


def test_each_set_gets_the_clinical_tables_with_thresholds_from_validation(built):
    tables = built.results["tables"]
    for name in SETS:
        assert {f"external_{name}_{kind}" for kind in ("classes", "calibration", "confusion")} <= tables.keys()
        for kind, column in (("thresholds", "Threshold"), ("calibration", "Probabilities")):
            assert [row[column] for row in tables[f"external_{name}_{kind}"]] == [row[column] for row in tables[kind]]
    rows = pd.read_csv(io.BytesIO(built.headline_probabilities)).query("split == 'milk' and label == 'melanoma'")
    point = tables["external_milk_thresholds"][0]
    assert point["Sensitivity"] == (rows["melanoma"] > point["Threshold"]).mean()
    assert tables["external_milk_models"][0]["External mean AUC"] == built.results["external"]["milk"]["value"]
    assert {row["Attribute"] for row in tables["subgroups"]} == {"Age", "Sex"}
    assert {row["Attribute"] for row in tables["external_milk_subgroups"]} == {"Skin tone"}
    assert "the data set's own codes" in built.files["report.md"].decode()
    assert tables["images"][-1]["External: milk"] == 90


@pytest.mark.parametrize("validation", [60, 0])
def test_external_labels_change_nothing_else(validation):
    stored = study(**with_external(simulated_images(validation=validation), SETS))
    images = stored.snapshot.manifest.copy()
    outside = images["split"].isin(list(SETS))
    images.loc[outside, "label"] = np.random.default_rng(0).permutation(images.loc[outside, "label"])
    snapshot = type(stored.snapshot)(**{**stored.snapshot.model_dump(), "images": images.to_dict("list")})
    one, other = numbers(stored), numbers(replace(stored, snapshot=snapshot))
    assert one["external"]["Whole"]["value"] > other["external"]["Whole"]["value"] + 0.2
    assert all(one[key] == other[key] for key in ("headline", "choices", "models", "metrics"))


def test_a_sealed_study_shows_no_external_score():
    options = with_external(simulated_images(), SETS)
    report = numbers(study(data={**options["data"], "score_test": False}))
    assert report["external"] == {} and not [name for name in report["tables"] if "external" in name]


def test_a_joint_report_has_the_images_that_every_study_scores():
    first = study("first")
    options = with_external(simulated_images(), {"milk": SETS["milk"], "Own": CLASSES * 9})
    second = study("second", **{**options, "images": options["images"].query("content not in ['milk0', 'milk1']")})
    built = build_report([first, second], QUICK)
    assert [(row["Set"], row["Images"]) for row in built.results["tables"]["external"]] == [("milk", 88)]
    text = built.files["report.md"].decode()
    assert "one study has 2 more" in text and "Whole, Moles and Own: the studies have not all" in text
    table = pd.concat(first.probabilities.values()).query("split == 'milk' and image > 'image_000001'")
    means = table.groupby(["image", "label"], as_index=False)["melanoma"].mean()
    own = next(row for row in built.results["tables"]["external_milk_models"] if row["Model"] == "Study: first")
    assert own["External mean AUC"] == pytest.approx(sk.roc_auc_score(means["label"] == "melanoma", means["melanoma"]))


def test_names_stay_text_and_folders_stay_private():
    names = [AWKWARD[0], "=1+1", "../a|b", "classes"]
    options = with_external(simulated_images(), dict.fromkeys(names, CLASSES * 6))
    also = {"format": "table", "path": "/home/someone/more.csv", "where": {"path": "left/arm"}}
    built = build_report([study(images=options["images"], data={**options["data"], "also": [also]})], QUICK)
    text = built.files["report.md"].decode()
    assert "someone" not in text and "left/arm" in text and "1 further source (table)" in text
    assert "<script>alert" not in built.files["report.html"].decode() + MarkdownIt().enable("table").render(text)
    assert all(re.fullmatch(r"(figures/|tables/)?\w[\w.-]*", name) for name in built.files)
    assert "\\caption{../a\\textbar{}b: Calibration." in "".join(
        each.decode(errors="ignore") for each in built.files.values()
    )
    assert list(csv.reader(io.StringIO(built.files["tables/external.csv"].decode())))[2][0] == "'=1+1"
    stored = probabilities_from_csv(built.headline_probabilities.decode())
    assert set(stored["split"]) == {"validation", "test", *names}


def test_a_run_logs_and_announces_external_scores(project, capsys):
    source = {"format": "table", "path": str(write_table("data"))}
    elsewhere = pd.read_csv(write_table("elsewhere", count=60))[40:]
    elsewhere.to_csv("elsewhere/labels.csv", index=False)
    other = {"format": "table", "path": "elsewhere/labels.csv"}
    external = {"balanced": other, "one": {**other, "classes": {"benign": "benign"}}}
    results = bench.run(
        write_study(data={**source, "external": external}, report={"resamples": 100}), "cpu"
    ).report.results
    logged = mlflow_runs()[0].data.metrics
    assert logged["test_balanced/auc"] == pytest.approx(results["external"]["balanced"]["value"])
    assert logged["test_balanced_accuracy"] == results["metrics"]["balanced-accuracy"]["value"]
    assert np.isnan(logged["test_one/accuracy"]) and results["external"]["one"]["value"] is None
    assert f"External sets. balanced: {100 * logged['test_balanced/auc']:.1f}" in capsys.readouterr().out

import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import bench
from bench.analysis import baselines
from bench.analysis.analysis import Analysis
from bench.analysis.cost import Cost
from bench.analysis.predictions import Predictions
from bench.data.labels import read_labels
from bench.data.tables import read_table
from bench.fusion import STRATEGIES, Rule, Strategy
from bench.papers import PAPERS
from bench.reporting import reuse
from bench.reporting.blocks import Table
from bench.reporting.build import build_report, write_report
from bench.reporting.compose import compose
from bench.reporting.latex import to_latex
from bench.reporting.markdown import escape
from bench.reporting.results import results
from bench.results import probabilities_from_csv, probabilities_to_csv
from bench.study import ReportSettings
from bench.text import digest, slug
from tests.simulated import CLASSES, simulate, simulated_images

QUICK = ReportSettings(resamples=200)
AWKWARD = ("<script>alert(1)</script>", "a|b", "50%_x", "=1+1", "$x^$ [y](z) \\input")


def numbers(*stored, **settings):
    analysis = Analysis(Predictions(stored), ReportSettings(resamples=200, **settings))
    return results(compose(analysis.predictions, analysis, None), analysis)


def test_the_three_levels_are_the_flat_mean_without_64_px():
    stored = simulate()
    headline = Analysis(Predictions([stored]), QUICK).headline
    tables = [stored.probabilities[run.key] for run in stored.snapshot.runs if run.settings["resolution"] != 64]
    flat = np.mean([table.query("split == 'test'")[list(CLASSES)].to_numpy(float) for table in tables], axis=0)
    np.testing.assert_allclose(headline.probabilities["test"], flat)
    assert headline.size == "16"
    assert headline.cost == Cost(8 * 128 + 8 * 224 + 4 * 10, pytest.approx(16 * 0.001 + 4 * 0.003), 2e9)


@pytest.mark.parametrize("priors", [["as-trained"], ["equal", "as-trained"]])
def test_a_fitted_model_applies_to_new_probabilities_as_it_did_to_the_test_set(priors):
    images = simulated_images()
    images.loc[:59, "label"] = np.repeat(CLASSES, [6, 12, 42])
    # A missing run makes the three levels weigh their members unequally.
    stored = simulate(sweep={"resolution": [128, 224], "priors": priors}, images=images, missing=[0])
    for model in Analysis(Predictions([stored]), QUICK).models.fusions:
        members = {member: member.probabilities["test"] for member in model.members}
        if not model.rule.needs_metadata:
            np.testing.assert_allclose(model.apply(members), model.probabilities["test"])
        if model.weights and model.prior_factors is None:
            linear = sum(weight * members[member] for member, weight in model.weights.items())
            np.testing.assert_allclose(linear, model.probabilities["test"])


def test_the_summary_finds_what_was_planted():
    report = numbers(simulate(test=300))
    summary, shares = (
        " ".join(report["summary"]),
        {row["Source"]: row["Share of variance (%)"] for row in report["tables"]["variance"]},
    )
    assert re.search(r"Resolution explains 9\d%.* 224 px over 64 px", summary)
    assert re.search("No difference in (architecture or optimiser|optimiser or architecture)", summary)
    assert sum(shares.values()) == pytest.approx(1) and "Seeds" in shares
    assert [row["Members"] for row in report["tables"]["mixing"]] == [2, 2]


def with_shuffled_test_labels(stored):
    images = stored.snapshot.manifest.copy()
    tested = images["split"] == "test"
    images.loc[tested, "label"] = np.random.default_rng(0).permutation(images.loc[tested, "label"])
    snapshot = type(stored.snapshot)(**{**stored.snapshot.model_dump(), "images": images.to_dict("list")})
    return replace(stored, snapshot=snapshot)


@pytest.mark.parametrize("folds", [None, 3])
def test_shuffling_the_test_labels_changes_no_choice(folds):
    stored = simulate(folds=folds)
    both = stored, with_shuffled_test_labels(stored)
    settings = {"fusions": [{"name": "picked", "strategy": "greedy"}], "headline": "picked", "margin": 30}
    one, other = (numbers(each, **settings) for each in both)
    assert one["headline"]["value"] > other["headline"]["value"] + 0.2
    assert one["choices"] == other["choices"] and one["choices"]["cheapest_match"]
    for table, column in (("thresholds", "Threshold"), ("calibration", "Probabilities")):
        assert [row[column] for row in one["tables"][table]] == [row[column] for row in other["tables"][table]]
    fusions = [Analysis(Predictions([each]), ReportSettings(resamples=100, **settings)).models.fusions for each in both]
    assert {model.strategy for model in fusions[0]} >= {"weighted", "greedy", "stacking", "stacking-metadata"}
    assert all((a.probabilities["test"] == b.probabilities["test"]).all() for a, b in zip(*fusions, strict=True))


def test_without_validation_nothing_is_fitted_and_rankings_are_exploratory():
    report = numbers(simulate(validation=0), fusions=[{"name": "picked", "strategy": "greedy"}], headline="picked")
    assert report["headline"]["name"] == "Level 3 fusion" and report["choices"]["exploratory"]
    assert set(report["left_out"]) == {
        "Weighted mean",
        "Greedy selection",
        "Stacking",
        "Stacking with metadata",
        "picked",
    }
    assert "exploratory" in report["summary"][2] and "thresholds" not in report["tables"]


def test_declared_fusions_filter_and_group():
    fusion = {"name": "Small", "strategy": "rank", "where": {"resolution": [64, 128]}, "per": "optimiser"}
    rows = numbers(simulate(), fusions=[fusion])["tables"]["declared"]
    assert [(row["Fusion"], row["Members"]) for row in rows] == [("Small: SGDM", 8), ("Small: Adam", 8)]


def test_ages_that_come_in_bands_are_subgroups_as_they_are():
    images = simulated_images()
    images["age"] = np.where(images["age"].astype(int) < 50, "20-49", "50-89")
    rows = numbers(simulate(sweep={}, repeats=1, images=images))["tables"]["subgroups"]
    by_age = {row["Value"]: row["Images"] for row in rows if row["Attribute"] == "Age"}
    assert by_age == images.query("split == 'test'")["age"].value_counts().to_dict()


def test_a_new_strategy_is_one_entry(monkeypatch):
    first = Strategy("First member", lambda count, evidence: Rule(lambda members, _: members[0]))
    monkeypatch.setitem(STRATEGIES, "first", first)
    tables = numbers(simulate(sweep={}), fusions=[{"name": "Mine", "strategy": "first"}])["tables"]
    assert tables["strategies"][-1]["Fusion"] == "First member"
    assert tables["declared"][0]["Test mean AUC"] == tables["runs"][0]["Test mean AUC"]


def without_in(split, label, classes=CLASSES):
    images = simulated_images(classes)
    return images[(images["split"] != split) | (images["label"] != label)].reset_index(drop=True)


SHAPES = {
    "one run": ({"sweep": {}, "repeats": 1}, "n = 1"),
    "half finished": ({"missing": range(1, 24, 2)}, "8 of 16 members"),
    "only 64 px finished": ({"missing": range(4, 24)}, "4 of 24 members"),
    "none finished": ({"missing": range(24)}, "Only 0 of 24 runs finished"),
    "two classes": ({"classes": ("benign", "melanoma"), "repeats": 1}, "unpublished split"),
    "seven classes": ({"classes": tuple("ABCDEFG"), "metric": "balanced-accuracy"}, "test balanced accuracy of"),
    "other axes": (
        {"sweep": {"fit": ["squash", "pad"], "lr_drops": [[0.5], [0.3, 0.6]]}},
        "| Architecture | Fit | Lr drops |",
    ),
    "absent from test": ({"images": without_in("test", "melanoma")}, "No test image is melanoma"),
    "absent from validation": ({"images": without_in("validation", "nevus")}, "no validation image is nevus"),
    "one class in test": ({"classes": ("a", "b"), "images": without_in("test", "a", ("a", "b"))}, "AUC of undefined"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_shape_of_study_gets_a_sensible_report(shape):
    options, phrase = SHAPES[shape]
    files = build_report([simulate(**options)], QUICK).files
    text = files["report.md"].decode()
    assert phrase in text and "someone" not in text
    assert not re.search(r"\b(nan|None|inf)\b", text.replace("became nan", ""))
    assert set(re.findall(r"\((figures/.+?)\)", text)) == {name for name in files if name.endswith(".png")}
    assert b"NaN" not in files["results.json"]


@pytest.mark.parametrize("count", [40, 201])
def test_many_classes_are_shown_by_the_commonest(count):
    classes = tuple(f"class {index}" for index in range(count))
    images = simulated_images(classes, test=2 * count + 30, validation=count)
    images.loc[images.index[-30:], "label"] = "class 33"
    built = build_report([simulate(classes=classes, images=images, sweep={})], QUICK)
    text, tables = built.files["report.md"].decode(), built.results["tables"]
    assert len(tables["classes"]) == count and tables["classes"][0]["Class"] == "class 33"
    assert f"The first 25 of {count} rows" in text and f"The 14 commonest of {count} classes" in text
    assert max(map(len, built.results["warnings"])) < 400
    counts = np.array(built.results["confusion"])
    assert sum(row["Images"] for row in tables["confusion"]) == counts.sum() - np.trace(counts)
    assert ("Majority vote" in built.results["left_out"]) == (count > 200)


def test_studies_on_the_same_test_images_share_a_report():
    images = simulated_images()
    reordered = images[::-1].reset_index(drop=True).assign(image=lambda rows: "copy/" + rows["image"])
    first, second = simulate("first", repeats=1), simulate("second", images=reordered, repeats=1)
    rows = numbers(first, second)["tables"]["studies"]
    assert [row["Test mean AUC"] for row in rows] == pytest.approx(
        [numbers(each)["headline"]["value"] for each in (first, second)]
    )
    with pytest.raises(bench.Refused, match="different test images"):
        Predictions([first, simulate("third", test=90)])


def test_a_joint_report_keeps_each_studys_runs_apart():
    report = {"fusions": [{"name": "Adam", "where": {"optimiser": ["adam"]}}], "headline": "Adam"}
    first, twin = (simulate(name, repeats=1, settings={"report": report}) for name in ("first", "twin"))
    small = simulate("small", sweep={"optimiser": ["sgdm", "adam"]}, recipe={"resolution": 64}, settings={"seed": 1})
    studies = {"first": first, "twin": twin, "small": small}
    joint, alone = numbers(*studies.values(), **report), numbers(first, **report)
    models, keys = {model["name"]: model for model in joint["models"]}, ("members", "train_seconds", "test")
    assert len(models) == len(joint["models"]) and joint["headline"] == {**alone["headline"], "name": "first: Adam"}
    assert [row["Members"] for row in joint["tables"]["declared"]] == [6, 6]
    for name, stored in studies.items():
        own = next(model for model in numbers(stored)["models"] if model["kind"] == "level 3")
        assert [models[f"Study: {name}"][key] for key in keys] == [own[key] for key in keys]
    assert models["Level 3 fusion"]["train_seconds"] == sum(row["Training time"] for row in joint["tables"]["studies"])
    assert models["All networks: twin, 128 px"]["members"] == 4


def test_a_comparison_names_what_else_differs():
    sweep = {"augmentation": ["none", "eight-views"], "batch_size": [4, 8], "optimiser": ["sgdm", "adam"]}
    report = numbers(simulate(sweep={**sweep, "fit": ["squash", "pad"]}, repeats=1))
    assert {row["Setting"]: row["Also differs in"] for row in report["tables"]["contrasts"]} == {
        "Augmentation": "the number of training steps (8×)",
        "Batch size": "the number of training steps (0.5×)",
        "Optimiser": "learning rate",
        "Fit": None,
    }
    assert "differ in augmentation also differ in the number of training steps" in report["summary"][1]
    other = simulate("other", sweep={}, recipe={"dropout": 0.5}, settings={"seed": 1})
    assert numbers(simulate(sweep={}), other)["tables"]["contrasts"][0]["Also differs in"] == "dropout, seed"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_melanoma_supports_no_interval_and_no_conclusion():
    images = simulated_images(("benign", "melanoma"))
    images.loc[[*range(62, 120), *range(122, 240)], "label"] = "benign"
    built = build_report([simulate(classes=("benign", "melanoma"), images=images)], QUICK)
    report, text = built.results, built.files["report.md"].decode()
    assert report["headline"]["value"] > 0.5 and report["headline"]["low"] is report["headline"]["high"] is None
    assert text.count("only 1 case of melanoma") == 1 and "only 1 case" in report["warnings"][0]
    assert not re.search(r"undefined (to|\))|clear|stands out|-set noise\.", text)
    assert "CI" not in " ".join(report["summary"]) and not report["choices"]["cheapest_match"]
    assert {row["Holm p"] for name in ("contrasts", "strategies") for row in report["tables"][name]} == {None}


@pytest.mark.parametrize(
    ("sweep", "metric", "strategy", "is_converted"),
    [
        ({"priors": ["equal"]}, "auc", "mean", True),
        ({"priors": ["as-trained"]}, "balanced-accuracy", "weighted", False),
        ({"priors": ["equal", "as-trained"]}, "auc", "mean", False),
        ({"priors": ["equal", "as-trained"]}, "balanced-accuracy", "greedy", True),
        ({"priors": ["equal"]}, "auc", "stacking", False),
        ({"priors": ["as-trained"]}, "balanced-accuracy", "stacking", True),
    ],
)
def test_calibration_is_at_the_training_prevalence_and_calls_are_not(sweep, metric, strategy, is_converted):
    images = simulated_images()
    images.loc[:59, "label"] = np.repeat(CLASSES, [6, 12, 42])
    settings = ReportSettings(resamples=100, fusions=[{"name": "it", "strategy": strategy}], headline="it")
    analysis = Analysis(Predictions([simulate(sweep=sweep, metric=metric, images=images)]), settings)
    report, scored = (
        results(compose(analysis.predictions, analysis, None), analysis),
        analysis.headline.probabilities["test"],
    )
    odds, labels = scored * ([1, 2, 7] if is_converted else 1), analysis.truth.labels
    loss = -np.log(odds[np.arange(120), labels] / odds.sum(1)).mean()
    assert report["tables"]["calibration"][0]["Log loss"] == pytest.approx(loss, abs=1e-6)
    assert np.trace(report["confusion"]) == (scored.argmax(1) == labels).sum()
    assert report["tables"]["classes"][0]["Sensitivity"] == (scored[labels == 0, 0] > 0.5).mean()


def test_published_rows_are_ranked_only_on_their_own_test_set(monkeypatch, tmp_path):
    stored, mine = simulate(), tmp_path / "mine.yaml"
    mine.write_text(
        "citation: Our lab\nsplit: isic2017-test\nmetric: auc\nresults:\n  - {name: Last year, value: 99.9}\n"
    )
    context = numbers(stored, baselines=[str(mine)])["tables"]
    assert "literature" not in context and "Difference" not in context["level1"][0]
    analysis = Analysis(Predictions([stored]), ReportSettings(resamples=200))
    (table,) = (
        b for b in compose(analysis.predictions, analysis, None).blocks if isinstance(b, Table) and b.name == "context"
    )
    assert "not on this study's 120 test images" in table.note

    ours = baselines.BENCHMARKS["isic2017-test"]._replace(
        fingerprint=digest(sorted(analysis.predictions.reported.identity))
    )
    monkeypatch.setitem(baselines.BENCHMARKS, "isic2017-test", ours)
    tables = numbers(stored, baselines=[str(mine)])["tables"]
    assert tables["literature"][0]["Method"] == "Last year"
    assert [row["Paper"] for row in tables["level1"]] == [0.8421, 0.8942, 0.8959, 0.8375, 0.8945, 0.8972]
    assert [row["Paper"] for row in tables["levels"]] == [0.9269, 0.9173, 0.9286]
    assert tables["levels"][-1]["Difference"] == pytest.approx(tables["levels"][-1]["Test mean AUC"] - 0.9286)
    mine.write_text(mine.read_text().replace("99.9", "0.999"))
    with pytest.raises(bench.Refused, match="line 5"):
        baselines.load_baselines(mine)


def test_the_papers_tables_add_up():
    rows = PAPERS["mahbod2020"].rows
    assert sum(row.others["minutes"] for row in rows if row.table == "VI") * 9 / 60 == pytest.approx(1083, abs=0.5)
    assert all(abs(np.mean(list(row.classes.values())) - row.value) < 0.06 for row in rows if row.value)
    assert len(rows) == 9 + 15 + 4 + 5 + 7 + 15


def test_the_official_test_set_is_recognised_and_score_agrees_with_the_report(shared, tmp_path):
    truth = shared / "isic2017/ISIC-2017_Test_v2_Part3_GroundTruth.csv"
    images = simulated_images(test=600)
    images.loc[images["split"] == "test", ["image", "label"]] = read_labels(read_table(truth))[0][
        ["image", "label"]
    ].to_numpy()
    built = build_report([simulate(images=images)], ReportSettings())
    assert (
        "ranks" in built.results["summary"][-1]
        and "The grid lacks the paper's ResNet-50, 448 px, 768 px" in built.files["report.md"].decode()
    )
    fused = pd.read_csv(io.BytesIO(built.headline_probabilities)).query("split == 'test'")
    fused[::-1].to_csv(tmp_path / "ours.csv", index=False)
    scored = bench.score(truth, tmp_path / "ours.csv", quiet=True)["headline"]
    assert {**scored, "name": "Level 3 fusion"} == pytest.approx(built.results["headline"])


@pytest.fixture(scope="module")
def awkward():
    return build_report([simulate(AWKWARD[0], classes=AWKWARD)], QUICK)


def test_names_stay_text_in_files(awkward):
    rendered = MarkdownIt("commonmark").enable("table").render(awkward.files["report.md"].decode())
    assert "<script>" not in rendered and all(f"<td>{name}</td>" in rendered for name in AWKWARD[1:])
    assert [row[0] for row in csv.reader(io.StringIO(awkward.files["tables/classes.csv"].decode()))][2:5] == [
        "a|b",
        "50%_x",
        "'=1+1",
    ]
    assert json.loads(awkward.files["results.json"])["classes"] == list(AWKWARD)
    latex = to_latex(Table("t", "Names", [{"Name": name} for name in AWKWARD]))
    for line in (
        r"a\textbar{}b",
        r"50\%\_x",
        r"\textless{}script",
        r"\$x\textasciicircum{}\$ {[}y{]}(z) \textbackslash{}input",
    ):
        assert line in latex


names = (
    st.text(st.sampled_from(list("ab1_*`[]()<>&#|~$\\!-+=@'\".:/% é")), min_size=1, max_size=12)
    .map(lambda text: " ".join(text.split()))
    .filter(bool)
)


@given(names)
def test_any_name_stays_text(name):
    (_, inline, _) = MarkdownIt("commonmark").enable("strikethrough").parse(escape(name))
    assert [(token.type, token.content) for token in inline.children] == [("text", name)]
    assert re.fullmatch(r"\w[\w.-]*", slug(name)) and slug(name) != slug(name + " ")
    table = pd.DataFrame({"image": [name], "split": "test", "label": name, name: np.float32(1 / 3)})
    assert probabilities_from_csv(probabilities_to_csv(table)).to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_in_a_browser(browser, awkward, tmp_path, width):
    write_report(awkward, tmp_path)
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1") == AWKWARD[0]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && document.images.length") == 7
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
    for descending in (False, True):
        page.click("#table-runs th:last-child")
        values = page.eval_on_selector_all(
            "#table-runs td:last-child", "cells => cells.map(cell => +cell.dataset.value)"
        )
        assert values == sorted(values, reverse=descending) and len(values) == 24
    assert events == [(tmp_path / "report.html").as_uri()]


def test_a_report_is_used_again_until_anything_in_it_changes(monkeypatch, tmp_path):
    builds, mine = [], tmp_path / "mine.yaml"
    monkeypatch.setattr(reuse, "build_report", lambda *given: builds.append(build_report(*given)) or builds[-1])
    mine.write_text("citation: Our lab\nsplit: ours\nmetric: auc\nresults: [{name: Old, value: 80}]\n")
    settings = ReportSettings(resamples=100, baselines=[str(mine)])

    def is_built(edit=lambda stored: None, settings=settings):
        stored, before = simulate(sweep={}, repeats=1, validation=0, test=30), len(builds)
        assert reuse.current_report([edit(stored) or stored], settings, None) == builds[-1]
        return len(builds) > before

    def rescored(stored):
        next(iter(stored.probabilities.values())).iloc[0, -1] *= 0.5

    def relinked(stored):
        return replace(stored, runs={key: replace(run, url="elsewhere") for key, run in stored.runs.items()})

    assert [is_built(), is_built(), is_built(rescored), is_built(rescored)] == [True, False, True, False]
    assert is_built() and is_built(relinked) and is_built()
    mine.write_text(mine.read_text().replace("80", "81"))
    assert is_built() and is_built(settings=settings.model_copy(update={"margin": 2}))


def test_reusing_a_report_imports_nothing_heavy():
    code = "import sys, bench.reporting.reuse; sys.exit(bool({'matplotlib', 'sklearn', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(bench.__file__).parents[1])


def test_a_report_destroys_nothing_that_it_did_not_write(awkward, tmp_path):
    folder = tmp_path / "report"
    folder.mkdir()
    theirs = {"report.md": "my draft", "results.json": '{"files": 3}', "notes.txt": "mine"}
    for name, text in theirs.items():
        (folder / name).write_text(text)
    assert sorted(path.read_text() for path in write_report(awkward, folder)) == ["my draft", '{"files": 3}']
    assert write_report(awkward, folder) == []

    for name in ("report.md", "tables/runs.tex"):
        (folder / name).write_text("edited")
    smaller = replace(awkward, files={name: text for name, text in awkward.files.items() if "tables/" not in name})
    assert write_report(smaller, folder) == [folder / "report-yours-2.md"]
    assert [path.name for path in folder.glob("tables/*")] == ["runs.tex"] and (folder / "notes.txt").exists()
    assert (folder / "report.md").read_bytes() == awkward.files["report.md"]

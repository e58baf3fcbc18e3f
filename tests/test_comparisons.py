"""`report.compare`, `report.predictions`, ablations and folds, against independent calculations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import recall_score, roc_auc_score

import bench
from bench.analysis.ablation import difference_over_seeds
from bench.analysis.outside import with_predictions
from bench.analysis.uncertainty import Bootstrap
from bench.errors import Refused
from bench.metrics import Truth
from bench.reporting import build
from bench.results import Task
from bench.study import Study, load_study
from tests.helpers import stored, write_study
from tests.simulated import BINARY, CLASSES, simulate, simulated_images, with_external

SIZES = {"resolution": [128, 224]}
SMALL, LARGE = "Level 1: 128 px", "Level 1: 224 px"


@pytest.fixture
def results():
    def of(*studies):
        studies = [replace(each, snapshot=with_predictions(each.snapshot, None)) for each in studies]
        return build.build_report(studies, Study.model_validate(studies[0].snapshot.study).report).results

    return of


def study(report, **options):
    settings = {"report": {"resamples": 200, **report}, **options.pop("settings", {})}
    return simulate(**{"sweep": SIZES, "repeats": 1, "settings": settings, **options})


def colleague(path, images, classes=CLASSES):
    signal = np.eye(len(classes))[pd.Index(classes).get_indexer(images["label"])]
    logits = signal + np.random.default_rng(7).normal(size=signal.shape)
    table = pd.DataFrame(softmax(logits, axis=1), pd.Index(images["image"]), list(classes))
    table.iloc[::-1].to_csv(path)
    return table


def mean_auc(table, labels):
    return np.mean([roc_auc_score(np.asarray(labels) == name, table[name]) for name in CLASSES[:2]])


def by_name(found):
    return {model["name"]: model for model in found["models"]}


def test_pairs_are_compared_overall_and_by_class(results, tmp_path):
    images = simulated_images().query("split == 'test'")
    theirs = colleague(tmp_path / "theirs.csv", images)
    pairs = [[LARGE, "colleague"], [SMALL, LARGE], ["headline", "Both"]]
    fusions = [{"name": "Both", "of": [LARGE, "Colleague"]}]
    fusions.append({**fusions[0], "name": "Fitted", "strategy": "weighted"})
    simulated = study(
        {"predictions": {"Colleague": str(tmp_path / "theirs.csv")}, "compare": pairs, "fusions": fusions}
    )
    found = results(simulated)
    ours = list(simulated.probabilities.values())[1].query("split == 'test'").set_index("image")[list(CLASSES)]

    first, models = found["comparisons"][0], by_name(found)
    assert list(first) == ["first", "second", "value", "low", "high", "p"]
    assert (first["first"], first["second"]) == (LARGE, "Colleague")
    assert first["value"] == pytest.approx(mean_auc(ours, images["label"]) - mean_auc(theirs, images["label"]))
    assert models["Both"]["test"]["value"] == pytest.approx(mean_auc(ours + theirs, images["label"]))
    assert "Level 3 fusion + Colleague" in models and "validation" in found["left_out"]["Fitted"]
    assert found["headline"] == results(study({}))["headline"]

    raw = np.array([row["Raw p"] for row in found["tables"]["comparisons"]])
    holm = np.minimum(np.maximum.accumulate(np.sort(raw) * [3, 2, 1]), 1)[raw.argsort().argsort()]
    assert [each["p"] for each in found["comparisons"]] == pytest.approx(holm)
    for row in found["tables"]["comparisons_by_class"][:2]:
        one, other = (roc_auc_score(images["label"] == row["Class"], each[row["Class"]]) for each in (ours, theirs))
        assert row["Difference low"] < row["Difference"] == pytest.approx(one - other)
    row = next(row for row in found["tables"]["comparisons_by_metric"] if row["Metric"] == "Accuracy")
    right = [(each.idxmax(axis=1) == images["label"].to_numpy()).mean() for each in (ours, theirs)]
    assert row["Difference"] == pytest.approx(right[0] - right[1])
    assert "figures/comparison_3.svg" in found["files"] and str(tmp_path) not in str(found)


def test_a_file_is_scored_as_bench_score_scores_it(results, tmp_path):
    images = simulated_images().query("split != 'train'")
    theirs = colleague(path := tmp_path / "theirs.csv", images)
    theirs.assign(decision=(called := (theirs * [3, 1, 1]).idxmax(axis=1))).to_csv(path)
    test = images.query("split == 'test'")
    test[["image", "label"]].to_csv(tmp_path / "truth.csv", index=False)
    fusions = [{"name": "Fitted", "of": ["headline", "Theirs"], "strategy": "weighted"}]
    report = {"predictions": {"Theirs": str(path)}, "compare": [["Theirs", "Fitted"]], "fusions": fusions}
    found = results(study(report, metric="balanced-accuracy"))
    recalls = recall_score(test["label"], called[test["image"]], labels=CLASSES, average=None)
    assert by_name(found)["Theirs"]["test"]["value"] == pytest.approx(recalls.mean())
    assert [row["First's score"] for row in found["tables"]["comparisons_by_class"]] == pytest.approx(recalls)
    assert [row["Sensitivity"] for row in found["tables"]["compared_decisions"][:2]] == pytest.approx(recalls[:2])
    assert by_name(found)["Fitted"]["validation"] is None


def test_unknown_names_are_refused_and_unfinished_ones_left_out(results):
    with pytest.raises(Refused, match=rf'(?s)"Focal", which is no model.*{SMALL}.*{LARGE}'):
        results(study({"compare": [[LARGE, "Focal"]]}))
    found = results(study({"compare": [[LARGE, SMALL]]}, missing=[0]))
    assert found["comparisons"] == [{"first": LARGE, "second": SMALL, **dict.fromkeys(["value", "low", "high", "p"])}]


def test_a_joint_report_understands_the_first_studys_names(results):
    first, other = study({"compare": [[LARGE, SMALL]]}, name="a"), study({}, name="b", settings={"seed": 1})
    [alone], [joint] = results(first)["comparisons"], results(first, other)["comparisons"]
    assert joint == {**alone, "first": "Level 1: a, 224 px", "second": "Level 1: a, 128 px"}
    with pytest.raises(Refused, match=r"(?s)Study: c.*Study: b"):
        results(study({"compare": [["Study: a", "Study: c"]]}, name="a"), other)


def test_files_must_cover_whole_sets_and_say_which(results, tmp_path):
    images, path = simulated_images(), str(tmp_path / "theirs.csv")
    test = images.query("split == 'test'")
    colleague(path, test[3:])
    with pytest.raises(Refused, match=r"report\.predictions\.T: .* lacks 3 of the 120 test images"):
        results(study({"predictions": {"T": path}}))
    colleague(path, test).assign(decision="melanoma.").to_csv(path)
    with pytest.raises(Refused, match="a decision that is no class"):
        results(study({"predictions": {"T": path}}))
    colleague(path, test)
    with pytest.raises(Refused, match='would be called "Stacking"'):
        results(study({"predictions": {"Stacking": path}}))
    sealed = results(study({"predictions": {"T": path}, "compare": [["T", LARGE]]}, data={"score_test": False}))
    assert by_name(sealed)["T"]["test"] is None and sealed["comparisons"][0]["value"] is None

    external = with_external(images, {"Other": list(CLASSES) * 80})  # its names are those of the study's own images
    theirs = colleague(path, other := external["images"].query("split == 'Other'"))
    with pytest.raises(Refused, match="say which set the file is for"):
        results(study({"predictions": {"T": path}}, **external))
    found = results(study({"predictions": {"T": {"Other": path}}, "compare": [["T", LARGE]]}, **external))
    assert found["comparisons"][0]["value"] is None
    [row] = found["tables"]["external_Other_comparisons"]
    assert row["First's score"] == pytest.approx(mean_auc(theirs, other["label"]))


def test_an_ablation_has_one_table_and_leaves_the_headline_alone(results):
    changes = {"Small": {"resolution": 128}, "Adam": {"optimiser": "adam"}}
    simulated = study({"compare": [["Small", "Baseline"]]}, sweep={}, repeats=3, settings={"ablation": changes})
    found = results(simulated)
    tests = [table.query("split == 'test'") for table in simulated.probabilities.values()]
    scores = np.reshape([mean_auc(table, table["label"]) for table in tests], (3, 3))
    rows = found["tables"]["ablation"]
    assert [row["Change"] for row in rows] == ["Baseline", "Small", "Adam"] and "contrasts" not in found["tables"]
    assert [row["Test mean AUC"] for row in rows] == pytest.approx(scores.mean(1))
    assert [row["SD over seeds"] for row in rows] == pytest.approx(scores.std(1, ddof=1))
    seeds_alone = stats.ttest_rel(scores[1], scores[0])
    assert rows[1]["Minus baseline"] == pytest.approx(scores[1].mean() - scores[0].mean())
    assert rows[1]["Minus baseline low"] < seeds_alone.confidence_interval().low
    assert rows[1]["Holm p"] > seeds_alone.pvalue
    assert found["headline"] == {**results(study({}, sweep={}, repeats=3))["headline"], "name": "Baseline"}
    led = results(study({"headline": "Small"}, sweep={}, settings={"ablation": changes}))
    once = led["tables"]["ablation"][1]
    assert (led["headline"]["name"], led["headline"]["value"]) == ("Small", once["Test mean AUC"])
    assert once["Minus baseline"] and once["Minus baseline low"] is once["Holm p"] is None


def test_an_ablations_interval_covers_the_seeds_luck():
    """Both arms have the same law, and a seed moves an arm's skill, which no bootstrap of the images can see."""
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    bootstrap = Bootstrap(Truth(Task(classes=BINARY, scored=BINARY[1:]), labels), np.full(600, ""), 100)
    covered = []
    for _ in range(60):
        logits = labels * rng.normal(1.2, 0.4, (6, 1)) + rng.normal(size=600) + rng.normal(0, 0.2, (6, 600))
        scores = [bootstrap.score(np.c_[-each, each]) for each in logits]
        gap = difference_over_seeds(bootstrap, scores[:3], scores[3:])
        covered.append(gap.low < 0 < gap.high)
        assert covered[-1] == (gap.p > 0.05)
    assert np.mean(covered) >= 0.9


def test_each_fold_is_scored(results):
    simulated = study({}, sweep={}, folds=5)
    held_out = [table.query("split == 'validation'") for table in simulated.probabilities.values()]
    scores, pooled = [mean_auc(table, table["label"]) for table in held_out], pd.concat(held_out)
    [row] = results(simulated)["tables"]["folds"]
    assert [row[f"Fold {number}"] for number in range(1, 6)] == pytest.approx(scores)
    assert [row["Mean"], row["Mean SD"]] == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])
    assert row["Pooled"] == pytest.approx(mean_auc(pooled, pooled["label"]))


def test_the_short_form_of_an_ablation(tmp_path):
    written = {"Optimizer": "adam", "resolution": [48, 64], "No tricks": {"test-views": 1, "augmentation": "none"}}
    loaded = load_study(write_study(tmp_path / "study.yaml", ablation=written, repeats=2))
    assert list(loaded.arms) == ["Baseline", "Optimiser adam", "Resolution 48 px", "Resolution 64 px", "No tricks"]
    assert [recipe.resolution for recipe in loaded.recipes] == [32, 32, 48, 64, 32]
    assert len({loaded.run_name(cell) for cell in loaded.cells}) == 10
    assert Study.model_validate(loaded.model_dump(mode="json")).cells == loaded.cells


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ablation": {"resolution": 32}}, 'ablation.resolution gives the same runs as "Baseline"'),
        ({"ablation": {"svm_c": 3}}, "a method that does not read it"),
        ({"ablation": {"los": "focal"}}, 'did you mean "loss"'),
        ({"ablation": {"Mine": {"epochs": "many"}}}, r"ablation\.Mine\.epochs is"),
        ({"ablation": {"baseline": {"epochs": 2}}}, "makes a second"),
        ({"ablation": ["loss"]}, "must hold indented lines"),
        ({"ablation": {"epochs": 2}, "sweep": SIZES}, "cannot go with sweep"),
        ({"report": {"compare": [["A", "B", "C"]]}}, "must be two names"),
        ({"report": {"compare": [["A", {"Level 1": "64 px"}]]}}, "quote one"),
        ({"report": {"compare": [["A", "B"], ["b", "a"]]}}, "repeats an earlier pair"),
        ({"report": {"predictions": {"A": ["a.csv", "b.csv"]}}}, "a file for each set"),
        ({"report": {"fusions": [{"name": "F", "of": ["A", "B"]}]}}, "from report.predictions"),
    ],
)
def test_mistakes_are_refused_with_their_line(tmp_path, keys, message):
    with pytest.raises(Refused, match=rf"line \d+: .*{message}"):
        load_study(write_study(tmp_path / "study.yaml", **keys))


def test_score_takes_a_subset_of_either_side(tmp_path):
    images = simulated_images()
    images[["image", "label"]][:200].to_csv(truth := tmp_path / "truth.csv", index=False)
    theirs = colleague(path := tmp_path / "theirs.csv", images[50:]).assign(decision="nevus", warning="")
    theirs.iloc[0] = [np.nan, np.nan, np.nan, "", "cannot be read"]
    theirs.to_csv(path)
    scores = bench.score(truth, path, quiet=True)
    assert scores["images"] == 149
    assert scores["headline"]["value"] == pytest.approx(mean_auc(theirs[1:150], images["label"][51:200]))
    assert "lacks 51 images" in scores["warnings"][0] and "has 40 images that the truth lacks" in scores["warnings"][1]


def test_the_titans_against_an_independent_paired_bootstrap(results, shared):
    truth = pd.read_csv(shared / "isic2017/ISIC-2017_Test_v2_Part3_GroundTruth.csv", index_col=0)
    file = shared / "predictions/isic2017-test-recod-titans.csv"
    titans = pd.read_csv(file, header=None, index_col=0, names=CLASSES[:2]).loc[truth.index]
    labels = truth.assign(nevus=0.5).idxmax(axis=1).to_numpy()
    images = simulated_images(test=600)
    images.loc[images["split"] == "test", ["image", "label"]] = np.c_[truth.index, labels]
    report = {"predictions": {"Titans": str(file)}, "compare": [["headline", "Titans"]]}
    simulated = study(report, sweep={}, images=images)
    found = results(simulated)
    assert by_name(found)["Titans"]["test"]["value"] == pytest.approx(0.908019, abs=5e-7)

    [ours] = (table.query("split == 'test'") for table in simulated.probabilities.values())
    rng, strata = np.random.default_rng(0), [np.flatnonzero(labels == name) for name in CLASSES]
    drawn = np.hstack([rng.choice(rows, (2000, len(rows))) for rows in strata])

    def resampled(table, name):
        is_case = labels[drawn[0]] == name
        ranks = stats.rankdata(table[name].to_numpy()[drawn], axis=1)[:, is_case]
        return (ranks.mean(1) - (is_case.sum() + 1) / 2) / (~is_case).sum()

    gaps = np.mean([resampled(ours, name) - resampled(titans, name) for name in CLASSES[:2]], axis=0)
    [pair] = found["comparisons"]
    assert pair["value"] == pytest.approx(mean_auc(ours, labels) - mean_auc(titans, labels))
    assert [pair["low"], pair["high"]] == pytest.approx(np.quantile(gaps, [0.025, 0.975]), abs=0.005)
    assert pair["p"] == pytest.approx(2 * min((gaps <= 0).mean(), (gaps >= 0).mean()), abs=0.05)


@pytest.mark.slow
def test_predictions_are_checked_before_training_and_stored_with_the_study(project):
    keys = {"data": {"format": "synthetic", "count": 90}, "ablation": {"test_views": 1}}
    write_study(**keys, report={"compare": ["Baseline", "Nobody"]})
    with pytest.raises(Refused, match=r"(?s)Nobody.*Test views 1"):
        bench.run("study.yaml", "cpu", quiet=True)
    write_study(**keys)
    assert len(bench.run("study.yaml", "cpu", quiet=True).trained) == 1
    snapshot = stored().snapshot
    colleague("theirs.csv", snapshot.manifest, snapshot.task.classes)
    write_study(**keys, report={"predictions": {"Colleague": "theirs.csv"}, "compare": ["Baseline", "Colleague"]})
    expected = bench.report("study.yaml", quiet=True).results["comparisons"]
    Path("theirs.csv").unlink()
    for name in ("tiny", "study.yaml"):
        report = bench.report(name, quiet=True)
        assert report.results["comparisons"] == expected and expected[0]["value"] is not None
    assert str(project) not in report.html.read_text()
    assert bench.run("study.yaml", "cpu", quiet=True).report.results["comparisons"] == expected

"""What every entry of METRICS must do, and that one entry is all that a new metric needs."""

import re
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from sklearn import metrics as sk

import bench
from bench.metrics import METRICS, DecisionMetric, RankingMetric, Truth, auc, ratio
from bench.reporting.build import build_report
from bench.study import DataSettings
from bench.sweep import jobs
from tests.helpers import mlflow_runs, stored, write_study, write_table
from tests.simulated import BINARY, simulate
from tests.test_fisher import TABLE
from tests.test_report import QUICK, numbers
from tests.test_statistics import THREE, TWO, alone, noisy, seeds

LABELS = np.arange(400) % 4 % 3


def worst_recall(labels, called, weights):
    classes = [labels == k for k in np.unique(labels)]
    return np.min([ratio(weights[rows & (called == labels)].sum(0), weights[rows].sum(0)) for rows in classes], axis=0)


TOYS = {
    "worst-recall": DecisionMetric("worst recall", worst_recall, is_balanced=True),
    "area": replace(METRICS["auc"], name="area"),
    "bootstrapped-area": RankingMetric("bootstrapped area", auc),
}


@pytest.fixture(autouse=True)
def toys(monkeypatch):
    for name, metric in TOYS.items():
        monkeypatch.setitem(METRICS, name, metric)


def truth_of(metric, labels=LABELS):
    return Truth(THREE.model_copy(update={"metric": metric}), labels)


def compared(metric):
    bootstrap, rng = alone(truth_of(metric)), np.random.default_rng(0)
    better, worse = (bootstrap.score(noisy(LABELS, rng, strength)) for strength in (2, 0.5))
    return better, bootstrap.difference(better, worse), bootstrap.difference(better, better)


@pytest.mark.parametrize("name", [*METRICS, *TOYS])
def test_every_metric_keeps_the_contract(name):
    assert DataSettings(format="synthetic", metric=name.upper()).metric == name
    rng, truth = np.random.default_rng(0), truth_of(name)
    assert truth.score(np.eye(3)[LABELS]) == pytest.approx(METRICS[name].scale.best)

    probabilities, weights = noisy(LABELS, rng), rng.integers(0, 3, (len(LABELS), 2))
    repeated = [truth_of(name, LABELS.repeat(n)).score(probabilities.repeat(n, 0)) for n in weights.T]
    assert truth.scores(probabilities, weights) == pytest.approx(repeated)

    score, gap, no_gap = compared(name)
    assert 0 <= score.interval[0] < score.value < score.interval[1] <= METRICS[name].scale.best
    assert 0 < gap.low < gap.value < gap.high and gap.p < 0.01
    assert no_gap.low < 0 < no_gap.high and no_gap.p == 1


@given(seeds)
def test_the_ranking_metrics_agree_with_scikit_learn_ties_included(seed):
    rng = np.random.default_rng(seed)
    size, share = rng.integers(3, 200), rng.random()
    labels = np.r_[0, 1, rng.random(size) < share].astype(int)
    probabilities, weights = (
        noisy(labels, rng, 3 * rng.random(), 2).round(rng.integers(4)),
        rng.integers(0, 4, size + 2),
    )
    weights = np.c_[np.ones_like(weights), weights + (np.arange(size + 2) < 2)]
    truth, score = Truth(TWO, labels), probabilities[:, 1]
    references = {
        "auc": lambda **how: sk.roc_auc_score(labels, score, **how),
        "pauc": lambda **how: 0.02 + 0.36 * (sk.roc_auc_score(1 - labels, -score, max_fpr=0.2, **how) - 0.5),
        "average-precision": lambda **how: sk.average_precision_score(labels, score, **how),
    }
    for name, theirs in references.items():
        expected = [theirs(), *(theirs(sample_weight=column) for column in weights.T)]
        ours = [truth.score(probabilities, name), *truth.scores(probabilities, weights, name)]
        assert ours == pytest.approx(expected, abs=1e-9, rel=0)


@given(seeds)
def test_macro_f1_agrees_with_scikit_learn_over_the_classes_present(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, rng.integers(2, 4), 30)
    probabilities, weights = noisy(labels, rng).round(1), rng.integers(1, 4, (30, 2))
    is_tied = np.diff(np.sort(probabilities))[:, -1] == 0
    called = np.where(is_tied, -1, probabilities.argmax(1))
    options = {"labels": np.unique(labels), "average": "macro"}
    expected = [sk.f1_score(labels, called, sample_weight=column, **options) for column in weights.T]
    assert truth_of("macro-f1", labels).scores(probabilities, weights) == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.draws
def test_a_pauc_is_printed_as_isic_2024_prints_it():
    built = build_report([simulate(classes=BINARY, metric="pauc")], QUICK)
    text, headline = built.files["report.md"].decode(), built.results["headline"]
    assert "pAUC of {value:.4f} (95% CI {low:.4f} to {high:.4f})".format(**headline) in text
    assert "0 to 0.2, and chance gives 0.02" in text and "at most 0.002 below" in text
    assert not re.search(r"\d points|in points|PAUC", text) and b"(%)" not in built.files["figures/cost.svg"]
    assert built.results["metrics"]["pauc"].items() <= headline.items()
    assert numbers(simulate(classes=BINARY))["metrics"]["pauc"] == built.results["metrics"]["pauc"]


def test_two_classes_need_a_positive_one(project):
    metrics = numbers(simulate(classes=("a", "b")))["metrics"]
    assert [name for name, score in metrics.items() if np.isnan(score["value"])] == ["pauc", "average-precision"]
    data = {"format": "table", "path": str(write_table(".", ("a", "b"))), "metric": "pauc"}
    with pytest.raises(bench.Refused, match=r"set data\.positive to a or b"):
        bench.plan(write_study(data=data), "cpu", quiet=True)
    assert bench.plan(write_study(data={**data, "positive": "a"}), "cpu", quiet=True).to_do


@pytest.mark.parametrize("search", [{}, {"search": {"trials": 2, "ranges": {"learning_rate": [1e-4, 1e-2]}}}])
def test_runs_from_before_a_metric_existed_need_no_training_for_it(project, monkeypatch, search):
    write_table(".")
    rest = {**search, "report": {"resamples": 100}}
    with monkeypatch.context() as older:
        older.setattr(jobs, "summary", lambda truth, probabilities: {"auc": truth.score(probabilities)})
        before = bench.run(write_study(data=TABLE, **rest), "cpu", quiet=True).report.results
    after = bench.run(write_study(data={**TABLE, "metric": "pauc"}, **rest), "cpu", quiet=True)
    assert (
        not (after.trained or after.rescored or after.failed) and after.report.results["headline"]["metric"] == "pauc"
    )
    assert after.report.results["metrics"] == before["metrics"]
    assert all(0 <= trial.score <= 0.2 for trial in stored().trials)


def test_the_auc_under_another_name_gives_the_same_interval_and_p():
    (score, gap, _), (twin, twins_gap, _) = compared("auc"), compared("area")
    assert (score.interval, astuple(gap)) == (twin.interval, astuple(twins_gap)) and gap.p < 1e-6


def test_an_unknown_metric_is_refused_with_the_choices(project):
    with pytest.raises(bench.Refused, match=r'line \d+: data.metric is "f2"; choose from auc, .*worst-recall'):
        bench.plan(write_study(data={"format": "synthetic", "metric": "f2"}), quiet=True)


def test_a_new_metric_steers_a_search_and_is_logged_reported_and_predicted_with(project):
    write_table(".")
    search = {"trials": 2, "ranges": {"learning_rate": [1e-4, 1e-2]}}
    study = write_study(data={**TABLE, "metric": "worst-recall"}, search=search, report={"resamples": 100})
    bench.plan(study, "cpu", quiet=True)
    bench.run(study, "cpu", quiet=True)
    logged = [run.data.metrics for run in mlflow_runs()]
    assert sorted(trial.score for trial in stored().trials) == sorted(run["validation_worst_recall"] for run in logged)
    assert all(run["test_area"] == run["test_auc"] for run in logged)

    results = bench.report(study, quiet=True).results
    assert results["headline"]["metric"] == "worst-recall" and "a test worst recall of" in results["summary"][0]
    assert bench.predict(study, "img", device="cpu", quiet=True)["decision"].notna().all()

"""What every entry of METRICS must do, and that one entry is all that a new metric needs."""

from dataclasses import astuple, replace

import numpy as np
import pytest

import bench
from bench.metrics import METRICS, DecisionMetric, RankingMetric, Truth, auc, ratio
from bench.study import DataSettings
from tests.helpers import mlflow_runs, stored, write_study, write_table
from tests.test_fisher import TABLE
from tests.test_statistics import THREE, alone, noisy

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
    assert truth.score(np.eye(3)[LABELS]) == pytest.approx(1)

    probabilities, weights = noisy(LABELS, rng), rng.integers(0, 3, (len(LABELS), 2))
    repeated = [truth_of(name, LABELS.repeat(n)).score(probabilities.repeat(n, 0)) for n in weights.T]
    assert truth.scores(probabilities, weights) == pytest.approx(repeated)

    score, gap, no_gap = compared(name)
    assert 0 <= score.interval[0] < score.value < score.interval[1] <= 1
    assert 0 < gap.low < gap.value < gap.high and gap.p < 0.01
    assert no_gap.low < 0 < no_gap.high and no_gap.p == 1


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

import json
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

import bench
from bench.analysis import clinical
from bench.analysis.uncertainty import Bootstrap, Difference, holm
from bench.data.formats.isic import ISIC2018_CLASSES
from bench.fusion import STRATEGIES, Evidence, Unavailable
from bench.metrics import Truth
from bench.results import Task
from bench.results.trials import pareto_front
from perf.coverage import Design, coverage
from tests.helpers import command

THREE = Task(classes=("a", "b", "c"), scored=("a", "b", "c"))
TWO = Task(classes=("no", "yes"), scored=("yes",))
seeds = st.integers(0, 10**6)


def noisy(labels, rng, strength=1.0, classes=3):
    return softmax(strength * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes)), axis=1)


def alone(truth, resamples=500):
    return Bootstrap(truth, np.full(len(truth.labels), ""), resamples)


@given(seeds)
def test_weighted_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(40) % 7 % 3)
    truth, smooth, weights = Truth(THREE, labels), noisy(labels, rng), rng.integers(1, 4, (40, 1))
    tied, options = smooth.round(1), {"sample_weight": weights[:, 0]}
    aucs = [sk.roc_auc_score(labels == k, tied[:, k], **options) for k in range(3)]
    assert truth.scores(tied, weights, "auc") == pytest.approx([np.mean(aucs)])
    for name, theirs in (("accuracy", sk.accuracy_score), ("balanced-accuracy", sk.balanced_accuracy_score)):
        assert truth.scores(smooth, weights, name) == pytest.approx([theirs(labels, smooth.argmax(1), **options)])
    np.testing.assert_allclose(
        clinical.roc_curve(labels == 0, tied[:, 0]), sk.roc_curve(labels == 0, tied[:, 0], drop_intermediate=False)[:2]
    )
    assert (clinical.confusion(truth, smooth)[:, :3] == sk.confusion_matrix(labels, smooth.argmax(1))).all()
    assert clinical.calibration(labels, smooth).brier == pytest.approx(sk.brier_score_loss(labels, smooth))


def test_the_official_rules():
    truth, probabilities = Truth(TWO, np.array([0, 1, 1])), np.array([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])
    assert truth.score(probabilities, "balanced-accuracy") == 0.75
    point = clinical.operating_point(truth.labels == 1, probabilities[:, 1])
    assert point == {"sensitivity": 0.5, "specificity": 1, "precision": 1}
    assert np.isnan(Truth(TWO, np.array([0, 0, 0])).score(probabilities))


def textbook_delong(positive, one, other):
    """DeLong, DeLong and Clarke-Pearson (1988), with the full matrices of comparisons."""
    kernels = [np.heaviside(scores[positive, None] - scores[None, ~positive], 0.5) for scores in (one, other)]
    covariance = sum(np.cov([k.mean(axis) for k in kernels]) / kernels[0].shape[1 - axis] for axis in (0, 1))
    error = np.sqrt(np.array([1, -1]) @ covariance @ np.array([1, -1]))
    gap = kernels[0].mean() - kernels[1].mean()
    return gap, 1.959964 * error


@given(seeds)
def test_delong_agrees_with_the_textbook_on_many_cases(seed):
    rng = np.random.default_rng(seed)
    labels = (np.arange(900) % 3 == 0).astype(int)
    one, other = (noisy(labels, rng, strength, 2).round(1) for strength in (1, 1.5))
    bootstrap = alone(Truth(TWO, labels), 10)
    ours = bootstrap.difference(bootstrap.score(one), bootstrap.score(other))
    gap, arm = textbook_delong(labels == 1, one[:, 1], other[:, 1])
    assert ours.value == pytest.approx(gap) and arm < gap - ours.low < arm + 0.001
    towards_zero = gap - ours.low if gap > 0 else ours.high - gap
    assert ours.p == pytest.approx(2 * NormalDist().cdf(-1.959964 * abs(gap) / towards_zero), rel=1e-4)


@pytest.mark.parametrize(
    ("metric", "copies"), [("auc", 1), ("auc", 4), ("balanced-accuracy", 1), ("balanced-accuracy", 4)]
)
@pytest.mark.slow
def test_intervals_cover_about_95_percent(metric, copies):
    """With several photographs per lesion, only a clustered interval is wide enough."""
    rng, task = np.random.default_rng(0), THREE.model_copy(update={"metric": metric})
    many, lesions = np.arange(600_000) % 4 % 3, np.arange(240) % 4 % 3
    true_one, true_other = (Truth(task, many).score(noisy(many, rng, strength)) for strength in (1.2, 0.8))
    bootstrap = Bootstrap(Truth(task, lesions.repeat(copies)), np.arange(240).repeat(copies).astype(str), 500)
    covered = []
    for _ in range(500):
        one, other = (bootstrap.score(noisy(lesions, rng, strength).repeat(copies, 0)) for strength in (1.2, 0.8))
        gap = bootstrap.difference(one, other)
        covered.append([one.interval[0] <= true_one <= one.interval[1], gap.low <= true_one - true_other <= gap.high])
    print("coverage", metric, copies, np.mean(covered, axis=0))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


@pytest.mark.parametrize(
    "design",
    [
        Design("nearly perfect", (10, 60), 0.98),
        Design("chance", (5, 60), 0.5),
        Design("obvious or missed", (10, 60), 0.9, misses=True),
        Design("clusters", (10, 60), 0.9, images=2, patients=True),
        Design("one rare class of four", (1, 12, 20, 40), 0.8),
    ],
    ids=lambda design: design.kind,
)
def test_intervals_on_few_cases_are_stated_and_cover(design):
    for row in coverage(design, 150, 200):
        assert row["stated"] == 1 and min(row["score"], row["difference"]) >= 0.9, row


@pytest.mark.slow
def test_intervals_allow_for_the_bias_of_many_small_classes():
    [row] = coverage(Design("many classes", (8,) * 20, 0.9), 60, 100, ["average-precision"])
    assert row["score"] >= 0.9


@pytest.mark.parametrize(("metric", "low"), [("auc", 0.870), ("balanced-accuracy", 0.870), ("accuracy", 0.981)])
def test_a_perfect_score_on_ten_positives_has_an_interval(metric, low):
    labels = (np.arange(210) < 10).astype(int)
    bootstrap = alone(Truth(TWO.model_copy(update={"metric": metric}), labels))
    score = bootstrap.score(np.eye(2)[labels])
    same = bootstrap.difference(score, score)
    assert score.interval == pytest.approx((low, 1), abs=1e-3)
    assert (same.low, same.high, same.p) == pytest.approx((low - 1, 1 - low, 1), abs=1e-3)


@pytest.mark.parametrize(("lesions", "is_stated"), [(1, False), (4, False), (5, True)])
def test_an_interval_needs_five_lesions_however_many_images(lesions, is_stated):
    labels = (np.arange(100) < 20).astype(int)
    groups = np.where(labels, (np.arange(100) % lesions).astype(str), "")
    bootstrap, rng = Bootstrap(Truth(TWO, labels), groups, 200), np.random.default_rng(0)
    one, other = (bootstrap.score(noisy(labels, rng, strength, 2)) for strength in (3, 0))
    gap = bootstrap.difference(one, other)
    assert np.isfinite([*one.interval, gap.low, gap.high, gap.p]).tolist() == [is_stated] * 5 and gap.value > 0.2
    assert (f"only {lesions} case" in bootstrap.support.why_no_interval("images")) != is_stated


def test_a_few_disagreements_cannot_be_significant():
    labels = np.arange(200) % 2
    bootstrap = alone(Truth(TWO.model_copy(update={"metric": "accuracy"}), labels))
    one, other = (bootstrap.score(np.eye(2)[labels ^ (np.arange(200) < wrong)]) for wrong in (0, 5))
    assert bootstrap.difference(one, other).p >= 1 / 16


def test_a_large_class_is_resampled_by_the_same_law(monkeypatch):
    labels = (np.arange(900) % 3 == 0).astype(int)
    truth = Truth(TWO.model_copy(update={"metric": "accuracy"}), labels)
    probabilities = noisy(labels, np.random.default_rng(0), 1, 2)
    plain = alone(truth, 4000).score(probabilities)
    monkeypatch.setattr("bench.analysis.uncertainty._LARGE_STRATUM", 10)
    quick = alone(truth, 4000).score(probabilities)
    assert (quick.resampled != plain.resampled).any() and quick.interval == pytest.approx(plain.interval, abs=0.003)


def test_holm():
    adjusted = holm([Difference(0, 0, 0, p) for p in (0.01, 0.04, 0.03, 0.005, 0.9)])
    assert [difference.p for difference in adjusted] == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


def test_pareto_front():
    assert pareto_front([1, 1, 2, 3, 9], [0.5, 0.6, 0.55, 0.8, 0.8]) == [1, 3]


def evidence(seed, strengths=(1, 1.5, 0.5, 1), size=90):
    rng, labels = np.random.default_rng(seed), np.arange(size) % 3
    ages = pd.DataFrame(
        {"age": (40 + 15 * labels + rng.integers(0, 20, size)).astype(str), "sex": rng.choice(["f", "m", ""], size)}
    )
    return Evidence(np.stack([noisy(labels, rng, strength) for strength in strengths]), Truth(THREE, labels), ages)


def fit(name, known):
    return STRATEGIES[name].fit(len(known.probabilities), known)


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_keeps_the_contract(name):
    known, new = evidence(0), evidence(1)
    fused = fit(name, known).apply(new.probabilities, new.metadata)
    assert fused.shape == (90, 3) and ((fused >= 0) & (fused <= 1)).all()
    assert fused.sum(1).mean() == pytest.approx(1, abs=0.01)
    assert new.truth.score(fused) > np.mean([new.truth.score(member) for member in new.probabilities])

    backwards = fit(name, Evidence(known.probabilities[::-1], known.truth, known.metadata))
    np.testing.assert_allclose(backwards.apply(new.probabilities[::-1], new.metadata), fused, atol=1e-5)
    np.testing.assert_allclose(
        backwards.apply(new.probabilities[::-1, ::-1], new.metadata[::-1])[::-1], fused, atol=1e-5
    )

    certain = Evidence(np.eye(3)[known.truth.labels][None], known.truth, known.metadata)
    assert known.truth.score(fit(name, certain).apply(certain.probabilities, certain.metadata)) == 1
    if backwards.weights is not None:
        np.testing.assert_allclose(np.tensordot(backwards.weights[::-1], new.probabilities, 1), fused, atol=1e-5)
    if backwards.fitted:
        with pytest.raises(Unavailable):
            STRATEGIES[name].fit(4, None)


def test_the_rank_mean_has_the_auc_of_mean_ranks():
    known = evidence(0)
    fused = fit("rank", known).apply(known.probabilities, known.metadata)
    assert known.truth.score(fused) == known.truth.score(known.probabilities.argsort(1).argsort(1).mean(0))


def test_fitted_strategies_find_what_helps():
    known, new = evidence(0, (0, 3, 0)), evidence(1, (0.3, 0.3))
    assert all(fit(name, known).weights[1] > 0.7 for name in ("weighted", "greedy"))
    plain, informed = (
        fit(name, evidence(2, (0.3, 0.3))).apply(new.probabilities, new.metadata)
        for name in ("stacking", "stacking-metadata")
    )
    assert new.truth.score(informed) > new.truth.score(plain) + 0.1


@pytest.mark.parametrize(
    ("part", "split", "known"),
    [("Test_v2", "test", (0.873511, 0.942527, 0.908019)), ("Validation", "validation", (0.907778, 0.994929, 0.951354))],
)
def test_score_gives_the_known_answers(shared, part, split, known):
    files = (
        shared / f"isic2017/ISIC-2017_{part}_Part3_GroundTruth.csv",
        shared / f"predictions/isic2017-{split}-recod-titans.csv",
    )
    scores = json.loads(command("score", *files, "--json").stdout)
    assert [*(each["auc"] for each in scores["classes"].values()), scores["headline"]["value"]] == pytest.approx(
        known, abs=5e-7
    )


def test_score_states_no_interval_for_one_melanoma(tmp_path, capsys):
    names = pd.Index([f"ISIC_{n:07}" for n in range(40)], name="image")
    truth = pd.DataFrame(np.eye(3)[[0] + [1] * 12 + [2] * 27, :2], names, ["melanoma", "seborrheic_keratosis"])
    truth.to_csv(path := tmp_path / "truth.csv")
    scores = bench.score(path, path)
    assert [scores["headline"][key] for key in ("value", "low", "high")] == [1, None, None]
    assert [each["low"] for each in scores["classes"].values()] == [None, pytest.approx(0.88, abs=0.01)]
    printed = capsys.readouterr().out
    assert printed.count("only 1 case of melanoma") == 1 and "undefined" not in printed


def test_score_follows_the_rules_of_2018(tmp_path):
    names = pd.Index([f"ISIC_{35062 + n:07}" for n in range(14)], name="image")
    truth = pd.DataFrame(np.eye(7)[np.arange(14) % 7], names, ISIC2018_CLASSES)
    truth.to_csv(tmp_path / "truth.csv")
    guesses = truth.copy()
    guesses.iloc[0], guesses.loc["ISIC_0035068"] = 1 / 7, np.eye(7)[0]

    def score(table, **options):
        table.to_csv(tmp_path / "guesses.csv", **options)
        return bench.score(tmp_path / "truth.csv", tmp_path / "guesses.csv", quiet=True)["headline"]

    assert score(guesses)["value"] == pytest.approx(6.5 / 7)
    assert score(guesses) == score(guesses, header=False) == score(guesses.iloc[::-1, ::-1], sep=";", decimal=",")
    for table, message in (
        (guesses.rename(index=lambda name: f"{name}0"), "lacks all 13 images"),
        (guesses * 100, "from 0 to 1"),
        (pd.concat([guesses, guesses[:1]]), "repeats an image"),
        (guesses.drop(columns="DF"), 'no column "DF"'),
    ):
        with pytest.raises(bench.Refused, match=message):
            score(table)

import random
from pathlib import Path

import optuna
import pytest
from mlflow import MlflowClient
from optuna.storages.journal import JournalFileBackend, JournalStorage

import bench
from bench.analysis.importance import importances
from bench.results import Trial
from bench.study import load_study
from bench.sweep.progress import Progress
from bench.tracking.location import Location
from bench.training.memory import MemoryBudget
from bench.training.store import Activations
from tests.helpers import mlflow_runs, stored, sweep, write_study, write_table

pytestmark = pytest.mark.usefixtures("project")

RANGES = {"learning_rate": [1e-5, 1e-1], "resolution": {"low": 16, "high": 24, "step": 8}}


def write_search(name="tiny", recipe=None, data=None, sweep=None, ranges=RANGES, **search):
    path = write_study(
        name=name,
        data=data,
        recipe={"epochs": 3, "augmentation": "none", "test_views": 1, **(recipe or {})},
        sweep=sweep,
        search={"ranges": ranges, **search},
    )
    if "resolution" in ranges:
        path.write_text(path.read_text().replace("  resolution: 32\n", ""))
    return path


def course(name="tiny"):
    return [(t.number, t.choices, t.state, t.score, t.curve) for t in stored(name).trials]


class Interrupt(Progress):
    def __init__(self, trial):
        self.trial = trial

    def advanced(self, run, phase, fraction, status):
        if run.expected.settings["trial"] == self.trial and phase == "training":
            raise KeyboardInterrupt


def test_a_search_prunes_keeps_its_budget_and_resumes_as_if_never_stopped(monkeypatch):
    fills, fill = [], Activations.fill
    with monkeypatch.context() as patch:
        patch.setattr(Activations, "fill", lambda self, *rest: (fills.append(self.rows), fill(self, *rest)))
        result = bench.run(write_search("calm", sweep={"optimiser": ["sgdm", "adam"]}, trials=13, fuse=3), quiet=True)
    assert len(fills) == 2 * 3  # two resolutions, three splits
    with pytest.raises(KeyboardInterrupt):
        sweep(write_search(sweep={"optimiser": ["sgdm", "adam"]}, trials=12), progress=Interrupt(11))
    assert [trial.state for trial in stored().trials][11:] == ["running"]
    assert len(sweep().trained + sweep().pruned) <= 1 and course() == course("calm")[:12]
    sweep(write_search(sweep={"optimiser": ["sgdm", "adam"]}, trials=13))
    assert course() == course("calm")

    states = [trial.state for trial in stored("calm").trials]
    journal = JournalStorage(JournalFileBackend("mlruns/bench/tiny.optuna.log"))
    assert [t.state.name.lower() for t in optuna.load_study(study_name="tiny", storage=journal).trials] == states
    pruned = [run for run in mlflow_runs("calm") if run.info.run_name.endswith("(pruned)")]
    assert len(pruned) == len(result.pruned) == states.count("pruned") > 0 and not result.failed
    assert {run.info.status for run in pruned} == {"KILLED"}

    results, complete = result.report.results, [t for t in stored("calm").trials if t.state == "complete"]
    assert results["headline"]["name"] == "The mean of the best 3 trials" and not results["warnings"][2:]
    picked = {model["settings"]["trial"] for model in results["models"] if model["kind"] == "run"}
    assert picked == {t.number for t in sorted(complete, key=lambda t: -t.score)[:3]}
    assert {"trials", "importance", "trial_front"} <= results["tables"].keys()
    assert (result.report.folder / "figures/history.svg").exists() and "pruned after" in result.report.html.read_text()


def test_shuffling_the_test_labels_changes_no_trial():
    table, data = write_table(".", count=48), {"format": "table", "path": "labels.csv"}
    sweep(write_search("first", data=data, trials=12))
    lines = table.read_text().splitlines()
    tested = [line for line in lines if line.endswith("test")]
    labels = [line.split(",")[1] for line in tested]
    random.Random(0).shuffle(labels)
    shuffled = [f"{line.split(',')[0]},{label},test" for line, label in zip(tested, labels, strict=True)]
    assert shuffled != tested
    table.write_text("\n".join([line for line in lines if line not in tested] + shuffled))
    before, tally = course("first"), sweep()
    assert tally.rescored and not tally.trained and not tally.pruned
    sweep(write_search(data=data, trials=12))
    assert course() == course("first") == before


@pytest.mark.slow
def test_two_objectives_over_folds_and_a_deleted_run():
    data = {"format": "synthetic", "count": 36, "folds": 2}
    path = write_search(data=data, ranges={"freeze": [0, 4]}, trials=4, objective=["score", "time"], fuse=2)
    report = bench.run(path, quiet=True).report
    trials, runs = stored().trials, {run.data.tags["bench.key"]: run for run in mlflow_runs()}
    for trial in trials:
        assert trial.score == pytest.approx(sum(runs[key].data.metrics["validation_auc"] for key in trial.keys) / 2)
    assert report.results["tables"]["trial_front"] and len(trials) == 4
    MlflowClient(Location.current().uri).delete_run(runs[trials[0].keys[1]].info.run_id)
    assert len(sweep().trained) == 1 and stored().trials == trials
    sweep(write_study("grid.yaml", name="grid", data=data, sweep={"resolution": [16, 24]}))
    assert "trial None" not in bench.report("grid", "tiny", quiet=True).html.read_text()
    write_search(data=data, ranges={"freeze": [0, 3]}, trials=4, objective=["score", "time"])
    with pytest.raises(bench.Refused, match="recipe, code or starting weights have changed"):
        bench.report(path)


def test_a_small_space_or_the_clock_ends_a_search_and_nothing_is_trained_twice():
    sweep(write_search(ranges={}, sweep={"optimiser": ["sgdm", "adam", "adamw"]}, minutes=60, pruner="none"))
    assert sorted(run.data.params["optimiser"] for run in mlflow_runs()) == ["adam", "adamw", "sgdm"]
    assert len(sweep(write_search("brief", minutes=1e-4)).trained) == 1 and not sweep().trained
    assert bench.plan(write_search("brief", trials=4), quiet=True).seconds > 0 and len(stored("brief").trials) == 1


def test_groups_that_do_not_fit_together_give_the_same_trials(monkeypatch):
    sweep(write_search("roomy", trials=6))
    monkeypatch.setattr(MemoryBudget, "measure", lambda *_: MemoryBudget(host=1, disk=10**9))
    sweep(write_search(trials=6))
    assert course() == course("roomy")


def test_a_search_whose_trials_all_fail_still_reports():
    result = bench.run(write_search(ranges={"learning_rate": [1e29, 1e30]}, trials=2), quiet=True)
    assert len(result.failed) == 2 and "diverged" in result.report.html.read_text() and not sweep().failed


def test_importance_finds_the_setting_that_matters():
    study, rng = load_study(write_search(sweep={"optimiser": ["sgdm", "adam"]}, trials=5)), random.Random(0)
    draws = [{"optimiser": n % 2, "learning_rate": rng.random(), "resolution": rng.choice([16, 24])} for n in range(40)]
    trials = [
        Trial(number=n, choices=d, keys=(), weights="", state="complete", score=d["optimiser"] / 2 + rng.random() / 9)
        for n, d in enumerate(draws)
    ]
    shares = importances(study, trials)
    assert shares["optimiser"] > 0.7 and sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"format": "synthetic", "train_on": ["train", "validation"]}}, "steered by validation scores"),
        ({"trials": None}, "needs a budget"),
        ({"ranges": {}}, "nothing to vary"),
        ({"ranges": {"learning_rat": [1, 2]}}, 'did you mean "learning_rate"'),
        ({"ranges": {"optimiser": ["sgdm", "adam", "adamw"]}}, "goes under sweep"),
        ({"ranges": {"learning_rate": [1, 0.1]}}, "lower value comes first"),
        ({"ranges": {"learning_rate": {"low": 1, "hihg": 2}}}, 'did you mean "high"'),
        ({"ranges": {"dropout": [0, 2]}}, r"line \d+: search.ranges.dropout is \"2"),
        ({"ranges": {"resolution": [64, 100]}}, "steps of 32 cannot reach"),
        ({"ranges": {"epochs": [1, 2]}}, "also set under recipe"),
        ({"ranges": {"freeze": [1, 9]}}, "has 5 stages, not 9"),
        ({"pruner": "median", "objective": ["score", "time"]}, "cannot prune with two objectives"),
        ({"trials": 10**6}, "2000"),
    ],
)
def test_a_faulty_search_is_refused(changes, message):
    with pytest.raises(bench.Refused, match=message):
        sweep(write_search(**{"trials": 3, **changes}))
    assert not Path("mlruns/1").exists()

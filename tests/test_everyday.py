"""`bench status`, `bench clean`, the causes of training again, and runs that another study has trained."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import bench
from bench.data.cache import Cache
from bench.tracking.location import Location
from tests.helpers import (
    command,
    mlflow_runs,
    picture,
    same_probabilities,
    save,
    start,
    stored,
    sweep,
    wait_for,
    write_study,
    write_table,
)

TABLE = {"format": "table", "path": "labels.csv"}
BOTH = {"optimiser": ["sgdm", "adam"]}


def write(path="study.yaml", **changes):
    return write_study(path, **{"data": TABLE, "sweep": BOTH, "report": {"resamples": 100}, **changes})


@pytest.fixture(scope="module")
def edited(shared_project):
    """A project whose study ran sealed with two epochs, and then unsealed with one."""
    with shared_project("edited") as folder:
        write_table(".")
        sweep(write(data={**TABLE, "score_test": False}, recipe={"epochs": 2}, sweep={}))
        sweep(write())
    return folder


@pytest.fixture(autouse=True)
def copy(edited, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(edited, tmp_path / "project"))


def weights():
    return sorted(Path().glob("mlruns/*/*/artifacts/weights.safetensors"))


def relabel(image):
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(f"{image},benign", f"{image},melanoma"))


@pytest.mark.parametrize(
    ("edit", "counts", "cause"),
    [
        ({}, (2, 0, 0), ""),
        ({"recipe": {"epochs": 3}}, (0, 0, 2), "2 runs will be trained, because epochs changed from 1 to 3."),
        ({"sweep": {"optimiser": ["adam", "rmsprop"]}}, (1, 0, 1), "because optimiser changed from sgdm to rmsprop."),
        ({"sweep": {**BOTH, "resolution": [32, 24]}}, (2, 0, 2), "because resolution gained 24."),
        ({"repeats": 2}, (2, 0, 2), "because repeats changed from 1 to 2."),
        ({"seed": 5}, (0, 0, 2), "because seed changed from 0 to 5."),
        ({"recipe": {"test_views": 1}}, (0, 2, 0), "scored again, because test_views changed from 8 to 1."),
        ({"data": {**TABLE, "folds": 2}}, (0, 0, 4), "4 runs will be trained, because data.folds changed."),
        ({"data": {**TABLE, "score_test": False}}, (0, 2, 0), "because the test images are no longer scored."),
        ("006.png", (0, 2, 0), "because the test images or their labels have changed."),
        ("000.png", (0, 0, 2), "because the training images have changed."),
    ],
)
def test_status_tells_what_an_edit_would_do_and_why(edit, counts, cause):
    relabel(edit) if isinstance(edit, str) else write(**edit)
    status = bench.status("study.yaml", quiet=True)
    assert (len(status.done), len(status.to_score), len(status.to_train)) == counts
    assert status.causes[0].endswith(cause) if cause else not status.causes


def test_status_gives_the_history_and_the_disk_and_writes_nothing(capsys):
    status = bench.status("tiny")
    assert [line.split("  ")[1] for line in status.history] == [
        "First scores, with the test set sealed.",
        "The test set was unsealed and the headline's runs or data settings changed.",
    ]
    sizes = [path.stat().st_size for path in weights()]
    assert (status.disk_bytes["weights"], status.disk_bytes["unused weights"]) == (sum(sizes), sizes[0])
    assert "tiny: 2 runs, 2 done" in capsys.readouterr().out
    before = Path("mlflow.db").read_bytes()
    assert bench.status(quiet=True) == [status] and bench.status(write(name="new"), quiet=True).done
    assert Path("mlflow.db").read_bytes() == before


@pytest.mark.slow
def test_plan_and_run_give_the_cause_that_status_gives(capsys):
    (cause,) = bench.status(write(recipe={"momentum": 0.5}, sweep={}), quiet=True).causes
    bench.plan("study.yaml")
    assert cause in capsys.readouterr().out
    bench.run("study.yaml")
    assert cause in capsys.readouterr().out.partition("trained in")[0]


def test_plan_says_before_training_that_a_set_is_too_small_for_an_interval(capsys):
    write_table(".", ["benign"] * 5 + ["melanoma"])
    bench.plan(write(sweep={}))
    said = " ".join(capsys.readouterr().out.split())
    assert "The test images hold only 1 case of melanoma. An interval needs 5" in said
    assert "The train images" not in said


def test_after_clean_the_report_and_the_predictions_are_as_before():
    def answers():
        report = bench.report("study.yaml", quiet=True)
        files = {path: path.read_bytes() for path in report.folder.rglob("*") if path.is_file()}
        names = [None, *(model["name"] for model in report.results["models"] if model["kind"] == "run")]
        return files, [bench.predict("tiny", "img/000.png", model=name, quiet=True).to_csv() for name in names]

    before, size = answers(), weights()[0].stat().st_size
    shown = bench.clean(quiet=True)
    assert (shown.runs, shown.weights_bytes, len(weights())) == ({"tiny": 1}, size, 3) and shown.cache_bytes > 0
    assert bench.clean(yes=True, quiet=True).weights_bytes == size
    assert (len(weights()), len(list(Path().glob("mlruns/*/*/artifacts/probabilities.csv")))) == (2, 3)
    assert not Cache().size() and not bench.clean(quiet=True).runs
    shutil.rmtree("reports")
    assert answers() == before


@pytest.mark.slow
def test_a_cleaned_run_is_trained_when_it_is_wanted_again():
    old = write("old.yaml", data={**TABLE, "score_test": False}, recipe={"epochs": 2}, sweep={})
    assert not bench.clean(old, yes=True, quiet=True).runs
    assert bench.clean(yes=True, quiet=True).runs
    with pytest.raises(bench.Refused, match="`bench clean` has deleted"):
        bench.predict(old, "img/000.png", quiet=True)
    assert bench.status(old, quiet=True).causes == ["1 run will be trained, because bench clean deleted the weights."]
    assert len(sweep(old).trained) == len(sweep(old).reused) == 1
    assert len(bench.predict(old, "img/000.png", quiet=True)) == 1


def test_clean_leaves_a_running_study_and_the_cache_alone():
    bench.status("study.yaml", quiet=True)
    with Location.current().study_lock("tiny"):
        assert bench.clean(yes=True, quiet=True).running == ["tiny"] and bench.status("tiny", quiet=True).is_running
    assert len(weights()) == 3 and Cache().size()


@pytest.mark.slow
def test_clean_frees_one_studys_weights_while_another_process_trains_a_second():
    driver = start(str(write("other.yaml", name="other", recipe={"epochs": 30}, repeats=2)))
    try:
        assert any("trained in" in line for line in driver.stdout)
        cleaning = bench.clean(yes=True, quiet=True)
        assert (cleaning.runs, cleaning.running) == ({"tiny": 1}, ["other"])
        wait_for(lambda: driver.poll() is not None)
    finally:
        driver.kill()
    assert driver.returncode == 0 and len(weights()) == 2 + 4
    listed = command("status")
    assert listed.returncode == 0 and "4 of 4" in listed.stdout


def test_a_renamed_study_trains_nothing_and_outlives_the_old_one():
    status = bench.status(write(name="renamed"), quiet=True)
    assert len(status.done) == 2 and status.causes == ['The study "tiny" has trained 2 of these runs already.']
    tally = sweep(borrows=True)
    assert (len(tally.reused), tally.trained, tally.rescored) == (2, [], []) and same_probabilities("tiny", "renamed")
    originals = {run.data.tags["bench.key"]: run for run in mlflow_runs()}
    for run in mlflow_runs("renamed"):
        original = originals[run.data.tags["bench.key"]]
        np.testing.assert_equal((run.data.metrics, run.data.params), (original.data.metrics, original.data.params))
    assert bench.status("renamed", quiet=True).history == bench.status("tiny", quiet=True).history
    shutil.rmtree("mlruns/1")
    assert len(bench.predict("renamed", "img/000.png", quiet=True)) == 1


def test_a_sealed_study_takes_anothers_weights_but_not_its_test_scores():
    tally = sweep(write(name="sealed", data={**TABLE, "score_test": False}), borrows=True)
    assert (tally.trained, len(tally.rescored)) == ([], 2)
    assert not [name for run in mlflow_runs("sealed") for name in run.data.metrics if name.startswith("test_")]
    assert not any(",test," in path.read_text() for path in Path().glob("mlruns/2/*/artifacts/*.csv"))


@pytest.mark.slow
def test_a_renamed_study_keeps_its_recorded_split():
    def grow(seeds):
        for seed in seeds:
            save(picture(100 + seed), Path("more", "ab"[seed % 2], f"{seed}.png"))
        return {"data": {"format": "folders", "path": "more"}, "sweep": {}}

    sweep(write(name="first", **grow(range(20))))
    sweep(write(name="first", **grow(range(20, 30))))
    assert not bench.status(write(name="second", **grow([])), quiet=True).to_train


@pytest.mark.slow
def test_a_renamed_search_goes_on_within_its_own_budget():
    def search(name, trials):
        return write(name=name, sweep={}, search={"ranges": {"weight_decay": [1e-4, 0.1]}, "trials": trials, "fuse": 1})

    sweep(search("first", 2))
    assert bench.status(search("second", 1), quiet=True).trials == "1 of 1 trial"
    assert not sweep(borrows=True).trained and stored("second").trials == stored("first").trials[:1]
    edited = yaml.safe_load(Path("study.yaml").read_text()) | {"seed": 1}
    assert bench.status(edited, quiet=True).causes == ["The search starts anew, because seed changed from 0 to 1."]


@pytest.mark.slow
def test_a_dict_is_the_same_study_as_its_file_and_results_come_as_data_frames():
    study = yaml.safe_load(Path("study.yaml").read_text())
    study |= {"data": {**TABLE, "path": Path("labels.csv")}, "repeats": np.int64(1)}
    study["sweep"]["optimiser"] = np.array(BOTH["optimiser"])
    result = bench.run(study, quiet=True)
    assert repr(result).startswith("<Sweep: 2 reused; report: <Report of tiny: test AUC ")
    report = result.report
    assert list(report.tables["runs"]["Run"]) == [each["name"] for each in report.results["models"][:2]]
    first, second = (report.probabilities(name) for name in report.tables["runs"]["Run"])
    assert list(first.columns) == ["image", "split", "label", "benign", "melanoma"]
    np.testing.assert_allclose(report.probabilities()["melanoma"], (first["melanoma"] + second["melanoma"]) / 2)
    with pytest.raises(bench.Refused, match=r'^the study: recipe.epoch is not a known key; did you mean "epochs"'):
        bench.status({**study, "recipe": {"epoch": 1}})


@pytest.mark.slow
def test_progress_in_a_notebook_is_one_bar_that_is_replaced():
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    write(recipe={"epochs": 3})
    root, drawn = str(Path(bench.__file__).parents[1]), []
    code = f"import sys\nsys.path.insert(0, {root!r})\nimport bench\nbench.run('study.yaml')"

    class Watching(NotebookClient):
        def process_message(self, message, *rest):
            drawn.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, *rest)

    outputs = Watching(new_notebook(cells=[new_code_cell(code)]), startup_timeout=300).execute().cells[0].outputs
    text = "".join(each.text for each in outputs if each.get("name") == "stdout")
    assert [each.data["text/html"] for each in outputs if each.output_type == "display_data"] == [""]
    assert sum("<progress" in each for each in drawn) > 2 and "[2/2]" in text and "\x1b" not in text
    assert outputs[-1].data["text/plain"].startswith("<Sweep: 2 trained")

"""The files of `report.predictions`, read into a study's snapshot so that its reports need them no longer."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bench.analysis.named_models import check_names
from bench.analysis.predictions import Predictions, rows_by_set
from bench.analysis.submission import Submission
from bench.errors import Refused, suggestion
from bench.results import OutsidePredictions, Snapshot, StoredStudy
from bench.study import Study
from bench.study.schema import ANY_SET
from bench.text import counted


def check_report(snapshot: Snapshot, earlier: Snapshot | None) -> dict[str, dict[str, OutsidePredictions]]:
    """Before any training, refuse a file or a name that the report would. Gives what the files hold."""
    snapshot = with_predictions(snapshot, earlier)
    predictions = Predictions([StoredStudy(snapshot, {}, {})])
    check_names(predictions, predictions.studies[0].report)
    return snapshot.predictions


def with_predictions(snapshot: Snapshot, earlier: Snapshot | None) -> Snapshot:
    """Each file as it is now. One that is gone is taken from the `earlier` snapshot, if that has the same images."""
    is_alike = earlier and (earlier.images, earlier.task.classes) == (snapshot.images, snapshot.task.classes)
    stored, found = earlier.predictions if earlier and is_alike else {}, {}
    for name, files in Study.model_validate(snapshot.study).report.predictions.items():
        sets: dict[str, OutsidePredictions] = {}
        for key, file in files.items():
            path = Path(file)
            recalled = {
                image_set: each
                for image_set, each in stored.get(name, {}).items()
                if each.file == path.name and key in (ANY_SET, image_set)
            }
            try:
                sets |= recalled if recalled and not path.exists() else _read(path, key, snapshot)
            except Refused as refusal:
                raise Refused(f"report.predictions.{name}: {refusal}") from None
        found[name] = sets
    return snapshot.model_copy(update={"predictions": found})


def _read(path: Path, key: str, snapshot: Snapshot) -> dict[str, OutsidePredictions]:
    """By set, for each that the file covers. A sealed set is stored too, since no label is read here."""
    sets = {name: rows for name, rows in rows_by_set(snapshot, snapshot.task).items() if name != "train"}
    if key != ANY_SET:
        if key not in sets:
            raise Refused(f'the study has no set "{key}"; {suggestion(key, sets)}')
        sets = {key: sets[key]}
    submission = Submission(path)
    probabilities, decisions = submission.probabilities(snapshot.task), submission.decisions(snapshot.task)
    lines = {name: submission.lines(rows["image"]) for name, rows in sets.items()}
    covered = {name: each for name, each in lines.items() if len(each) == len(sets[name])}
    fullest = max(lines, key=lambda name: (name == "test" and len(lines[name]) > 0, len(lines[name]), name == "test"))
    if fullest not in covered and (fullest == "test" or not covered):
        missing = sets[fullest]["image"].drop(lines[fullest].index)
        raise Refused(
            f"{path} lacks {len(missing):,} of the {counted(len(sets[fullest]), f'{fullest} image')}, such as "
            f"{missing.min()}. Models are compared on a whole set; `bench score` scores a part of one"
        )
    _refuse_namesakes(path, sets, covered)
    return {
        name: OutsidePredictions(
            file=path.name,
            rows=each.index.tolist(),
            probabilities=probabilities.loc[each].to_numpy().tolist(),
            decisions=None if decisions is None else decisions.loc[each].tolist(),
        )
        for name, each in covered.items()
    }


def _refuse_namesakes(path: Path, sets: Mapping[str, pd.DataFrame], lines: Mapping[str, pd.Series]) -> None:
    """Two sets may give one name to different pictures."""
    owners: dict[int, tuple[str, str]] = {}
    for name, each in lines.items():
        for line, content in zip(each, sets[name]["content"], strict=True):
            other, known = owners.setdefault(line, (name, content))
            if known != content:
                raise Refused(
                    f'{path}, line {line}: "{other}" and "{name}" each have an image of that name; '
                    f"say which set the file is for, as in {{{other}: {path.name}}}"
                )

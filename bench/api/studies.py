"""Find the study that a command names, in its file and in MLflow."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.analysis.baselines import load_baselines
from bench.analysis.predictions import Predictions
from bench.api.identity import StudyFile
from bench.errors import Refused
from bench.results import Snapshot
from bench.study import Study, load_study
from bench.tracking.location import Location
from bench.tracking.reader import Reader

type GivenStudy = str | Path | Mapping[str, Any]
"""A study's file or its content and, where a command reads the store, its name."""


def is_name(study: GivenStudy) -> bool:
    return not isinstance(study, Mapping) and not Path(study).is_file() and Path(study).suffix not in (".yaml", ".yml")


def read_study(given: GivenStudy) -> Study:
    """Also reads the files that the report will need, so that a fault in one shows before training."""
    study = load_study(given)
    for file in study.report.baselines:
        load_baselines(Path(file))
    return study


def open_stored(study: GivenStudy | Study, location: Location) -> tuple[Reader, Snapshot]:
    """The snapshot that a study file means; or the last one, of a name or of a study that has just run."""
    file = None
    if not isinstance(study, Study) and not is_name(study):
        folder, study = Path() if isinstance(study, Mapping) else Path(study).parent, read_study(study)
        file = StudyFile(study, folder)
    name = study.name if isinstance(study, Study) else str(study)
    reader = Reader.open(location, name)
    if not reader or not (latest := next(snapshots := reader.snapshots(), None)):
        raise Refused(f'{location.label} holds no study "{name}"; run it first, or change to the folder where it ran')
    snapshot = file.among(itertools.chain([latest], snapshots)) if file else latest
    return reader, snapshot.with_sources(study.sources) if isinstance(study, Study) else snapshot


def open_predictions(study: GivenStudy, location: Location, for_submission: bool = False) -> tuple[Reader, Predictions]:
    """A study's finished runs. A submission also needs the images that its challenge does not score."""
    reader, snapshot = open_stored(study, location)
    task = snapshot.task.model_copy(update={"unscored_images": ()}) if for_submission else snapshot.task
    predictions = Predictions([reader.stored_study(snapshot.model_copy(update={"task": task}))])
    if not predictions.finished:
        raise Refused(f'"{predictions.studies[0].name}" has no finished run; `bench run` it first')
    return reader, predictions

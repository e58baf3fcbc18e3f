"""Score anyone's predictions by the ISIC challenges' rules."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bench.analysis.clinical import ClassScore, against_the_rest
from bench.analysis.uncertainty import Bootstrap, Score
from bench.data.finder import without_suffix
from bench.data.formats.isic import challenge_task
from bench.data.labels import read_labels
from bench.data.tables import CsvTable, read_table
from bench.errors import Refused
from bench.metrics import Truth
from bench.results import Task
from bench.text import counted


@dataclass(frozen=True)
class Scorecard:
    name: str
    metric: str
    images: int
    score: Score
    classes: dict[str, ClassScore]
    shortage: str
    """Why intervals are missing, if any are."""


def score_submission(truth_path: Path, predictions_path: Path, resamples: int = 2000) -> Scorecard:
    table = read_table(truth_path)
    rows, classes = read_labels(table)
    if not (task := challenge_task(classes)):
        raise Refused(
            f"{truth_path} has the classes {', '.join(classes[:10])}, which are not those of ISIC 2017 or 2018"
        )
    rows["label"] = rows["label"].str.lower().map({name.lower(): name for name in task.classes})
    rows = rows.set_axis(_ids(table)).sort_index()
    given = _predictions(predictions_path, task)
    counted_rows = rows[~rows.index.isin(task.unscored_images)]
    missing, extra = counted_rows.index.difference(given.index), given.index.difference(rows.index)
    extra = extra.difference(task.unscored_images)
    for ids, problem in ((missing, "lacks {} of the truth"), (extra, "has {} that the truth lacks")):
        if len(ids):
            raise Refused(f"{predictions_path} {problem.format(counted(len(ids), 'image'))}, such as {ids[0]}")
    probabilities = given.loc[counted_rows.index].reindex(columns=list(task.classes), fill_value=0.0).to_numpy()
    bootstrap = Bootstrap(Truth.of(task, counted_rows["label"]), counted_rows["group"].to_numpy(), resamples)
    per_class = {name: against_the_rest(name, probabilities, bootstrap) for name in task.scored}
    score, shortage = bootstrap.score(probabilities), bootstrap.support.shortage("images")
    return Scorecard(predictions_path.name, task.metric, len(counted_rows), score, per_class, shortage)


def _predictions(path: Path, task: Task) -> pd.DataFrame:
    table = read_table(path)
    columns = [table.require(name) for name in task.scored] if table.has_header else list(table.rows.columns[1:])
    if len(columns) != len(task.scored):
        raise Refused(
            f"{path} has no header, so each row must be an id and then {', '.join(task.scored)}; "
            f"it has {counted(len(columns), 'value')} after the id"
        )
    numbers = table.numbers(columns)
    table.refuse_rows(~((numbers >= 0) & (numbers <= 1)).all(axis=1), "must have probabilities from 0 to 1")
    return numbers.set_axis(_ids(table)).set_axis(list(task.scored), axis=1)


def _ids(table: CsvTable) -> pd.Index:
    ids = table.rows[table.image].map(without_suffix).str.upper()
    table.refuse_rows(ids.duplicated(), "repeats an image")
    return pd.Index(ids)

"""Score anyone's predictions, by the rules of the ISIC challenge that has their classes or else by the truth's own."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bench.analysis.clinical import operating_point
from bench.analysis.uncertainty import Bootstrap, Score
from bench.data.classes import define_task
from bench.data.finder import without_suffix
from bench.data.formats.isic import challenge_task
from bench.data.labels import read_labels
from bench.data.manifest import Manifest
from bench.data.tables import read_table
from bench.errors import Refused
from bench.metrics import DecisionMetric, Truth
from bench.results import ID_COLUMNS, Task
from bench.study import ReportSettings
from bench.study.data import TaskSettings
from bench.text import counted, from_spreadsheet_text, listed, plain


@dataclass(frozen=True)
class Scorecard:
    name: str
    metric: str
    images: int
    missing: int
    """How many more the truth has."""
    score: Score
    classes: dict[str, tuple[Score, dict[str, float]]]
    """Each scored class against the rest: its AUC and its operating point."""
    warnings: list[str]


class Submission:
    def __init__(self, path: Path) -> None:
        table = read_table(path)
        rows = table.rows.rename(columns=from_spreadsheet_text)
        self._table = replace(table, rows=rows.assign(**{table.image: rows[table.image].str.removeprefix("'")}))
        others = self._table.other_columns([*ID_COLUMNS, "decision"])
        if self._table.find(["decision"]):  # `bench predict` leaves an empty row for a file that it cannot read
            cells = self._table.rows[self._table.other_columns([*ID_COLUMNS, "warning"])]
            if (is_filled := (cells != "").any(axis=1)).any():
                self._table = replace(self._table, rows=self._table.rows[is_filled])
        numbers = replace(self._table, rows=self._table.rows[:1000]).numbers(others)
        self._columns = [name for name in others if numbers[name].between(0, 1).mean() > 0.5]

    def against_table(self, path: Path) -> Scorecard:
        table = read_table(path)
        rows, classes = read_labels(table)
        table.refuse_rows(_ids(rows["image"]).duplicated(), "repeats an image")
        settings = TaskSettings(format="table", path=str(path))
        return self.against_source(Manifest(rows, classes), settings)

    def against_source(self, manifest: Manifest, settings: TaskSettings) -> Scorecard:
        """The predictions may be over more classes than the truth has."""
        named = self._columns if self._table.has_header and self._table.find(manifest.classes) else []
        classes = (*manifest.classes, *(name for name in named if plain(name) not in map(plain, manifest.classes)))
        task = None if settings.positive else challenge_task(manifest.classes) or challenge_task(classes)
        task = task or define_task(manifest, settings).model_copy(update={"classes": classes})
        task = task.model_copy(update={"metric": settings.metric or task.metric})
        spelt = {plain(name): name for name in task.classes} | {name: name for name in task.classes}
        labels = manifest.rows["label"].map({name: spelt.get(name) or spelt[plain(name)] for name in manifest.classes})
        rows = manifest.rows.assign(label=labels)[~_ids(manifest.rows["image"]).isin(task.unscored_images)]
        rows = rows.sort_values("image", key=_ids)
        return self.against(rows, Truth.of(task, rows["label"]))

    def against(self, rows: pd.DataFrame, truth: Truth) -> Scorecard:
        """On the images that both have."""
        task, path, given = truth.task, self._table.path, self.probabilities(truth.task)
        rows = rows.reset_index(drop=True)
        lines = self.lines(rows["image"])
        unscored = _ids(self._table.rows[self._table.image]).isin(task.unscored_images)
        missing, extra = rows["image"].drop(lines.index), self._table.rows[~unscored].drop(lines, errors="ignore")
        if lines.empty:
            raise Refused(
                f"{path} lacks all {counted(len(rows), 'image')} of the truth, such as {missing.min()}; "
                f"its own have names such as {self._table.rows[self._table.image].iloc[0]}"
            )
        warnings = []
        if len(missing):
            warnings.append(
                f"{path} lacks {counted(len(missing), 'image')} of the truth, such as {missing.min()}. "
                f"The score is on the other {len(lines):,}, and cannot be compared with one on all of them."
            )
        if len(extra):
            example = extra[self._table.image].min()
            warnings.append(f"{path} has {counted(len(extra), 'image')} that the truth lacks, such as {example}")
        truth, probabilities = replace(truth, labels=truth.labels[lines.index]), given.loc[lines].to_numpy()
        bootstrap = Bootstrap(truth, rows["group"][lines.index].to_numpy(), ReportSettings().resamples)
        per_class = {}
        for name in task.scored:
            index, auc = task.classes.index(name), bootstrap.scoring(metric="auc", scored=(name,)).score(probabilities)
            per_class[name] = auc, operating_point(truth.labels == index, probabilities[:, index])
        warnings += filter(None, [bootstrap.support.why_no_interval("images")])
        if not truth.has_score(task.metric):
            warnings.append("There is no score: it needs images of a scored class and of another.")
        elif truth.lacks_scored:
            warnings.append(f"The score leaves out the classes that no image has: {listed(truth.absent)}.")
        if isinstance(truth.metric, DecisionMetric) and (decisions := self.decisions(task)) is not None:
            probabilities = np.eye(len(task.classes))[decisions.loc[lines]]
        score = bootstrap.score(probabilities)
        return Scorecard(path.name, task.metric, len(lines), len(missing), score, per_class, warnings)

    def lines(self, images: pd.Series) -> pd.Series:
        """The file's line for each of these images that it has, in their order and under their index."""
        ids, known = _ids(images), _ids(self._table.rows[self._table.image])
        if not ids.isin(known).all():  # the two may name their files from different folders
            known = _tails(known, ids)
            ids = _tails(ids, known)
            for twice in ids[ids.duplicated()]:
                raise Refused(
                    f"{self._table.path} has {twice}, and the truth has several images of that name; give their folders"
                )
        self._table.refuse_rows(known.duplicated() & known.isin(ids), "repeats an image")
        return ids.map(dict(zip(known, known.index, strict=True))).dropna().astype(int)

    def decisions(self, task: Task) -> pd.Series | None:
        """By line, as positions among the classes. `bench predict`'s decision need not be its most probable class."""
        if not self._table.find(["decision"]):
            return None
        called = self._table.rows[self._table.require("decision")].map(from_spreadsheet_text).map(plain)
        positions = called.map({plain(name): index for index, name in enumerate(task.classes)})
        self._table.refuse_rows(positions.isna(), "has a decision that is no class; correct it, or remove that column")
        return positions.astype(int)

    def probabilities(self, task: Task) -> pd.DataFrame:
        """By line, a column for each class. One that is not scored may be left out, and takes what the others leave."""
        table, names = self._table, list(task.scored)
        if table.has_header and (table.find(task.classes) or len(names) + len(self._columns) > 2):
            names += [name for name in task.classes if name not in names and table.find([name])]
            columns = [table.require(name) for name in names]
        else:  # Kaggle's one column is called "target"
            columns = self._columns if table.has_header else list(table.rows.columns[1:])
        if len(columns) != len(names):
            raise Refused(
                f"{table.path} has no header with classes, so each row must be an id and then {', '.join(names)}; "
                f"it has {counted(len(columns), 'value')} after the id"
            )
        numbers = table.numbers(columns).set_axis(names, axis=1)
        table.refuse_rows(~((numbers >= 0) & (numbers <= 1)).all(axis=1), "must have probabilities from 0 to 1")
        rest = (1 - numbers.sum(axis=1)).clip(0) if len(task.classes) == len(names) + 1 else 0.0
        return numbers.assign(**dict.fromkeys(set(task.classes) - set(names), rest))[list(task.classes)]


def _ids(images: pd.Series) -> pd.Series:
    return images.map(without_suffix).str.replace("\\", "/").str.upper()


def _tails(paths: pd.Series, others: pd.Series) -> pd.Series:
    """Each path without as many of its first folders as makes it one of `others`, if any number does."""
    wanted = set(others)

    def tail(path: str) -> str:
        parts = path.split("/")
        return next(filter(wanted.__contains__, ("/".join(parts[n:]) for n in range(len(parts)))), path)

    return paths.map(tail)

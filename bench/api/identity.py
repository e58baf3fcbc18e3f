"""Which stored runs a study file means. Its name is not enough: another file may have it, or the data may be other."""

import functools
import itertools
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath

import pandas as pd

from bench.analysis.outside import with_predictions
from bench.data.classes import require_positive
from bench.data.dataset import named_metadata
from bench.data.manifest import METADATA
from bench.data.pixels import contents_of
from bench.data.reading import read_images
from bench.data.sources import file_identity
from bench.errors import Refused
from bench.results import ExpectedRun, Snapshot
from bench.study import Cell, Recipe, Study
from bench.study.data import DATA_PATHS


class StudyFile:
    def __init__(self, study: Study, folder: Path) -> None:
        self._study, self._folder = study, folder.absolute()

    def among(self, snapshots: Iterable[Snapshot]) -> Snapshot:
        """The latest snapshot of this data and recipe, as the file is now written.

        A cell that never ran is missing, so no old result passes for a new recipe's.
        """
        study, found, change = self._study, None, ""
        runs: dict[int, ExpectedRun] = {}
        for snapshot in snapshots:
            if found and (snapshot.images, snapshot.task) != (found.images, found.task):
                continue
            then = Study.model_validate(snapshot.study)
            difference = self._other_data(snapshot, then)
            known = {} if difference or study.search else self._known_runs(snapshot, then)
            if not known and (difference or not self._is_same_search(snapshot, then)):
                change = (change or difference) if difference else "recipe, code or starting weights have"
                continue
            found, runs = found or snapshot, known | runs
            if study.search or len(runs) == len(study.cells):
                break
        if not found:
            raise Refused(
                f"the study's {change} changed since it last ran, or another study file has its name; `bench run` it, "
                f'or give the name, "{study.name}", in place of the file to see what last ran under it'
            )
        named = []
        for index, cell in enumerate([] if study.search else study.cells):
            never_run = ExpectedRun(name="", settings={}, key=cell.identity, evaluation_key="", weights="")
            run = runs.get(index, never_run)
            named.append(run.model_copy(update={"name": study.run_name(cell), "settings": cell.settings}))
        task = found.task.model_copy(update={"metric": study.data.metric or found.task.metric})
        require_positive(task)
        now = {
            "task": task,
            "study": study.model_dump(mode="json"),
            "runs": tuple(named),
            "metadata": self._metadata(found),
            "files": found.files | {file: content for file, content in self._files.items() if content},
        }
        return with_predictions(found.model_copy(update=now), found)

    @cached_property
    def _images(self) -> tuple[pd.DataFrame, str] | Refused:
        """The data as it is now, or why it cannot be read. A report needs no images, so that is no fault yet."""
        try:
            images = read_images(self._study.data, self._study.seed)
        except Refused as refusal:
            return refusal
        rows = images.rows.set_axis(self._keys(images.rows))
        return rows[~rows.index.duplicated()], images.listing

    def _keys(self, rows: pd.DataFrame) -> pd.MultiIndex:
        """An external set may use the names of other images."""
        sets = rows["split"].where(rows["split"].isin(list(self._study.data.external)), "")
        return pd.MultiIndex.from_arrays([sets, rows["image"]])

    def _other_data(self, snapshot: Snapshot, then: Study) -> str:
        """What differs, if anything does. `then` is the snapshot's study."""
        now = self._study
        # Format 1 stored its default for this key as if the file had chosen it.
        unchosen = {"on_near_duplicate"} - now.data.model_fields_set if snapshot.format == 1 else set()
        if now.data.metric and not now.search:  # any metric comes from the stored probabilities
            unchosen.add("metric")
        if (now.seed, now.data.without_paths(*unchosen)) != (then.seed, then.data.without_paths(*unchosen)):
            return "data settings or seed have"
        if all(source.format == "synthetic" for source in now.data.sources.values()):  # settings decide their images
            return ""
        is_same_place = all(
            self._is_same_place(getattr(source, key), getattr(then.data.sources[name], key))
            for (name, source), key in itertools.product(now.data.sources.items(), DATA_PATHS)
        )
        if isinstance(self._images, Refused):
            return "" if is_same_place else "data.path has"
        (rows, listing), stored = self._images, snapshot.manifest
        ran = rows.reindex(self._keys(stored))
        if snapshot.listing not in ("", listing) or ran["label"].tolist() != stored["label"].tolist():
            return "images or labels have"
        pairs = zip(contents_of(ran["source"].tolist()), stored["content"], strict=True)
        are_same = all(content == known or (is_same_place and not content) for content, known in pairs)
        return "" if are_same else "images have"

    def _is_same_place(self, now: str | None, then: str | None) -> bool:
        """Also where the project has moved, and the path from the study file is what it was."""
        if now is None or then is None or now == then:
            return now == then
        steps = PurePath(os.path.relpath(now, self._folder) if Path(now).drive == self._folder.drive else now).parts
        below = tuple(step for step in steps if step != "..")
        return bool(below) and PurePath(then).parts[-len(below) :] == below and not Path(then).exists()

    def _known_runs(self, snapshot: Snapshot, then: Study) -> dict[int, ExpectedRun]:
        """By the position of the file's cell."""
        stored = {Cell.of(run.settings).identity: run for run in snapshot.runs}
        return {index: stored[each] for index, each in enumerate(self._identities(snapshot, then)) if each in stored}

    def _is_same_search(self, snapshot: Snapshot, then: Study) -> bool:
        now = self._study
        if not now.search or not then.search:
            return False
        is_same_space = (now.search.method, list(now.grid)) == (then.search.method, list(then.grid))
        return is_same_space and self._identities(snapshot, then) == [cell.identity for cell in then.cells]

    def _identities(self, snapshot: Snapshot, then: Study) -> list[str]:
        """Of the file's cells, with each file of weights or code under the path that it had in the snapshot."""
        paths = dict.fromkeys(self._files, "never run")
        for (path, content), old_path in itertools.product(self._files.items(), then.files):
            known = snapshot.files.get(old_path)
            if content == known if content and known else self._is_same_place(path, old_path):
                paths[path] = old_path

        @functools.cache
        def as_then(recipe: Recipe) -> Recipe:
            code = {key: str(code._replace(file=paths[code.file])) for key, code in recipe.code.items()}
            return recipe.model_copy(update={"weights": paths.get(recipe.weights, recipe.weights), **code})

        return [replace(cell, recipe=as_then(cell.recipe)).identity for cell in self._study.cells]

    @cached_property
    def _files(self) -> dict[str, str]:
        """Each file's hash, or "" if it is gone."""
        return {file: file_identity(Path(file)) if Path(file).is_file() else "" for file in self._study.files}

    def _metadata(self, snapshot: Snapshot) -> dict[str, list[str]]:
        """The columns that the file names now. One that was not stored comes from the data, if that is at hand."""
        named = self._study.report.stored_columns
        stored = named_metadata(pd.DataFrame(snapshot.metadata).add_prefix(METADATA), named)
        if isinstance(self._images, Refused):
            return stored
        return named_metadata(self._images[0].reindex(self._keys(snapshot.manifest)), named) | stored

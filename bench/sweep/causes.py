"""Why a run is to be trained or scored again: what has changed since the study last ran."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any

from bench.results import Snapshot
from bench.results.sets import EVALUATED, ImageSet
from bench.study import Cell, Study
from bench.study.cells import value_text
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.text import counted, joined, listed

_UNFINISHED = {"FAILED": "the last attempt failed", "KILLED": "the last attempt was interrupted"}
_ONLY_SCORED = ("score_test", "score_train", "external", "metric")


def causes(study_plan: StudyPlan, runs: Sequence[PlannedRun]) -> list[str]:
    """A sentence for each cause, with the number of runs that have it. A study's first runs need none."""
    if not study_plan.study.search and all(run.is_done for run in runs):
        return []
    edits = study_plan.previous and _Edits(study_plan, study_plan.previous)
    counts: Counter[tuple[str, str]] = Counter()
    for run in runs:
        if not run.is_done and (cause := _in_store(study_plan, run) or (edits and edits.cause(run))):
            counts["scored again" if run.only_scores else "trained", cause] += 1
    lines = [f"{counted(count, 'run')} will be {work}, because {cause}." for (work, cause), count in counts.items()]
    is_new_search = bool(edits and edits.starts_new_search)
    if edits and is_new_search:
        corners = dict.fromkeys(change for run in study_plan.plan({}) for change in edits.changes(run))
        lines.append(f"The search starts anew, because {joined(list(corners)) or 'what steers it has changed'}.")
    if edits and (is_new_search or not all(run.only_scores for run in runs)) and edits.training_images:
        lines.append(edits.training_images)
    return lines


def _in_store(study_plan: StudyPlan, run: PlannedRun) -> str:
    """For a run that has been tried before."""
    if not (stored := run.stored):
        return ""
    if stored.is_cleaned:
        return "bench clean deleted the weights"
    if not run.is_trained:
        return _UNFINISHED.get(stored.status, "the last attempt has not finished")
    dataset, fold = study_plan.dataset, run.cell.fold
    known = {name: value for name, value in stored.provenance.items() if name.startswith(EVALUATED) and value}
    if not known:
        return "the weights were last scored on other images or labels"
    changes = []
    for name in dataset.evaluated_sets:
        if (then := known.pop(ImageSet(name).digest_tag, None)) != dataset.evaluation_digest(fold, name):
            changes.append(f"the {name} images " + ("or their labels have changed" if then else "have no scores yet"))
    changes += [f"the {name.removeprefix(EVALUATED)} images are no longer scored" for name in known]
    return joined(changes) or "the last scoring was interrupted"


class _Edits:
    def __init__(self, study_plan: StudyPlan, previous: Snapshot) -> None:
        self._study_plan, self._previous = study_plan, previous
        self._now, self._then = study_plan.study, Study.model_validate(previous.study)
        self._keys = {run.key for run in previous.runs}
        cells = [Cell.of(run.settings) for run in previous.runs] or self._then.cells
        self._old_values, self._new_values = _values(cells), _values(self._now.cells)
        self._old_cells = {cell.identity for cell in cells}
        self._weights = {run.weights for run in previous.runs}

    @property
    def starts_new_search(self) -> bool:
        then = self._previous.search
        return bool(then and self._now.search and then.key != self._study_plan.search_key)

    def cause(self, run: PlannedRun) -> str:
        if run.expected.key in self._keys or self._now.search:
            return "the store has no finished attempt"
        if changes := list(self.changes(run)):
            return joined(changes)
        if run.cell.identity not in self._old_cells:
            return "the combination of settings is new"
        if run.expected.weights not in self._weights:
            return f"the starting weights are now {run.expected.weights}"
        return "the images that calibrate the method, or the method itself, have changed"

    def changes(self, run: PlannedRun) -> Iterator[str]:
        yield from self._shared
        settings = _texts(run.cell)
        edited = [key for key, text in settings.items() if text not in self._old_values.get(key, [text])]
        for key in ["preset"] if "preset" in edited else edited:  # a preset brings many settings with it
            if key != "fold":
                yield self._edit(key)
        recipe = run.cell.recipe
        for file in dict.fromkeys(filter(None, [recipe.weights_file, *(code.file for code in recipe.code.values())])):
            is_known = PurePath(file).name in {PurePath(each).name for each in self._previous.files}
            if is_known and self._study_plan.files[file] not in self._previous.files.values():
                yield f"the file {PurePath(file).name} has changed"

    def _edit(self, key: str) -> str:
        old, new = self._old_values[key], self._new_values[key]
        added, gone = [text for text in new if text not in old], [text for text in old if text not in new]
        if key == "repeat":
            return f"repeats changed from {len(old)} to {len(new)}"
        return f"{key} changed from {listed(gone)} to {listed(added)}" if gone else f"{key} gained {listed(added)}"

    @cached_property
    def _shared(self) -> list[str]:
        """The changes that reach every run."""
        now, then = self._now, self._then
        changes = [f"seed changed from {then.seed} to {now.seed}"] if now.seed != then.seed else []
        if self.training_images:
            old, new = (study.data.without_paths(*_ONLY_SCORED) for study in (then, now))
            keys = [f"data.{key}" for key in new if old[key] != new[key]]
            if keys or not changes:
                changes.append(f"{joined(keys)} changed" if keys else "the training images have changed")
        return changes

    @cached_property
    def training_images(self) -> str:
        """How they differ, if they do."""
        dataset = self._study_plan.dataset
        # Inner folds depend on the study's other methods, and decide no run's training images.
        columns = ["content", "label", *(["fold"] if self._now.data.folds or self._then.data.folds else [])]
        then, now = (
            set(rows.loc[rows["split"] == "train", columns].itertuples(index=False))
            for rows in (self._previous.manifest, dataset.rows)
        )
        if then == now:
            return ""
        before, after = ({image[0] for image in images} for images in (then, now))
        counts = {
            "left": before - after,
            "new": after - before,
            "with another label or fold": {each[0] for each in now - then} & before,
        }
        changes = ", ".join(f"{len(some):,} {what}" for what, some in counts.items() if some)
        text = (
            f"The training images are not those of the study's last run ({changes or 'copies differ'}), "
            "so its runs are not used. They stay in MLflow."
        )
        if self._previous.format == 1 and dataset.audit.related:
            text += (
                " Related images are now found by their content and kept apart from the held-out ones. "
                "To go on as before, with optimistic scores, add `on_near_duplicate: keep` under `data`."
            )
        return text


def _texts(cell: Cell) -> dict[str, str]:
    """The settings that its method reads. A file is known by its name, since a project may move."""
    ignored = cell.recipe.ignored
    return {key: _text(key, value) for key, value in cell.settings.items() if key not in ignored}


def _text(key: str, value: Any) -> str:
    return str(value) if isinstance(value, int | float) else value_text(key, value)


def _values(cells: Sequence[Cell]) -> dict[str, dict[str, None]]:
    """Each setting's values, in order."""
    values: dict[str, dict[str, None]] = {}
    for cell in cells:
        for key, text in _texts(cell).items():
            values.setdefault(key, {})[text] = None
    return values

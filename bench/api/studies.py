"""Find the study that a command names, in its file and in MLflow."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench.analysis.baselines import load_baselines
from bench.analysis.pool import Pool
from bench.errors import Refused
from bench.results import ExpectedRun, Snapshot
from bench.study import Cell, Study, load_study

if TYPE_CHECKING:
    from bench.tracking.location import Location
    from bench.tracking.reader import Reader

# Where the images are may change without changing them.
_PLACES = {"path", "images", "extra_melanomas"}


def read_study(path: str | Path) -> Study:
    """Also reads the files that the report will need, so that a fault in one shows before training."""
    study = load_study(path)
    for file in study.report.baselines:
        load_baselines(Path(file))
    return study


def open_stored(study: str | Path | Study, location: "Location") -> tuple["Reader", Snapshot]:
    """The last snapshot of a study, given as a file or by name. A file's cells replace the snapshot's."""
    from bench.tracking.reader import Reader  # it imports MLflow, which a refused file need not wait for

    if not isinstance(study, Study) and (Path(study).is_file() or Path(study).suffix in (".yaml", ".yml")):
        study = read_study(study)
    name = study.name if isinstance(study, Study) else str(study)
    reader = Reader.open(location, name)
    if not reader or not (snapshot := reader.snapshot()):
        raise Refused(f'{location.label} holds no study "{name}"; run it first, or change to the folder where it ran')
    return reader, _as_now_written(study, snapshot) if isinstance(study, Study) else snapshot


def open_pool(study: str | Path, location: "Location") -> tuple["Reader", Pool]:
    """A study's finished runs, with the images that its challenge asks for but does not score."""
    reader, snapshot = open_stored(study, location)
    task = snapshot.task.model_copy(update={"unscored_images": ()})
    pool = Pool([reader.stored_study(snapshot.model_copy(update={"task": task}))])
    if not pool.finished:
        raise Refused(f'"{pool.studies[0].name}" has no finished run; `bench run` it first')
    return reader, pool


def _as_now_written(study: Study, snapshot: Snapshot) -> Snapshot:
    """A cell that the file has gained since the last run is a hole, so no old result passes for a new recipe's."""
    then = Study.model_validate(snapshot.study)
    known = {_identity(Cell.of(run.settings)): run for run in snapshot.runs}
    runs = []
    for cell in () if study.search else study.cells:
        unknown = ExpectedRun(name="", settings={}, key=_identity(cell), evaluation_key="", weights="")
        run = known.get(_identity(cell), unknown)
        runs.append(run.model_copy(update={"name": study.run_name(cell), "settings": cell.settings}))
    now, before = ((s.seed, s.data.model_dump(exclude=_PLACES), bool(s.data.extra_melanomas)) for s in (study, then))
    is_known = _search_space(study) == _search_space(then) and (study.search or any(r.evaluation_key for r in runs))
    if now != before or not is_known:
        what = "data settings or seed have" if now != before else "recipe has"
        raise Refused(
            f'the study\'s {what} changed since it last ran; `bench run` it, or give its name, "{study.name}", '
            "in place of the file to see it as it ran"
        )
    return snapshot.model_copy(update={"study": study.model_dump(mode="json"), "runs": tuple(runs)})


def _search_space(study: Study) -> object:
    return study.search and (study.search.method, list(study.grid), [_identity(cell) for cell in study.cells])


def _identity(cell: Cell) -> str:
    """A weights file moves with its project, so its folder does not count."""
    return replace(cell, recipe=cell.recipe.model_copy(update={"weights": Path(cell.recipe.weights).name})).identity

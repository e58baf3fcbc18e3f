"""Give MLflow the shape of a report: folds lie under their pooled run, and that under its cell or fusion."""

from dataclasses import replace

from bench.analysis.models import Model, Models
from bench.analysis.predictions import Predictions
from bench.metrics import summary
from bench.results import Snapshot, StoredRun, StoredStudy
from bench.results.sets import ImageSet
from bench.study import ReportSettings
from bench.tracking.browsing import mark_superseded, save_views
from bench.tracking.nesting import Parent, nest
from bench.tracking.writer import Writer

_POOLED = (
    "{} folds as one model. Each training image is scored by the fold that held it out, "
    "and each test image by the mean of all the folds' probabilities."
)
_FUSED = "The mean of the probabilities of {} of the report's runs."


def arrange(writer: Writer, snapshot: Snapshot) -> StoredStudy:
    """Bring MLflow up to date, and give the snapshot's runs, each with the link to its parent."""
    stored, latest = writer.stored_study(snapshot), writer.snapshot()
    assert latest
    # A report on an older or narrower file must leave the current runs in their cells.
    is_latest = (snapshot.search, _keys(snapshot)) == (latest.search, _keys(latest))
    if stored.probabilities and nest(writer, stored, lambda: _tree(stored, is_latest), is_latest):
        links = {key: run.parent_url for key, run in writer.runs().items()}
        runs = {key: replace(run, parent_url=links.get(key, "")) for key, run in stored.runs.items()}
        stored = replace(stored, runs=runs)
    mark_superseded(writer, latest)
    save_views(writer, latest)
    return stored


def _keys(snapshot: Snapshot) -> set[str]:
    return {run.evaluation_key for run in snapshot.runs}


def _tree(stored: StoredStudy, is_whole: bool) -> list[Parent | StoredRun]:
    """Each of the report's runs lies under the first level of fusion that joins it to another."""
    predictions = Predictions([stored])
    if not predictions.finished:
        return []
    models = Models(predictions, ReportSettings())

    def parent(model: Model, description: str, children: list[Parent | StoredRun]) -> Parent:
        scores = {
            ImageSet(name).score_name(metric): value
            for name, split in predictions.splits.items()
            for metric, value in summary(split.truth, model.probabilities[name]).items()
        }
        return Parent(model.name, description, scores, children)

    unnested = {
        run.first: parent(run, _POOLED.format(len(folds)), list(folds)) if len(folds) > 1 else folds[0]
        for run in models.runs
        for folds in [run.first.runs]
    }
    as_reported, tree = {frozenset(model.members): model for model in models.means}, []
    for fusion in (*models.level1, *models.level2, *models.level3) if is_whole else ():
        if len(fusion.members) > 1 and all(member in unnested for member in fusion.members):
            children = [unnested.pop(member) for member in fusion.members]
            tree.append(parent(as_reported[frozenset(fusion.members)], _FUSED.format(len(children)), children))
    return [*tree, *unnested.values()]

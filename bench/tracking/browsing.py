"""What MLflow's UI needs to show a study well: which runs are current, and views with the right columns."""

import json

from bench.results import Snapshot
from bench.results.sets import ImageSet
from bench.study import Study
from bench.tracking import layout
from bench.tracking.writer import Writer

_PREFIX = f"[{layout.SUPERSEDED}] "  # the UI cuts off the end of a long name


def mark_superseded(writer: Writer, snapshot: Snapshot) -> None:
    """The runs of this snapshot, which is the study's latest, are current. All others say that they are not."""
    records = {record.id: record for record in writer.records()}
    keys, attempts = writer.keys(snapshot), [record for record in records.values() if record.kind == layout.TRAINING]
    running = [record for record in attempts if record.status == "RUNNING"]
    current = [record for record in (*writer.best_attempts(attempts).values(), *running) if record.key in keys]
    search = writer.search_run(snapshot.search.key) if snapshot.search else None
    current += filter(None, [records.get(snapshot.run_id), search])
    ids = set()
    while current:
        ids |= {record.id for record in current}
        parents = [records[each] for each in {record.parent_id for record in current} - ids if each in records]
        current = [parent for parent in parents if parent.kind == layout.FUSION]
    for record in records.values():
        state, prefix = (layout.CURRENT, "") if record.id in ids else (layout.SUPERSEDED, _PREFIX)
        if record.tags.get(layout.STATE) != state:
            writer.log(record.id, tags={layout.STATE: state, layout.NAME: prefix + record.name.removeprefix(_PREFIX)})


def save_views(writer: Writer, snapshot: Snapshot) -> None:
    """The UI nests runs only while they are in order of date, so the ranking and the nesting are two views."""
    study, rows = Study.model_validate(snapshot.study), snapshot.manifest
    sets = ["validation"] if rows["fold"].any() or (rows["split"] == "validation").any() else []
    if study.data.score_test and not study.search:  # nobody should choose among trials by test score
        sets += ["test", *study.data.external]
    scores = [ImageSet(name).score_name(snapshot.task.metric) for name in sets]
    counters = {"trial": study.search, "repeat": study.repeats > 1, "fold": study.data.folds}
    axes = [f"params.`{name}`" for name in (*study.axes, *filter(counters.get, counters))]
    columns = [*(f"metrics.`{name}`" for name in scores), *axes]
    is_current = f"tags.`{layout.STATE}` = '{layout.CURRENT}'"
    ranking = {
        "searchFilter": f"{is_current} AND tags.`{layout.KIND}` = '{layout.TRAINING}'",
        "orderByKey": columns[0] if "validation" in sets else f"tags.`{layout.NAME}`",
        "orderByAsc": "validation" not in sets,
        **_showing(columns),
    }
    fused = [f"metrics.`{layout.FUSED_SCORE}{name}`" for name in scores]
    nesting = {"searchFilter": is_current, **_showing([*fused, *columns])}
    saved, created = writer.tags(), writer.study_runs()[0].started
    for key, name, state in (layout.RUNS_VIEW, "Current runs", ranking), (layout.NESTED_VIEW, "By fusion", nesting):
        view = json.dumps({"name": name, "createdAt": created, "state": json.dumps(state)})
        if saved.get(layout.VIEW + key) != view:
            writer.set_tag(layout.VIEW + key, view)


def _showing(columns: list[str]) -> dict[str, object]:
    widths = {column: 8 * len(column.split("`")[1]) + 30 for column in columns if column.startswith("metrics.")}
    return {"selectedColumns": columns, "columnOrder": columns, "columnWidths": widths}

"""Each version of a study whose scores were shown, so that a report can tell if its headline was fixed in advance."""

import datetime
import heapq
from collections.abc import Sequence
from pathlib import PurePath

from bench.results import Look, Snapshot
from bench.study import Cell, Study
from bench.text import digest
from bench.tracking import layout
from bench.tracking.reader import Reader
from bench.tracking.writer import Writer

_SAMPLED_IMAGES = 16
# These change neither the test score nor which images it is on.
_NEUTRAL = ("score_test", "score_train", "external")


def known_looks(reader: Reader) -> list[Look]:
    if looks := _logged(reader):
        return looks
    # Format 1 kept no history, so it is rebuilt from the snapshots.
    older = [run for run in reader.study_runs() if run.tags[layout.FORMAT] == "1"]
    return _distinct([_look(reader.snapshot_of(run), datetime.date.fromtimestamp(run.started / 1000)) for run in older])


def log_looks(writer: Writer, more: list[Look]) -> list[Look]:
    """Add those that differ from the logged ones in more than their date, and give all."""
    logged = _logged(writer)
    looks = [*logged, *_distinct(more, logged)]
    for number in range(len(logged), len(looks)):
        writer.set_tag(f"{layout.LOOK}{number:05}", looks[number].model_dump_json())
    return looks


def _logged(reader: Reader) -> list[Look]:
    tags = sorted(reader.tags().items())
    return [Look.model_validate_json(text) for name, text in tags if name.startswith(layout.LOOK)]


def _distinct(looks: Sequence[Look], known: Sequence[Look] = ()) -> list[Look]:
    new: list[Look] = []
    for look in looks:
        if all(look.model_copy(update={"date": other.date}) != other for other in (*known, *new)):
            new.append(look)
    return new


def record_look(writer: Writer, snapshot: Snapshot) -> tuple[Look, ...]:
    """Note that scores of this snapshot can now be seen. Gives every look at its test images, this one last."""
    now = _look(snapshot, datetime.date.today())
    looks = log_looks(writer, [*known_looks(writer), now])
    rows = snapshot.manifest
    tested = set(rows.loc[rows["split"] == "test", "content"])
    return (*sorted((look for look in looks if tested.intersection(look.sample)), key=lambda look: look.date), now)


def _look(snapshot: Snapshot, date: datetime.date) -> Look:
    study, rows = Study.model_validate(snapshot.study), snapshot.manifest
    fusion = next((fusion for fusion in study.report.fusions if fusion.name == study.report.headline), None)
    where = {key: sorted(map(_portable, values)) for key, values in fusion.where.items()} if fusion else {}
    # Only the headline's members count, so adding other runs does not change its design.
    cells = [cell for cell in study.cells if all(_portable(cell.settings[key]) in where[key] for key in where)]
    cells = [cell for cell in cells if study.arm_of(cell.recipe) == study.headline_arm]
    data = study.data.without_paths(*_NEUTRAL, "on_near_duplicate", exclude_defaults=True)
    search = study.search and study.search.model_dump(mode="json", exclude_defaults=True)
    used = {code.file for cell in cells for code in cell.recipe.code.values()}
    used |= {code.file for code in study.code if fusion and str(code) == fusion.strategy}
    edits = sorted(snapshot.files.get(file, "") for file in used)
    is_mean = not fusion or fusion.strategy == "mean"
    return Look(
        date=date.isoformat(),
        is_sealed=not study.data.score_test,
        headline=digest([fusion and _portable(fusion.strategy), where]),
        design=digest([data, study.seed, search, sorted(map(_identity, cells)), *edits]),
        sample=tuple(heapq.nsmallest(_SAMPLED_IMAGES, rows.loc[rows["split"] == "test", "content"])),
        external=tuple(
            digest(sorted(rows.loc[rows["split"] == name, ["content", "label"]].to_numpy().tolist()))
            for name in study.data.external
        ),
        is_one_recipe=not study.search and is_mean and len({cell.recipe for cell in cells}) == 1,
    )


def _identity(cell: Cell) -> str:
    """Without defaults, which a later version may add to, and without folders, which a move changes."""
    settings = cell.recipe.model_dump(mode="json", exclude_defaults=True)
    return digest([{key: _portable(value) for key, value in settings.items()}, cell.repeat, cell.fold])


def _portable(value: object) -> str:
    return PurePath(str(list(value) if isinstance(value, tuple) else value)).name

"""Parent runs, which stand in MLflow for the report's means of several runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bench.results import StoredRun, StoredStudy
from bench.text import digest
from bench.tracking import layout
from bench.tracking.records import RunRecord
from bench.tracking.writer import Writer, points


class Parent(NamedTuple):
    name: str
    description: str
    scores: dict[str, float]
    children: Sequence["Parent | StoredRun"]


def nest(writer: Writer, stored: StoredStudy, tree: Callable[[], Sequence[Parent | StoredRun]], is_whole: bool) -> bool:
    """Arrange the runs as `tree` gives them. If nothing has changed since the last time, do not, and give False.

    Unless the tree `is_whole`, its top runs stay where they are.
    """
    records = {record.id: record for record in writer.records()}
    if records[stored.snapshot.run_id].tags.get(layout.NESTED) == _state(stored, records):
        return False
    parents = {each.key: each for each in records.values() if each.kind == layout.FUSION and each.is_finished}

    def place(node: Parent | StoredRun) -> RunRecord:
        if isinstance(node, StoredRun):
            return records[node.run_id]
        children = [place(child) for child in node.children]
        key = digest(sorted(child.id for child in children))
        parent = _logged(writer, node, key, children, parents.get(key))
        for child in children:
            _move(writer, child, parent.id)
        return parent

    search = stored.snapshot.search and writer.search_run(stored.snapshot.search.key)
    tops = [place(node) for node in tree()]
    for record in tops if is_whole else ():
        _move(writer, record, search.id if search else "")
    if search and is_whole:
        tried = {key for trial in stored.trials for key in trial.keys} - stored.probabilities.keys()
        for record in writer.attempts():
            if record.key in tried:
                _move(writer, record, search.id)
    records = {record.id: record for record in writer.records()}
    writer.log(stored.snapshot.run_id, tags={layout.NESTED: _state(stored, records)})
    return True


def _state(stored: StoredStudy, records: Mapping[str, RunRecord]) -> str:
    runs = [(each.id, each.parent_id, each.tags.get(layout.EVALUATION_KEY)) for each in records.values()]
    return digest([runs, sorted(stored.probabilities)])


def _logged(writer: Writer, node: Parent, key: str, children: list[RunRecord], known: RunRecord | None) -> RunRecord:
    """A parent has no params, and its scores have names of their own, so no program takes it for a training run."""
    scores = {layout.FUSED_SCORE + name: value for name, value in node.scores.items()}
    if known:
        writer.replace_metrics(known, scores)
        if known.tags[layout.STATE] == layout.CURRENT and known.name != node.name[: layout.LONGEST_NAME]:
            writer.log(known.id, tags={layout.NAME: node.name[: layout.LONGEST_NAME]})
        return known
    # With its children's times, it lies beside them in the UI, which loads runs by date, a page at a time.
    started, ended = min(child.started for child in children), max(child.ended or 0 for child in children)
    tags = {layout.KIND: layout.FUSION, layout.KEY: key, layout.NOTE: node.description}
    run_id = writer.begin(node.name, tags, started=started)
    writer.log(run_id, points(scores))
    writer.client.set_terminated(run_id, end_time=ended)
    return RunRecord(run_id, writer.experiment_id, node.name, "FINISHED", started, ended, "", tags, scores)


def _move(writer: Writer, record: RunRecord, parent_id: str) -> None:
    if parent_id and parent_id != record.parent_id:
        writer.log(record.id, tags={layout.PARENT: parent_id})
    elif record.parent_id and not parent_id:
        writer.client.delete_tag(record.id, layout.PARENT)

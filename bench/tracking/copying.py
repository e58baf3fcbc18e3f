"""Copy finished runs from one study to another."""

import contextlib
from collections.abc import Iterator

from bench.errors import Refused
from bench.results import ExpectedRun
from bench.results.sets import EVALUATED, Input, is_score
from bench.tracking import layout
from bench.tracking.artifacts import local_folder
from bench.tracking.reader import Reader
from bench.tracking.records import RunRecord
from bench.tracking.writer import Point, Writer, points


def copy_run(source: Reader, run: RunRecord, writer: Writer, expected: ExpectedRun, trained_on: Input) -> None:
    """One that was scored on other images comes without its scores, since this study's test set may be sealed."""
    is_done = run.tags.get(layout.EVALUATION_KEY) == expected.evaluation_key
    left_out = ("mlflow.", layout.STATE, layout.OWNER, *(() if is_done else (EVALUATED, layout.EVALUATION_KEY)))
    tags = {name: value for name, value in run.tags.items() if not name.startswith(left_out)}
    run_id = writer.begin(expected.name, {**tags, "copied_from": source.name}, run.started)
    try:
        if not _link_weights(run.artifact_uri, writer.artifact_uri(run_id)):
            writer.log_files(run_id, {layout.WEIGHTS: source.artifact(run.id, layout.WEIGHTS)})
        if is_done:
            writer.log_files(run_id, {layout.PROBABILITIES: source.artifact(run.id, layout.PROBABILITIES)})
    except Refused:  # its files are gone, perhaps cleaned a moment ago, so it is trained here
        writer.client.delete_run(run_id)
        return
    writer.log(run_id, list(_points(source, run, is_done)), params=expected.settings)
    writer.log_inputs(run_id, [trained_on])
    writer.client.set_terminated(run_id, end_time=run.ended)


def _link_weights(source_uri: str, target_uri: str) -> bool:
    """A hard link takes no room, and weights are never rewritten."""
    source, target = local_folder(source_uri), local_folder(target_uri)
    with contextlib.suppress(OSError):
        if source and target:
            target.mkdir(parents=True, exist_ok=True)
            (target / layout.WEIGHTS).hardlink_to(source / layout.WEIGHTS)
            return True
    return False


def _points(source: Reader, run: RunRecord, with_scores: bool) -> Iterator[Point]:
    for name, value in run.metrics.items():
        if name.startswith("epoch_"):
            history = source.client.get_metric_history(run.id, name)
            yield from (Point(name, each.value, each.timestamp, each.step) for each in history)
        elif with_scores or not is_score(name):
            yield from points({name: value})

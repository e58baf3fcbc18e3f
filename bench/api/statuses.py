"""`bench status`"""

import datetime
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import overload

from bench.api.display import Display
from bench.api.studies import GivenStudy, is_name, open_stored, read_study
from bench.api.terminal import Terminal
from bench.data.cache import Cache
from bench.errors import Refused
from bench.metrics import METRICS
from bench.results import Look, Trial
from bench.sweep.causes import causes
from bench.sweep.reuse import StoredWork
from bench.text import byte_size, counted, joined
from bench.tracking import layout
from bench.tracking.disk import stored_files, unused_weights
from bench.tracking.history import known_looks
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.tracking.store import store_errors


@dataclass(frozen=True, repr=False)
class Status:
    name: str
    done: list[str]
    to_score: list[str]
    to_train: list[str]
    causes: list[str] = field(default_factory=list)
    trials: str = ""
    """How far a search has come. The lists of runs then have those of its complete trials."""
    is_running: bool = False
    last_changed: str = ""
    """The day on which it first ran in its latest form."""
    headline: str = ""
    history: list[str] = field(default_factory=list)
    disk_bytes: dict[str, int] = field(default_factory=dict)

    @property
    def progress(self) -> str:
        runs = f"{len(self.done):,} done, {len(self.to_score):,} to score again, {len(self.to_train):,} to train"
        total = counted(len(self.done) + len(self.to_score) + len(self.to_train), "run")
        return ", ".join(filter(None, [self.trials, total, runs]))

    def __repr__(self) -> str:
        return f"<Status of {self.name}: {self.progress}>"


@overload
def status(study: None = None, *, quiet: bool = False) -> list[Status]: ...
@overload
def status(study: GivenStudy, *, quiet: bool = False) -> Status: ...
def status(study: GivenStudy | None = None, *, quiet: bool = False) -> Status | list[Status]:
    """Tell what `bench.run` would do with the file `study` and why, or how the study of that name last stood.

    With no study, give a list of all in the store. `quiet` prints nothing. A result has the run names `done`,
    `to_score` and `to_train`, the `causes`, the `history` of the seal and the headline, and `disk_bytes` by kind of
    file. Nothing is trained or logged. Raises `Refused` if the file or its data cannot be read, or the name is unknown.

    >>> bench.status("study.yaml").causes
    >>> [each.name for each in bench.status()]
    """
    location, terminal = Location.current(), Terminal(quiet)
    with store_errors(location):
        if study is None:
            every = [_with_history(_as_last_run(reader), reader) for reader in Reader.open_all(location)]
            _list(terminal, every, location)
            return every
        if is_name(study):
            reader = open_stored(study, location)[0]
            found = _with_history(_as_last_run(reader), reader)
        else:
            found = _of_file(study, location, terminal)
    _describe(terminal, found)
    return found


def _of_file(given: GivenStudy, location: Location, terminal: Terminal) -> Status:
    study = read_study(given)
    try:
        with Display(terminal) as display:
            work = StoredWork(study, location, display.decoding, display.comparing)
    except Refused as refusal:
        if (reader := Reader.open(location, study.name)) and reader.study_runs():
            raise Refused(f'{refusal}\nTo see the study as it last ran, give its name, "{study.name}"') from None
        raise
    runs, trials = work.study_plan.plan(work.runs), ""
    if study.search:
        runs = work.study_plan.plan_complete_trials(work.trials, work.runs)
        trials = _trials(work.trials, study.search.trials)
    found = Status(
        study.name,
        [run.expected.name for run in runs if run.is_done],
        [run.expected.name for run in runs if not run.is_done and run.only_scores],
        [run.expected.name for run in runs if not run.only_scores],
        [*work.notes, *causes(work.study_plan, runs)],
        trials,
    )
    return _with_history(found, work.reader) if work.reader and work.reader.study_runs() else found


def _as_last_run(reader: Reader) -> Status:
    """From the store alone, so that it needs neither the study's file nor its data."""
    snapshot, stored = reader.snapshot(), reader.runs()
    assert snapshot
    if snapshot.search:
        trials = reader.trials(snapshot.search.key)
        keys = [(trial.number, key) for trial in trials if trial.state == "complete" for key in trial.keys]
        done = [f"trial {number}" for number, key in keys if key in stored and stored[key].has_weights]
        lost = [f"trial {number}" for number, key in keys if key not in stored or not stored[key].has_weights]
        return Status(reader.name, done, [], lost, trials=_trials(trials, snapshot.study["search"]["trials"]))
    found = Status(reader.name, [], [], [])
    for expected in snapshot.runs:
        if not (run := stored.get(expected.key)) or not run.has_weights:
            found.to_train.append(expected.name)
        else:
            (found.done if run.is_done(expected) else found.to_score).append(expected.name)
    return found


def _trials(trials: list[Trial], budget: int | None) -> str:
    ended = sum(trial.state != "running" for trial in trials)
    return f"{ended:,} of {counted(budget, 'trial')}" if budget else counted(ended, "trial")


def _with_history(found: Status, reader: Reader) -> Status:
    snapshot, study_run, files = reader.snapshot(), reader.study_runs()[-1], stored_files(reader)
    assert snapshot
    metric = METRICS[snapshot.task.metric]
    score = study_run.metrics.get(f"fusion/headline/{snapshot.task.metric}", math.nan)
    weights = sum(file.size for file in files if file.name == layout.WEIGHTS)
    probabilities = sum(file.size for file in files if file.name.endswith(layout.PROBABILITIES))
    disk = {
        "weights": weights,
        "unused weights": sum(file.size for file in unused_weights(reader, files, reader.keys(snapshot))),
        "probabilities": probabilities,
        "other": sum(file.size for file in files) - weights - probabilities,
    }
    sealed = "" if snapshot.study["data"].get("score_test", True) else "sealed"
    return replace(
        found,
        is_running=reader.is_running(),
        last_changed=datetime.date.fromtimestamp(int(study_run.tags[layout.USED_AT]) / 1e9).isoformat(),
        headline=sealed if math.isnan(score) else f"test {metric.name} {metric.scale.text(score)}",
        history=list(_history(known_looks(reader))),
        disk_bytes=disk,
    )


def _history(looks: list[Look]) -> Iterator[str]:
    for first in looks[:1]:
        yield f"{first.date}  First scores, " + ("with the test set sealed." if first.is_sealed else "on the test set.")
    for before, look in pairwise(looks):
        changes = {
            "the test set was unsealed": before.is_sealed and not look.is_sealed,
            "the test set was sealed": look.is_sealed and not before.is_sealed,
            "the headline's fusion changed": look.headline != before.headline,
            "the headline's runs or data settings changed": look.design != before.design,
            "the test images changed": look.sample != before.sample,
            "the external sets changed": look.external != before.external,
        }
        text = joined([change for change, has_happened in changes.items() if has_happened]) or "the settings changed"
        yield f"{look.date}  {text[0].upper()}{text[1:]}."


def _describe(terminal: Terminal, found: Status) -> None:
    terminal.say(f"{found.name}: {found.progress}" + (", running now" if found.is_running else ""), "bold")
    for cause in found.causes:
        terminal.warn(cause)
    if found.headline:
        terminal.say(f"Headline, as last reported: {found.headline}")
    if found.history:
        terminal.say("\n  ".join(["History:", *found.history]))
    if disk := {kind: byte_size(size) for kind, size in found.disk_bytes.items()}:
        unused = f" ({disk['unused weights']} unused)" if found.disk_bytes["unused weights"] else ""
        terminal.say(
            f"Disk: {disk['weights']} of weights{unused}, {disk['probabilities']} of probabilities, "
            f"and {disk['other']} of other files."
        )
    _describe_cache(terminal)


def _list(terminal: Terminal, every: list[Status], location: Location) -> None:
    if not every:
        terminal.say(f"{location.label} holds no study. `bench init` writes a study file, and `bench run` runs it.")
        return
    rows = [
        [
            each.name + (" (running)" if each.is_running else ""),
            each.last_changed,
            each.headline,
            each.trials or f"{len(each.done):,} of {len(each.done + each.to_score + each.to_train):,}",
            byte_size(sum(each.disk_bytes.values()) - each.disk_bytes["unused weights"]),
            byte_size(each.disk_bytes["unused weights"]),
        ]
        for each in every
    ]
    terminal.table(["Study", "Changed", "Headline", "Done", "Disk", "Unused"], rows, left=3)
    _describe_cache(terminal)


def _describe_cache(terminal: Terminal) -> None:
    cache = Cache()
    terminal.say(f"Cache, shared by all studies: {byte_size(cache.size())} in {cache.folder}")

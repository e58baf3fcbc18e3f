"""What the store holds of a study's runs, under its own name or another's."""

import contextlib
import re
from collections import Counter
from dataclasses import replace
from functools import cached_property

from bench.data.pixels import Advance
from bench.errors import Refused
from bench.results import FORMAT_VERSION, StoredRun, Trial
from bench.study import Study
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.tracking import layout
from bench.tracking.copying import copy_run
from bench.tracking.history import known_looks, log_looks
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.tracking.records import RunRecord
from bench.tracking.store import Store
from bench.tracking.trial_log import TrialLog
from bench.tracking.writer import Writer


class StoredWork:
    def __init__(self, study: Study, location: Location, decoding: Advance, comparing: Advance) -> None:
        self._store = store = Store(location)
        self.reader, self._others = Reader.open(location, study.name), other_studies(store, study.name)
        has_run = self.reader and self.reader.study_runs()
        # A study that was only renamed keeps its recorded split, and with it its runs' keys.
        self._former = None if has_run else next((each for each in self._others.values() if _ran_as(each, study)), None)
        self.study_plan = StudyPlan(study, self._former or self.reader, decoding, comparing)
        self._own = self.reader.runs() if self.reader else {}

    @cached_property
    def trials(self) -> list[Trial]:
        """The search's own or, if it has none, those of the same search in another study that its budget allows."""
        if not (search := self.study_plan.study.search):
            return []
        key = self.study_plan.search_key
        if self.reader and (own := self.reader.trials(key)):
            return own
        allowed: list[Trial] = []
        for log in self._elsewhere({layout.KIND: layout.SEARCH, layout.KEY: key})[-1:]:
            for trial in self._others[log.experiment_id].trials(key)[: search.trials]:
                allowed.append(trial)
                if search.minutes and trial.ended_at >= 60 * search.minutes:
                    break
        return allowed

    @property
    def runs(self) -> dict[str, StoredRun]:
        """By training key, as they will be once `adopt` has copied those of other studies."""
        copies = {}
        for run, record in self._found:
            stored = self._others[record.experiment_id].stored(record)
            is_done = stored.is_done(run.expected)
            copies[record.key] = stored if is_done else replace(stored, evaluation_key="", provenance={})
        return self._own | copies

    @property
    def notes(self) -> list[str]:
        counts = Counter(self._others[record.experiment_id].name for _, record in self._found)
        return [f'The study "{name}" has trained {count:,} of these runs already.' for name, count in counts.items()]

    def adopt(self) -> None:
        """Copy those runs into the study, so that it outlives the others. The caller holds the study's lock."""
        study_plan = self.study_plan
        lacks_trials = self.trials and not (self.reader and self.reader.search_run(study_plan.search_key))
        if not (self._found or self._former or lacks_trials):
            return
        with Writer.owning(self._store.location, study_plan.study.name) as writer:
            if self._former:
                log_looks(writer, known_looks(self._former))  # a new name does not make scores unseen
            if lacks_trials:
                log = TrialLog(writer, study_plan.search_key)
                for trial in self.trials:
                    log.write(trial)
            for run, record in self._found:
                trained_on = study_plan.input("train", run.cell.fold)
                copy_run(self._others[record.experiment_id], record, writer, run.expected, trained_on)
        self.reader, self._own, self._found = writer, writer.runs(), []

    @cached_property
    def _found(self) -> list[tuple[PlannedRun, RunRecord]]:
        study_plan = self.study_plan
        tried = [run for trial in self.trials for run in study_plan.plan_trial(trial.number, trial.choices)]
        runs = reversed(tried) if study_plan.study.search else study_plan.plan(self._own)
        trained = {key for key, run in self._own.items() if run.has_weights}
        if not (wanted := {run.expected.key: run for run in runs if run.expected.key not in trained}):
            return []
        found = [
            (wanted[record.key], record)
            for record in self._elsewhere({layout.KIND: layout.TRAINING})
            if record.key in wanted and record.has_weights
        ]
        # Of several, one that was scored on the same images is taken.
        found.sort(key=lambda pair: pair[1].tags.get(layout.EVALUATION_KEY) == pair[0].expected.evaluation_key)
        return list({record.key: (run, record) for run, record in found}.values())

    def _elsewhere(self, tags: dict[str, str]) -> list[RunRecord]:
        records = self._store.runs(list(self._others), tags)
        return [record for record in records if int(record.tags[layout.FORMAT]) <= FORMAT_VERSION]


def other_studies(store: Store, name: str) -> dict[str, Reader]:
    return {each.id: Reader(store, each.id, each.name) for each in store.experiments() if each.name != name}


def _ran_as(other: Reader, study: Study) -> bool:
    """Whether it last ran as this study, but for the name and the report."""
    with contextlib.suppress(Refused, ValueError):  # another study that cannot be read must not stop this one
        if snapshot := other.snapshot():
            return _comparable(Study.model_validate(snapshot.study)) == _comparable(study)
    return False


def _comparable(study: Study) -> str:
    """With each file under its own name, since the project may have moved."""
    content = study.model_dump_json(exclude={"name", "report"})
    return re.sub(r'(?<=")[^"]*[/\\]', "", content)

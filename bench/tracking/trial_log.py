"""A search's trials, each as one tag of a run of their own: a tag is written whole or not at all."""

from bench.results import Trial
from bench.tracking import layout
from bench.tracking.store import mlflow_error
from bench.tracking.writer import Writer


class TrialLog:
    def __init__(self, writer: Writer, search_key: str) -> None:
        self._writer, self._key = writer, search_key
        found = writer.search_run(search_key)
        self._run_id = found.id if found else None
        self.trials = {trial.number: trial for trial in writer.trials(search_key)}

    def write(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        if not self._run_id:
            self._begin()
        try:
            self._send(trial)
        except mlflow_error():
            if self._run_id and not self._writer.is_deleted(self._run_id):
                raise
            self._begin()

    def _begin(self) -> None:
        self._run_id = self._writer.begin("search", {layout.KIND: layout.SEARCH, layout.KEY: self._key})
        self._writer.end(self._run_id, "FINISHED")
        for trial in self.trials.values():
            self._send(trial)

    def _send(self, trial: Trial) -> None:
        assert self._run_id
        self._writer.client.set_tag(self._run_id, f"{layout.TRIAL}{trial.number}", trial.model_dump_json())

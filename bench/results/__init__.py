"""The plain records in which training and reporting meet."""

from bench.results.probabilities import ID_COLUMNS, probabilities_from_csv, probabilities_to_csv
from bench.results.runs import FORMAT_VERSION, RunResult, StoredRun, StoredStudy
from bench.results.snapshot import Audit, ExpectedRun, Finding, SearchRecord, Snapshot, Task
from bench.results.trials import Trial

__all__ = [
    "FORMAT_VERSION",
    "ID_COLUMNS",
    "Audit",
    "ExpectedRun",
    "Finding",
    "RunResult",
    "SearchRecord",
    "Snapshot",
    "StoredRun",
    "StoredStudy",
    "Task",
    "Trial",
    "probabilities_from_csv",
    "probabilities_to_csv",
]

"""The plain records in which training and reporting meet."""

from bench.results.probabilities import ID_COLUMNS, probabilities_from_csv, probabilities_to_csv
from bench.results.runs import RunResult, StoredRun, StoredStudy
from bench.results.snapshot import (
    FORMAT_VERSION,
    Audit,
    ExpectedRun,
    Finding,
    Look,
    Matches,
    OutsidePredictions,
    SearchRecord,
    Snapshot,
    SplitRecord,
    Task,
)
from bench.results.trials import Trial

__all__ = [
    "FORMAT_VERSION",
    "ID_COLUMNS",
    "Audit",
    "ExpectedRun",
    "Finding",
    "Look",
    "Matches",
    "OutsidePredictions",
    "RunResult",
    "SearchRecord",
    "Snapshot",
    "SplitRecord",
    "StoredRun",
    "StoredStudy",
    "Task",
    "Trial",
    "probabilities_from_csv",
    "probabilities_to_csv",
]

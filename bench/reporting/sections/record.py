"""The record: the data and its audit, and every run that the study asks for."""

from collections.abc import Iterator, Sequence

from bench.analysis.analysis import Analysis
from bench.analysis.exclusions import is_exclusion
from bench.analysis.predictions import Predictions
from bench.data.audit import describe_audit
from bench.data.manifest import images_by_class
from bench.reporting import wording
from bench.reporting.blocks import Block, Bullets, Link, Paragraph, Row, Table
from bench.reporting.sections import columns
from bench.reporting.sections.participants import left_out, participants
from bench.results import ExpectedRun, StoredRun, StoredStudy

_MOST_ABOVE_TOTALS = 120
_MOST_FINDINGS = 25
_STATES = {"FAILED": "failed", "KILLED": "interrupted", "RUNNING": "unfinished", "FINISHED": "to be scored again"}


def data(predictions: Predictions) -> Iterator[Block]:
    yield participants(predictions)
    yield left_out(predictions)
    counts: list[Row] = []
    findings: list[Row] = []
    for study, stored in zip(predictions.studies, predictions.stored, strict=True):
        snapshot, which = stored.snapshot, {"Study": study.name} if predictions.is_joint else {}
        table = images_by_class(snapshot.manifest, predictions.task.classes)
        # A page cuts a very long table, so there the totals come first.
        for name, row in (
            table.iloc[range(-1, len(table) - 1)] if len(table) > _MOST_ABOVE_TOTALS else table
        ).iterrows():
            counts.append({**which, "Class": name, **{wording.set_title(s): wording.count(n) for s, n in row.items()}})
        if which:
            yield Paragraph("", f"{study.name}.")
        tabled = set(filter(is_exclusion, snapshot.audit.notes))
        yield Bullets([line for line in describe_audit(snapshot.audit) if line not in tabled])
        findings += [
            {
                **which,
                "Image": finding.image,
                "Split": finding.split,
                "Finding": finding.relation,
                "Other image": finding.other,
                "Its split": finding.other_split,
                "Detail": finding.detail,
                "Action": "left out" if finding.dropped else "kept",
            }
            for finding in snapshot.audit.findings
        ]
    has_also = any(study.data.also for study in predictions.studies)
    note = "The training images include those of data.also." if has_also else ""
    yield Table("images", "Images by class and split", counts, note)
    yield Table("audit", "What the leakage audit found", findings, most_shown=_MOST_FINDINGS)


def state(stored: StoredStudy, expected: ExpectedRun) -> str:
    if expected.key in stored.probabilities:
        return "finished"
    return _STATES.get(stored.runs[expected.key].status, "unfinished") if expected.key in stored.runs else "not run"


def _url(folds: Sequence[StoredRun]) -> str:
    """Several folds are scored as one model, and their parent in MLflow has that score."""
    return folds[0].parent_url if len(folds) > 1 else folds[0].url


def runs(predictions: Predictions, analysis: Analysis | None) -> Iterator[Block]:
    missing: list[Row] = [
        {
            "Study": study.name if predictions.is_joint else "",
            "Run": Link(expected.name, run.url) if run else expected.name,
            "State": state(stored, expected),
            "Reason": run.reason if run else "",
        }
        for study, stored in zip(predictions.studies, predictions.stored, strict=True)
        for expected in stored.snapshot.runs
        if expected.key not in stored.probabilities
        for run in [stored.runs.get(expected.key)]
    ]
    yield Table("missing_runs", "Runs that are missing from this report", missing)
    if analysis:
        rows: list[Row] = [
            {
                "Run": Link(run.name, _url(run.first.runs)),
                "Training time": wording.seconds(run.cost.train_seconds),
                **columns.validation_column(analysis, run),
                columns.score_title(analysis): wording.score_cell(analysis.score(run)),
            }
            for run in analysis.models.runs
        ]
        basis = "the test set, which is exploratory" if analysis.choices.exploratory else "validation"
        note = f"Best on {basis}: {analysis.choices.best_run.name}. " if len(rows) > 1 else ""
        if any(len(run.first.runs) > 1 for run in analysis.models.runs):
            note += "A row joins the runs of all its folds. "
        yield Table("runs", "Finished runs", rows, note + "Names link to MLflow, which bench ui starts.")

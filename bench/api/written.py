"""A written report, as a Python program gets it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bench.analysis.models import Models
from bench.analysis.predictions import Predictions
from bench.analysis.roster import HEADLINE, Roster
from bench.errors import Refused, suggestion
from bench.metrics import METRICS
from bench.reporting.build import probabilities_table
from bench.results import StoredStudy


@dataclass(frozen=True, repr=False)
class Report:
    folder: Path
    results: dict[str, Any]
    """The content of `results.json`."""
    _stored: Sequence[StoredStudy] = field(compare=False)

    @property
    def html(self) -> Path:
        return self.folder / "report.html"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The report's tables by name, with the numbers in full."""
        return {name: pd.DataFrame(rows) for name, rows in self.results["tables"].items()}

    def probabilities(self, model: str = HEADLINE) -> pd.DataFrame:
        """Those that a run or fusion was scored on, by its name in the report: image, split, label and each class."""
        predictions, roster = self._roster
        if not (found := roster.find(model)):
            known = [HEADLINE, *(each["name"] for each in self.results["models"])]
            raise Refused(f'the report has no run or fusion "{model}"; {suggestion(model, known)}')
        return probabilities_table(predictions, found)

    @cached_property
    def _roster(self) -> tuple[Predictions, Roster]:
        if not (predictions := Predictions(self._stored)).finished:
            raise Refused("the study has no finished run")
        settings = predictions.studies[0].report
        return predictions, Roster(predictions, Models(predictions, settings), settings)

    def __repr__(self) -> str:
        score = "no score"
        if (headline := self.results["headline"]) and headline["value"] is not None:
            metric = METRICS[headline["metric"]]
            score = f"{self.results['scored_on']} {metric.name} {metric.scale.text(headline['value'])}"
        return f"<Report of {self.results['study']}: {score}, in {self.html}>"

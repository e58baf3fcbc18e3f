"""From stored studies to the files of a report."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.analysis.analysis import Analysis
from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.machine import reusing_memory
from bench.reporting.blocks import Figure, Pictures, Table
from bench.reporting.latex import to_latex
from bench.reporting.markdown import to_markdown
from bench.reporting.page import to_html
from bench.reporting.results import results
from bench.reporting.tables import to_csv
from bench.results import ID_COLUMNS, StoredStudy, probabilities_to_csv
from bench.study import ReportSettings
from bench.text import content_digest, to_json


@dataclass(frozen=True)
class Built:
    files: dict[str, bytes]
    """By path within the report's folder."""
    results: dict[str, Any]
    headline_probabilities: bytes


@reusing_memory()
def build_report(stored: Sequence[StoredStudy], settings: ReportSettings, pictures: Pictures | None = None) -> Built:
    # Both import matplotlib, which a report that is reused does not need.
    from bench.reporting.compose import compose
    from bench.reporting.figures import render

    predictions = Predictions(stored)
    analysis = Analysis(predictions, settings) if predictions.finished else None
    document = compose(predictions, analysis, pictures)
    files = {"report.md": to_markdown(document).encode()}
    drawings = {}
    for block in document.blocks:
        if isinstance(block, Table):
            files[f"tables/{block.name}.csv"] = to_csv(block).encode()
            files[f"tables/{block.name}.tex"] = to_latex(block).encode()
        elif isinstance(block, Figure):
            formats = render(block.draw)
            files |= {f"figures/{block.name}.{suffix}": content for suffix, content in formats.items()}
            drawings[block.name] = formats["svg"]
    files["report.html"] = to_html(document, drawings).encode()
    listed = {"files": sorted(files), "checksums": {name: content_digest(files[name]) for name in sorted(files)}}
    files["results.json"] = to_json({**results(document, analysis), **listed}).encode()
    headline = probabilities_to_csv(probabilities_table(predictions, analysis.headline)) if analysis else ""
    return Built(files, json.loads(files["results.json"]), headline.encode())


def write_report(built: Built, folder: Path) -> list[Path]:
    """Replace the last report. A file in the way that the user wrote or edited is renamed; those are returned."""
    last, renamed = _last_checksums(folder), []
    for path in [*folder.glob("*"), *folder.glob("figures/*"), *folder.glob("tables/*")]:
        name = path.relative_to(folder).as_posix()
        if not path.is_file() or (name not in last and name not in built.files):
            continue
        content = path.read_bytes()
        if content == built.files.get(name) or (name in last and last[name] in (None, content_digest(content))):
            if name not in built.files:
                path.unlink()
        elif name in built.files:
            free = (path.with_stem(f"{path.stem}-yours-{number}") for number in itertools.count(1))
            renamed.append(path.rename(next(each for each in free if not each.exists())))
    for name, content in built.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return renamed


def _last_checksums(folder: Path) -> dict[str, str | None]:
    """The last report's files. None is no checksum: results.json has none of itself, and 0.1.0 wrote none."""
    try:
        last = json.loads((folder / "results.json").read_bytes())
        names = [*last["files"], "results.json"] if "report.html" in last["files"] else []
        return {name: last.get("checksums", {}).get(name) for name in names}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def probabilities_table(predictions: Predictions, model: Model) -> pd.DataFrame:
    tables, classes = [], list(predictions.task.classes)
    for name, split in predictions.splits.items():
        if name in model.probabilities:
            probabilities = pd.DataFrame(model.probabilities[name], split.rows.index, classes)
            tables.append(split.rows[ID_COLUMNS].assign(split=name).join(probabilities))
    return pd.concat(tables, ignore_index=True)

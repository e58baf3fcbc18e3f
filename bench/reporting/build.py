"""From stored studies to the files of a report."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.analysis.findings import Findings
from bench.analysis.pool import Pool
from bench.reporting.blocks import Figure, Table
from bench.reporting.compose import compose
from bench.reporting.figures import render
from bench.reporting.markdown import to_markdown
from bench.reporting.page import to_html
from bench.reporting.results import results
from bench.reporting.sections.gallery import Pictures
from bench.reporting.tables import to_csv, to_latex
from bench.results import ID_COLUMNS, StoredStudy, probabilities_to_csv
from bench.study import ReportSettings
from bench.text import to_json


@dataclass(frozen=True)
class Built:
    files: dict[str, bytes]
    """By path within the report's folder."""
    results: dict[str, Any]
    headline_probabilities: bytes | None


def build_report(stored: Sequence[StoredStudy], settings: ReportSettings, pictures: Pictures | None = None) -> Built:
    pool = Pool(stored)
    findings = Findings(pool, settings) if pool.finished else None
    document = compose(pool, findings, pictures)
    drawings = {block.name: render(block.draw) for block in document.blocks if isinstance(block, Figure)}
    texts = {
        "report.html": to_html(document, {name: formats["svg"] for name, formats in drawings.items()}),
        "report.md": to_markdown(document),
    }
    for table in (block for block in document.blocks if isinstance(block, Table)):
        texts |= {f"tables/{table.name}.csv": to_csv(table), f"tables/{table.name}.tex": to_latex(table)}
    files = {
        f"figures/{name}.{suffix}": content for name, formats in drawings.items() for suffix, content in formats.items()
    }
    files |= {name: text.encode() for name, text in texts.items()}
    files["results.json"] = to_json({**results(document, findings), "files": sorted(files)}).encode()
    return Built(files, json.loads(files["results.json"]), _headline_probabilities(findings) if findings else None)


def write_report(built: Built, folder: Path) -> None:
    """Files of the last report that this one lacks are removed; anything else in the folder is the user's."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        outdated = set(json.loads((folder / "results.json").read_bytes())["files"]) - built.files.keys()
        for path in [*folder.glob("figures/*"), *folder.glob("tables/*")]:
            if path.relative_to(folder).as_posix() in outdated:
                path.unlink()
    for name, content in built.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _headline_probabilities(findings: Findings) -> bytes:
    tables = [
        split.rows[ID_COLUMNS]
        .assign(split=name)
        .join(pd.DataFrame(findings.headline.probabilities[name], split.rows.index, list(findings.pool.task.classes)))
        for name, split in findings.pool.splits.items()
    ]
    return probabilities_to_csv(pd.concat(tables)).encode()

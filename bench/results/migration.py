"""Read a stored snapshot of any format as today's. The store itself is never rewritten."""

import json
from typing import Any

import pandas as pd

from bench.results.snapshot import Snapshot
from bench.text import plain


def read_snapshot(text: bytes) -> Snapshot:
    content = json.loads(text)
    return Snapshot.model_validate(content if "format" in content else _from_format_1(content))


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """It held patients' ids and every column of the table, and told of a generated split only in its notes."""
    audit, groups = old["audit"], old["images"]["group"]
    named = set(map(plain, old["study"]["report"]["metadata"]))
    generated = [
        split for split in ("test", "validation") if f"The data has no {split} split" in "".join(audit["notes"])
    ]
    unused = [
        (finding["image"], "", "validation" if finding["split"] == "validation" else "train")
        for finding in audit["findings"]
        if finding["dropped"]
    ]
    numbers = pd.factorize(pd.Series(groups))[0]
    findings = [{**finding, "detail": ""} if finding["kind"] == "group" else finding for finding in audit["findings"]]
    return {
        **old,
        "format": 1,
        "audit": {**audit, "findings": findings},
        "images": {**old["images"], "group": [group and str(n) for group, n in zip(groups, numbers, strict=True)]},
        "metadata": {name: values for name, values in old["metadata"].items() if name in named},
        "split_record": {"generated": generated, "unused": unused},
        "files": {run["settings"]["weights"]: run["weights"] for run in old["runs"] if "sha256:" in run["weights"]},
    }

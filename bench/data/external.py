"""External sets. An image that repeats a seen one leaves the set, so adding a set never changes the training."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bench.data.audit import find_conflicts, kept_repeats, related_groups, repeats_to_drop
from bench.data.inspection import Inspector
from bench.data.manifest import Manifest
from bench.data.questions import some
from bench.data.related import families
from bench.errors import Refused
from bench.results import Finding, Matches, Task
from bench.study import DataSettings
from bench.text import counted

_AUDITED = ["image", "split", "label", "origin", "group", "content", "pixels"]


def prepare_external(
    name: str,
    manifest: Manifest,
    seen: pd.DataFrame,
    known: Matches,
    settings: DataSettings,
    task: Task,
    inspector: Inspector,
) -> tuple[pd.DataFrame, list[Finding], list[str]]:
    """The images that are scored, the audit's findings, and notes. `seen` is the training and validation images."""
    # These matches are not recorded: one between two of the study's own images would change the next run's training.
    rows, matches, masks = inspector.inspect(manifest.rows, settings.external[name], known, seen)
    rows, findings = _without_repeats(rows, seen, matches, settings)
    notes = [f"{name}: {note}" for note in (*manifest.notes, *masks)]
    return rows, findings, [_note(name, rows, findings, task.classes), *notes]


def _without_repeats(
    rows: pd.DataFrame, seen: pd.DataFrame, matches: Matches, settings: DataSettings
) -> tuple[pd.DataFrame, list[Finding]]:
    both = pd.concat([rows[_AUDITED], seen[_AUDITED]], ignore_index=True)
    both = both.assign(rank=np.repeat([0, 1], [len(rows), len(seen)]), fold=0, family=families(both, matches))
    dropped = repeats_to_drop(both, matches, settings)
    repeats = [*dropped.values(), *kept_repeats(both.drop(index=list(dropped)), matches, settings)]
    groups = related_groups(both[: len(rows)], settings.on_near_duplicate == "drop")
    used = rows.assign(group=groups).drop(index=list(dropped)).sort_values("image")
    if used.empty:
        name = rows["split"].iloc[0]
        raise Refused(f"data.external.{name} has only images that are trained or validated on: {repeats[0]}")
    return used, [*(finding.model_copy(update={"is_external": True}) for finding in repeats), *find_conflicts(used)]


def _note(name: str, used: pd.DataFrame, findings: Sequence[Finding], classes: Sequence[str]) -> str:
    present = set(used["label"].unique())
    lacking = f", and no {some(absent)}" if (absent := [each for each in classes if each not in present]) else ""
    actions = Counter("Left out" if finding.dropped else "Kept" for finding in findings if finding.is_external)
    leads = [f"{action}: {counted(count, 'image')}" for action, count in actions.items()] or ["None is"]
    lines = [f"{lead} related to a training or validation image." for lead in leads]
    return " ".join([f"The external set {name} has {counted(len(used), 'image')}{lacking}.", *lines])

"""External sets. An image that repeats a seen one leaves the set, so adding a set never changes the training."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from bench.data.audit import find_conflicts, kept_repeats, related_groups, repeats_to_drop
from bench.data.inspection import Inspector
from bench.data.manifest import Manifest
from bench.data.questions import some
from bench.data.reading import naming_source, table_ids
from bench.data.related import families
from bench.data.shared_ids import shared_groups
from bench.errors import Refused
from bench.results import Finding, Matches, Task
from bench.study import DataSettings
from bench.text import counted


def prepare_external(
    name: str,
    manifest: Manifest,
    own: pd.DataFrame,
    known: Matches,
    settings: DataSettings,
    task: Task,
    inspector: Inspector,
) -> tuple[pd.DataFrame, list[Finding], list[str]]:
    """The images that are scored, the audit's findings, and notes.

    `own` is the study's other images. Those that it leaves out have the split "", and may still tie others together.
    """
    # These matches are not recorded: one between two of the study's own images would change the next run's training.
    with naming_source(f"data.external.{name}"):
        rows, matches, masks = inspector.inspect(manifest.rows, settings.external[name], known, own)
    both = pd.concat([rows, own], ignore_index=True)
    is_seen = both["split"].isin(["train", "validation"])
    others = [table_ids(other) for other in settings.external if other != name]
    both = both.assign(
        rank=is_seen.astype(int), fold=0, group=shared_groups(both, others), family=families(both, matches)
    )
    own_rows = set(both.index[len(rows) :])
    dropped = repeats_to_drop(both, matches, settings, own_rows)
    kept = kept_repeats(both.drop(index=list(dropped)), matches, settings)
    repeats = [*dropped.values(), *(finding for finding in kept if finding.split == name)]
    groups = related_groups(both, settings.on_near_duplicate == "drop")
    used = rows.assign(group=groups).drop(index=list(dropped))
    if used.empty:
        raise Refused(f"data.external.{name} has only images that are trained or validated on: {repeats[0]}")
    notes = [f"{name}: {note}" for note in (*manifest.notes, *masks)]
    if tested := used["image"][used["group"].isin({*groups[both["split"] == "test"]} - {""})].tolist():
        notes.append(
            f"{name}: Kept: {counted(len(tested), 'image')} related to a test image ({some(tested)}), "
            "so the two scores overlap."
        )
    findings = [*(finding.model_copy(update={"is_external": True}) for finding in repeats), *find_conflicts(used)]
    return used, findings, [_note(name, used, repeats, task.classes), *notes]


def _note(name: str, used: pd.DataFrame, repeats: Sequence[Finding], classes: Sequence[str]) -> str:
    present = set(used["label"].unique())
    lacking = f", and lacks {some(absent)}" if (absent := [each for each in classes if each not in present]) else ""
    actions = Counter("Left out" if finding.dropped else "Kept" for finding in repeats)
    leads = [f"{action}: {counted(count, 'image')}" for action, count in actions.items()] or ["None was found to be"]
    lines = [f"{lead} related to a training or validation image." for lead in leads]
    return " ".join([f"The external set {name} has {counted(len(used), 'image')}{lacking}.", *lines])

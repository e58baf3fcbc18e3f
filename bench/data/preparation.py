"""From a study's data settings to a data set: read, decode, find related images, and only then split."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.data.audit import find_conflicts, find_near_duplicates, find_repeats, related_groups
from bench.data.classes import define_task, regroup
from bench.data.dataset import Dataset
from bench.data.decoding import Resize
from bench.data.formats import read_manifest
from bench.data.manifest import Manifest
from bench.data.pixels import Advance, Facts, contents_of, inspect_images
from bench.data.related import KEYPOINTS, families, find_related
from bench.data.splits import assign_folds, complete_splits, limit_splits, missing_splits, recorded_splits
from bench.errors import Refused, listing
from bench.results import Audit, Finding, Matches, Snapshot, SplitRecord, Task
from bench.results.sets import image_sets
from bench.study import DataSettings, Study
from bench.text import counted, digest

_PLACE = ["image", "content", "split"]


def read_images(settings: DataSettings, seed: int) -> tuple[Manifest, str]:
    """The images in the study's classes, and a digest of their names, labels and given splits."""
    manifest = regroup(read_manifest(settings, seed), settings)
    return manifest, digest(sorted(manifest.rows[["image", "label", "split"]].to_numpy().tolist()))


def prepare(
    settings: DataSettings,
    seed: int,
    resizes: Sequence[Resize] = (),
    also: Sequence[Resize] = (),
    *,
    earlier: Iterable[Snapshot] = (),
    decoding: Advance = lambda done, total: None,
    comparing: Advance = lambda done, total: None,
) -> Dataset:
    """`earlier` is the study's snapshots, latest first. The generated splits that they record are kept."""
    manifest, names_digest = read_images(settings, seed)
    define_task(manifest, settings)  # a fault in the settings should not wait for the decoding
    rows, notes, missing = manifest.rows, list(manifest.notes), missing_splits(manifest.rows, settings)
    record, matches = _last_record(earlier, settings, seed)
    record = record if missing else record[:0]
    if settings.limit:  # only the chosen images are decoded, so these are split by their ids alone
        rows = limit_splits(complete_splits(_before_decoding(rows, record), missing, seed), settings.limit, seed)
        if len(rows) < len(manifest.rows):
            notes.append(f"Left out: {counted(len(manifest.rows) - len(rows), 'image')}, by data.limit.")
    if settings.folds and "validation" not in settings.trained_splits and (rows["split"] == "validation").any():
        rows = rows[rows["split"] != "validation"]
        notes.append("The validation split is not used: the folds take its place, and train_on leaves it out.")

    is_searched = settings.format != "synthetic"  # each of those is drawn by itself
    facts = inspect_images(rows["source"].tolist(), [*resizes, *also], decoding, [KEYPOINTS] if is_searched else [])
    rows = rows.reset_index(drop=True).join(pd.DataFrame(facts, columns=list(Facts._fields)))
    if 0 < len(masks := rows[rows["is_mask"]]) < len(rows):
        kinds = counted(len(masks), "mask or blank picture", "masks or blank pictures")
        notes.append(f"Left out: {kinds}, such as {masks['image'].min()}.")
        rows = rows[~rows["is_mask"]]
        manifest = _without_empty_classes(manifest, rows)
    matches = find_related(rows, matches, comparing) if is_searched else Matches()
    rows = rows.assign(family=families(rows, matches), fold=0)
    by_content, has_groups = settings.on_near_duplicate == "drop", bool((rows["group"] != "").any())
    related = int(rows["family"].duplicated(keep=False).sum())
    notes.append(_groups(rows, by_content, related))
    if not settings.limit:
        grouped = rows.assign(group=related_groups(rows, by_content), recorded=recorded_splits(rows, record))
        rows = grouped.assign(group=rows["group"], split=complete_splits(grouped, missing, seed)["split"])
    notes += [_generated(split, fraction) for split, fraction in missing.items()]
    rows = rows.assign(split=rows["split"].mask(rows["split"].isin(settings.trained_splits), "train"))
    sets = image_sets([*rows["split"], "validation"])  # folds give validation images too
    order = rows["split"].map({each.name: position for position, each in enumerate(sets)})
    rows = rows.iloc[np.lexsort((rows["image"].to_numpy(), order))].reset_index(drop=True)

    conflicts = [*manifest.findings, *find_conflicts(rows)]
    used, repeats = _without_repeats(rows, matches, settings, seed)
    if len(record) and len(used) < len(rows) and "test" in missing and not settings.limit:
        notes.append("The recorded split cuts through groups. Another seed splits anew, with no image left out.")
    task = define_task(manifest, settings)
    audit = Audit(
        findings=(*repeats, *conflicts),
        notes=(*notes, *_absences(used, task), *_upsampling(used, resizes)),
        has_groups=has_groups,
        related=related if is_searched else None,
    )
    placed = pd.concat([used[_PLACE].assign(is_used=True), rows[_PLACE], record]).drop_duplicates(_PLACE[:2])
    unused = tuple(placed.loc[placed["is_used"].isna(), _PLACE].itertuples(index=False, name=None)) if missing else ()
    split_record = SplitRecord(generated=tuple(missing), unused=unused, matches=matches)
    scored = tuple(each.name for each in sets if settings.scores(each.role))
    return Dataset(used, task, audit, (*resizes, *also), scored, split_record, names_digest)


def _last_record(earlier: Iterable[Snapshot], settings: DataSettings, seed: int) -> tuple[pd.DataFrame, Matches]:
    """Where images were last placed, and their matches. Another seed, fraction or grouping asks for another split."""
    for snapshot in earlier:
        then, record = Study.model_validate(snapshot.study), snapshot.split_record
        if _split_settings(then.data, then.seed) == _split_settings(settings, seed):
            is_resized = then.data.validation_fraction != settings.validation_fraction
            kept = [split for split in record.generated if split == "test" or not is_resized]
            places = pd.concat([snapshot.manifest[_PLACE], pd.DataFrame(record.unused, columns=_PLACE)])
            places["split"] = places["split"].where(places["split"].isin(kept), "train")
            return places if kept else places[:0], record.matches
    return pd.DataFrame(columns=_PLACE), Matches()


def _split_settings(data: DataSettings, seed: int) -> object:
    return seed, data.test_fraction, data.columns.group, data.subfolders, data.names


def _before_decoding(rows: pd.DataFrame, record: pd.DataFrame) -> pd.DataFrame:
    """With the recorded splits. Files are read only if a recorded one may have been renamed."""
    is_renamed = not record["image"].isin(rows["image"]).all()
    known = rows.assign(content=contents_of(rows["source"].tolist()) if is_renamed else "")
    return rows.assign(recorded=recorded_splits(known, record))


def _without_empty_classes(manifest: Manifest, rows: pd.DataFrame) -> Manifest:
    present = set(rows["label"])
    classes, scored = (
        tuple(name for name in names if name in present) for names in (manifest.classes, manifest.scored)
    )
    if len(classes) < 2:
        raise Refused(f'all images but those of "{classes[0]}" are masks, and two classes are needed; check data.path')
    return replace(manifest, classes=classes, scored=scored)


def _without_repeats(
    rows: pd.DataFrame, matches: Matches, settings: DataSettings, seed: int
) -> tuple[pd.DataFrame, list[Finding]]:
    """The images that are used, with their groups and folds, and those that repeat a held-out one."""
    leaks, drops_near = find_repeats(rows), settings.on_near_duplicate == "drop"
    if leaks and settings.on_leak == "refuse":
        headline = f"data.on_leak is refuse, and the audit found {counted(len(leaks), 'leak')}:"
        raise Refused(listing(headline, map(str, leaks.values())))
    dropped = {
        **(leaks if settings.on_leak == "drop" else {}),
        **(find_near_duplicates(rows, matches) if drops_near else {}),
    }
    findings = [finding.model_copy(update={"dropped": True}) for finding in dropped.values()]
    used = rows.assign(group=related_groups(rows, drops_near)).drop(index=list(dropped)).reset_index(drop=True)
    _require_enough(used, settings, findings)
    if settings.folds:
        pool = used[used["split"] == "train"]
        used.loc[pool.index, "fold"] = folds = assign_folds(pool, settings.folds, seed)
        if len(set(folds)) < settings.folds:
            raise Refused(f"data.folds is {settings.folds}, but there are only {len(set(folds))} groups to train on")
    kept = [
        *(leaks.values() if settings.on_leak == "keep" else []),
        *([] if drops_near else find_near_duplicates(used, matches).values()),
    ]
    return used, [*findings, *kept]


def _require_enough(rows: pd.DataFrame, settings: DataSettings, dropped: list[Finding]) -> None:
    cause = f" once {counted(len(dropped), 'repeat')} of held-out images are left out ({dropped[0]})" if dropped else ""
    labels = rows.loc[rows["split"] == "train", "label"]
    if labels.nunique() < 2 or len(labels) < 2 * (settings.folds or 1):
        found = f"{counted(len(labels), 'image')} of {counted(labels.nunique(), 'class', 'classes')}"
        raise Refused(f"there is too little to train on{cause}: {found}; add images, or check the splits")
    for split in ["test"] if settings.score_test or settings.folds else ["test", "validation"]:
        if not (rows["split"] == split).any():
            raise Refused(
                f"no {split} images can be held out: related images stay together, "
                "and each class needs more lesions or patients"
            )


def _groups(rows: pd.DataFrame, by_content: bool, related: int) -> str:
    groups = related_groups(rows, by_content)
    sizes, ids = groups[groups != ""].value_counts(), rows.loc[rows["group"] != "", "group"]
    text = "Groups: every image stands alone."
    if len(sizes):
        formed = f"{counted(len(sizes), 'group')} of up to {sizes.max():,}"
        text = f"Groups: {sizes.sum():,} of {len(rows):,} images form {formed}."
    if len(ids):
        text += f" The data names {ids.nunique():,} lesions or patients, for {counted(len(ids), 'image')}."
    if related:
        ignored = "" if by_content else ", which the study asks to disregard"
        text += f" By their content, {related:,} images show the same skin as another{ignored}."
    return text


def _generated(split: str, fraction: float) -> str:
    return (
        f"The data has no {split} split: about {fraction:.0%} of the training images are held out, "
        "stratified and with each group on one side. Later runs keep them there."
    )


def _absences(rows: pd.DataFrame, task: Task) -> list[str]:
    return [
        f"The {split} split has no {', '.join(absent)}: "
        + ("the networks cannot predict it." if split == "train" else "its scores there are undefined.")
        for split, labels in rows.groupby("split", sort=False)["label"].unique().items()
        if (absent := [name for name in task.classes if name not in list(labels)])
    ]


def _upsampling(rows: pd.DataFrame, resizes: Sequence[Resize]) -> list[str]:
    sizes = rows[["width", "height"]]
    notes = []
    for resolution, fit in sorted(resizes):
        sides = sizes.max(axis=1) if fit == "pad" else sizes.min(axis=1)
        if small := int((sides < resolution).sum()):
            notes.append(
                f"At {resolution} px, {small:,} of {len(rows):,} images are upsampled "
                f"(from {sides[sides < resolution].median():.0f} px at the median), which adds no detail."
            )
    return list(dict.fromkeys(notes))

"""From a study's data settings to a data set: read, decode, find related images, and only then split."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.data.audit import find_conflicts, find_copies, kept_repeats, related_groups, repeats_to_drop
from bench.data.classes import define_task
from bench.data.dataset import Dataset
from bench.data.decoding import Resize
from bench.data.external import prepare_external
from bench.data.groups import count_people
from bench.data.inspection import Inspector
from bench.data.manifest import ID, METADATA, Manifest, ranks
from bench.data.pixels import Advance, contents_of
from bench.data.reading import naming_source, read_images, table_ids
from bench.data.related import families
from bench.data.shared_ids import shared_groups
from bench.data.splits import assign_folds, complete_splits, limit_splits, missing_splits, recorded_splits
from bench.errors import Refused
from bench.results import Audit, Finding, Matches, Snapshot, SplitRecord, Task
from bench.results.sets import image_sets
from bench.study import DataSettings, Study
from bench.text import counted

_PLACE = ["image", "content", "split"]


def prepare(
    settings: DataSettings,
    seed: int,
    resizes: Sequence[Resize] = (),
    unseen_resizes: Sequence[Resize] = (),
    *,
    earlier: Iterable[Snapshot] = (),
    decoding: Advance = lambda done, total: None,
    comparing: Advance = lambda done, total: None,
) -> Dataset:
    """`earlier` is the study's snapshots, latest first. The generated splits that they record are kept."""
    images, inspector = read_images(settings, seed), Inspector((*resizes, *unseen_resizes), decoding, comparing)
    define_task(images.main, settings)  # a fault in the settings should not wait for the decoding
    missing = missing_splits(images.main.rows, settings)
    record, matches = _last_record(earlier, settings, seed)
    for each in images.also.values():
        record = record[~record["image"].isin(each.rows["image"])]
    record = record if missing else record[:0]
    chosen, notes = _chosen(images.main, settings, seed, missing, record)

    # The main source is split by itself, so that no further source changes what is held out.
    rows, matches, masks = inspector.inspect(chosen, settings, matches)
    task = define_task(_without_empty_classes(images.main, rows) if masks else images.main, settings)
    rows["family"], by_content = families(rows, matches), settings.on_near_duplicate == "drop"
    related, has_groups = int(rows["family"].duplicated(keep=False).sum()), bool((rows["group"] != "").any())
    groups = related_groups(rows, by_content)
    notes += [
        *masks,
        _groups_note(rows, groups, by_content, related),
        *itertools.starmap(_generated_note, missing.items()),
    ]
    if not settings.limit:
        grouped = rows.assign(group=groups, recorded=recorded_splits(rows, record))
        rows["split"] = complete_splits(grouped, missing, seed)["split"]
    rows = own = _in_order(rows.assign(split=rows["split"].mask(rows["split"].isin(settings.trained_splits), "train")))

    sources_notes = {}
    for (name, manifest), source in zip(images.also.items(), settings.also, strict=True):
        with naming_source(f"data.{name}"):
            more, matches, masks = inspector.inspect(manifest.rows, source, matches, rows)
        rows, sources_notes[name] = _stacked([rows, more]), [*manifest.notes, *masks]
    copies = find_copies(rows) if settings.also else set()
    if settings.also:
        rows[f"{ID}/"] = rows["group"]  # an external set may share a source's own groups
        rows = rows.assign(
            group=shared_groups(rows, list(map(table_ids, settings.external))), family=families(rows, matches)
        )
    used, groups, findings = _without_repeats(rows, copies, matches, settings, seed)
    if len(record) and (used["origin"] == "").sum() < len(own) and "test" in missing and not settings.limit:
        notes.append("The recorded split cuts through groups. Another seed splits anew, with no image left out.")
    notes += [*_absent_class_notes(used, task), *_upsampling_notes(used, resizes)]
    for name, lines in sources_notes.items():
        counts = ((part["origin"] == name).sum() for part in (rows, used, rows.loc[list(copies)]))
        notes += [_also_note(name, *counts), *(f"{name}: {line}" for line in lines)]
    placed = pd.concat([used[_PLACE].assign(is_used=True), own[_PLACE], record]).drop_duplicates(_PLACE[:2])
    unused = tuple(placed.loc[placed["is_used"].isna(), _PLACE].itertuples(index=False, name=None)) if missing else ()
    split_record = SplitRecord(generated=tuple(missing), unused=unused, matches=matches)

    parts, audited = [used.assign(group=groups)], rows.assign(split=used["split"].reindex(rows.index, fill_value=""))
    for name, manifest in images.external.items():
        more, repeats, lines = prepare_external(name, manifest, audited, matches, settings, task, inspector)
        parts, findings, notes = [*parts, more], [*findings, *repeats], [*notes, *lines]
    searched = related if settings.format != "synthetic" else None
    rows = _in_order(_stacked(parts))
    audit = Audit(
        findings=tuple(findings), notes=tuple(notes), has_groups=has_groups, related=searched, people=count_people(rows)
    )
    rows = rows.drop(columns=[name for name in rows if name.startswith(ID)])
    sets = image_sets([*rows["split"].unique(), "validation"])  # folds give validation images too
    scored = tuple(each.name for each in sets if settings.scores(each.role))
    return Dataset(rows, task, audit, inspector.resizes, scored, split_record, images.listing)


def _chosen(
    manifest: Manifest, settings: DataSettings, seed: int, missing: dict[str, float], record: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """The rows to decode, and notes."""
    rows, notes = manifest.rows, list(manifest.notes)
    if settings.limit:  # only the chosen images are decoded, so these are split by their ids alone
        rows = limit_splits(complete_splits(_before_decoding(rows, record), missing, seed), settings.limit, seed)
        if len(rows) < len(manifest.rows):
            notes.append(f"Left out: {counted(len(manifest.rows) - len(rows), 'image')}, by data.limit.")
    if settings.folds and "validation" not in settings.trained_splits and (rows["split"] == "validation").any():
        rows = rows[rows["split"] != "validation"]
        notes.append("The validation split is not used: the folds take its place, and train_on leaves it out.")
    return rows, notes


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    order = rows["split"].map({each.name: position for position, each in enumerate(image_sets(rows["split"].unique()))})
    return rows.iloc[np.lexsort((rows["image"].to_numpy(), order))].reset_index(drop=True)


def _stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Metadata that only some sources have is unknown in the others."""
    rows = pd.concat(parts, ignore_index=True)
    return rows.fillna({name: "" for name in rows if name.startswith(METADATA)}) if len(parts) > 1 else rows


def _last_record(earlier: Iterable[Snapshot], settings: DataSettings, seed: int) -> tuple[pd.DataFrame, Matches]:
    """Where images were last placed, and their matches. Another seed, fraction or grouping asks for another split."""
    for snapshot in earlier:
        then, record = Study.model_validate(snapshot.study), snapshot.split_record
        if _split_settings(then.data, then.seed) == _split_settings(settings, seed):
            is_resized = then.data.validation_fraction != settings.validation_fraction
            kept = [split for split in record.generated if split == "test" or not is_resized]
            own = snapshot.manifest[~snapshot.manifest["split"].isin(list(then.data.external))]
            places = pd.concat([own[_PLACE], pd.DataFrame(record.unused, columns=_PLACE)])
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
    rows: pd.DataFrame, copies: set[int], matches: Matches, settings: DataSettings, seed: int
) -> tuple[pd.DataFrame, pd.Series, list[Finding]]:
    """The images that are used, with their folds; the groups that they form; and what the audit found."""
    # With folds, each of the main source's training images is held out once.
    rank = ranks(rows["split"]) - ((rows["origin"] != "") & bool(settings.folds))
    rows = rows.assign(rank=rank)
    dropped = repeats_to_drop(rows, matches, settings, copies)
    used, groups = rows.drop(index=[*dropped, *copies]), related_groups(rows, settings.on_near_duplicate == "drop")
    own = used[used["origin"] == ""]
    _require_enough(own, settings, list(dropped.values()))
    if settings.folds:
        pool = own.assign(group=groups)[own["split"] == "train"]
        used.loc[pool.index, "fold"] = folds = assign_folds(pool, settings.folds, seed)
        if len(set(folds)) < settings.folds:
            raise Refused(f"data.folds is {settings.folds}, but there are only {len(set(folds))} groups to train on")
    return used, groups, [*dropped.values(), *kept_repeats(used, matches, settings), *find_conflicts(rows)]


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


def _groups_note(rows: pd.DataFrame, groups: pd.Series, by_content: bool, related: int) -> str:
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


def _generated_note(split: str, fraction: float) -> str:
    return (
        f"The data has no {split} split: about {fraction:.0%} of the training images are held out, "
        "stratified and with each group on one side. Later runs keep them there."
    )


def _also_note(name: str, read: int, used: int, copies: int) -> str:
    causes = {"that an earlier source has": copies, "related to a held-out one": read - used - copies}
    left = ", and ".join(f"{counted(count, 'image')} {cause}" for cause, count in causes.items() if count)
    return f"{name} adds {counted(used, 'training image')}." + (f" Left out: {left}." if left else "")


def _absent_class_notes(rows: pd.DataFrame, task: Task) -> list[str]:
    return [
        f"The {split} split has no {', '.join(absent)}: "
        + ("the networks cannot predict it." if split == "train" else "its scores there are undefined.")
        for split, labels in rows.groupby("split", sort=False)["label"].unique().items()
        if (absent := [name for name in task.classes if name not in list(labels)])
    ]


def _upsampling_notes(rows: pd.DataFrame, resizes: Sequence[Resize]) -> list[str]:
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

"""Read all of a study's sources, with their labels as the study's classes. No image is opened."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from bench.data.classes import regroup, relabel
from bench.data.formats import read_manifest
from bench.data.manifest import Manifest, combine, isic_ids
from bench.data.splits import limit_splits
from bench.errors import Refused
from bench.study import DataSettings, SourceSettings
from bench.text import counted, digest

_KEY_IN_MESSAGE = re.compile(
    rf"(?<![\w./\\-])data(?=\.({'|'.join(SourceSettings.model_fields)})\b(?![/\\])|, in place)"
)
_COLUMN_NAME = re.compile(r"^[^A-Z]* ")


@dataclass(frozen=True)
class StudyImages:
    main: Manifest
    also: dict[str, Manifest]
    """By a name such as `also[0]`. Their images' names differ from each other's and from the main source's."""
    external: dict[str, Manifest]

    @cached_property
    def rows(self) -> pd.DataFrame:
        further = [each.rows for each in (*self.also.values(), *self.external.values())]
        return combine([self.main.rows, *further]) if further else self.main.rows

    @property
    def listing(self) -> str:
        """A digest of the names, labels and given splits."""
        return digest(sorted(self.rows[["image", "label", "split"]].to_numpy().tolist()))


def read_images(settings: DataSettings, seed: int) -> StudyImages:
    """The rows gain `origin`: the name of their entry in `also` or `external`, or "" for the main source."""
    main = regroup(read_manifest(settings, seed), settings)
    main = main.with_rows(_owned(main.rows, settings, "", "data"))
    also: dict[str, Manifest] = {}
    for index, source in enumerate(settings.also):
        name = f"also[{index}]"
        further = read_further(source, main.classes, seed, f"data.{name}")
        rows = _owned(further.rows, source, name, name).assign(split="train")
        also[name] = further.with_rows(_beside(rows, StudyImages(main, also, {}).rows, name))
    external = {}
    for name, source in settings.external.items():
        further = read_further(source, main.classes, seed, f"data.external.{name}")
        external[name] = further.with_rows(_owned(further.rows, source, name, f"external.{name}").assign(split=name))
    return StudyImages(main, also, external)


def read_further(source: SourceSettings, classes: Sequence[str] | None, seed: int, key: str) -> Manifest:
    """A source that is not split. Its labels must be among `classes`, if any are given."""
    with _speaking_of(key):
        # Synthetic images come from the seed, and must not be the main source's again.
        manifest = relabel(read_manifest(source, int(digest([seed, key])[:8], 16)), source, classes)
    rows = manifest.rows.drop_duplicates(["image", "label"])
    for image in rows["image"][rows["image"].duplicated()]:
        raise Refused(f"{key} has the image {image} under two labels; keep one")
    notes = list(manifest.notes)
    if source.limit and source.limit < len(rows):
        notes.append(f"Left out: {counted(len(rows) - source.limit, 'image')}, by data.limit.")
        rows = rows.loc[limit_splits(rows.assign(split="", recorded=""), source.limit, seed).index]
    return replace(manifest.with_rows(rows), notes=tuple(_under(key, note) for note in notes))


@contextlib.contextmanager
def _speaking_of(key: str) -> Iterator[None]:
    """Readers word their messages for the main source."""
    try:
        yield
    except Refused as refusal:
        message = _under(key, str(refusal))
        raise Refused(message if key in message else f"{key}: {message}") from None


def _under(key: str, message: str) -> str:
    return _KEY_IN_MESSAGE.sub(lambda _: key, message)


def _owned(rows: pd.DataFrame, source: SourceSettings, origin: str, key: str) -> pd.DataFrame:
    """Patient and lesion ids hold only within one file or folder, except for the ISIC Archive's."""
    groups, owner = rows["group"], source.path or key
    if source.format.startswith("isic") or source.format == "milk10k":
        groups, owner = groups.str.replace(_COLUMN_NAME, "", regex=True), "ISIC"
    return rows.assign(origin=origin, group=groups.where(groups == "", owner + "|" + groups))


def _beside(rows: pd.DataFrame, earlier: pd.DataFrame, origin: str) -> pd.DataFrame:
    """An ISIC photograph that an earlier source has is not read again. A name that is taken gets a prefix."""
    files = earlier["source"].set_axis(isic_ids(earlier["image"])).drop("", errors="ignore")
    known = isic_ids(rows["image"]).map(files[~files.index.duplicated()])
    names = rows["image"].mask(rows["image"].isin(earlier["image"]), f"{origin}/" + rows["image"])
    return rows.assign(image=names, source=known.where(known.notna(), rows["source"]))

"""Read all of a study's sources, with their labels as the study's classes. No image is opened."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from bench.data.classes import regroup, relabel
from bench.data.formats import read_manifest
from bench.data.manifest import ID, Manifest, combine, isic_ids
from bench.data.shared_ids import as_one, coinciding, owned_by, with_owners
from bench.data.splits import limit_splits
from bench.errors import Refused
from bench.study import DataSettings, SourceSettings
from bench.text import counted, digest

_KEY_IN_MESSAGE = re.compile(
    rf"(?<![\w./\\-])data(?=\.({'|'.join(SourceSettings.model_fields)})\b(?![/\\])|, in place)"
)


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
    sources = {"": settings, **{f"also[{index}]": source for index, source in enumerate(settings.also)}}
    main = regroup(read_manifest(settings, seed), settings)
    parts = {"": main.with_rows(main.rows.assign(origin=""))}
    if not settings.also and not settings.external:
        return StudyImages(parts[""], {}, {})

    def read(source: SourceSettings, name: str, key: str, split: str) -> Manifest:
        further = read_further(source, main.classes, seed, key)
        rows = with_owners(further.rows, source, key).assign(origin=name, split=split)
        count = coinciding(rows, pd.concat([each.rows for each in parts.values()]))
        note = f"Taken for other patients or lesions: {counted(count, 'id')} that the study's other files have too."
        return further.with_rows(rows, note) if count else further.with_rows(rows)

    parts[""] = main.with_rows(with_owners(parts[""].rows, settings, "data"))
    for name, source in list(sources.items())[1:]:
        parts[name] = read(source, name, f"data.{name}", "train")
    external = {name: read(each, name, f"data.external.{name}", name) for name, each in settings.external.items()}
    own = _with_table_ids(list(sources.values()), list(parts.values()), ID, seed)
    for name, source in settings.external.items():
        *own, external[name] = _with_table_ids(
            [*sources.values(), source], [*own, external[name]], table_ids(name), seed
        )
    also: dict[str, Manifest] = {}
    for name, further in list(zip(sources, own, strict=True))[1:]:
        also[name] = further.with_rows(_without_clashes(further.rows, StudyImages(own[0], also, {}).rows, name))
    return StudyImages(own[0], also, external)


def table_ids(external: str) -> str:
    """The column of the groups that show only beside this set. They must not decide what is trained on."""
    return f"{ID}/{external}"


def _with_table_ids(sources: list[SourceSettings], parts: list[Manifest], column: str, seed: int) -> list[Manifest]:
    """Ids may show only in a whole table, as when each part has one image of a patient, or one part names them."""
    parts, tables = list(parts), defaultdict(list)
    for position, source in enumerate(sources):
        tables[os.path.realpath(source.path or ""), source.format, source.sheet].append(position)
    for table, positions in tables.items():
        is_new = column == ID or positions[-1] == len(sources) - 1
        if is_new and (whole := as_one([sources[position] for position in positions])):
            rows = read_manifest(whole, seed).rows.drop_duplicates("image").set_index("image")
            groups = owned_by(f"{table}|{column}", rows["group"])
            for position in positions:
                rows = parts[position].rows
                parts[position] = parts[position].with_rows(
                    rows.assign(**{column: rows["image"].map(groups).fillna("")})
                )
    return parts


def read_further(source: SourceSettings, classes: Sequence[str] | None, seed: int, key: str) -> Manifest:
    """A source that is not split. Its labels must be among `classes`, if any are given."""
    with naming_source(key):
        # Synthetic images come from the seed, and must not be the main source's again.
        manifest = relabel(read_manifest(source, int(digest([seed, key])[:8], 16)), source, classes)
    rows = manifest.rows.drop_duplicates(["image", "label"])
    for image in rows["image"][rows["image"].duplicated()]:
        raise Refused(f"{key} has the image {image} under two labels; keep one")
    notes = list(manifest.notes)
    if source.limit and source.limit < len(rows):
        notes.append(f"Left out: {counted(len(rows) - source.limit, 'image')}, by data.limit.")
        rows = rows.loc[limit_splits(rows.assign(split="", recorded=""), source.limit, seed).index]
    return replace(manifest.with_rows(rows), notes=tuple(_with_key(key, note) for note in notes))


@contextlib.contextmanager
def naming_source(key: str) -> Iterator[None]:
    """Readers' messages say `data.path` and so on. For a further source, put its `key` in place of `data`."""
    try:
        yield
    except Refused as refusal:
        message = _with_key(key, str(refusal))
        raise Refused(message if key in message else f"{key}: {message}") from None


def _with_key(key: str, message: str) -> str:
    return _KEY_IN_MESSAGE.sub(lambda _: key, message)


def _without_clashes(rows: pd.DataFrame, earlier: pd.DataFrame, origin: str) -> pd.DataFrame:
    """An ISIC photograph that an earlier source has is not read again. A name that is taken gets a prefix."""
    files = earlier["source"].set_axis(isic_ids(earlier["image"])).drop("", errors="ignore")
    known = isic_ids(rows["image"]).map(files[~files.index.duplicated()])
    names = rows["image"].mask(rows["image"].isin(earlier["image"]), f"{origin}/" + rows["image"])
    return rows.assign(image=names, source=known.where(known.notna(), rows["source"]))

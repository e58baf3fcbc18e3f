"""`PATH/<class>/` or `PATH/<split>/<class>/`."""

from pathlib import Path

import pandas as pd

from bench.data.finder import as_text, is_picture, walk
from bench.data.formats.missing import missing_data
from bench.data.labels import one_spelling
from bench.data.manifest import Manifest, combine
from bench.data.sources import FileSource
from bench.data.tables import plain
from bench.errors import Refused
from bench.study import DataSettings
from bench.study.schema import SPLIT_NAMES
from bench.text import counted


def read_folders(path: Path, settings: DataSettings) -> Manifest:
    files = list(walk(path))
    images = [file for file in files if is_picture(file)]
    if not images:
        raise missing_data(path, "folders of images")
    names = [as_text(image) for image in images]
    parts = [name.split("/") for name in names]
    tops = {part[0] for part in parts if len(part) > 1}
    splits = {top: SPLIT_NAMES[name] for top in tops if (name := plain(top).removesuffix("_set")) in SPLIT_NAMES}
    if splits and (others := sorted(tops - splits.keys())):
        raise Refused(
            f"{path} has split folders ({', '.join(sorted(splits))}) beside others ({', '.join(others)}); "
            "move those away, or call them train, validation or test"
        )
    depth = 1 if splits else 0
    if loose := [image for image, part in zip(images, parts, strict=True) if len(part) < depth + 2]:
        raise Refused(
            f"{path} has {counted(len(loose), 'image')} outside any class folder, such as {loose[0]}; "
            "put each image in a folder named after its class, or use the format table"
        )
    for part in parts:
        if len(part) > depth + 2 and plain(part[depth + 1]) in SPLIT_NAMES:
            raise Refused(
                f"{path} has the split folder {'/'.join(part[: depth + 2])} one level down; "
                "data.path must hold <split>/<class>/ or <class>/ directly"
            )
    rows = pd.DataFrame(
        {
            "image": names,
            "source": [FileSource(f"{path}/{image}") for image in images],
            "label": one_spelling(pd.Series([part[depth] for part in parts])),
            "split": [splits.get(part[0], "") for part in parts],
        }
    )
    skipped = sorted(map(as_text, set(files) - set(images)))
    notes = (f"Passed over {counted(len(skipped), 'file')} of other kinds, such as {skipped[0]}.",) if skipped else ()
    return Manifest(combine([rows]), tuple(sorted(set(rows["label"]), key=str.casefold)), notes=notes)

"""Which images show the same photograph or lesion. The answer is cached, and recorded with the study."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bench.data.cache import Cache
from bench.data.decoding import Picture
from bench.data.manifest import components, linked
from bench.data.pixels import Advance, Derived, load_derived
from bench.results import Matches
from bench.text import digest

# Raise this when descriptions or their matching change, so that no stale answer is read.
_REVISION = 2
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-f]{32}\b")


def _describe(picture: Picture) -> bytes:
    from bench.data.keypoints import describe  # OpenCV is slow to import, and a cached answer does not need it

    return describe(picture)


KEYPOINTS = Derived(f"keypoints|{_REVISION}", _describe)


def find_related(rows: pd.DataFrame, known: Matches, advance: Advance, others: pd.DataFrame | None = None) -> Matches:
    """`known` with the pairs among `rows`, or with those between `rows` and `others`.

    Known pairs are kept: another machine could decide a doubtful pair differently, and change the split.
    """
    sides = [rows] if others is None else sorted([rows[~rows["pixels"].isin(others["pixels"])], others], key=len)
    sides = [side[["source", "content", "pixels"]].sort_values("content").drop_duplicates("pixels") for side in sides]
    pictures = pd.concat(sides)
    sources, contents = pictures["source"].tolist(), pictures["content"].tolist()
    searched, cache = digest([_REVISION, *(side["content"].tolist() for side in sides)]), Cache()
    if searched in known.searched or not min(map(len, sides)):
        return known
    if cached := cache.get(f"pairs|{searched}"):
        found = Matches.model_validate_json(cached)
    else:
        from bench.data.keypoints import DESCRIPTION
        from bench.data.matching import find_matches

        def descriptions(some: Sequence[int]) -> np.ndarray:
            parts = load_derived(cache, [sources[i] for i in some], [contents[i] for i in some], KEYPOINTS)
            return np.frombuffer(b"".join(parts), DESCRIPTION)

        pairs = find_matches(len(contents), descriptions, advance, None if others is None else len(sides[0]))
        found = Matches(pairs=tuple((contents[one], contents[other]) for one, other in pairs))
        cache.put(f"pairs|{searched}", found.model_dump_json().encode())
    return Matches(searched=(*known.searched, searched), pairs=tuple(dict.fromkeys([*known.pairs, *found.pairs])))


def families(rows: pd.DataFrame, matches: Matches) -> pd.Series:
    """A name per row, equal for rows that a chain of matches joins, or that Roboflow made from one file."""
    codes, contents = pd.factorize(rows["content"])
    ends = pd.Index(contents).get_indexer([content for pair in matches.pairs for content in pair]).reshape(-1, 2)
    ends = ends[(ends >= 0).all(axis=1)]
    matched = pd.Series(components(ends[:, 0], ends[:, 1], len(contents))[codes], rows.index).astype(str)
    found = map(_ROBOFLOW_COPY.search, rows["image"])
    originals = pd.Series(
        [f"{label}/{name[1]}" if name else "" for name, label in zip(found, rows["label"], strict=True)]
    )
    return pd.Series(linked([matched, originals]), rows.index).astype(str)

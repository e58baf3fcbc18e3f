"""`data.splits`: which folders, or which values of a column, make each split."""

from collections.abc import Collection, Mapping

from bench.data.hints import split_called
from bench.errors import Refused, suggestion
from bench.study import SourceSettings


def guess_splits(sizes: Mapping[str, int], column: str = "") -> dict[str, list[str]]:
    """A proposal for `data.splits`: of the unnamed parts, the largest is trained on and the smallest tested on."""
    splits = {name: split_called(name) for name in sizes}
    if flagged := split_called(column):  # as in is_test
        splits |= {name: flagged for name in sizes if name.casefold() in ("1", "true", "yes", "y")}
    unnamed = sorted((name for name in sizes if not splits[name]), key=lambda name: (sizes[name], name))
    if unnamed and "train" not in splits.values():
        splits[unnamed.pop()] = "train"
    for split in ("test", "validation") if len(sizes) == 3 else ("test",):
        if unnamed and split not in splits.values():
            splits[unnamed.pop(0)] = split
    named = {
        split: sorted(name for name in sizes if (splits[name] or "train") == split)
        for split in ("train", "validation", "test")
    }
    return {split: names for split, names in named.items() if names}


def given_splits(settings: SourceSettings, present: Collection[str], where: str) -> dict[str, str]:
    """The split that `data.splits` gives each of the `present` names."""
    splits: dict[str, str] = {}
    for split, names in (settings.splits or {}).items():
        for name in names:
            if not (found := [each for each in present if each.strip().casefold() == name.casefold()]):
                raise Refused(f'data.splits names "{name}", which {where} does not have; {suggestion(name, present)}')
            splits |= dict.fromkeys(found, split)
    return splits

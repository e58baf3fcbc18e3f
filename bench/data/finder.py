"""Find image files by the names that label files give them."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path

from bench.data import codecs
from bench.data.decoding import SUFFIXES
from bench.data.sources import FileSource, MissingSource, Source
from bench.data.walking import FileListing, list_files
from bench.errors import Refused, listing
from bench.text import counted

_OTHER_PICTURES = (".avif", ".gif", ".jp2", ".jxl", ".dng", ".cr2", ".nef")
_ABSOLUTE = re.compile(r"([a-z]:)?/", re.IGNORECASE)


def readable_files(root: Path) -> FileListing:
    """For a folder whose every image counts, so that none may be out of reach."""
    found = list_files(root)
    if found.unreadable:
        count = counted(len(found.unreadable), "folder")
        raise Refused(
            listing(f"{count} cannot be read; mend the permissions or the link, or remove:", found.unreadable)
        )
    return found


def walk(root: Path) -> list[str]:
    return readable_files(root).files


def is_image(name: str) -> bool:
    return "." + name.rpartition(".")[2].lower() in SUFFIXES


def is_picture(name: str) -> bool:
    """Also pictures that we cannot decode: they are refused by name, as skipping them would go unseen."""
    return is_image(name) or name.lower().endswith(_OTHER_PICTURES)


def as_text(name: str) -> str:
    """A file name from an old archive may hold bytes that are no UTF-8, which could not be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Finder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_tail = cache(self._index)

    @cached_property
    def _listing(self) -> FileListing:
        return list_files(self.root)

    @property
    def files(self) -> list[str]:
        return self._listing.files

    def named(self, pattern: str) -> Path | None:
        """The shallowest file whose name matches, in any case."""
        found = [file for file in self._others if re.fullmatch(pattern, file.rpartition("/")[2], re.IGNORECASE)]
        if not found:
            return None
        first = self.root / min(found, key=lambda file: file.count("/"))
        for other in (self.root / file for file in found):
            if (other.name, len(other.parts)) == (first.name, len(first.parts)) and not filecmp.cmp(
                first, other, False
            ):
                raise Refused(f"{first} and {other} differ; set data.path to the folder of the one that is meant")
        return first

    @cached_property
    def _others(self) -> list[str]:
        return [file for file in self.files if not is_image(file)]

    def _index(self, parts: int) -> dict[str, list[str]]:
        """The images by so many last parts of their paths (0 for all), since thousands may be called `1.jpg`."""
        index = defaultdict(list)
        for file in filter(is_image, self.files):
            index["/".join(folded(without_suffix(file)).split("/")[-parts:])].append(file)
        return index

    def find(self, written: str) -> tuple[str, Source]:
        """The image's name, spelt as on disk, and its source."""
        name = re.sub(r"^(\./)+", "", re.sub(r"[\\/]+", "/", written))
        if is_image(name) and (self.root / name).is_file():
            return name.removeprefix(f"{self.root}/"), FileSource(str(self.root / name))
        matches = self._matches(folded(name)) or self._resized_matches(folded(name))
        # Kaggle's ISIC 2020 holds every image as both JPEG and DICOM.
        matches = [match for match in matches if not match.lower().endswith(codecs.SUFFIXES)] or matches
        if not matches:
            return name, MissingSource(written, self._why_missing(name))
        # Kaggle's HAM10000 holds every image twice.
        for other in matches[1:]:
            if not filecmp.cmp(self.root / matches[0], self.root / other, False):
                reason = f"could be {matches[0]} or {other}; give its whole path"
                return name, MissingSource(written, reason, is_ambiguous=True)
        spelt = matches[0] if "/" in name else matches[0].rpartition("/")[2]
        return spelt if is_image(name) else without_suffix(spelt), FileSource(str(self.root / matches[0]))

    def _matches(self, name: str) -> list[str]:
        stem, is_absolute = without_suffix(name), _ABSOLUTE.match(name)
        parts = stem.split("/")
        if is_absolute:  # from another machine: its tail must be the file's whole relative path
            found = [file for n in range(len(parts)) for file in self._by_tail(0).get("/".join(parts[n:]), [])]
        else:
            found = self._by_tail(len(parts)).get(stem, [])
        found = [file for file in found if folded(file).endswith(name.removeprefix(stem))]  # any suffix must agree
        if is_absolute:
            return sorted(found, key=len)[-1:]
        return [file for file in found if file.count("/") == len(parts) - 1] or found

    def _resized_matches(self, name: str) -> list[str]:
        """Copies of ISIC 2019 differ in whether ids end in `_downsampled`."""
        bare = name.removesuffix("_downsampled")
        return self._matches(f"{name}_downsampled" if bare == name else bare) if name.startswith("isic_") else []

    @cached_property
    def _zero_padded(self) -> dict[str, str]:
        return {stem.lstrip("0"): files[0] for stem, files in self._by_tail(1).items() if stem.startswith("0")}

    def _why_missing(self, name: str) -> str:
        if padded := self._zero_padded.get(name):
            return f"not found, but {padded} is there: a spreadsheet may have dropped the leading zeros"
        if unreadable := self._listing.unreadable:
            return f"not found, perhaps because of {unreadable[0]}"
        return f"not found under {self.root}"

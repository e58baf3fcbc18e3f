"""List the files of a data folder, and account for what is passed over."""

import errno
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from bench.text import counted

_LITTER = re.compile(
    r"\..*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini|lost\+found|\$RECYCLE\.BIN|System Volume Information", re.IGNORECASE
)
_MASK = re.compile(r"ISIC_\d{7}_(superpixels|segmentation)\.png", re.IGNORECASE)
_APP = {"icon.png", "model.json", "classify.js"}
_REPORT = {"report.html", "report.md", "results.json"}

_OURS = "folder that lesionbench wrote", "folders that lesionbench wrote"
_LOOPS = "link that leads back into the data", "links that lead back into the data"
_MASKS = "mask of ISIC's", "masks of ISIC's"


@dataclass
class FileListing:
    files: list[str] = field(default_factory=list)
    """Relative paths, without hidden files and system litter."""
    unreadable: list[str] = field(default_factory=list)
    """Folders that may hold images, each with the reason why it cannot be read."""
    passed_over: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def notes(self) -> list[str]:
        return [f"Passed over {counted(count, *nouns)}." for nouns, count in self.passed_over.items() if count]


def list_files(root: Path) -> FileListing:
    listing, real_root = FileListing(), root.resolve()

    def visit(folder: Path, prefix: str, above: frozenset[Path]) -> None:
        try:
            with os.scandir(folder) as scan:
                entries = [entry for entry in scan if not _LITTER.fullmatch(entry.name)]
        except OSError as error:
            listing.unreadable.append(f"{folder}: {error.strerror}")
            return
        real = folder.resolve()
        above |= {real, *real.parents}
        files: list[str] = []
        folders: list[str] = []
        for entry in entries:
            try:
                if entry.is_symlink() and "." not in entry.name:
                    entry.stat()  # raises for a class folder that links to an unmounted disk
                is_folder = entry.is_dir()
            except OSError as error:
                if error.errno == errno.ELOOP:
                    listing.passed_over[_LOOPS] += 1
                else:
                    listing.unreadable.append(f"{entry.path}: {error.strerror}")
                continue
            if is_folder and entry.is_symlink() and leads_back(Path(entry.path).resolve(), prefix, above):
                listing.passed_over[_LOOPS] += 1
            else:
                (folders if is_folder else files).append(entry.name)
        if prefix and _is_ours(folder, files, folders):
            listing.passed_over[_OURS] += 1
            return
        ours = _our_folders(files, folders)
        kept = [name for name in sorted(files) if not _MASK.fullmatch(name)]
        listing.passed_over.update({_OURS: int(bool(ours)), _MASKS: len(files) - len(kept)})
        listing.files += [prefix + name for name in kept]
        for name in sorted(set(folders) - ours):
            visit(folder / name, f"{prefix}{name}/", above)

    def leads_back(target: Path, prefix: str, above: frozenset[Path]) -> bool:
        """To a folder above, which would never end, or to one that is listed nearer the top, such as another class."""
        parts = target.relative_to(real_root).parts if target.is_relative_to(real_root) else ()
        return target in above or (0 < len(parts) <= prefix.count("/") and not any(map(_LITTER.fullmatch, parts)))

    if root.is_dir():
        visit(root, "", frozenset())
    return listing


def _is_ours(folder: Path, files: list[str], folders: list[str]) -> bool:
    """An exported app, an MLflow run, or figures, which a report saves as both PNG and SVG."""
    if _APP.issubset(files) or (folders == ["artifacts"] and re.fullmatch(r"[0-9a-f]{32}", folder.name)):
        return True
    drawings = {file.removesuffix(".svg") for file in files if file.endswith(".svg")}
    if not drawings or folders or any(file.rpartition(".")[0] not in drawings for file in files):
        return False
    try:  # photographs may have their outlines beside them as SVG
        return b'<g id="figure_1">' in (folder / f"{min(drawings)}.svg").read_bytes()
    except OSError:
        return False


def _our_folders(files: list[str], folders: list[str]) -> set[str]:
    """Only these are passed over, since the user's images may lie beside a report."""
    names = {"mlruns", "reports"} if "mlruns" in folders else set()
    if not _REPORT.isdisjoint(files):
        names |= {"figures", "tables"}
    return names.intersection(folders)

"""Download, verify and unpack the official data sets."""

import csv
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests
from filelock import FileLock, Timeout

from bench.data.catalogue import Download
from bench.errors import Refused, first_line
from bench.files import atomic_write
from bench.text import byte_size

_MOST_EXPANSION = 20  # JPEGs barely compress; label files do, but they are small
_SMALL_BYTES = 2**26


@dataclass
class _Meter:
    """The shape that pooch expects of a progress bar."""

    advance: Callable[[int, int], None]
    total: int = 0
    done: int = 0

    def update(self, size: int) -> None:
        self.done += size
        self.advance(min(self.done, self.total) if self.total else self.done, self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def fetch_file(download: Download, folder: Path, advance: Callable[[int, int], None]) -> bool:
    """False if it was there already. A file or folder gets its name only when it is whole."""
    target = folder / download.name.removesuffix(".zip")
    if target.exists():
        if target.is_file():
            _require_official(target, download)
        return False
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".fetch.lock", blocking=False), atomic_write(target, ".partial") as draft:
            _obtain(download, folder, draft.parent, advance).replace(draft)
    except Timeout:
        raise Refused(f"another bench fetch is writing to {folder}; wait for it") from None
    return True


def _require_official(file: Path, download: Download) -> None:
    if not pooch.hashes.hash_matches(str(file), download.checksum):
        raise Refused(f"{file} differs from the official file; move it away to download that again")


def _obtain(download: Download, folder: Path, partial: Path, advance: Callable[[int, int], None]) -> Path:
    # A zip that the user brought, or that a stopped fetch had verified, is not downloaded again.
    file = folder / download.name
    is_ours = not file.exists()
    if is_ours:
        whole = _download(download, partial, advance)
        if file.suffix != ".zip":
            return whole
        whole.rename(file)
    else:
        _require_official(file, download)
    try:
        unpacked = _unpack(file, partial)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        if is_ours:
            file.unlink()
        raise Refused(f"{download.name} is not a sound zip file ({error}); remove any copy and fetch again") from None
    if is_ours:
        file.unlink()
    return unpacked


def _download(download: Download, partial: Path, advance: Callable[[int, int], None]) -> Path:
    pooch.get_logger().setLevel("WARNING")
    meter = _Meter(advance)
    downloader = pooch.HTTPDownloader(progressbar=meter, chunk_size=2**20, timeout=60)
    try:
        file = Path(pooch.retrieve(download.url, download.checksum, download.name, partial, downloader=downloader))
    except requests.RequestException as error:
        raise Refused(f"cannot download {download.url}: {first_line(error)[:200]}; fetch again to retry") from None
    except ValueError:
        raise Refused(f"{download.name} does not match its checksum, so it was discarded; fetch again") from None
    if download.rows:
        # With no checksum on record, the row count tells a whole label file from a cut one or an error page.
        with file.open(encoding="utf-8", errors="replace", newline="") as text:
            # A last cell may be empty, but then its line ends.
            lines = (line for line in text if not line.endswith(","))
            rows = sum(len(row) > 1 and row[0].startswith(("ISIC_", "IL_")) for row in csv.reader(lines))
        if rows != download.rows:
            raise Refused(f"{download.name} came with {rows:,} of its {download.rows:,} rows; fetch again")
    return file


def _unpack(file: Path, partial: Path) -> Path:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if name.startswith(("/", "\\")) or ".." in name.replace("\\", "/").split("/"):
                raise zipfile.BadZipFile(f"it would write outside its folder: {name}")
        size = sum(entry.file_size for entry in archive.infolist())
        if size > max(_MOST_EXPANSION * file.stat().st_size, _SMALL_BYTES):
            raise zipfile.BadZipFile(f"it would unpack to {byte_size(size)}")
        if size > shutil.disk_usage(partial).free:
            raise Refused(f"unpacking {file} needs {byte_size(size)}; free some disk and fetch again")
        root = partial / "unpacked"
        archive.extractall(root)
    return root / file.stem if (root / file.stem).is_dir() else root

"""A bounded folder of checksummed entries. Any entry may vanish or be damaged at any time."""

import contextlib
import hashlib
import os
import secrets
import shutil

from bench.data.decoding import DECODING_REVISION
from bench.machine import cache_folder
from bench.text import checksum

MOST_BYTES = 50 * 10**9
_BLOCK = 4096
_TRIMS_PER_FILLING = 1000
_ENTRIES_SAMPLED = 10_000


class Cache:
    def __init__(self) -> None:
        self.folder = cache_folder() / "pixels"
        self._written_bytes = 0

    def _path(self, key: str) -> str:
        name = hashlib.sha256(os.fsencode(f"{DECODING_REVISION}|{key}")).hexdigest()[:32]
        return f"{self.folder}/{name[:2]}/{name[2:]}"

    def get(self, key: str) -> bytes | None:
        try:
            with open(self._path(key), "rb") as file:  # noqa: PTH123 (Path doubles the cost of a small read)
                stated, content = file.read(4), file.read()
        except OSError:
            return None
        return content if stated == checksum(os.fsencode(key), content) else None

    def put(self, key: str, content: bytes) -> None:
        self._written_bytes += max(len(content), _BLOCK)
        path = self._path(key)
        # An entry that cannot be written is only computed again, so a full disk is no error.
        with contextlib.suppress(OSError):
            os.makedirs(path.rpartition("/")[0], exist_ok=True)  # noqa: PTH103
            with open(path, "wb") as file:  # noqa: PTH123
                file.write(checksum(os.fsencode(key), content) + content)

    def size(self) -> int:
        """In bytes. Entries are spread evenly, so a large cache is estimated from its first folders."""
        sizes: list[int] = []
        shards = sorted(self.folder.glob("*"))
        for count, shard in enumerate(shards, 1):
            with contextlib.suppress(OSError):
                sizes += [max(entry.stat().st_size, _BLOCK) for entry in os.scandir(shard)]
            if len(sizes) > _ENTRIES_SAMPLED:
                return sum(sizes) * len(shards) // count
        return sum(sizes)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def trim(self, most_bytes: int = MOST_BYTES) -> None:
        """Delete the least recently used entries, down to the bound and half of the disk's room."""
        # Listing a large cache takes seconds, so small writes do it by chance, in proportion to their size.
        if secrets.randbelow(most_bytes // _TRIMS_PER_FILLING + 1) >= self._written_bytes:
            return
        with contextlib.suppress(OSError):
            entries = [
                (max(status.st_atime, status.st_mtime), max(status.st_size, _BLOCK), entry.path)
                for shard in os.scandir(self.folder)
                for entry in os.scandir(shard)
                for status in [entry.stat()]
            ]
            used = sum(size for _, size, _ in entries)
            bound = min(most_bytes, (shutil.disk_usage(self.folder).free + used) // 2)
            if used <= bound:
                return
            for _, size, path in sorted(entries):
                os.unlink(path)  # noqa: PTH108
                used -= size
                if used <= bound:
                    break

"""Work that MLflow does not hold yet: a long run's last epoch, or a result that could not be stored."""

import contextlib
import json
import shutil
from dataclasses import dataclass
from typing import Any

from bench.files import atomic_write
from bench.text import checksum, slug
from bench.tracking.location import Location


@dataclass(frozen=True)
class Saved:
    curves: list[dict[str, float]]
    content: bytes
    """A checkpoint or, with `outcome`, the trained weights."""
    outcome: dict[str, Any] | None = None
    """The measurements and provenance of a run whose training is over."""


class Unfinished:
    """A missing or damaged file only costs time, so neither it nor a full disk is an error."""

    def __init__(self, location: Location, study: str) -> None:
        self._folder = location.side_file(f"{slug(study)}.unfinished")

    def load(self, key: str) -> Saved | None:
        with contextlib.suppress(OSError), (self._folder / key).open("rb") as file:
            stated, header, content = file.read(4), file.readline(), file.read()
            if stated == checksum(header, content):
                return Saved(content=content, **json.loads(header))
        return None

    def save(self, key: str, saved: Saved) -> None:
        header = json.dumps({"curves": saved.curves, "outcome": saved.outcome}).encode() + b"\n"
        with (
            contextlib.suppress(OSError),
            atomic_write(self._folder / key, ".draft") as draft,
            draft.open("wb") as file,
        ):
            file.writelines([checksum(header, saved.content), header, saved.content])

    def discard(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

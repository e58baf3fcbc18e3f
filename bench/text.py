"""Users' text on its way in from files, and out to file names, keys and spreadsheets."""

import hashlib
import json
import re
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import webencodings

from bench.errors import Refused

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_RESERVED_NAMES = re.compile(r"published|con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise Refused(f"{path} is over the limit of {most_bytes // 2**20} MB; is it the right file?")
        text: str = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refused(
            f'{path}, line {line}: the encoding is not UTF-8; save it as UTF-8 text (in Excel, "CSV UTF-8")'
        ) from None
    return text


def checksum(label: bytes, content: bytes) -> bytes:
    """Four bytes that tell a damaged or misplaced file."""
    return zlib.crc32(content, zlib.crc32(label)).to_bytes(4)


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest(value: Any) -> str:
    """A hash of canonical JSON: equal values agree across processes and machines."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return content_digest(canonical.encode())


def to_json(value: Any) -> str:
    """Strict JSON: an undefined number is null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=1, ensure_ascii=False) + "\n"


def plain(name: str) -> str:
    """The form in which names are compared: no case, and one kind of separator."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def slug(name: str) -> str:
    """A name that is safe as a file name and an MLflow key, and differs for different names."""
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60]
    if safe == name and not _RESERVED_NAMES.fullmatch(name):
        return name
    return f"{safe or 'name'}-{digest(name)[:6]}"


def spreadsheet_text(text: str) -> str:
    """Quote what a spreadsheet would run as a formula. `from_spreadsheet_text` undoes it."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def from_spreadsheet_text(text: str) -> str:
    return text.removeprefix("'")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def listed(items: Sequence[str], most: int = 8) -> str:
    """For a list that may be long, as in "a, b and 112 more"."""
    return joined(items if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1:,} more"])


def duration(seconds: float) -> str:
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 1)):
        if seconds >= least * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def byte_size(count: float) -> str:
    if count < 1e6:
        return f"{count / 1e3:.0f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

"""Write a file or a folder so that nobody ever finds half of it."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_write(path: Path, scratch_name: str | None = None) -> Iterator[Path]:
    """Yield a draft to write, in a scratch folder beside `path`, and rename it to `path` unless the block raises.

    A caller that holds a lock gives a fixed `scratch_name`, so that whatever a killed writer left there is removed.
    """
    scratch = path.with_name(scratch_name or f".draft-{secrets.token_hex(8)}")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

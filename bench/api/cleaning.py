"""`bench clean`"""

import contextlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from bench.api.studies import GivenStudy, is_name, open_stored, read_study
from bench.api.terminal import Terminal
from bench.data.cache import Cache
from bench.errors import Refused
from bench.text import byte_size, counted
from bench.tracking.disk import StoredFile, delete_weights, freed_by, stored_files, unused_weights
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.tracking.store import store_errors
from bench.tracking.writer import Writer


@dataclass(frozen=True)
class Cleaning:
    runs: dict[str, int]
    """By study, how many runs lose their weights."""
    weights_bytes: int
    cache_bytes: int
    running: list[str]
    """The studies that are left alone."""
    deleted: bool


def clean(study: GivenStudy | None = None, *, yes: bool = False, quiet: bool = False) -> Cleaning:
    """Show the room taken by the cache, and by weights that no study uses as it last ran. With `yes`, delete both.

    With `study`, a file or name, only its weights are looked at. Scores and probabilities always stay, and a running
    study is left alone, as the cache then is. `quiet` prints nothing. The result has `weights_bytes`, `cache_bytes`,
    the number of `runs` by study, and the studies that are `running`. Raises `Refused` if `study` has not run.

    >>> bench.clean().weights_bytes
    >>> bench.clean("study.yaml", yes=True)
    """
    location, cache = Location.current(), Cache()
    unused: dict[str, list[StoredFile]] = {}
    with store_errors(location):
        running = Reader.running(location)
        name = study and (str(study) if is_name(study) else read_study(study).name)
        for reader in [open_stored(name, location)[0]] if name else Reader.open_all(location):
            if reader.name in running:
                continue
            wanted = _keys_of_file(study, location) if study else set()
            with contextlib.ExitStack() as stack:
                if yes and _unused(reader, wanted):
                    try:
                        stack.enter_context(location.study_lock(reader.name))
                        writer = stack.enter_context(Writer.owning(location, reader.name))
                    except Refused:  # it has just started
                        running.append(reader.name)
                        continue
                    unused[reader.name] = _unused(writer, wanted)  # as it is now that nothing can change it
                    for file in unused[reader.name]:
                        delete_weights(writer, file.run)
                else:
                    unused[reader.name] = [] if yes else _unused(reader, wanted)
    cached = 0 if running else cache.size()
    if yes and not running:
        cache.clear()
    runs = {name: len(files) for name, files in unused.items() if files}
    cleaning = Cleaning(runs, freed_by(file for files in unused.values() for file in files), cached, running, yes)
    _describe(Terminal(quiet), cleaning, unused, cache, study)
    return cleaning


def _unused(reader: Reader, wanted: set[str]) -> list[StoredFile]:
    snapshot = reader.snapshot()
    assert snapshot
    return unused_weights(reader, stored_files(reader), reader.keys(snapshot) | wanted)


def _keys_of_file(study: GivenStudy, location: Location) -> set[str]:
    """A file that was edited back to an earlier recipe means that recipe's runs, even before it is run again."""
    with contextlib.suppress(Refused):
        reader, snapshot = open_stored(study, location)
        return reader.keys(snapshot)
    return set()


def _describe(
    terminal: Terminal, cleaning: Cleaning, unused: dict[str, list[StoredFile]], cache: Cache, study: GivenStudy | None
) -> None:
    for name in cleaning.running:
        terminal.warn(f'"{name}" is running, so its weights and the cache are left alone.')
    if not cleaning.runs and not cleaning.cache_bytes:
        terminal.say("There is nothing to clean.")
        return
    for name, count in cleaning.runs.items():
        size = byte_size(sum(file.size for file in unused[name]))
        terminal.say(f"{name}: the weights of {counted(count, 'superseded run')}, {size}")
    if cleaning.cache_bytes:
        size = byte_size(cleaning.cache_bytes)
        terminal.say(f"The cache in {cache.folder}, which all your projects share and fill again: {size}")
    total = byte_size(cleaning.weights_bytes + cleaning.cache_bytes)
    if cleaning.deleted:
        terminal.say(f"Freed {total}. Scores and probabilities are kept.", "bold")
    else:
        command = shlex.join(["bench", "clean", *([str(study)] if study and not isinstance(study, Mapping) else [])])
        terminal.say(f"Nothing was deleted. To free {total}: {command} --yes", "bold")

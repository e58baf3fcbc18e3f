"""`bench fetch`"""

from pathlib import Path

from bench.api.terminal import Bars, Terminal
from bench.data.catalogue import Download, public
from bench.data.downloads import fetch_file
from bench.text import byte_size


def fetch(dataset: str, output: str | Path | None = None, size: int | None = None, *, quiet: bool = False) -> Path:
    """Download, verify and unpack `dataset` into the folder `output` (by default `data/<dataset>`), and return that.

    `dataset` is "isic2016" to "isic2020", "isic2024", "milk10k", "pad-ufes-20" or "dermamnist", whose `size` is 28 (the
    default), 64, 128 or 224.
    Files that are already there are kept, and `quiet` prints nothing. Raises `Refused` if the name or size is unknown,
    or a download fails or does not match its checksum.

    >>> bench.fetch("isic2017")
    >>> bench.fetch("dermamnist", "data/derma", size=64)
    """
    chosen, terminal = public(dataset.lower(), size), Terminal(quiet)
    folder = Path(output or Path("data", dataset.lower())).expanduser()
    terminal.say(f"Licence: {chosen.licence}.", "bold")
    for download in chosen.downloads:
        is_new = _fetch_with_bar(download, folder, terminal)
        check = "checksum verified" if download.checksum else "whole, but no checksum is on record"
        terminal.say(f"{download.name}: {check if is_new else 'already there'}")
    terminal.say(
        f"Use it in a study with\ndata:\n  {chosen.usage.format(name=dataset.lower(), folder=folder.absolute())}"
    )
    return folder


def _fetch_with_bar(download: Download, folder: Path, terminal: Terminal) -> bool:
    def advance(done: int, total: int) -> None:
        text = f"{download.name}: {byte_size(done)}" + (f" of {byte_size(total)}" if total else "")
        bar.show(text, done / total if total else None)

    with Bars(terminal) as bar:
        return fetch_file(download, folder, advance)

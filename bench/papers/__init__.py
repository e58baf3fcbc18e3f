"""Published work. Every module here but `record` holds one `PAPER`, which goes by the module's name."""

import importlib
import pkgutil

from bench.papers.record import Paper

PAPERS: dict[str, Paper] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").PAPER
    for module in pkgutil.iter_modules(__path__)
    if module.name != "record"
}
PAPER_PRESETS = {name: paper.preset for name, paper in PAPERS.items() if paper.preset}

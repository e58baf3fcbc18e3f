"""What to say when the data is not where the study says."""

import re
import shlex
from pathlib import Path

from bench.errors import Refused


def missing_data(path: Path, what: str, dataset: str | None = None, key: str = "data.path") -> Refused:
    if variable := re.search(r"\$\{?(\w+)", str(path)):
        return Refused(f"{key} uses the environment variable {variable[1]}, which is not set")
    problem = f"{path} holds no {what}" if path.exists() else f"{path} does not exist"
    fix = f"correct {key} (it is relative to the study file)"
    if dataset:
        folder = path.parent if path.suffix == ".npz" else path
        fix += f", or download the data with\n  bench fetch {dataset} --output {shlex.quote(str(folder))}"
    return Refused(f"{problem}; {fix}")

"""The template `quick` beside the release's, on ISIC 2017 with its test set sealed, on the default device.

    python -m perf.quick time FOLDER     # each as a whole `bench run` from cold caches, then a second study of ours
    python -m perf.quick score FOLDER    # both recipes in the same three grouped folds

`score` works in the current folder, and resumes. It runs both recipes on today's code, so that they share one audit.
"""

import argparse
import json
from pathlib import Path

import yaml

from perf.common import RELEASE, ROOT, Timed, released_code, scratch, timed


def recipe_of(code: Path) -> dict:
    return yaml.safe_load((code / "studies" / "quick.yaml").read_text())["recipe"]


def run(name: str, recipe: dict, folder: Path, code: Path = ROOT, **data: object) -> Timed:
    data |= {"format": "isic2017", "path": str(folder), "score_test": False}
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"name": name, "data": data, "recipe": recipe}))
    return timed("-m", "bench", "run", f"{name}.yaml", code=code)


def time_commands(folder: Path, release: Path) -> None:
    def show(name: str, result: Timed) -> Timed:
        print(f"{name}: {result}, {result.processor_seconds:.0f} s of processor time", flush=True)
        return result

    with scratch():
        now = show("now", run("now", recipe_of(ROOT), folder))
        show("a second study", run("second", recipe_of(ROOT) | {"priors": "as-trained"}, folder))
    with scratch():
        then = show(RELEASE, run("then", recipe_of(release), folder, release))
    print(f"{then.seconds / now.seconds:.2f}× sooner")


def cross_validate(folder: Path, release: Path) -> None:
    for name, code in (("now", ROOT), (RELEASE, release)):
        run(name, recipe_of(code), folder, folds=3)
        print(name, json.loads(Path("reports", name, "results.json").read_text())["headline"], flush=True)


def main() -> None:
    measures = {"time": time_commands, "score": cross_validate}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="ISIC 2017, as bench fetch leaves it")
    given = parser.parse_args()
    with released_code() as release:
        measures[given.measure](given.folder, release)


if __name__ == "__main__":
    main()

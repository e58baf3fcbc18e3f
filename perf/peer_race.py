"""`bench run` beside the peer on the same study, as whole processes with cold caches.

    python -m perf.peer_race [--help]

Both sides have the same precision and allocator setting. Ours runs whole. The peer runs every cell for `--peer-steps`
steps, and its remaining steps are added at the median time of its steady ones. `bench plan`'s estimate is checked on
the way.
"""

import argparse
import math
import re
from collections import Counter
from pathlib import Path

import yaml

from bench.tracking.location import Location
from bench.tracking.reader import Reader
from perf.common import peer_steps, run_peer, scratch, timed, write_lesions


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--architectures", nargs="+", default=["resnet18", "resnet50", "densenet121"])
    parser.add_argument("--resolutions", nargs="+", type=int, default=[128, 224])
    parser.add_argument("--optimisers", nargs="+", default=["sgdm", "rmsprop", "adam"])
    parser.add_argument("--images", type=int, default=64, help="training images; the test set keeps the paper's ratio")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--peer-steps", type=int, default=10)
    parser.add_argument("--freeze", choices=["paper", "none"], default="paper")
    parser.add_argument(
        "--augmentation", choices=["eight-views", "random-crop", "random-affine"], default="eight-views"
    )
    parser.add_argument("--weights", choices=["pretrained", "random"], default="pretrained")
    return parser.parse_args()


def ours(given: argparse.Namespace, sweep: dict) -> Counter:
    recipe = {
        "preset": "mahbod2020",
        "epochs": given.epochs,
        "weights": given.weights,
        "augmentation": given.augmentation,
    }
    recipe |= {"freeze": "none"} if given.freeze == "none" else {}
    data = {"format": "folders", "path": "images", "train_on": ["train", "validation"]}
    Path("study.yaml").write_text(yaml.safe_dump({"name": "race", "data": data, "recipe": recipe, "sweep": sweep}))
    plan = timed("-c", "import bench, os; os.environ['BENCH_CACHE'] = 'plan'; bench.plan('study.yaml')").output
    run = timed("-m", "bench", "run", "study.yaml")
    print(f"bench plan: {re.search('About .*', plan)[0]} bench run: {run}.")
    reader, seconds = Reader.open(Location.current(), "race"), Counter()
    for stored in reader.attempts():
        params = reader.client.get_run(stored.id).data.params
        seconds[params["architecture"], int(params["resolution"])] += (stored.ended - stored.started) / 1e3
    return Counter({**seconds, "start-up and report": run.seconds - seconds.total()})


def peer(given: argparse.Namespace, sweep: dict) -> Counter:
    recipe = {name: getattr(given, name) for name in ("epochs", "augmentation", "freeze", "weights")}
    (whole, cells), seconds = run_peer(sweep=sweep, steps=given.peer_steps, **recipe), Counter()
    steps = peer_steps(given.images, given.epochs, given.augmentation)
    for cell in cells:
        seconds[cell["architecture"], cell["resolution"]] += (
            cell["seconds"] + (steps - cell["steps"]) * cell["step_seconds"]
        )
    return Counter({**seconds, "start-up and report": whole - sum(cell["seconds"] for cell in cells)})


def main() -> None:
    given = options()
    architectures = [f"{name}.tv_in1k" for name in given.architectures]
    sweep = {"architecture": architectures, "resolution": given.resolutions, "optimiser": given.optimisers}
    with scratch() as folder:
        write_lesions(folder / "images", {"train": given.images, "test": math.ceil(given.images * 600 / 2187)})
        sides = [ours(given, sweep), peer(given, sweep)]
    groups = [(name, side) for name in architectures for side in given.resolutions]
    lines = {f"{name}, {side} px": [(name, side)] for name, side in groups}
    for side in given.resolutions:
        lines[f"All at {side} px, with start-up"] = [
            *(group for group in groups if group[1] == side),
            "start-up and report",
        ]
    lines["Whole study"] = list(sides[0])
    print("| Runs | Ours (s) | Peer (s) | Ratio |\n|---|--:|--:|--:|")
    for name, parts in lines.items():
        own, other = (sum(side[part] for part in parts) for side in sides)
        print(f"| {name} | {own:.0f} | {other:.0f} | {other / own:.2f}× |")


if __name__ == "__main__":
    main()

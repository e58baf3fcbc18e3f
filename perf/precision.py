"""What `precision: auto` gains and costs on a CPU with bfloat16 instructions, with the preset `modern` on ISIC 2017.

    python -m perf.precision time FOLDER       # a whole `bench run`, beside the release's
    python -m perf.precision score FOLDER      # cross-validation in bfloat16 and float32, from the same seeds
    python -m perf.precision scoring FOLDER    # how far scoring in bfloat16 would move the probabilities

`time` takes the release from git, and runs it on this environment's libraries unless --release-python names another.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
import yaml

from bench.analysis.uncertainty import Bootstrap
from bench.data.decoding import Resize
from bench.data.preparation import prepare
from bench.metrics import Truth
from bench.study import DataSettings, Recipe
from bench.study.presets import complete
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.training.device import CPU, cpu_has_bfloat16, tuned
from bench.training.job import Images, Silence, TrainJob
from bench.training.loop import predict
from bench.training.network import Network
from bench.training.store import Activations
from bench.training.trainer import Trainer
from perf.common import RELEASE, released_code, scratch, timed

RECIPE = {"preset": "modern", "architecture": "convnext_tiny.fb_in22k_ft_in1k", "resolution": 128}
RUN = ("run", "study.yaml", "--device", "cpu")
# `precision: float32` would change each run's seed, so the other arm is `auto` on a CPU that denies having bfloat16.
IN_FLOAT32 = "import bench.cli, bench.training.device as d; d.cpu_has_bfloat16 = lambda: False; bench.cli.main()"


def write_study(folder: Path, **data: object) -> None:
    study = {"name": "precision", "data": {"format": "isic2017", "path": str(folder), **data}, "recipe": RECIPE}
    Path("study.yaml").write_text(yaml.safe_dump(study))


def time_commands(given: argparse.Namespace) -> None:
    with released_code() as release:
        sides = {RELEASE: {"code": release, "interpreter": given.release_python}, "now": {}}
        for number in range(given.rounds):
            seconds = {}
            for name in list(sides)[:: -1 if number % 2 else 1]:
                with scratch():
                    write_study(given.folder, limit=given.images or 200)
                    seconds[name] = timed("-m", "bench", *RUN, **sides[name]).seconds
            then, now = seconds[RELEASE], seconds["now"]
            print(f"{RELEASE}: {then:.0f} s; now: {now:.0f} s; {then / now:.2f}×")


def cross_validate(given: argparse.Namespace) -> None:
    scores = {}
    for name, program in (("bfloat16", ("-m", "bench")), ("float32", ("-c", IN_FLOAT32))):
        with scratch():
            write_study(given.folder, limit=given.images or 400, folds=3, score_test=False)
            timed(*program, *RUN)
            reader = Reader.open(Location.current(), "precision")
            study = reader.stored_study(reader.snapshot())
        assert {run.provenance["precision"] for run in study.runs.values()} == {name}
        table, task = pd.concat(study.probabilities.values()).sort_values("image"), study.snapshot.task
        bootstrap = Bootstrap(Truth.of(task, table["label"]), np.full(len(table), ""), 2000)
        scores[name] = bootstrap.score(table[list(task.classes)].to_numpy())
        print(f"{name}: mean AUC {100 * scores[name].value:.2f} on {len(table)} images, out of fold")
    gain = bootstrap.difference(*scores.values())
    print(f"bfloat16 minus float32: {100 * gain.value:+.2f} ({100 * gain.low:+.2f} to {100 * gain.high:+.2f})")


def compare_scoring(given: argparse.Namespace) -> None:
    data = prepare(DataSettings(format="isic2017", path=str(given.folder), limit=given.images or 200), 0, [Resize(128)])
    labels = pd.Index(data.trained_classes).get_indexer(data.split("train")["label"])
    train, pixels = Images("train", np.arange(len(labels))), data.pixels("validation", Resize(128))
    for settings in (RECIPE, {**RECIPE, "preset": "mahbod2020", "architecture": "resnet18.tv_in1k", "epochs": 3}):
        recipe = complete(Recipe(**settings))
        job = TrainJob(recipe, 0, 3, train, labels, {"test": Images("validation", np.arange(len(pixels)))})
        outcome, network = Trainer(data, CPU).run(job, Silence()), Network(recipe)
        model = network.trainable(recipe, 3, 0)
        model.load_state_dict(safetensors.torch.load(outcome.weights), strict=False)
        with tuned(CPU):
            rounded = predict(
                model, Activations(network.frozen, pixels, 8, torch.bfloat16, CPU), torch.arange(len(pixels))
            )
        gaps = np.abs(rounded - outcome.probabilities["test"]).max(1)
        print(f"{recipe.architecture}: up to {gaps.max():.3f}; {(gaps > 0.01).sum()} of {len(gaps)} images over 0.01")


def main() -> None:
    measures = {"time": time_commands, "score": cross_validate, "scoring": compare_scoring}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="ISIC 2017, as bench fetch leaves it")
    parser.add_argument("--images", type=int, help="at most this many per split")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--release-python", default=sys.executable)
    given = parser.parse_args()
    if not cpu_has_bfloat16():
        sys.exit("This CPU has no bfloat16 instructions, so auto means float32 on it.")
    measures[given.measure](given)


if __name__ == "__main__":
    main()

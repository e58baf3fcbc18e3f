"""Small studies and small data."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import yaml
from PIL import Image

from bench.data.preparation import prepare
from bench.study import DataSettings, load_study
from bench.sweep.progress import Progress
from bench.tracking.location import Location

BENCH = [sys.executable, "-m", "bench"]


def write_study(path="study.yaml", *, data=None, recipe=None, sweep=None, **rest):
    sweep = sweep or {}
    tiny = {
        "preset": "mahbod2020",
        "architecture": "test_resnet.r160_in1k",
        "weights": "random",
        "resolution": 32,
        "epochs": 1,
    }
    recipe = {key: value for key, value in {**tiny, **(recipe or {})}.items() if key not in sweep}
    study = {"name": "tiny", "data": data or {"format": "synthetic", "count": 36}, "recipe": recipe, "sweep": sweep}
    Path(path).write_text(yaml.safe_dump({**study, **rest}, sort_keys=False))
    return Path(path)


def sweep(path="study.yaml", progress=None, device="cpu", borrows=False):
    """`bench run` without the report. Tests compare studies' runs, so by default none is taken from another study."""
    from bench.sweep.runner import run_sweep

    with contextlib.nullcontext() if borrows else patch("bench.sweep.reuse.other_studies", return_value={}):
        return run_sweep(load_study(path), Location.current(), device, progress or Progress())


def withhold(name):
    """Keep another process from using this study's runs, by marking their weights as cleaned."""
    from bench.tracking.writer import Writer

    writer = Writer.open(Location.current(), name)
    for run in writer.attempts():
        writer.log(run.id, tags={"bench.cleaned": "true"})


def stored(name="tiny"):
    from bench.tracking.reader import Reader

    reader = Reader.open(Location.current(), name)
    return reader.stored_study(reader.snapshot())


def probabilities_by_name(name="tiny"):
    study = stored(name)
    return {run.name: study.probabilities[run.key] for run in study.snapshot.runs}


def mlflow_runs(name="tiny"):
    """The training runs, as an outside program sees them."""
    from mlflow import MlflowClient

    client = MlflowClient(Location.current().uri)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return [run for run in runs if "repeat" in run.data.params]


def command(*arguments, **options):
    return subprocess.run([*BENCH, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def start(*arguments, **options):
    """`bench run` in the background."""
    command = [*BENCH, "run", *(arguments or ["study.yaml"])]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def statuses(name="tiny"):
    return sorted(run.info.status for run in mlflow_runs(name))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def kill_with_children(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def same_probabilities(name, other):
    one, two = probabilities_by_name(name), probabilities_by_name(other)
    return one.keys() == two.keys() and all(table.equals(two[run]) for run, table in one.items())


def picture(seed, size=(48, 40)):
    """Smooth, and different for each seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (20, 20, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return Path(path)


def write_table(folder, labels=("benign", "melanoma"), count=24):
    """A table with its own splits, in the order train, train, validation, test."""
    lines = ["image,label,split"]
    for index in range(count):
        save(picture(index), Path(folder) / "img" / f"{index:03}.png")
        split = ("train", "train", "validation", "test")[index // len(labels) % 4]
        lines.append(f"img/{index:03}.png,{labels[index % len(labels)]},{split}")
    path = Path(folder) / "labels.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


def dataset(format, path=None, seed=0, resizes=(), **settings):
    return prepare(DataSettings(format=format, path=path and str(path), **settings), seed, resizes)

"""Make `format1.tar.xz`: a project folder as the release left it, with what the release answered.

Run it with the released lesionbench installed, in an empty folder with a neutral name, since a store holds its own
path and the host's name:

    python CHECKOUT/tests/release/make_store.py ARCHIVE
"""

import json
import shutil
import sqlite3
import sys
import tarfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
import yaml
from PIL import Image

import bench

CLASSES = ("benign", "keratosis", "melanoma")
RECIPE = {
    "preset": "mahbod2020",
    "architecture": "test_efficientnet.r160_in1k",
    "weights": "start.safetensors",
    "resolution": 32,
    "freeze": "blocks.4",
    "head_units": 8,
    "epochs": 3,
    "batch_size": 16,
    "learning_rate": 0.01,
}
STUDIES = {
    "grid": {"data": {"folds": 2}, "sweep": {"optimiser": ["sgdm", "adam"]}},
    "search": {
        # Frozen layers are not stored, so random ones must be drawn alike in every later version.
        "recipe": {"architecture": "test_vit.r160_in1k", "weights": "random", "freeze": "all", "head_units": 0},
        "search": {"ranges": {"weight_decay": [1e-4, 1e-1]}, "trials": 3},
    },
    "fisher": {
        "recipe": {"fisher_layer": "blocks.2", "fisher_components": 2, "fisher_scales": [0, 1]},
        "sweep": {"method": ["fisher", "finetune-fisher"]},
    },
}


def write_images() -> None:
    rng, lines = np.random.default_rng(0), ["image,label,split,age"]
    Path("images").mkdir()
    for index in range(60):
        label, split = index % 3, ("train", "train", "train", "validation", "test")[index // 3 % 5]
        pixels = rng.integers(0, 3, (12, 12, 3)) * (rng.uniform(60, 85, 3) + 10 * np.eye(3)[label] + 7 * label)
        picture = Image.fromarray(pixels.astype(np.uint8)).resize((48, 40), Image.Resampling.NEAREST)
        picture.save(f"images/{index:02}.png")
        lines.append(f"images/{index:02}.png,{CLASSES[label]},{split},{rng.integers(20, 70) + 5 * label}")
    Path("labels.csv").write_text("\n".join(lines) + "\n")


def write_starting_weights() -> None:
    """Two values per layer compress well. BatchNorm gets real statistics, or the features would vanish."""
    torch.manual_seed(0)
    network = timm.create_model("test_efficientnet", num_classes=2, bn_momentum=1.0)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.copy_(parameter.sign() * parameter.abs().mean())
        network(torch.randn(16, 3, 32, 32))
    safetensors.torch.save_file(network.state_dict(), "start.safetensors")


def main(archive: str) -> None:
    write_images()
    write_starting_weights()
    Path("answers").mkdir()
    for name, parts in STUDIES.items():
        data = {"format": "table", "path": "labels.csv", **parts.get("data", {})}
        study = {**parts, "name": name, "data": data, "recipe": {**RECIPE, **parts.get("recipe", {})}}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(study))
        results = bench.run(f"{name}.yaml", "cpu").report.results
        runs = [model["name"] for model in results["models"] if model["kind"] == "run"]
        tables = {model: bench.predict(f"{name}.yaml", "images", model=model, quiet=True) for model in [None, *runs]}
        predictions = [[model, table[list(CLASSES)].to_numpy().round(7).tolist()] for model, table in tables.items()]
        Path(f"answers/{name}.json").write_text(json.dumps({"results": results, "predictions": predictions}))
    shutil.rmtree("reports")
    sqlite3.connect("mlflow.db").execute("VACUUM")

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(mtime=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:xz") as file:
        file.add(".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])

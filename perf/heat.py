"""Where heat maps put their weight, on ISIC 2017's validation images.

    python -m perf.heat STUDY IMAGES MASKS [--model NAME] [--randomised COUNT]

Run it in the folder where the study ran. MASKS holds the challenge's ISIC_*_segmentation.png. The controls are central
Gaussians, the same map with no model in it, and the maps of the same network with its weights shuffled.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.stats import spearmanr

from bench.api.studies import open_predictions
from bench.data.decoding import Picture
from bench.deploy import heat
from bench.deploy.choosing import find_model
from bench.deploy.ensemble import Ensemble
from bench.tracking.location import Location

BLOB_DEVIATIONS = (4, 6, 8)  # as parts of the side


def blob(shape: tuple[int, ...], parts: int) -> np.ndarray:
    down, across = (np.exp(-0.5 * (parts * ((np.arange(side) + 0.5) / side - 0.5)) ** 2) for side in shape)
    return np.outer(down, across)


def shuffled(network: Ensemble) -> Ensemble:
    """Each matrix keeps its values, and so its scale, in other places."""
    generator = torch.Generator().manual_seed(0)
    for weights in network.parameters():
        if weights.ndim > 1:
            weights.copy_(weights.flatten()[torch.randperm(weights.numel(), generator=generator)].view_as(weights))
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study")
    parser.add_argument("images", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--model", help="a single run; by default the headline")
    parser.add_argument("--randomised", type=int, default=30, help="how many images the shuffled network sees")
    parser.add_argument("--output", type=Path, help="a CSV with a row for each image")
    given = parser.parse_args()
    reader, predictions = open_predictions(given.study, Location.current())
    model = find_model(predictions, given.model)
    network, random = (
        Ensemble(predictions, model, reader.weights),
        shuffled(Ensemble(predictions, model, reader.weights)),
    )
    names = [Path(name).stem for name in predictions.splits["validation"].rows["image"]]
    (resize,), rows = network.resizes, {}
    randomised = set(np.linspace(0, len(names) - 1, given.randomised).round())
    for index, (name, called) in enumerate(zip(names, model.probabilities["validation"].argmax(1), strict=True)):
        picture = Picture((given.images / f"{name}.jpg").read_bytes())
        square, frame = picture.resized(resize), picture.resized(heat.FRAME)
        mask = Image.open(given.masks / f"{name}_segmentation.png").resize(frame.shape[1::-1], Image.Resampling.BOX)
        maps = {"heat": heat.heat_map(network, square, frame, called)}
        maps |= {f"blob, 1/{parts}": blob(frame.shape[:2], parts) for parts in BLOB_DEVIATIONS}
        maps["no model"] = heat.spread((heat.fading(square, frame) ** 2).sum(2), resize, frame)
        maps["even"] = np.ones(frame.shape[:2])
        if index in randomised:
            maps["shuffled"] = heat.heat_map(random, square, frame, called)
        rows[name] = {key: (each * mask).sum() / 255 / each.sum() for key, each in maps.items()}
        if index in randomised:
            own, other = (maps[key].ravel() for key in ("heat", "shuffled"))
            rows[name] |= {"moved": abs(own - other).sum() / 2, "rank correlation": spearmanr(own, other).statistic}
    table = pd.DataFrame(rows.values(), list(rows))
    if given.output:
        table.to_csv(given.output)
    print(f"{model.name}, on {len(table)} images\n| Map | Weight in the mask | Heat's lead (95% CI) |\n|---|--:|--:|")
    for key in table.columns.drop(["moved", "rank correlation"]):
        lead = (table["heat"] - table[key]).dropna()
        print(f"| {key} | {table[key].mean():.3f} | {lead.mean():.3f} ± {1.96 * lead.sem():.3f} |")
    moved, correlation = table[["moved", "rank correlation"]].mean()
    print(f"Shuffling moves {moved:.0%} of a map's weight, and leaves a rank correlation of {correlation:.2f}.")


if __name__ == "__main__":
    main()

"""The Fisher-vector encoder beside scikit-image's, and the full ISIC 2018 set's memory.

python -m perf.fisher encoder FOLDER_OF_JPEGS
python -m perf.fisher memory
"""

import sys
import time
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

from bench.study import Recipe
from bench.training.device import tuned
from bench.training.methods.fisher.descriptors import Describer
from bench.training.methods.fisher.encoding import Encoder, Mixture
from bench.training.methods.fisher.model import fit_classifier
from perf.common import timed

CPU = torch.device("cpu")


def encoder(folder: str) -> None:
    """On ResNet-50's descriptors of real images, since the work depends on how sparse their posteriors are."""
    describer = Describer(Recipe(preset="pan2018", method="fisher", architecture="resnet50.tv_in1k"), CPU)
    paths = sorted(Path(folder).rglob("*.jpg"))
    for size, count in (((224, 224), 40), ((600, 450), 8)):
        frames = [np.array(Image.open(path).convert("RGB").resize(size)) for path in paths[:count]]
        with tuned(CPU):
            batches = list(describer.describe(frames))
            images = torch.cat(batches).numpy()
            fitted = GaussianMixture(
                64, covariance_type="diag", reg_covar=1e-3 * images.var(), max_iter=20, random_state=0
            )
            fitted.fit(images.reshape(-1, 512))
            parts = (fitted.weights_, fitted.means_, fitted.covariances_)
            encode = Encoder(Mixture(*(torch.tensor(part, dtype=torch.float32) for part in parts)), CPU)
            slow, theirs = best_of(partial(fisher_vector, gmm=fitted, improved=True), images)
            fast, ours = best_of(encode, batches)
        theirs = np.stack(theirs)[:, 64:] * np.repeat([1, -1], 64 * 512)
        gap = np.abs(torch.cat(ours).numpy() - theirs / np.linalg.norm(theirs, axis=1, keepdims=True)).max()
        times = f"scikit-image {1000 * slow / count:.2f} ms, ours {1000 * fast / count:.2f} ms"
        print(f"{images.shape[1]} descriptors: {times}, {slow / fast:.1f}x; largest difference {gap:.0e}")


def best_of(function: Callable, inputs: Iterable) -> tuple[float, list]:
    time.sleep(1)  # the other library's idle threads spin for a while, and would be timed too
    seconds = min(timeit.repeat(lambda: [function(each) for each in inputs], number=1, repeat=10))
    return seconds, [function(each) for each in inputs]


def full_set() -> None:
    labels = np.repeat(np.arange(7), [1113, 6705, 514, 327, 1099, 115, 142])
    with tuned(CPU):
        vectors = torch.empty(len(labels), 65_536).normal_(generator=torch.Generator().manual_seed(0))
        for vector, label in zip(vectors, labels, strict=True):
            vector[1000 * label : 1000 * (label + 1)] += 0.3
            vector /= vector.norm()
        fit_classifier(vectors, labels, 7, 10.0, np.arange(len(labels)) % 5, CPU)


if __name__ == "__main__":
    if sys.argv[1] == "encoder":
        encoder(sys.argv[2])
    elif sys.argv[1] == "memory":
        print(f"10,015 vectors of 65,536 values, SVM and calibration: {timed('-m', 'perf.fisher', 'full_set')}")
    else:
        full_set()

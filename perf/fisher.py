"""The Fisher-vector encoder beside scikit-image's, and the full ISIC 2018 set's memory: python -m perf.fisher"""

import sys
from time import perf_counter

import numpy as np
import torch
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

from bench.training.device import tuned
from bench.training.fisher.encoding import Encoder, Mixture
from bench.training.fisher.model import fit_classifier
from perf.common import timed

CPU = torch.device("cpu")


def encoder() -> None:
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.3, (64, 512))
    fitted = GaussianMixture(64, covariance_type="diag", max_iter=20, init_params="k-means++", random_state=0)
    fitted.fit((centres[rng.integers(64, size=20_000)] + rng.normal(size=(20_000, 512))).astype(np.float32))
    parts = (torch.tensor(part, dtype=torch.float32) for part in (fitted.weights_, fitted.means_, fitted.covariances_))
    encode = Encoder(Mixture(*parts), CPU)
    for count in (400, 2200):  # the nine scales of a 224 px image, and of a 600 × 450 one
        images = (centres[rng.integers(64, size=(32, count))] + rng.normal(size=(32, count, 512))).astype(np.float32)
        times = []
        for _ in range(5):
            with tuned(CPU):
                started = perf_counter()
                theirs = np.stack([fisher_vector(image, fitted, improved=True) for image in images])
                middle = perf_counter()
                ours = torch.cat([encode(batch) for batch in torch.from_numpy(images).split(4)]).numpy()
                times.append((middle - started, perf_counter() - middle))
        theirs = theirs[:, 64:] * np.repeat([1, -1], 64 * 512)
        gap = np.abs(ours - theirs / np.linalg.norm(theirs, axis=1, keepdims=True)).max()
        slow, fast = np.median(times, axis=0) * 1000 / 32
        print(f"{count} descriptors: scikit-image {slow:.1f} ms, ours {fast:.1f} ms, {slow / fast:.1f}x; gap {gap:.0e}")


def full_set() -> None:
    labels = np.repeat(np.arange(7), [1113, 6705, 514, 327, 1099, 115, 142])
    with tuned(CPU):
        vectors = torch.empty(len(labels), 65_536).normal_(generator=torch.Generator().manual_seed(0))
        for vector, label in zip(vectors, labels, strict=True):
            vector[1000 * label : 1000 * (label + 1)] += 0.3
            vector /= vector.norm()
        fit_classifier(vectors, labels, 7, 10.0, np.arange(len(labels)) % 5, CPU)


if __name__ == "__main__":
    if sys.argv[1:]:
        full_set()
    else:
        encoder()
        run = timed("-m", "perf.fisher", "full")
        print(f"10,015 vectors of 65,536 values, SVM and calibration: {run}")

"""A one-against-rest linear SVM, and its scores as probabilities.

There are far more values per vector than images, so the SVM is solved on the matrix of inner products.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.svm import SVC
from torch import Tensor

_BLOCK = 2048


def inner_products(vectors: Tensor, device: torch.device) -> np.ndarray:
    """In blocks, so that the device holds two at a time and the lower half is not computed."""
    gram = np.empty((len(vectors), len(vectors)), np.float32)
    for top in range(0, len(vectors), _BLOCK):
        rows = vectors[top : top + _BLOCK].to(device)
        for left in range(top, len(vectors), _BLOCK):
            block = (rows @ vectors[left : left + _BLOCK].to(device).T).cpu().numpy()
            gram[top : top + _BLOCK, left : left + _BLOCK] = block
            gram[left : left + _BLOCK, top : top + _BLOCK] = block.T
    return gram


def fit_svm(gram: np.ndarray, labels: np.ndarray, classes: int, cost: float) -> tuple[np.ndarray, np.ndarray]:
    """(class, image) coefficients of the training vectors, and (class,) intercepts. Classes weigh equally."""
    coefficients, intercepts = np.zeros((classes, len(labels)), np.float32), np.zeros(classes, np.float32)
    gram = gram.astype(np.float64)  # once, where libsvm would do it for each class
    for index in range(classes):
        is_class = labels == index
        if is_class.all() or not is_class.any():  # an inner fold can lack a rare class
            intercepts[index] = 1 if is_class.any() else -1
            continue
        machine = SVC(C=cost, kernel="precomputed", class_weight="balanced").fit(gram, is_class)
        coefficients[index, machine.support_], intercepts[index] = machine.dual_coef_[0], machine.intercept_[0]
    return coefficients, intercepts


def out_of_fold_scores(
    gram: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int, cost: float
) -> np.ndarray:
    scores = np.zeros((len(labels), classes))
    for fold in np.unique(folds):
        held, kept = folds == fold, folds != fold
        coefficients, intercepts = fit_svm(gram[np.ix_(kept, kept)], labels[kept], classes, cost)
        scores[held] = gram[np.ix_(held, kept)] @ coefficients.T + intercepts
    return scores


def fit_calibration(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A slope, then an offset per class, for equal priors: the data's own would undo the SVM's balance.

    A label of -1 is a class that was not trained, and is passed over.
    """
    scores, labels = scores[labels >= 0].astype(float), labels[labels >= 0]
    counts = np.bincount(labels, minlength=scores.shape[1])
    emphasis = len(labels) / np.count_nonzero(counts) / counts[labels] if len(labels) else np.zeros(0)
    start = np.r_[1.0, np.zeros(scores.shape[1])]
    # An offset would drive a class that has no image here to probability 0, so its score takes no part.
    present = np.where(counts > 0, 0, -1e3)

    def loss(parameters: np.ndarray) -> float:
        logs = log_softmax(parameters[0] * scores + parameters[1:] + present, axis=1)
        # The penalty keeps the slope finite when a few images are all classified right.
        return -emphasis @ logs[np.arange(len(labels)), labels] + 0.05 * ((parameters - start) ** 2).sum()

    return minimize(loss, start, bounds=[(0.01, None), *[(None, None)] * scores.shape[1]]).x


def calibrated(scores: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    return softmax(calibration[0] * scores + calibration[1:], axis=1).astype(np.float32)


def cross_calibrated(scores: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Probabilities for the very images that calibrate, none of which has seen its own label."""
    probabilities = np.empty(scores.shape, np.float32)
    for fold in np.unique(folds):
        held = folds == fold
        probabilities[held] = calibrated(scores[held], fit_calibration(scores[~held], labels[~held]))
    return probabilities

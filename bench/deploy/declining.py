"""What a user is told about a picture that is unlike the training images."""

import numpy as np

UNFAMILIAR = (
    "Unlike the training images, so no result can be trusted. Take a sharp, well-lit picture of the lesion, of the "
    "kind that the model was trained on. This does not mean that it is harmless: if it worries you, see a doctor."
)
CANNOT_DECLINE = (
    "This model was trained by an earlier release, and cannot tell when a picture is no lesion. "
    "To train one that can, delete its runs in the MLflow UI and run the study again."
)


def is_declined(unfamiliarity: np.ndarray) -> np.ndarray:
    """A value that is not a number counts as too high."""
    return ~(unfamiliarity <= 1)

"""Segmentation masks often lie beside the photographs, and are told from them by their pixels."""

import numpy as np

_MOST_COLOURS = 8
# Background and lesion: in black and white, and as matplotlib's viridis and jet save them.
_ENDS = np.array([[(0, 0, 0), (255, 255, 255)], [(68, 1, 84), (253, 231, 36)], [(0, 0, 127), (127, 0, 0)]])
_TOLERANCE = 12


def is_mask(sample: np.ndarray) -> bool:
    """From (pixel, 3) values: a few flat colours on black, or two colours and the blurred edge between them."""
    values = sample.astype(np.int16)
    if not values.any(1).all() and len(np.unique_values(values @ (1, 2**8, 2**16))) <= _MOST_COLOURS:
        return True
    is_grey = np.ptp(values[::8], axis=1).max() <= _TOLERANCE
    for number, ends in enumerate(_ENDS):
        if not (first := _near(values, ends[0])):
            continue
        second = _near(values, ends[1])
        edge = len(values) - first - second
        # A photograph on black has little white, and one on white has colour.
        widest = 4 if is_grey or number else 0.3
        if edge <= min(widest * min(first, second), len(values) / 2):
            return True
    return bool((values >= 255 - _TOLERANCE).all())


def _near(values: np.ndarray, colour: np.ndarray) -> int:
    is_near = np.abs(values - colour.astype(np.int16)) <= _TOLERANCE
    return int((is_near[:, 0] & is_near[:, 1] & is_near[:, 2]).sum())

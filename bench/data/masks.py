"""Segmentation masks often lie beside the photographs, and are told from them by their pixels."""

import numpy as np

_MOST_COLOURS = 8


def is_mask(sample: np.ndarray) -> bool:
    """From (pixel, 3) values: a few flat colours on black, or black and white with edges that JPEG has blurred."""
    colours = np.unique_values(sample.astype(np.int32) @ (1, 2**8, 2**16))
    if len(colours) <= _MOST_COLOURS and (colours == 0).any():
        return True
    dark, light = (sample.max(1) <= 12).sum(), (sample.min(1) >= 243).sum()
    return bool(len(sample) - dark - light <= 0.3 * min(dark, light))

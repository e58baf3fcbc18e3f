"""Describe a picture by its SIFT keypoints and a small grey copy."""

import cv2
import numpy as np
from PIL import Image

from bench.data.decoding import Picture

POINTS = 64
SIDE = 64
DESCRIPTION = np.dtype(
    [
        ("grey", np.uint8, (SIDE, SIDE)),  # the picture, squashed
        ("places", np.float32, (POINTS, 4)),  # x and y in `grey`, size, and angle in degrees
        ("descriptors", np.uint8, (POINTS, 128)),  # all zero where a picture has too few points
    ]
)
# A mirror image has the same descriptors, with their bins in this order.
MIRRORED_BINS = np.arange(128).reshape(4, 4, 8)[::-1][..., -np.arange(8) % 8].ravel()
BLACK = 8
CENTRE = (SIDE - 1) / 2
# Every description begins with these. They match a copy that is stretched, or too small to have keypoints.
FIXED_POINTS = [
    (CENTRE + SIDE / 4 * np.cos(np.radians(angle)), CENTRE + SIDE / 4 * np.sin(np.radians(angle)), 4, angle)
    for angle in range(0, 360, 45)
]

_DETECTION_SIDE = 128
_DETECTED_POINTS = 100
_CONTRAST = 0.002  # SIFT's usual 0.04 finds almost nothing on skin


def describe(picture: Picture) -> bytes:
    """One `DESCRIPTION`."""
    stretch = np.clip(picture.width / picture.height, 0.25, 4) ** 0.5
    size = np.rint([_DETECTION_SIDE * stretch, _DETECTION_SIDE / stretch]).astype(int)
    whole = _without_specks(picture.grey())
    whole = np.asarray(Image.fromarray(whole).resize((_DETECTION_SIDE,) * 2, Image.Resampling.BICUBIC))
    grey, whole = cv2.resize(whole, (SIDE, SIDE), interpolation=cv2.INTER_AREA), _without_holes(whole)
    sift = cv2.SIFT.create(_DETECTED_POINTS, 3, _CONTRAST, 10, 1.6, cv2.CV_8U, True)
    places = np.array(FIXED_POINTS)
    small = cv2.resize(whole, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    descriptors = sift.compute(small, [cv2.KeyPoint(*each) for each in FIXED_POINTS])[1]
    points, found = sift.detectAndCompute(cv2.resize(whole, size.tolist()), None)
    if points:
        table = np.array([(*point.pt, point.size, point.angle, point.response) for point in points])
        table[:, :2] = (table[:, :2] + 0.5) * SIDE / size - 0.5
        kept = _spread(table[:, :2], table[:, 4])[: POINTS - len(places)]
        places, descriptors = np.r_[places, table[kept, :4]], np.r_[descriptors, found[kept]]
    description = np.zeros((), DESCRIPTION)
    description["grey"] = grey
    description["places"][: len(places)], description["descriptors"][: len(places)] = places, descriptors
    return description.tobytes()


def _without_specks(grey: np.ndarray) -> np.ndarray:
    """Augmenters add salt-and-pepper noise, which is stronger than the skin's texture."""
    median = cv2.medianBlur(grey, 3)
    return np.where(cv2.absdiff(grey, median) > 30, median, grey)


def _without_holes(grey: np.ndarray) -> np.ndarray:
    """Black cut-outs and corners would get all the keypoints, so they are filled from the skin around them."""
    if grey.min() > BLACK:
        return grey
    is_skin = cv2.erode((grey > BLACK).astype(np.float32), np.ones((5, 5)))
    filled = grey.astype(np.float32)
    for width in (41, 9):  # the narrow blur mends the edge, and the wide one the middle
        total, weight = (cv2.stackBlur(each, (width, width)) for each in (grey * is_skin, is_skin))
        filled = np.where(is_skin > 0, grey, (total + 0.02 * (filled if width == 9 else grey.mean())) / (weight + 0.02))
    return filled.clip(0, 255).astype(np.uint8)


def _spread(places: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Best first. A point counts less for each stronger one near it, or a ruler or a caption would get them all."""
    cells = places // (SIDE / 4) @ (1, 4)
    rivals = ((cells[:, None] == cells) & (strengths[:, None] <= strengths)).sum(1)
    return np.argsort(-strengths / rivals, kind="stable")


def root_sift(descriptors: np.ndarray) -> np.ndarray:
    """Unit vectors, whose inner product is the Hellinger kernel of the histograms."""
    values = descriptors.astype(np.float32)
    return np.sqrt(values / np.maximum(values.sum(-1, keepdims=True), 1))

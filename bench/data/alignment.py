"""Tell whether two pictures show the same patch of skin: lay one over the other, and compare their fine texture.

Keypoints alone would also join unrelated pictures that share a ruler, a dermatoscope's rim or a caption.
"""

import cv2
import numpy as np

from bench.data.keypoints import BLACK, CENTRE, FIXED_POINTS, MIRRORED_BINS, POINTS, SIDE, root_sift

_LEAST_SIMILARITY = 0.85
_LEAST_POINTS = 6
_TOLERANCE = 2.5  # pixels of the grey copy
_MOST_ZOOM = 3.5
_LEAST_OVERLAP = 0.1
_LEAST_CORRELATION = 0.4
_WEAKEST_CORRELATION = 0.25
_COPY_CORRELATION = 0.88
_ANCHORS = np.c_[np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * SIDE / 4 + CENTRE, np.ones(4)]


def find_overlay(greys: np.ndarray) -> np.ndarray:
    """Where these pictures have the same marks, if that leaves enough of them to compare."""
    common = np.mean([_texture(grey.astype(np.float32)) for grey in greys], axis=0)
    overlay = cv2.blur(np.abs(common), (3, 3)) > 0.3 + 2 / np.sqrt(len(greys))
    overlay = cv2.dilate(overlay.astype(np.uint8), np.ones((3, 3))) > 0
    return overlay & (overlay.mean() < 0.6)


def show_same_skin(one: np.ndarray, other: np.ndarray, mirrored: bool, overlay: np.ndarray) -> bool:
    """Whether keypoints map one description onto the other, and the skin between the points then agrees too."""
    descriptors, places = other["descriptors"], other["places"][:, :2]
    first, second = (np.dstack([each["grey"], _skin(each["grey"]) & ~overlay]) for each in (one, other))
    if mirrored:
        descriptors, places, second = descriptors[:, MIRRORED_BINS], places * (-1, 1) + (SIDE - 1, 0), second[:, ::-1]
    similarity = root_sift(one["descriptors"]) @ root_sift(descriptors).T
    best = similarity.argmax(1)
    is_mutual = (similarity.argmax(0)[best] == np.arange(POINTS)) & (similarity.max(1) > _LEAST_SIMILARITY)
    pairs = np.c_[one["places"][:, :2], places[best], np.arange(POINTS) >= len(FIXED_POINTS)][is_mutual]
    pairs = np.array(sorted({*map(tuple, pairs.tolist())}))  # SIFT gives a place once for each of its orientations
    for _ in range(2):  # the first mapping may be that of a ruler which both pictures have
        if len(pairs) < _LEAST_POINTS:
            break
        mapping, fits = _mapping(pairs[:, :2].copy(), pairs[:, 2:4].copy())
        if mapping is None or fits.sum() < _LEAST_POINTS:
            break
        points = 0 if _keeps_marks_in_place(mapping) else int(pairs[fits, 4].sum())
        if _agrees(first.astype(np.float32), second.astype(np.float32), mapping, points):
            return True
        pairs = pairs[~fits]
    return False


def _mapping(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The affine map that most pairs of places fit, and which do. It is held near a turn and a zoom."""
    similarity, inliers = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=_TOLERANCE, maxIters=200)
    fits = inliers.ravel() > 0
    if similarity is None or not 1 / _MOST_ZOOM < np.hypot(*similarity[:, 0]) < _MOST_ZOOM:
        return None, fits
    starts, anchors, weights = np.c_[starts, np.ones(len(starts))], 0.05 * _ANCHORS, 1.0 * fits[:, None]
    for _ in range(4):  # pairs that only just fit would tilt the map
        mapping = np.linalg.lstsq(np.r_[starts * weights, anchors], np.r_[ends * weights, anchors @ similarity.T])[0]
        errors = np.linalg.norm(starts @ mapping - ends, axis=1, keepdims=True)
        weights = (errors < _TOLERANCE) / (1 + (errors / 0.7) ** 2)
    return mapping.T, errors[:, 0] < _TOLERANCE


def _keeps_marks_in_place(mapping: np.ndarray) -> bool:
    """Marks on the frame map onto themselves with no zoom: by quarter turns and shifts, or turns about the centre."""
    linear, centre = mapping[:, :2], mapping @ (CENTRE, CENTRE, 1)
    has_zoom = np.abs(np.linalg.svdvals(linear) - 1).max() > 0.02
    return not has_zoom and bool(np.abs(linear).min() < 0.015 or np.hypot(*(centre - CENTRE)) < 0.8)


def _agrees(one: np.ndarray, other: np.ndarray, mapping: np.ndarray, points: int) -> bool:
    """Each picture is its grey values and where it shows skin.

    `points` counts the keypoints that support the map. With enough of them the texture may differ, as a second
    photograph's does, and otherwise it must be a copy's.
    """
    if abs(np.linalg.det(mapping[:, :2])) < 1:  # compare at the coarser picture's scale
        one, other, mapping = other, one, cv2.invertAffineTransform(mapping)
    other[[0, -1], :, 1] = other[:, [0, -1], 1] = 0  # the border is repeated beyond the picture
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    other = cv2.warpAffine(other, mapping, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    overlap = one[..., 1] * other[..., 1] > 0.99
    if overlap.mean() < _LEAST_OVERLAP:
        return False
    first, second = (_texture(each[..., 0].copy()) * overlap for each in (one, other))
    shared, *own = (cv2.blur(product, (7, 7))[overlap] for product in (first * second, first**2, second**2))
    worst_tenth, worst_quarter = np.quantile(shared / np.sqrt(own[0] * own[1] + 1e-4), [0.1, 0.25])
    if points >= _LEAST_POINTS:
        return bool(worst_quarter > np.clip(4 / points, _WEAKEST_CORRELATION, _LEAST_CORRELATION))
    if not _WEAKEST_CORRELATION < worst_quarter <= _COPY_CORRELATION:
        return bool(worst_quarter > _COPY_CORRELATION)
    # A watermark makes unrelated textures agree, so broad shapes must agree too. Noise and blur do not change those.
    shapes = np.corrcoef([cv2.GaussianBlur(each[..., 0].copy(), (0, 0), 1.5)[overlap] for each in (one, other)])
    return bool(shapes[0, 1] > (0.98 if worst_tenth > _LEAST_CORRELATION else 0.998))


def _skin(grey: np.ndarray) -> np.ndarray:
    """All but black cut-outs and the dark or white that reaches the frame, such as a rim, with their edges."""
    blank = cv2.copyMakeBorder(np.uint8((grey < 0.2 * grey.max()) | (grey > 250)), 1, 1, 1, 1, 0, value=1)
    regions = cv2.connectedComponents(blank)[1]
    return cv2.dilate(np.uint8((regions == regions[0, 0])[1:-1, 1:-1] | (grey <= BLACK)), np.ones((7, 7))) == 0


def _texture(grey: np.ndarray) -> np.ndarray:
    """Fine detail at even contrast, so that an edge counts by its area and not by its strength."""
    detail = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2)
    return detail / np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 3) + 0.05)

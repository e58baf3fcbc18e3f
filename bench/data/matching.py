"""Find, among many pictures, the pairs that show the same skin, in about linear time.

Keypoints are sorted into small cells of similar descriptors, where each finds its nearest neighbour. Pictures whose
neighbours agree on a turn and a zoom are then compared closely. Each round draws new cells, and looks only outside
the families found so far, so that a picture's closest copies do not hide its others.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from bench.data.alignment import find_overlay, show_same_skin
from bench.data.keypoints import FIXED_POINTS, MIRRORED_BINS, POINTS, SIDE, root_sift

_ROUNDS = 4
_DIMENSIONS = 32  # of four bits each, so that 400,000 pictures fit in memory
_STEP = 0.06
_VALUES = (np.column_stack(np.divmod(np.arange(256), 16)) - 7.5).astype(np.float32)  # a byte's two values
_CELL_POINTS = 512
_BRANCHES = 32
_BLOCK_PICTURES = 1024
_MOST_TRIES = 2  # for each picture in each round
_SAMPLED_PICTURES = 300

type Descriptions = Callable[[Sequence[int]], np.ndarray]


@threadpool_limits.wrap(1)  # threads only slow such small products, and would change their rounding
def find_matches(
    count: int, descriptions: Descriptions, advance: Callable[[int, int], None], boundary: int | None = None
) -> list[tuple[int, int]]:
    """Enough pairs of pictures to join each family. The same pictures give the same pairs.

    With a `boundary`, only pairs of a picture before it and one after it are looked for.
    """
    rng = np.random.default_rng(0)
    sample = descriptions(rng.permutation(count)[:_SAMPLED_PICTURES].tolist())
    overlay, (project, parity) = find_overlay(sample["grey"]), _projection(sample["descriptors"])
    codes, places = np.zeros((count * POINTS, _DIMENSIONS // 2), np.uint8), np.zeros((count * POINTS, 4), np.uint8)
    for block in _blocks(count):
        described, points = descriptions(block), slice(block.start * POINTS, block.stop * POINTS)
        x, y = np.moveaxis(described["places"][..., :2].astype(int), 2, 0)
        is_useful = ~overlay[y, x] | (np.arange(POINTS) < len(FIXED_POINTS))
        codes[points] = project(described["descriptors"] * is_useful[..., None])
        places[points] = _packed(described["places"])
    neighbours = np.full((_ROUNDS, len(codes)), -1, np.int32)
    families, tried, matches = DisjointSet(range(count)), set(), []
    for number in range(_ROUNDS):
        family = np.array([int(picture < boundary) if boundary else families[picture] for picture in range(count)])
        _find_neighbours(codes, parity, family, rng, neighbours[number])
        for block in _blocks(asking := boundary or count):
            advance(number * asking + block.start, _ROUNDS * asking)
            tries = dict.fromkeys(block, 0)
            for one, other, mirrored in _candidates(neighbours, places, block):
                pair = (min(one, other) * count + max(one, other)) * 2 + mirrored
                if tries[one] < _MOST_TRIES and pair not in tried and not families.connected(one, other):
                    tried.add(pair)
                    first, second = descriptions(sorted([one, other]))
                    if show_same_skin(first, second, bool(mirrored), overlay):
                        families.merge(one, other)
                        matches.append((one, other))
                    else:
                        tries[one] += 1
    return matches


def _blocks(count: int) -> list[range]:
    return [range(start, min(start + _BLOCK_PICTURES, count)) for start in range(0, count, _BLOCK_PICTURES)]


def _projection(sample: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Half-whitened principal components. A mirror only changes the signs of some, which `parity` marks with -1."""
    values = root_sift(sample.reshape(-1, 128))
    values = np.concatenate([values, values[:, MIRRORED_BINS]])
    mean = values.mean(0)
    variances, axes = (part[..., -_DIMENSIONS:] for part in np.linalg.eigh(np.cov(values.T)))
    basis = (axes / np.maximum(variances, 1e-9) ** 0.25).astype(np.float32)

    def project(descriptors: np.ndarray) -> np.ndarray:
        flat = descriptors.reshape(-1, 128)
        levels = np.clip(_unit((root_sift(flat) - mean) @ basis) / _STEP + 8, 0, 15).astype(np.uint8)
        return (16 * levels[:, ::2] + levels[:, 1::2]) * flat.any(1, keepdims=True)

    return project, np.where((axes * axes[MIRRORED_BINS]).sum(0) < 0, -1, 1).astype(np.float32)


def _find_neighbours(
    codes: np.ndarray, parity: np.ndarray, family: np.ndarray, rng: np.random.Generator, found: np.ndarray
) -> None:
    """For each keypoint: twice the number of its neighbour in another family, plus 1 if that is a mirror image."""
    # A descriptor and its mirror image lie on opposite sides of this plane, so all are turned to one side.
    plane = np.where(parity < 0, rng.normal(size=_DIMENSIONS) * 0.5 ** np.cumsum(parity[::-1] < 0)[::-1], 0)
    is_turned, signs = np.zeros(len(codes), np.uint8), np.stack([np.ones_like(parity), parity])

    def vectors(points: np.ndarray) -> np.ndarray:
        return _VALUES.take(codes.take(points, 0), 0).reshape(-1, _DIMENSIONS) * signs.take(is_turned[points], 0)

    used = np.arange(len(codes), dtype=np.int32)
    is_turned[:] = _in_blocks(lambda some: vectors(some) @ plane < 0, used)
    used = used[codes.any(1)]
    for cell in _cells(vectors, used, rng):
        if np.ptp(owners := family[cell // POINTS]) == 0:
            continue
        values = _unit(vectors(cell))
        similarity = values @ values.copy().T  # the copy spares numpy's slow path for a matrix by its transpose
        similarity[owners[:, None] == owners] = -np.inf
        nearest = cell[similarity.argmax(1)]
        found[cell] = 2 * nearest + (is_turned[cell] ^ is_turned[nearest])


def _cells(
    vectors: Callable[[np.ndarray], np.ndarray], points: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The leaves of a k-means tree. A few steps on a sample are enough, since each round grows another tree."""
    if len(points) <= _CELL_POINTS:
        if len(points) > 1:
            yield points
        return
    branches = min(_BRANCHES, 2 * len(points) // _CELL_POINTS)
    sample = vectors(rng.choice(points, 40 * branches))
    centres = sample[:branches]
    for _ in range(3):
        centres = _unit(np.eye(branches, dtype=np.float32)[(sample @ centres.T).argmax(1)].T @ sample)
    nearest = _in_blocks(lambda some: (vectors(some) @ centres.T).argmax(1).astype(np.uint8), points)
    if (nearest == nearest[0]).mean() > 0.9:  # the descriptors are nearly all alike, and the tree would never end
        nearest = rng.integers(branches, size=len(points), dtype=np.uint8)
    for branch in range(branches):
        yield from _cells(vectors, points[nearest == branch], rng)


def _candidates(neighbours: np.ndarray, places: np.ndarray, block: range) -> list[list[int]]:
    """(picture, other picture, mirrored) where two keypoints agree on a turn and a zoom, the best supported first."""
    own = np.arange(block.start * POINTS, block.stop * POINTS)
    found = neighbours[:, own].astype(np.int64)
    starts, (ends, mirrored) = np.broadcast_to(own, found.shape)[found >= 0], np.divmod(found[found >= 0], 2)
    shape = (len(places) // POINTS, len(places) // POINTS, 2)
    pairs = np.ravel_multi_index((starts // POINTS, ends // POINTS, mirrored), shape)
    kept = np.unique(pairs * POINTS + starts % POINTS, return_index=True)[1]
    pairs, mirrored = pairs[kept], mirrored[kept]
    (here, frame), (there, other_frame) = _unpacked(places[starts[kept]]), _unpacked(places[ends[kept]])
    there = np.where(mirrored, -there.conj(), there)
    turn = np.where(mirrored, -other_frame.conj(), other_frame) / frame
    voters = []
    for step in (1, 2, 3):
        first = np.flatnonzero(pairs[step:] == pairs[:-step])
        apart, other_apart = here[first + step] - here[first], there[first + step] - there[first]
        is_placed = (abs(apart) > 2) & (abs(other_apart - turn[first] * apart) < 0.4 * abs(other_apart))
        voters += first[is_placed & (abs(turn[first + step] / turn[first] - 1) < 0.45)].tolist()
    pairs, pair_of_vote = np.unique_inverse(pairs[voters])
    # Unrelated pictures with the same printed marks match in place. Such votes count less, as tries are limited.
    votes = np.bincount(pair_of_vote, np.where(abs(here - there) < 1, 0.1, 1)[voters])
    return np.column_stack(np.unravel_index(pairs[np.argsort(-votes, kind="stable")], shape)).tolist()


def _packed(places: np.ndarray) -> np.ndarray:
    x, y, size, angle = places.reshape(-1, 4).T
    return np.c_[x * 255 / SIDE, y * 255 / SIDE, np.log2(size.clip(1)) * 32, angle * 255 / 360].clip(0, 255).round()


def _unpacked(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As complex numbers: each keypoint's place, and its size and angle."""
    x, y, size, angle = packed.T.astype(np.float32)
    return (x + 1j * y) * SIDE / 255, 2 ** (size / 32) * np.exp(2j * np.pi * angle / 255)


def _in_blocks(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    size = _BLOCK_PICTURES * 8
    return np.concatenate([function(points[start : start + size]) for start in range(0, len(points), size)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
